"""What can be had for a budget that may not decide."""

import bisect
import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from cajax._base.tracing import changed
from cajax._errors import InputError
from cajax._learning.rules import Rule
from cajax._learning.rules.base import Race
from cajax._plan.simulator import Simulator, growth_of
from cajax._problem.instance import Instance
from cajax._problem.queries import BestArm, TopM
from cajax._problem.ranges import width
from cajax._results.runs import Runs

SURE = 0.9  # a budget will decide if it does so with this chance
SEARCH_REPLICATES = 100
STEP = 1.1  # from one epsilon to the next
WIDEST = 20  # the largest epsilon that is tried, in standard deviations of a reward


@dataclasses.dataclass(frozen=True)
class Shortfall:
    """Simulated experiments that end with the budget.

    Attributes:
        spent: those that ask the question as it is.
        epsilon: the smallest with which they decide nine times in ten, on the scale of the rewards; or None.
        tolerant: those with that epsilon.
        why_none: if there is no such epsilon, the reason.
    """

    spent: Runs
    epsilon: float | None = None
    tolerant: Runs | None = None
    why_none: str | None = None

    @property
    def leader_right(self) -> float:
        """The chance that the answer is right when the money runs out, decided or not."""
        return float(self.spent.correct.mean())


def chance_within(runs: Runs, budget: float) -> float:
    return float(((runs.status == "stopped") & (runs.budget <= budget)).mean())


def shortfall(
    instance: Instance, rule: Rule | Race, simulator: Simulator, guessed: Runs, announce: Callable[[str], None]
) -> Shortfall:
    """Spend the budget as `guessed` did its own, and then again with a tolerance."""
    announce("spending just the budget")
    price = float(guessed.budget.sum() / max(guessed.pulls.sum(), 1)) or float(np.min(instance.truth.costs)) or 1.0
    spent = simulator.within_budget(instance, rule, simulator.budget / price, growth_of(guessed) > 0)
    query = instance.problem.query
    if not isinstance(query, BestArm | TopM) or instance.problem.unimodal:
        return Shortfall(spent, why_none=f"query {query.name} has no such tolerance here")
    simulator = dataclasses.replace(simulator, replicates=min(simulator.replicates, SEARCH_REPLICATES))

    @functools.cache
    def with_epsilon(epsilon: float) -> Runs:
        announce(f"trying an epsilon of {epsilon:g}")
        looser = dataclasses.replace(query, epsilon=epsilon / width(instance.problem.reward_range))
        tolerant = changed(instance, problem=changed(instance.problem, query=looser))
        return simulator.within_budget(tolerant, rule, float(spent.pulls.mean()))

    def decides(epsilon: float) -> bool:
        return chance_within(with_epsilon(epsilon), simulator.budget) >= SURE

    epsilons = _ladder(instance, float(spent.pulls.mean()), float(query.epsilon or 0))
    try:
        first = bisect.bisect_left(epsilons, True, key=decides)
    except InputError as error:  # the rule may take no epsilon
        return Shortfall(spent, why_none=str(error))
    if first == len(epsilons):
        return Shortfall(spent, why_none="the budget buys too few pulls for any")
    return Shortfall(spent, epsilons[first], with_epsilon(epsilons[first]))


def _ladder(instance: Instance, pulls: float, present: float) -> list[float]:
    """Round epsilons on the rewards' scale, from under the standard error of so many pulls up to any that is useful."""
    model = instance.problem.model
    low, high = model.family.means
    deviation = float(np.sqrt(np.max(model.variances * np.asarray(model.family.variance(instance.truth.means)))))
    largest = 0.9 * (high - low) if np.isfinite(high - low) else WIDEST * deviation
    smallest = max(deviation, largest / WIDEST) / np.sqrt(max(pulls, 1)) / 4
    scale = width(instance.problem.reward_range)
    steps = np.exp(np.arange(np.log(largest), np.log(smallest), -np.log(STEP)))
    return sorted(epsilon for epsilon in {float(f"{scale * step:.2g}") for step in steps} if epsilon > scale * present)
