"""Screening: on a large problem, a replicate looks at every pitfall only now and then, and follows a few in between.

The stopping rule is asked at each full look, and so only ever sees exact rates.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cajax._base.tracing import changed
from cajax._base.types import Flag, Index, PerPitfall, Scalar
from cajax._learning.procedures import Procedure, State
from cajax._numerics.linalg import dot
from cajax._numerics.randomness import RULE, Dice
from cajax._numerics.select import in_lockstep, least_of_each_hand, ranks, set_at
from cajax._problem.models.base import Support, never_quite_zero
from cajax._problem.pitfalls import Comparison, Pitfalls
from cajax._problem.view import Snapshot
from cajax._simulation.paces import Balance, Move, Pace, Turn

Follower = Callable[[State, Dice], Snapshot]
USUAL, CAUTIOUS = 32, 128  # patience: the second is where a stop, or the results, come half a stretch late


class _Stretch(NamedTuple):
    state: State
    balance: Balance
    valid: Flag
    affordable: Flag
    open: Flag


class Stretches(Pace):
    """One pull at a time. Those of a stretch defend one answer against a shortlist, whose rates stay exact.

    To find the shortlist in one pass, the pitfalls are dealt into as many hands as are `followed`, and the rule's first
    choice is taken from each hand. A stretch ends early when the last of them passes its hurdle.

    Attributes:
        patience: the pulls so far for each one in a stretch, up to the `longest`.
    """

    followed: int = eqx.field(static=True)
    longest: int = eqx.field(static=True)
    patience: int = eqx.field(static=True)

    def size(self, pulls: Index, chunk_end: Index) -> Index:
        return jnp.minimum(jnp.clip(pulls // self.patience, 1, self.longest), chunk_end - pulls)

    def made(self, state: State, pulls: Index) -> Index:
        return state.tally.pulls

    def move(self, turn: Turn) -> Move:
        procedure, state, view, source, dice, left, may, size = turn
        view = changed(view, hurdles=procedure.hurdles(state))
        priorities = procedure.rule._priorities(view)
        chosen = least_of_each_hand(priorities, self.followed)
        hurdles = None if view.hurdles is None else view.hurdles[chosen]
        shortlist = changed(view, hurdles=hurdles, _shortlist=cast(Comparison, view.pitfalls).among(chosen))
        follow = self._follower(procedure, shortlist, view.rates[chosen], ranks(-priorities[chosen]), size)
        first = self._first_arm(procedure, state, view, dice)

        def passed(rates: PerPitfall) -> Flag:
            return jnp.bool_(False) if hurdles is None else (rates.astype(hurdles.dtype) > hurdles).all()

        passed_at_start = passed(view.rates[chosen])

        def add(i: Index, stretch: _Stretch) -> _Stretch:
            state, balance, valid, affordable, is_open = stretch
            own = dice.later(i)
            short = follow(state, own)
            is_open &= (i == 0) | passed_at_start | ~passed(short.rates)
            arm = procedure.rule.select(short, None, own.fork(RULE))[0].astype(jnp.int32)
            arm = arm if first is None else jnp.where(i == 0, first, arm)
            reward, cost = source.pull(arm, state.tally.counts, own)
            valid &= ~is_open | (arm >= 0) & (arm < procedure.problem.arms)
            affordable &= ~(is_open & (cost > balance.left))
            is_open &= valid & affordable
            state = self._tell(procedure, state, jnp.where(is_open, arm, -1), reward, cost)
            return _Stretch(state, balance.pay(jnp.where(is_open, cost, 0)), valid, affordable, is_open)

        yes = jnp.bool_(True)
        end = in_lockstep(size, add, _Stretch(state, Balance(left, 0 * left), yes, yes, may))
        return Move(self._caught_up(procedure, end.state), left - end.balance.left, end.valid, end.affordable)

    def _follower(
        self, procedure: Procedure, short: Snapshot, rates: PerPitfall, turns: Array, size: Index
    ) -> Follower:
        """From a later state to the view of the shortlist, which has these `rates` and is to be taken in `turns`."""

        def follow(state: State, dice: Dice) -> Snapshot:
            later = procedure.look(state, dice.round, dice)
            return changed(later, answer=short.answer, hurdles=short.hurdles, _shortlist=short.pitfalls)

        return follow

    def _first_arm(self, procedure: Procedure, state: State, view: Snapshot, dice: Dice) -> Index | None:
        """From the full view, which a rule needs if it is to force a pull."""
        return procedure.choose(state, view, dice)[0]

    def _tell(self, procedure: Procedure, state: State, arm: Index, reward: Array, cost: Scalar) -> State:
        return procedure.tell(state, arm, reward, cost)

    def _caught_up(self, procedure: Procedure, state: State) -> State:
        return state


class _Tangent(Snapshot):
    """By Lemma 1, each pull raises a rate by that arm's KL to the hardest instance, while the estimate stands still."""

    rates_at_start: PerPitfall = eqx.field(kw_only=True)
    weights_at_start: Array = eqx.field(kw_only=True)
    gains: Float[Array, "followed arms"] = eqx.field(kw_only=True)  # those KLs
    shares: Float[Array, "followed arms"] = eqx.field(kw_only=True)  # the portions of one pull

    def ids_support(self, pitfall: Pitfalls) -> Support:
        listed, own = (jax.tree.leaves(changed(each, valid=True)) for each in (self.pitfalls, pitfall))
        same = functools.reduce(jnp.logical_and, map(jnp.equal, listed, own))
        portions = self.shares[jnp.argmax(same)] * never_quite_zero(self.weights) / self.costs
        return np.arange(len(portions), dtype=np.int32), jnp.where(pitfall.valid, portions, jnp.nan)

    @property
    def rates(self) -> PerPitfall:
        return self.rates_at_start + dot(self.gains, self.weights - self.weights_at_start)


