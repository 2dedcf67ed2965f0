"""Worlds: what a simulated pull returns, and what it costs."""

import abc
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from cajax._base.checks import integer
from cajax._base.parts import Named
from cajax._base.tracing import changed
from cajax._errors import InputError
from cajax._numerics.randomness import COST, REWARD, Dice
from cajax._numerics.select import take
from cajax._problem.instance import Instance, Truth
from cajax._problem.pool import Recorded, question_orders
from cajax._problem.problem import Problem
from cajax._problem.random_instance import RandomInstance
from cajax._types import Counts, Index, Numbers, PerArm, Scalar, Sums

MAX_ORDERS = 50_000_000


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


class Drawn(NamedTuple):
    """Rewards are drawn from the model, or from a user's world; and costs are the prices, or are drawn about them."""

    problem: Problem
    truth: Truth
    world: World | None

    def pull(self, arm: Index, counts: Counts, dice: Dice) -> tuple[Array, Scalar]:
        """The reward and the cost, after these counts of pulls."""
        price, variances = take(self.truth.costs, arm), self.problem.cost_variances
        cost = price if variances is None else draw_costs(jnp.int32(1), price, take(variances, arm), dice.fork(COST))
        return self._reward(arm, dice.fork(REWARD)), cost

    def block_sums(self, counts: Counts, dice: Dice) -> Sums:
        return self.problem.model.draw_sums(self.truth.means, counts, dice.fork(REWARD))

    def block_costs(self, counts: Counts, dice: Dice) -> PerArm:
        prices, variances = self.truth.costs, self.problem.cost_variances
        return counts * prices if variances is None else draw_costs(counts, prices, variances, dice.fork(COST))

    def _reward(self, arm: Index, dice: Dice) -> Array:
        model, means = self.problem.model, jnp.asarray(self.truth.means)
        if self.world is None:
            return model.draw(means, arm, dice)
        reward = jnp.asarray(self.world.reward(means, arm, dice.round, dice), means.dtype)
        if reward.shape != model.reward_shape:
            shapes = f"the shape {reward.shape}, and the problem's have {model.reward_shape}"
            raise InputError(f"a reward of world {self.world.name} has {shapes}")
        return reward


class Replayed(NamedTuple):
    """Each pull is an arm's next question, in this replicate's order, with the score and cost that were recorded."""

    problem: Problem
    truth: Truth

    def pull(self, arm: Index, counts: Counts, dice: Dice) -> tuple[Array, Scalar]:
        recorded, question = cast(Recorded, self.truth.recorded), take(cast(Array, self.truth.order), counts[arm])
        return jnp.asarray(recorded.scores)[arm, question], jnp.asarray(recorded.costs)[arm, question]


Environment = Drawn | Replayed


def environment_of(problem: Problem, truth: Truth, world: World | None) -> Environment:
    """Where one replicate's rewards and costs come from."""
    return Drawn(problem, truth, world) if truth.recorded is None else Replayed(problem, truth)


def truths_of(instance: Instance | RandomInstance, seed: int, replicates: range) -> tuple[Truth, PyTree]:
    """The truth, and those of its parts that have an entry for each replicate along their last axis."""
    if isinstance(instance, RandomInstance):
        return (truth := instance.truths(seed, np.asarray(replicates))), truth
    if instance.recorded is None:
        return instance.truth, None
    questions = instance.recorded.scores.shape[1]
    integer("replicates times questions", len(replicates) * questions, 1, MAX_ORDERS)
    order = question_orders(seed, np.asarray(replicates), questions)
    return changed(instance.truth, order=order), order


def check_world(problem: Problem, world: object, in_blocks: bool) -> None:
    if world is not None and not isinstance(world, World):
        raise InputError(f"world must be an instance of a subclass of cajax.World, got {world!r:.60}")
    if problem.questions is not None and (world is not None or in_blocks):
        raise InputError("a pool of questions replays its recorded scores, so it takes no world and no blocks")
    if in_blocks and world is not None:
        raise InputError(f"world {world.name} gives one reward at a time, so it cannot work in blocks; try batch")
    if in_blocks and not problem.model.family.has_blocks:
        raise InputError(f"family {problem.model.family.name} must define draw_sums to work in blocks")


def draw_costs(counts: Array, means: Array, variances: Numbers, dice: Dice) -> Array:
    """What so many pulls cost in all, when each has a gamma law with this mean and variance (Kanarios et al. 2024)."""
    random = (variances > 0) & (counts > 0)
    shapes = jnp.where(random, counts * means**2 / variances, 1)
    factors = jax.random.gamma(dice.key(), shapes, dtype=shapes.dtype) / shapes
    return counts * means * jnp.where(random, factors, 1)
