"""A simulated replicate's step: the pulls that it makes between two looks at the results."""

from collections.abc import Callable
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

from cajax._learning.procedures import Procedure, State
from cajax._learning.procedures.races.pool import PoolRace
from cajax._numerics.randomness import Dice
from cajax._numerics.select import pad_axes, positions, where_tree
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._simulation.worlds import Drawn, Environment
from cajax._types import Flag, Index, Real, Scalar

MAX_PULLS = 2**31 - 1


class Balance(NamedTuple):
    """The budget that is left. What rounding failed to take from `amount` is in `error`, so float32 stays exact."""

    amount: Scalar
    error: Scalar

    @property
    def left(self) -> Scalar:
        return self.amount - self.error

    def pay(self, cost: Scalar) -> "Balance":
        """Kahan's compensated subtraction."""
        owed = cost + self.error
        amount = self.amount - owed
        return Balance(amount, owed - (self.amount - amount))


class Turn(NamedTuple):
    """A replicate that has had its verdict, with the money that it has `left`."""

    procedure: Procedure
    state: State
    view: Snapshot
    environment: Environment
    dice: Dice
    left: Scalar
    may_pull: Flag
    size: Index


class Move(NamedTuple):
    """The state after a step's pulls. There are none unless the choice was valid, and something was affordable."""

    state: State
    cost: Scalar
    valid: Flag
    affordable: Flag


class Growing(eqx.Module):
    """The size of a step that makes `growth` times the pulls so far, and at least `least`."""

    growth: Real
    least: Real

    def __call__(self, pulls: Index, chunk_end: Index) -> Index:
        wanted = jnp.maximum(jnp.floor(self.growth * pulls), self.least)
        return jnp.minimum(wanted, MAX_PULLS - pulls).astype(jnp.int32)


class Step(eqx.Module):
    """A replicate takes a `look` at its results, on which it may stop, and then makes a `move`.

    Attributes:
        size: how far that moves the count of pulls, which replicates in lockstep share.
    """

    move: Callable[[Turn], Move]
    size: Callable[[Index, Index], Index] | None = None  # if not 1
    look: Callable[[Procedure, State, Dice, Index], Snapshot] | None = None  # if not the procedure's own

    def made(self, state: State, pulls: Index) -> Index:
        """A replicate's own pulls, given that count. A move that makes them `one_by_one` may be cut short."""
        return pulls if self.move in (one_pull, block, group) else state.tally.pulls


def one_pull(turn: Turn) -> Move:
    procedure, state, view, environment, dice, left, may, _ = turn
    arm, rule_state = procedure.choose(state, view, dice)
    reward, cost = environment.pull(arm, view.counts, dice)
    valid, affordable = (arm >= 0) & (arm < procedure.problem.arms), ~(cost > left)
    arm = jnp.where(may & valid & affordable, arm, -1)
    return Move(procedure.tell(state._replace(rule=rule_state), arm, reward, cost), cost, valid, affordable)


def batch(turn: Turn) -> Move:
    """Pulls are asked for as `Experiment.ask` does it, before any of their results is seen."""
    procedure, before = turn.procedure, turn.state

    def choose(i: Index, state: State, _: PyTree, dice: Dice) -> tuple[Index, Flag, PyTree]:
        arm, asked = procedure.ask(before._replace(rule=state.rule), dice, state.tally.counts - turn.view.counts)
        return arm, (i == 0) | (arm >= 0) & (arm < procedure.problem.arms), asked.rule  # the arms may run out

    def tell(state: State, rule: PyTree, arm: Index, reward: Array, cost: Scalar) -> tuple[State, PyTree]:
        state = state._replace(rule=where_tree(arm >= 0, rule, state.rule))
        return procedure.record(state, arm, reward, cost), rule

    move = one_by_one(turn._replace(state=before.unfitted), choose, tell, before.rule)
    told = procedure.refit(move.state, move.state.tally)
    return move._replace(state=told, affordable=told.tally.pulls > before.tally.pulls)