class TangentStretches(Stretches):
    """For a model whose fit and rates each take a solver. Within a stretch it solves nothing, and follows tangents."""

    def _follower(
        self, procedure: Procedure, short: Snapshot, rates: PerPitfall, turns: Array, size: Index
    ) -> Follower:
        def project(turn: Index, tables: tuple[Array, Array]) -> tuple[Array, Array]:
            projection = short.project(short.pitfalls.pick(row := jnp.argmax(turns == turn)))
            return set_at(tables[0], row, projection.divergences), set_at(tables[1], row, projection.portions)

        blank = jnp.zeros((self.followed, len(short.weights)), short.weights.dtype)
        divergences, portions = in_lockstep(jnp.minimum(size, self.followed), project, (blank, blank))
        rates = jnp.where(turns < size, rates, jnp.inf)  # a short stretch never gets to the others
        tangent = _Tangent(
            **vars(short),
            rates_at_start=rates,
            weights_at_start=short.weights,
            gains=jnp.where((rates < jnp.inf)[:, None], divergences, 0),
            shares=portions / never_quite_zero(short.weights),
        )
        return lambda state, dice: changed(
            tangent, weights=state.tally.weights, pulls=dice.round, luck=dice.fork(RULE).bits()
        )

    def _first_arm(self, procedure: Procedure, state: State, view: Snapshot, dice: Dice) -> None:
        return None

    def _tell(self, procedure: Procedure, state: State, arm: Index, reward: Array, cost: Scalar) -> State:
        return state._replace(tally=procedure.record(state.tally, arm, reward, cost))

    def _caught_up(self, procedure: Procedure, state: State) -> State:
        model = procedure.problem.model
        return state._replace(belief=model.observe(state.belief, state.tally, jnp.int32(-1), jnp.zeros(())))


def stretches_for(procedure: Procedure, followed: int, longest: int) -> Stretches:
    if procedure.problem.model.structured:
        return TangentStretches(followed, longest, CAUTIOUS)
    return Stretches(followed, longest, USUAL if procedure.stop.defines("hurdles") else CAUTIOUS)
