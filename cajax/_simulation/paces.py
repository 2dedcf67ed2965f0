"""Paces: how many pulls a simulated replicate makes before it looks at the results."""

from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from cajax._base.types import Flag, Index, Real, Scalar
from cajax._learning.procedures import Procedure, State
from cajax._numerics.randomness import Dice
from cajax._numerics.select import pad_axes, positions, where_tree
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._simulation.worlds import Drawn, Source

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
    source: Source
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


class Pace(eqx.Module):
    """One pull at a time."""

    def size(self, pulls: Index, chunk_end: Index) -> Index:
        """How far a step moves the count of pulls, which replicates in lockstep share."""
        return jnp.int32(1)

    def made(self, state: State, pulls: Index) -> Index:
        """A replicate's own pulls, given that count."""
        return pulls

    def look(self, procedure: Procedure, state: State, dice: Dice, size: Index) -> Snapshot:
        """The view on which a step of this size stops, or chooses."""
        return procedure.look(state, dice.round, dice)

    def move(self, turn: Turn) -> Move:
        """Choose, pull and tell."""
        procedure, state, view, source, dice, left, may, _ = turn
        arm, rule_state = procedure.choose(state, view, dice)
        reward, cost = source.pull(arm, view.counts, dice)
        valid, affordable = (arm >= 0) & (arm < procedure.problem.arms), ~(cost > left)
        arm = jnp.where(may & valid & affordable, arm, -1)
        return Move(procedure.tell(state._replace(rule=rule_state), arm, reward, cost), cost, valid, affordable)


class Blocks(Pace):
    """The rule shares out `growth` times the pulls so far, and at least `least`. Each arm's are drawn as one sum."""

    growth: Real
    least: Real

    def size(self, pulls: Index, chunk_end: Index) -> Index:
        wanted = jnp.maximum(jnp.floor(self.growth * pulls), self.least)
        return jnp.minimum(wanted, MAX_PULLS - pulls).astype(jnp.int32)

    def move(self, turn: Turn) -> Move:
        """A block is cut down in proportion if its price is more than is left."""
        procedure, state, view, source, dice, left, may, size = turn
        drawn = cast(Drawn, source)
        wanted, rule_state = procedure.choose_block(state, view, dice, size)
        counts = jnp.floor(wanted * jnp.clip(left / (wanted * drawn.truth.costs).sum(), 0, 1)).astype(jnp.int32)
        costs, valid, affordable = drawn.block_costs(counts, dice), wanted.min() >= 0, counts.max() > 0
        if procedure.observes_costs:  # so they may have come out higher
            affordable &= costs.sum() <= left
        counts, costs = (jnp.where(may & valid & affordable, each, 0) for each in (counts, costs))
        told = procedure.tell_block(state._replace(rule=rule_state), counts, drawn.block_sums(counts, dice), costs)
        return Move(told, costs.sum(), valid, affordable)


class _Batch(NamedTuple):
    recorded: State
    balance: Balance
    valid: Flag
    open: Flag


class Batches(Blocks):
    """Pulls are asked for one by one, as `Experiment.ask` does, up to the first that cannot be paid for."""

    def made(self, state: State, pulls: Index) -> Index:
        return state.tally.pulls  # fewer, once a batch has been cut short

    def move(self, turn: Turn) -> Move:
        procedure, state, view, source, dice, left, may, size = turn

        def add(i: Index, batch: _Batch) -> _Batch:
            own, tally = dice.later(i), batch.recorded.tally
            arm, asked = procedure.ask(state._replace(rule=batch.recorded.rule), own, tally.counts - view.counts)
            reward, cost = source.pull(arm, tally.counts, own)
            chosen = (arm >= 0) & (arm < procedure.problem.arms)
            pulled = batch.open & chosen & (cost <= batch.balance.left)
            recorded = batch.recorded._replace(rule=where_tree(pulled, asked.rule, batch.recorded.rule))
            return _Batch(
                procedure.record(recorded, jnp.where(pulled, arm, -1), reward, cost),
                batch.balance.pay(jnp.where(pulled, cost, 0)),
                valid=batch.valid & (chosen | (i > 0)),  # a pool may have too few pulls left to fill a batch
                open=pulled,
            )

        empty = _Batch(state.unfitted, Balance(left, 0 * left), jnp.bool_(True), may)
        batch = lax.fori_loop(jnp.int32(0), size, add, empty)
        told = procedure.refit(batch.recorded, batch.recorded.tally)
        return Move(told, left - batch.balance.left, batch.valid, told.tally.pulls > state.tally.pulls)


class Groups(Blocks):
    """The pulls that the procedure would ask for one at a time, whatever their results, in far fewer steps."""

    def move(self, turn: Turn) -> Move:
        procedure, state, view, source, dice, left, may, _ = turn
        wanted, turns = procedure.group(state, view)
        tally = pull_group(state.tally, source, dice, wanted & may, turns, left)
        cost = (cast(Array, tally.paid) - cast(Array, state.tally.paid)).sum()
        return Move(procedure.refit(state, tally), cost, jnp.bool_(True), tally.pulls > state.tally.pulls)


def pull_group(
    tally: Tally, source: Source, dice: Dice, wanted: Bool[Array, " arms"], turns: Int[Array, " arms"], left: Scalar
) -> Tally:
    """The tally after one pull of each arm that is wanted, in their turns, for as long as the money lasts."""
    arms = positions(len(wanted))
    rewards, costs = jax.vmap(lambda arm, turn: source.pull(arm, tally.counts, dice.later(turn)))(arms, turns)
    in_turn = jnp.cumsum(jnp.zeros_like(costs).at[turns].set(wanted * costs, mode="drop"))
    pulled, sums = wanted & (in_turn[turns] <= left), jax.vmap(source.problem.model.statistics)(rewards)
    tally = tally.with_scores(jnp.where(pulled, arms, -1), rewards)
    return tally.add(pulled, jnp.where(pad_axes(pulled, sums.ndim - 1), sums, 0)).pay(pulled * costs)