def block(turn: Turn) -> Move:
    """Each arm's pulls are drawn as one sum. They are cut down in proportion if their price is more than is left."""
    procedure, state, view, environment, dice, left, may, size = turn
    drawn = cast(Drawn, environment)
    wanted, rule_state = procedure.choose_block(state, view, dice, size)
    counts = jnp.floor(wanted * jnp.clip(left / (wanted * drawn.truth.costs).sum(), 0, 1)).astype(jnp.int32)
    costs, valid, affordable = drawn.block_costs(counts, dice), wanted.min() >= 0, counts.max() > 0
    if procedure.observes_costs:  # so they may have come out higher
        affordable &= costs.sum() <= left
    counts, costs = (jnp.where(may & valid & affordable, each, 0) for each in (counts, costs))
    told = procedure.tell_block(state._replace(rule=rule_state), counts, drawn.block_sums(counts, dice), costs)
    return Move(told, costs.sum(), valid, affordable)


def group(turn: Turn) -> Move:
    """The pulls that a pool's race would ask for one at a time, whatever their results, in far fewer steps."""
    procedure, state, view, environment, dice, left, may, _ = turn
    wanted, turns = cast(PoolRace, procedure).group(state, view)
    tally = pull_group(state.tally, environment, dice, wanted & may, turns, left)
    cost = (cast(Array, tally.paid) - cast(Array, state.tally.paid)).sum()
    return Move(procedure.refit(state, tally), cost, jnp.bool_(True), tally.pulls > state.tally.pulls)


def one_by_one(
    turn: Turn,
    choose: Callable[[Index, State, PyTree, Dice], tuple[Index, Flag, PyTree]],
    tell: Callable[[State, PyTree, Index, Array, Scalar], tuple[State, PyTree]],
    notes: PyTree,
) -> Move:
    """A turn's pulls, up to the first that `choose` does not want or that cannot be paid for. Both keep up `notes`."""

    def add(i: Index, so_far: tuple[State, PyTree, Balance, Flag, Flag, Flag]) -> tuple:
        (state, notes, balance, valid, affordable, is_open), dice = so_far, turn.dice.later(i)
        arm, is_wanted, notes = choose(i, state, notes, dice)
        reward, cost = turn.environment.pull(arm, state.tally.counts, dice)
        is_open &= is_wanted
        valid &= ~is_open | (arm >= 0) & (arm < turn.procedure.problem.arms)
        affordable &= ~(is_open & (cost > balance.left))
        is_open &= valid & affordable
        state, notes = tell(state, notes, jnp.where(is_open, arm, -1), reward, cost)
        return state, notes, balance.pay(jnp.where(is_open, cost, 0)), valid, affordable, is_open

    start = turn.state, notes, Balance(turn.left, 0 * turn.left), jnp.bool_(True), jnp.bool_(True), turn.may_pull
    state, _, balance, valid, affordable, _ = lax.fori_loop(jnp.int32(0), turn.size, add, start)
    return Move(state, turn.left - balance.left, valid, affordable)


def pull_group(
    tally: Tally,
    environment: Environment,
    dice: Dice,
    wanted: Bool[Array, " arms"],
    turns: Int[Array, " arms"],
    left: Scalar,
) -> Tally:
    """The tally after one pull of each arm that is wanted, in their turns, for as long as the money lasts."""
    arms = positions(len(wanted))
    rewards, costs = jax.vmap(lambda arm, turn: environment.pull(arm, tally.counts, dice.later(turn)))(arms, turns)
    in_turn = jnp.cumsum(jnp.zeros_like(costs).at[turns].set(wanted * costs, mode="drop"))
    pulled, sums = wanted & (in_turn[turns] <= left), jax.vmap(environment.problem.model.statistics)(rewards)
    tally = tally.with_scores(jnp.where(pulled, arms, -1), rewards)
    return tally.add(pulled, jnp.where(pad_axes(pulled, sums.ndim - 1), sums, 0)).pay(pulled * costs)
