"""Which simulations screen their pitfalls, and how."""

import math

from cajax._base.named import behaves_as
from cajax._learning.procedures import Procedure
from cajax._learning.procedures.rule_and_stop import RuleAndStop
from cajax._learning.rules import PAN, Recommended
from cajax._learning.stops import GLR, FixedBudget, GLRHeuristic, Mixture
from cajax._problem.models.generalised import Generalised
from cajax._problem.models.independent import Independent
from cajax._problem.models.linear import Linear
from cajax._problem.pitfalls import Comparison
from cajax._problem.queries import Pareto
from cajax._simulation.screening.stretches import Stretches
from cajax._simulation.screening.tangents import LinkTangents, Tangents

MANY_ARMS = 48
FOLLOWED = 8  # by their tangents. Few pitfalls ever hold up a run at once
MOST_FEATURES = 24  # with more, fitting a linear model afresh at each look costs more than the stretch saves


def screening_for(procedure: Procedure) -> Stretches | None:
    """None if every round is to look at every pitfall. Other rules may need them all, and other stops every round."""
    stop, problem = procedure.stop, procedure.problem
    if not (
        isinstance(procedure, RuleAndStop)
        and behaves_as(procedure.rule, Recommended, PAN)
        and behaves_as(stop, Mixture, GLR, GLRHeuristic, FixedBudget)
    ):
        return None
    model, pitfalls = problem.model, problem.some_pitfalls()
    count, simple = math.prod(pitfalls.shape), isinstance(pitfalls, Comparison)
    # A stop asked only between stretches costs about the root of their length, unless they end at its thresholds.
    patience = 32 if stop.defines("thresholds") else 128
    if behaves_as(model, Independent) and simple and model.arms >= MANY_ARMS:
        # One pull may be all that a pitfall needs, so it follows one for each. That balances the two kinds of work.
        return Stretches(min(round(1.5 * count**0.5), model.arms // 4), patience, model.arms)
    if count < 2 * FOLLOWED:
        return None
    if behaves_as(model, Generalised) and simple:
        return LinkTangents(FOLLOWED, 128 if stop.ends_at_cap else 512, FOLLOWED)
    if behaves_as(model, Linear) and simple and model.rank <= MOST_FEATURES:
        return Tangents(FOLLOWED, max(patience, 48), FOLLOWED)  # which arms to pull changes sooner than the rates do
    if type(model) is Independent and behaves_as(problem.query, Pareto):
        return Tangents(FOLLOWED, patience, max(model.arms, FOLLOWED))
    return None
