"""The learner: one pure ask and tell, for one replicate."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp

from cajax._base.types import Answer, Counts, Index, Luck, Scalar, Sums, Values
from cajax._numerics.randomness import Dice
from cajax._numerics.select import pad_axes, take
from cajax._optimum.allocation import best_allocation
from cajax._problem.models.base import Belief
from cajax._problem.problem import Problem
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot, View

REVIEW_STEPS = 10, 300
REVIEW_TOLERANCE = 0.01


class Learner(eqx.Module):
    """The data, the belief that they give, and the sampling rule's state.

    Where several answers may be right, `favourite` is the one last found cheapest to certify.
    """

    tally: Tally
    belief: Belief
    state: Any
    favourite: Answer | None

    @classmethod
    def of(cls, problem: Problem, tally: Tally, state: Any, favourite: Answer | None) -> "Learner":
        """Fit afresh, which also clears the rounding error of running updates."""
        return cls(tally.settle(), problem.model.fit(tally), state, favourite)

    def look(self, problem: Problem, pulls: Index, dice: Dice) -> Snapshot:
        """What the sampling and stopping rules are asked about."""
        luck = dice.bits()
        answer = self._answer(problem, problem.model.values(self.belief.theta), luck)
        return Snapshot(problem, self.belief, self.tally.weights, answer, self.tally, pulls, luck)

    def review(self, problem: Problem, pulls: Index) -> "Learner":
        """Choose the favourite again, with no more effort than the rounds so far have taken."""
        view = View(problem, self.belief, self.tally.weights, problem.answer(self.belief.theta))
        steps = jnp.clip(pulls // (4 * problem.arms), *REVIEW_STEPS)
        return dataclasses.replace(self, favourite=best_allocation(view, REVIEW_TOLERANCE, steps).answer)

    def tell(self, problem: Problem, arm: Index, reward: Scalar, state: Any) -> "Learner":
        """The learner after one pull. Arm -1 is no pull."""
        tally = self.tally.add_one(arm, problem.model.statistics(reward))
        return Learner(tally, problem.model.observe(self.belief, tally, arm, reward), state, self.favourite)

    def tell_block(self, problem: Problem, counts: Counts, sums: Sums, state: Any) -> "Learner":
        return Learner.of(problem, self.tally.add(counts, sums), state, self.favourite)

    def answer(self, problem: Problem, dice: Dice) -> Answer:
        """The estimate's answer. An arm of which nothing is known does not win by default."""
        values = problem.model.values(self.belief.theta)
        if getattr(problem.model, "items", None) is None:
            pulled = self.tally.counts > 0
            known = pulled | (pulled.sum() >= problem.model.rank)
            values = jnp.where(pad_axes(known, values.ndim - 1), values, problem.query.unpulled)
        return self._answer(problem, values, dice.bits())

    def _answer(self, problem: Problem, values: Values, luck: Luck) -> Answer:
        answer = problem.query.answer(values, luck)
        if self.favourite is None:
            return answer
        still_right = (self.favourite >= 0) & take(problem.query.acceptable(values), self.favourite)
        return jnp.where(still_right, self.favourite, answer)


def no_favourite(problem: Problem) -> Answer | None:
    several = problem.query.acceptable(jnp.zeros(problem.model.values_shape)) is not None
    return jnp.int32(-1) if several else None
