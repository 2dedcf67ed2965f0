"""Procedures: what to pull, and when to stop. `Learner`, `simulate` and `Experiment` drive any of them alike."""

from collections.abc import Mapping

import numpy as np

from cajax._base.errors import InputError
from cajax._base.named import behaves_as
from cajax._learning.procedures.base import Evidence, Procedure, State, Verdict, review_due
from cajax._learning.procedures.pool_kinds import POOL_RACES
from cajax._learning.procedures.round_kinds import ROUND_RACES
from cajax._learning.procedures.rule_and_stop import RuleAndStop
from cajax._learning.rules import Race, Recommended, Rule
from cajax._learning.rules.base import check_pairing
from cajax._learning.stops import GLR, FixedBudget, GLRHeuristic, Mixture, Stop
from cajax._learning.stops.base import DEFAULT_DELTA
from cajax._problem.instance import Truth
from cajax._problem.problem import Problem, priced, unnamed
from cajax._problem.queries import Query

MAX_BATCH = 1_000_000


def with_defaults(rule: Rule | None, stop: Stop | None, delta: float = DEFAULT_DELTA) -> tuple[Rule, Stop]:
    """The default stop is at `delta`, and the default rule at the stop's."""
    stop = Mixture(delta) if stop is None else stop
    if not isinstance(stop, Stop):
        raise InputError(f"stop must be a stopping rule such as cajax.GLR(0.01), got {stop!r:.60}")
    return Recommended(delta if stop.error_level is None else stop.error_level) if rule is None else rule, stop


def procedure_for(problem: Problem, rule: Rule, stop: Stop, truth: Truth | None = None) -> Procedure:
    """A race if the problem has a pool of questions or the rule is `Race`, and otherwise the rule with the stop."""
    problem = unnamed(problem)
    if problem.cost_variances is not None:  # the learner is not told the prices
        problem = priced(problem, np.ones(problem.arms))
    if problem.questions is not None:
        procedure = _race("a pool of questions", POOL_RACES, (Mixture, FixedBudget), problem, stop)(
            problem, rule, stop, truth
        )
    elif behaves_as(rule, Race):
        stops = Mixture, GLR, GLRHeuristic, FixedBudget
        procedure = _race(f"rule {Race.name}", ROUND_RACES, stops, problem, stop)(problem, rule, stop, truth)
    else:
        procedure = RuleAndStop(stop.prepare(problem), rule, stop, truth)
    check_pairing(rule, procedure.problem)
    if truth is None and (rule.defines("start") or stop.needs_truth):
        raise InputError(f"{stop.name if stop.needs_truth else rule.name} needs the truth: simulations only")
    return procedure


def _race(
    what: str, races: Mapping[type[Query], type[Procedure]], stops: tuple[type[Stop], ...], problem: Problem, stop: Stop
) -> type[Procedure]:
    if not behaves_as(stop, *stops):
        names = " or ".join(each.name for each in stops)
        raise InputError(f"{what} has a test of its own, so its stop is {names}, not {stop.name}")
    for query, race in races.items():
        if behaves_as(problem.query, query):
            return race
    raise InputError(f"{what} takes the queries {', '.join(each.name for each in races)}, and not {problem.query.name}")
