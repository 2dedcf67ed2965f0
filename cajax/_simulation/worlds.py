"""Worlds: what a simulated pull returns, and what it costs."""

import abc
from typing import cast

import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.errors import InputError
from cajax._base.named import Named
from cajax._base.types import Counts, Index, Numbers, PerArm, Scalar
from cajax._numerics.randomness import Dice
from cajax._numerics.select import take
from cajax._problem.costs import draw_costs
from cajax._problem.instance import Truth
from cajax._problem.pool import Recorded
from cajax._problem.problem import Problem


class World(Named):
    """Where a simulation's rewards come from, if they are not to be what the learner assumes.

    Define `reward`, for one replicate, and give an instance to `simulate` or `Sweep` as `world`. That is how to try a
    rule on heavy tails, drift or a wrong model. An answer still counts as right if it is right at the instance's means.
    Float fields are traced, so changing them compiles nothing. [A world](../extending.md#a-world) has an example.
    """

    @abc.abstractmethod
    def reward(self, means: PerArm, arm: Index, pulls: Index, dice: Dice) -> Array:
        """The reward of one pull.

        Args:
            means: every arm's true mean.
            arm: the arm that is pulled.
            pulls: the number of pulls so far, of all arms.
            dice: this pull's randomness.

        Returns:
            A number, or for vector rewards an array with one for each objective.
        """


class Drawn:
    """Rewards are drawn from the model, or from a user's world; and costs are the prices, or are drawn about them."""

    def __init__(self, problem: Problem, truth: Truth, world: World | None) -> None:
        self.problem, self.truth, self.world = problem, truth, world

    def reward(self, arm: Index, pulls: Index, counts: Counts, dice: Dice) -> Array:
        model, means = self.problem.model, jnp.asarray(self.truth.means)
        if self.world is None:
            return model.draw(means, arm, dice)
        reward = jnp.asarray(self.world.reward(means, arm, pulls, dice), means.dtype)
        if reward.shape != model.reward_shape:
            shapes = f"the shape {reward.shape}, and the problem's have {model.reward_shape}"
            raise InputError(f"a reward of world {self.world.name} has {shapes}")
        return reward

    def cost(self, arm: Index, counts: Counts, dice: Dice) -> Scalar:
        price, variances = take(self.truth.costs, arm), self.problem.cost_variances
        return price if variances is None else draw_costs(jnp.int32(1), price, take(variances, arm), dice)


class Replayed:
    """Each pull is an arm's next question, in this replicate's order, with the score and cost that were recorded."""

    def __init__(self, truth: Truth) -> None:
        self.recorded, self.order = cast(Recorded, truth.recorded), cast(Array, truth.order)

    def reward(self, arm: Index, pulls: Index, counts: Counts, dice: Dice) -> Array:
        return self._next(self.recorded.scores, arm, counts)

    def cost(self, arm: Index, counts: Counts, dice: Dice) -> Scalar:
        return self._next(self.recorded.costs, arm, counts)

    def _next(self, table: Numbers, arm: Index, counts: Counts) -> Scalar:
        return jnp.asarray(table)[arm, take(self.order, counts[arm])]


def source_of(problem: Problem, truth: Truth, world: World | None) -> Drawn | Replayed:
    """Where one replicate's rewards and costs come from."""
    return Drawn(problem, truth, world) if truth.recorded is None else Replayed(truth)


def check_world(world: object, problem: Problem, in_blocks: bool) -> None:
    if not isinstance(world, World):
        raise InputError(f"world must be an instance of a subclass of cajax.World, got {world!r:.60}")
    if problem.questions is not None:
        raise InputError("a pool of questions replays its recorded scores, so it takes no world")
    if in_blocks:
        raise InputError(f"world {world.name} gives one reward at a time, so it cannot work in blocks")
