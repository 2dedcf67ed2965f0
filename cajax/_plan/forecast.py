"""The simulations behind a plan."""

import contextlib
import dataclasses

import numpy as np

from cajax._base.checks import integer, number
from cajax._base.errors import InputError
from cajax._base.types import Numbers, PerArm, Record, Scalar, Theta
from cajax._compiler.host import on_host
from cajax._files.loading import load_instance
from cajax._files.sheets import Source
from cajax._learning.rules import Recommended, Rule, Uniform
from cajax._learning.rules.batched import Batched
from cajax._learning.stops import GLR, Mixture
from cajax._optimum.allocation import optimal_allocation, over_candidates
from cajax._plan.report import Plan
from cajax._plan.scenarios import deciding_gap, jittered, with_gaps_scaled
from cajax._problem.instance import Instance
from cajax._problem.problem import Problem, unnamed
from cajax._problem.random_instance import RandomInstance
from cajax._problem.view import View
from cajax._results.runs import Runs
from cajax._simulation.job import make_job
from cajax._simulation.simulate import run_job

GROWTH = 0.01
MOST_WORK = 2e9  # pulls times (arms + 10), over all replicates: some seconds on two cores
BATCHED_WORK, BLOCK_WORK = 8, 40  # the time for a pull within a batch, and for drawing the batch, in plain pulls
PATIENCE = 30  # the cap on a run, in typical costs


def plan(
    instance: Instance | Source,
    *,
    budget: float | None = None,
    delta: float = 0.01,
    batch: int = 1,
    rule: Rule | None = None,
    error: float | None = None,
    replicates: int = 200,
    seed: int = 0,
) -> Plan:
    """What an `Experiment` would cost if the guessed means are right, and if they are not.

    Args:
        instance: the guess, or what `load_instance` takes.
        budget: the sum for which to give the chance of a decision.
        delta: the error level.
        batch: the trials asked for at a time.
        rule: `Recommended` if left out.
        error: how far off each guessed mean may be, as a standard deviation; by default, the deciding gap.
        replicates: the experiments to simulate in each scenario.
        seed: it decides every draw.

    Returns:
        The forecast. Print it for advice in plain words.
    """
    instance = instance if isinstance(instance, Instance) else load_instance(instance)
    rule, stop = Recommended(delta) if rule is None else rule, Mixture(delta)
    make_job(instance, rule, stop, replicates=replicates, seed=seed)  # to refuse bad input before anything runs
    budget = None if budget is None else number("budget", budget, 0)
    error = deciding_gap(instance) if error is None else number("error", error, 0)
    forecast = _Forecast(stop, integer("batch", batch, 1, 1_000_000), budget or 0.0, replicates, seed)

    best = optimal_allocation(instance)
    guessed = forecast.run(instance, rule, instance, best.pull_shares)
    equal = forecast.run(instance, Uniform(), instance, np.full(instance.problem.arms, 1 / instance.problem.arms))
    scenarios = {}
    for name, factor in (("gaps half as wide", 0.5), ("gaps 1.5 times as wide", 1.5)):
        with contextlib.suppress(InputError):  # the changed means may tie, or leave the family
            changed = with_gaps_scaled(instance, factor)
            scenarios[name] = forecast.run(changed, rule, changed, optimal_allocation(changed, 0.01).pull_shares)
    with contextlib.suppress(InputError):
        name = f"each mean off by about {error:.2g}"
        scenarios[name] = forecast.run(jittered(instance, error), rule, instance, best.pull_shares)
    return Plan(instance, best, stop.delta, forecast.batch, budget, guessed, equal, scenarios)


@on_host
def _pulls_needed(problem: Problem, theta: Theta, shares: PerArm, stop: GLR) -> Scalar:
    view = View.at(problem, theta, shares)
    rate = over_candidates(view, lambda rival: rival.rates.min()).max()
    return stop.threshold(view, 10 + 30 / rate) / rate


@dataclasses.dataclass(frozen=True)
class _Forecast:
    stop: Mixture
    batch: int
    budget: float
    replicates: int
    seed: int

    def run(self, truth: Instance | RandomInstance, rule: Rule, like: Instance, shares: Numbers) -> Runs:
        """Simulate exactly what a live experiment does, or in growing blocks if that would take minutes.

        Its length is guessed from a run on `like` with these pull shares.
        """
        problem, costs = like.problem, np.asarray(like.truth.costs)
        pulls = float(_pulls_needed(unnamed(problem), like.theta, shares, GLR(self.stop.delta)))  # an upper guess
        pulls += self.batch + 3 * problem.arms
        cap = max(PATIENCE * (pulls * float(shares @ costs) + float(costs.sum())), self.budget)
        if isinstance(truth, RandomInstance):  # some draws nearly tie, and may spend the cap on the cheapest arm
            pulls = cap / float(costs.min()) / 3
        pace = 1 if self.batch == 1 else BATCHED_WORK + BLOCK_WORK / self.batch
        work = self.replicates * pulls * (problem.arms + 10) * pace
        options: Record = {"replicates": self.replicates, "seed": self.seed, "max_budget": costs.min()}
        inner = rule
        if work > MOST_WORK and rule.defines("propensities", "select_block") and problem.model.family.has_blocks:
            options |= {"block_size": self.batch, "block_growth": GROWTH}
        elif work > 10 * MOST_WORK:
            advice = "use the default rule, or fewer replicates"
            raise InputError(f"runs of {pulls:.2g} pulls would take too long without blocks; {advice}")
        elif self.batch > 1:
            inner, options["block_size"] = Batched(rule), self.batch
        # The cap may be past what the counters could hold of a nearly free arm; a run that fills them is censored.
        job = dataclasses.replace(make_job(truth, inner, self.stop, **options), max_budget=cap)
        return run_job(job, rule, self.stop, problem.names)
