"""The simulations behind a plan, each as exact as a second or two allows."""

import dataclasses
import math
from typing import cast

import jax
import numpy as np

from cajax._base.tracing import changed
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._learning.procedures import count_claims
from cajax._learning.procedures.base import as_if_priced
from cajax._learning.rules import Rule, Uniform
from cajax._learning.rules.base import Race
from cajax._learning.stops import GLR, Mixture
from cajax._optimum.allocation import over_candidates
from cajax._problem.families import Gaussian
from cajax._problem.instance import Instance
from cajax._problem.problem import Problem, priced, unnamed
from cajax._problem.random_instance import RandomInstance
from cajax._problem.view import View
from cajax._results.runs import Runs
from cajax._simulation.job import Job, has_blocks, make_job
from cajax._simulation.simulate import run_job
from cajax._types import Numbers, PerArm, Record, Scalar, Theta

# Work is counted in pulls times (arms + 10), over all replicates.
USUAL_WORK = 4e8  # past this, a simulation is made in growing blocks
MOST_WORK = 2e10  # and past this it is refused, if its rule has no blocks
GROWTHS = 0.01, 0.02, 0.05, 0.1
BATCHED_WORK, BLOCK_WORK = 8, 40  # the time for a pull within a batch, and for drawing the batch, in plain pulls
PART_WORK = 10  # and for each of the parts that a growing block is dealt in
SEARCH_WORK = 4  # how much slower a plain pull is, where a margin takes a search for the hardest instance
RACE_WORK = 6  # for each claim of a race, in place of an arm
CLOSE_CALL = 4  # a forecast within this many budgets gets this much more work, since blocks could tip its verdict
PATIENCE = 30  # the cap on a run, in typical costs


@on_host
def _pulls_needed(problem: Problem, theta: Theta, shares: PerArm, stop: GLR) -> Scalar:
    view = View.at(problem, theta, shares)
    rate = over_candidates(view, lambda rival: rival.rates.min()).max()
    return stop.threshold(view, 10 + 30 / rate) / rate


@dataclasses.dataclass(frozen=True)
class Simulator:
    """Does exactly what a live experiment does, or the same in growing blocks if that would be slow."""

    stop: Mixture
    batch: int
    budget: float
    replicates: int
    seed: int
    bars: bool

    def to_decision(
        self, truth: Instance | RandomInstance, rule: Rule | Race, like: Instance, shares: Numbers, main: bool = False
    ) -> Runs:
        """Runs that go on past the budget. Their length is guessed from a run on `like` with these pull shares."""
        problem, costs = (like := all_priced(like)).problem, np.asarray(like.truth.costs)
        pulls = float(_pulls_needed(unnamed(problem), like.theta, shares, GLR(self.stop.delta)))  # an upper guess
        pulls += self.batch + 3 * problem.arms
        cost = pulls * float(shares @ costs) + float(costs.sum())
        cap = max(PATIENCE * cost, self.budget)
        if isinstance(truth, RandomInstance):  # some draws nearly tie, and may spend the cap on the cheapest arm
            pulls = cap / float(costs.min()) / 3
        work = USUAL_WORK * (CLOSE_CALL if main and cost < CLOSE_CALL * self.budget else 1)
        return self._run(truth, rule, float(costs.min()), pulls, cap, work)

    def equal_split(self, instance: Instance) -> Runs:
        """It pays no heed to the prices, so a free arm may have one while it runs."""
        stand_in, arms = all_priced(instance), instance.problem.arms
        runs = self.to_decision(stand_in, Uniform(), stand_in, np.full(arms, 1 / arms))
        is_priced = instance.truth.costs > 0
        return runs if stand_in is instance else dataclasses.replace(runs, costs=runs.costs * is_priced)

    def within_budget(self, instance: Instance, rule: Rule | Race, pulls: float, in_blocks: bool = False) -> Runs:
        """Runs that end with the budget, after about so many pulls. `in_blocks` may spare compiling."""
        cheapest = float(np.min(all_priced(instance).truth.costs))
        return self._run(instance, rule, cheapest, pulls, self.budget, 0 if in_blocks else USUAL_WORK)

    def replay(self, instance: Instance, rule: Rule | Race, cap: float | None = None) -> Runs:
        """Runs on a pool's recorded scores, each in an order of its own."""
        options: Record = {"replicates": self.replicates, "seed": self.seed, "max_budget": cap, "batch": self.batch}
        return self._on_the_cpu(make_job(instance, rule, self.stop, **options), rule, instance.problem)

    def _run(
        self,
        truth: Instance | RandomInstance,
        rule: Rule | Race,
        cheapest: float,
        pulls: float,
        cap: float,
        allowed: float,
    ) -> Runs:
        """In growing blocks, if the exact runs would take more work than is `allowed`."""
        problem = truth.problem
        if problem.questions is not None:
            return self.replay(cast(Instance, truth), rule, cap)
        pace = 1 if self.batch == 1 else BATCHED_WORK + BLOCK_WORK / self.batch
        is_race = isinstance(rule, Race)
        per_pull = RACE_WORK * (count_claims(problem) + 10) if is_race else (problem.arms + 10) * pace
        work = self.replicates * pulls * per_pull
        options: Record = {"replicates": self.replicates, "seed": self.seed, "max_budget": cheapest}
        work_searching = work * (SEARCH_WORK if _searches(problem) and not is_race else 1)
        if has_blocks(rule) and problem.model.family.has_blocks and work_searching > allowed:
            options |= {"block_size": self.batch, "block_growth": self._growth(problem.arms, pulls)}
            if isinstance(truth, Instance) and not problem.model.structured and not problem.has_shape:
                truth = RandomInstance(problem, truth.theta)  # the same runs, by the program that random means need
        elif work > MOST_WORK:
            advice = "use the default rule, or fewer replicates"
            raise InputError(f"runs of {pulls:.2g} pulls would take too long without blocks; {advice}")
        else:
            options["batch"] = self.batch
        # The cap may be past what the counters could hold of a nearly free arm; a run that fills them is censored.
        job = dataclasses.replace(make_job(truth, rule, self.stop, **options), max_budget=cap)
        return self._on_the_cpu(job, rule, problem)

    def _on_the_cpu(self, job: Job, rule: Rule | Race, problem: Problem) -> Runs:
        """A plan is many small runs, which a GPU would take far longer to compile for."""
        with jax.default_device("cpu"):
            return run_job(job, rule, self.stop, problem.names, progress=self.bars)

    def _growth(self, arms: int, pulls: float) -> float:
        """The least that gets through the pulls with the usual work."""
        for growth in GROWTHS:
            blocks = math.log1p(growth * pulls / self.batch) / growth
            if self.replicates * blocks * (arms + 10) * PART_WORK * max(arms // 3, 1) <= USUAL_WORK:
                break
        return growth


def all_priced(instance: Instance) -> Instance:
    """With each free arm at the price by which the race plans for it."""
    if (prices := instance.problem.prices) is None or np.all(prices) or instance.recorded is not None:
        return instance
    return changed(instance, problem=priced(instance.problem, on_host(as_if_priced)(prices)))


def growth_of(runs: Runs) -> float:
    """How fast their blocks grew; 0 if they are exact."""
    return runs.settings["blocks"]["growth"] if runs.settings["blocks"] else 0.0


def _searches(problem: Problem) -> bool:
    return problem.some_pitfalls().has_margin and not isinstance(problem.model.family, Gaussian)
