"""Rules that work on the pair of arms whose confidence bounds overlap most."""

import jax.numpy as jnp
from jaxtyping import Array

from cajax._learning.rules.base import Rule, flag_field
from cajax._learning.rules.requirements import pairs_of, require_independent, require_linear, require_query
from cajax._learning.stops import delta_field, heuristic_threshold
from cajax._numerics.randomness import Dice
from cajax._numerics.roots import increasing_root
from cajax._numerics.select import argmax, argmin, one_hot, take
from cajax._problem.problem import Problem
from cajax._problem.queries import BestArm, TopM
from cajax._problem.view import Snapshot
from cajax._types import Index, PerArm


class KLLUCB(Rule[Index]):
    """KL-LUCB (Kaufmann and Kalyanakrishnan 2013), for the best arm or the top m of independent arms.

    It pulls both the answer's arm with the worst confidence bound, and the other arm with the best. A bound is where

        count * KL(estimate, bound) = log((1 + log n) / delta)

    Under `Mixture`, that level rises to the highest threshold not yet passed, or an easy arm might never pass its own.

    Args:
        delta: the level of the bounds.
        cost_aware: of those two, pull only the one whose bound moves more for the money.
    """

    name = "kl-lucb"

    delta: float = delta_field()
    cost_aware: bool = flag_field("cost_aware")

    def check(self, problem: Problem) -> None:
        require_independent(self, problem)
        require_query(self, problem, BestArm, TopM)

    def init(self, problem: Problem) -> Index:
        """The challenger that awaits its pull, or -1."""
        return jnp.int32(-1)

    def select(self, view: Snapshot, state: Index, dice: Dice) -> tuple[Index, Index]:
        inside = view.answer if view.answer.ndim else one_hot(view.answer, view.problem.arms)
        towards = jnp.where(inside, -1, 1).astype(view.weights.dtype) * view.problem.query.sign
        radii = self._radii(view, towards)
        pairs = pairs_of(view)
        pair = pairs.pick(argmin(pairs.slacks(view.means + towards * radii), view.luck))
        if self.cost_aware:
            worth = radii / (view.weights * view.costs)
            leads = take(worth, pair.leader) >= take(worth, pair.challenger)
            return jnp.where(leads, pair.leader, pair.challenger), state
        return jnp.where(state < 0, pair.leader, state), jnp.where(state < 0, pair.challenger, -1)

    def _radii(self, view: Snapshot, towards: PerArm) -> PerArm:
        model = require_independent(self, view.problem)
        family, means, (low, high) = model.family, view.means, model.family.means
        level = heuristic_threshold(view.pulls.astype(means.dtype), self.delta)
        if view.thresholds is not None:
            level = jnp.maximum(level, jnp.where(view.rates <= view.thresholds, view.thresholds, 0).max())
        kl = level / (view.weights * model.pull_precisions(view.belief))
        ample = 3 * (jnp.sqrt(2 * kl * family.variance(means)) + kl) * jnp.exp(jnp.minimum(kl, 10))
        reach = jnp.minimum(ample, jnp.where(towards > 0, high - means, means - low))

        def excess(
            radius: PerArm, given: tuple[PerArm, PerArm, PerArm]
        ) -> Array:  # in roots, Newton's method sees nearly a line
            means, towards, kl = given
            return jnp.sqrt(family.kl(means, means + towards * radius)) - jnp.sqrt(kl)

        return increasing_root(excess, jnp.zeros_like(reach), reach, reach / 2, (means, towards, kl))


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
