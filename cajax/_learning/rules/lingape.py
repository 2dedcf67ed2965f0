"""LinGapE."""

import jax.numpy as jnp

from cajax._base.types import Index
from cajax._learning.rules.base import Rule, flag_field
from cajax._learning.rules.requirements import pairs_of, require_linear, require_query
from cajax._learning.stops.base import delta_field, heuristic_threshold
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, argmin
from cajax._problem.problem import Problem
from cajax._problem.queries import BestArm, TopM
from cajax._problem.view import Snapshot


class LinGapE(Rule[None]):
    """The greedy rule of Xu, Honda and Sugiyama (2018); for the top m, the m-LinGapE of Reda et al. (2021).

    Of all pairs of a leader in the answer and a challenger outside it, it takes the one with the best optimistic gap:

        estimated gap + its standard deviation * sqrt(2 log((1 + log n) / delta))

    The pull is the one that most reduces the variance of that gap. Under `Mixture` the level rises as in `KLLUCB`.

    Args:
        delta: the level of the widths.
        cost_aware: reduce the variance most for each unit of cost, and not outright as the authors do.
    """

    name = "lingape"

    delta: float = delta_field()
    cost_aware: bool = flag_field("cost_aware")

    def check(self, problem: Problem) -> None:
        require_linear(self, problem)
        require_query(self, problem, BestArm, TopM)

    def select(self, view: Snapshot, state: None, dice: Dice) -> tuple[Index, None]:
        model, pitfalls = require_linear(self, view.problem), pairs_of(view)
        variances = model.contrast_variances(view.belief, pitfalls)
        level = heuristic_threshold(view.pulls.astype(variances.dtype), self.delta)
        if view.thresholds is not None:  # or an easy pitfall might never pass its own
            level = jnp.maximum(level, view.thresholds.reshape(pitfalls.shape))
        least_gaps = pitfalls.slack(view.values) - jnp.sqrt(2 * level * variances)
        least_gaps = pitfalls.flat(lambda _: jnp.where(variances > 0, least_gaps, jnp.inf), jnp.inf)
        reductions = view.project(pitfalls.pick(argmin(least_gaps, view.luck))).portions / view.weights
        reductions /= 1 + model.mean_variances(view.belief) / model.variances
        return argmax(reductions / view.costs if self.cost_aware else reductions, view.luck), state
