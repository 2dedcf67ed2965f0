"""Procedures: what to pull, and when to stop. `Learner`, `simulate` and `Experiment` drive any of them alike."""

import math

import jax
import numpy as np

from cajax._base.parts import behaves_as
from cajax._errors import InputError
from cajax._learning.procedures.base import Evidence, Procedure, State, Verdict, review_due
from cajax._learning.procedures.races.goals import GOALS, goal_for
from cajax._learning.procedures.races.pool import PoolRace
from cajax._learning.procedures.races.randomised import RandomisedRace
from cajax._learning.procedures.rule_and_stop import RuleAndStop
from cajax._learning.rules import Recommended, Rule
from cajax._learning.rules.base import Race, check_pairing
from cajax._learning.stops import DEFAULT_DELTA, GLR, FixedBudget, GLRHeuristic, Mixture, Stop
from cajax._problem.families import Bernoulli, Gaussian
from cajax._problem.instance import Truth
from cajax._problem.models.independent import Independent
from cajax._problem.models.variances import UnknownVariance
from cajax._problem.problem import Problem, priced, require_prices, unnamed

MAX_BATCH = 1_000_000
MOST_ARMS, MOST_CLAIMS = 5000, 25_000  # in a race with no pool, where each trial's time grows with the claims


def with_defaults(
    rule: Rule | Race | None, stop: Stop | None, delta: float = DEFAULT_DELTA, live: Problem | None = None
) -> tuple[Rule | Race, Stop]:
    """The default stop is at `delta`, and the default rule at the stop's.

    For a `live` problem with scores or coins, the default is the race, unless another stop is asked for.
    """
    stop = Mixture(delta) if stop is None else stop
    if not isinstance(stop, Stop):
        raise InputError(f"stop must be a stopping rule such as cajax.GLR(0.01), got {stop!r:.60}")
    if rule is not None:
        return rule, stop
    suits_a_race = live is not None and isinstance(live.model.family, Bernoulli) and not _against_a_race(live, stop)
    if suits_a_race and behaves_as(stop, Mixture):
        return Race(), stop
    return Recommended(delta if stop.error_level is None else stop.error_level), stop


def procedure_for(problem: Problem, rule: Rule | Race, stop: Stop, truth: Truth | None = None) -> Procedure:
    """A race if the problem has a pool of questions or the rule is `Race`, and otherwise the rule with the stop."""
    if problem.questions is None and not isinstance(rule, Race):
        require_prices(problem)
    elif fault := _against_a_race(problem, stop):
        raise InputError(f"{'the race' if problem.questions is None else 'a pool of questions'} {fault}")
    problem = unnamed(problem)
    if problem.cost_variances is not None:  # the learner is not told the prices
        problem = priced(problem, np.ones(problem.arms))
    if isinstance(rule, Race):
        if problem.questions is None:
            return RandomisedRace(problem, stop, truth)
        rule = Recommended()
    kind = RuleAndStop if problem.questions is None else PoolRace
    procedure = kind(stop.prepare(problem) if kind is RuleAndStop else problem, stop, truth, rule)
    check_pairing(rule, procedure.problem)
    if truth is None and (rule.defines("start") or stop.needs_truth):
        raise InputError(f"{stop.name if stop.needs_truth else rule.name} needs the truth: simulations only")
    return procedure


def count_claims(problem: Problem) -> int:
    """Those that a race would bet on."""
    return math.prod(jax.eval_shape(goal_for(problem.query, problem.arms).margins).shape)


def _against_a_race(problem: Problem, stop: Stop) -> str | None:
    """Why there can be none."""
    model, stops = problem.model, (Mixture, FixedBudget) + (GLR, GLRHeuristic) * (problem.questions is None)
    if not behaves_as(stop, *stops):
        return f"has a test of its own, so its stop is {' or '.join(each.name for each in stops)}, not {stop.name}"
    if not behaves_as(problem.query, *GOALS):
        return f"takes the queries {', '.join(each.name for each in GOALS)}, and not {problem.query.name}"
    if not isinstance(model, Independent) or problem.has_shape:
        return "needs independent arms, with no features and no shape"
    if not isinstance(model.family, Gaussian | Bernoulli):
        return f"needs gaussian, bernoulli or bounded rewards, not {model.family.name}"
    if isinstance(model, UnknownVariance):
        return "needs known variances; give them, or the range of the rewards"
    if problem.questions is None and (problem.arms > MOST_ARMS or count_claims(problem) > MOST_CLAIMS):
        return f"takes up to {MOST_ARMS:,} arms, or about 150 if it has to compare all pairs, and not {problem.arms:,}"
    return None
