"""The learner: one pure ask and tell, for one replicate."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp

from cajax._models.base import Belief
from cajax._numerics.select import one_hot
from cajax._problem import Problem
from cajax._randomness import Dice
from cajax._tally import Tally
from cajax._types import Answer, Counts, Index, PerArm, Scalar
from cajax._view import Snapshot


class Learner(eqx.Module):
    """The data, the belief that they give, and the sampling rule's state."""

    tally: Tally
    belief: Belief
    state: Any

    @classmethod
    def of(cls, problem: Problem, tally: Tally, state: Any) -> "Learner":
        """Fit afresh, which also clears the rounding error of running updates."""
        return cls(tally.settle(), problem.model.fit(tally), state)

    def look(self, problem: Problem, pulls: Index, dice: Dice) -> Snapshot:
        """What the sampling and stopping rules are asked about."""
        luck = dice.bits()
        answer = problem.query.answer(problem.model.means(self.belief.theta), luck)
        return Snapshot(problem, self.belief, self.tally.weights, answer, self.tally, pulls, luck)

    def tell(self, problem: Problem, arm: Index, reward: Scalar, state: Any) -> "Learner":
        """The learner after one pull. Arm -1 is no pull."""
        pulled = one_hot(arm, problem.arms)
        tally = self.tally.add(pulled, jnp.where(pulled, reward, 0))
        return Learner(tally, problem.model.observe(self.belief, tally, arm, reward), state)

    def tell_block(self, problem: Problem, counts: Counts, sums: PerArm, state: Any) -> "Learner":
        return Learner.of(problem, self.tally.add(counts, sums), state)

    def answer(self, problem: Problem, dice: Dice) -> Answer:
        """The estimate's answer. An arm that was never pulled does not win by default."""
        means = jnp.where(self.tally.counts > 0, problem.model.means(self.belief.theta), -jnp.inf)
        return problem.query.answer(means, dice.bits())
