"""Screening: on a large problem, a replicate looks at every pitfall only now and then, and follows a few in between.

The stopping rule is asked at each full look, and never on a shortlist.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from cajax._base.tracing import changed
from cajax._base.types import Flag, Index, PerPitfall, Scalar
from cajax._learning.procedures import Procedure, State
from cajax._learning.procedures.rule_and_stop import WithRule
from cajax._learning.rules.pan import Nominating
from cajax._numerics.randomness import RULE, Dice
from cajax._numerics.select import either, least_of_each_hand
from cajax._problem.pitfalls import Comparison
from cajax._problem.view import Snapshot
from cajax._simulation.paces import Balance, Move, Pace, Turn

LONGEST = 1024  # pulls in a stretch


class Stretches(Pace):
    """One pull at a time. Those of a stretch defend one answer against a shortlist, whose rates stay exact.

    To find the shortlist in one pass, the pitfalls are dealt into as many hands as are `followed`, and the rule's first
    choice is taken from each hand. A stretch ends early when the last of them passes its threshold.

    Attributes:
        patience: the pulls so far for each one in a stretch.
        crowd: how many pitfalls may all need pulls at once. A stretch has only the shortlist's share of those.
    """

    followed: int = eqx.field(static=True)
    patience: int = eqx.field(static=True)
    crowd: int = eqx.field(static=True)

    def size(self, pulls: Index, chunk_end: Index) -> Index:
        most = jnp.clip(pulls // (self.patience * self.crowd // self.followed), self.followed, LONGEST)
        return jnp.minimum(jnp.minimum(pulls // self.patience + 1, most), chunk_end - pulls)

    def made(self, state: State, pulls: Index) -> Index:
        return state.tally.pulls

    def move(self, turn: Turn) -> Move:
        procedure, view = turn.procedure, changed(turn.view, thresholds=turn.procedure.thresholds(turn.state))
        chosen = least_of_each_hand(nominating(procedure)._priorities(view), self.followed)
        shortlist = cast(Comparison, view.pitfalls).among(chosen)
        thresholds = None if view.thresholds is None else view.thresholds[chosen]

        def follow(state: State, _: None, dice: Dice) -> Snapshot:
            later = procedure.look(state, dice.round, dice)
            return changed(later, answer=view.answer, thresholds=thresholds, _shortlist=shortlist)

        def tell(state: State, _: None, arm: Index, reward: Array, cost: Scalar) -> tuple[State, None]:
            return procedure.tell(state, arm, reward, cost), None

        return stretch(turn, follow, tell, None, have_passed(view.rates[chosen], thresholds))


def have_passed(rates: PerPitfall, thresholds: PerPitfall | None) -> Flag:
    return jnp.bool_(False) if thresholds is None else (rates.astype(thresholds.dtype) > thresholds).all()


class _Stretch(NamedTuple):
    state: State
    notes: PyTree
    balance: Balance
    valid: Flag
    affordable: Flag
    open: Flag
    forcing: Flag


def stretch(
    turn: Turn,
    follow: Callable[[State, PyTree, Dice], Snapshot],
    tell: Callable[[State, PyTree, Index, Array, Scalar], tuple[State, PyTree]],
    notes: PyTree,
    passed_at_start: Flag,
) -> Move:
    """A turn's pulls, each chosen on the view that `follow` gives. It may read `notes`, which `tell` keeps up."""
    procedure, state, view, source, dice, left, may, size = turn
    rule = nominating(procedure)

    def forced_at(view: Snapshot, dice: Dice) -> Index:
        return either(*rule._forced(view, dice.fork(RULE)), jnp.int32(-1))

    # Reading every arm is slow. So only the pulls that begin a stretch are forced; on independent arms, only the first.
    is_slow = rule._forcing_reads_every_arm
    first = forced_at(view, dice) if is_slow and not procedure.problem.model.structured else None

    def add(i: Index, so_far: _Stretch) -> _Stretch:
        state, notes, balance, valid, affordable, is_open, forcing = so_far
        own = dice.later(i)
        short = follow(state, notes, own)
        is_open &= (i == 0) | passed_at_start | ~have_passed(short.rates, short.thresholds)
        forced = either(forcing, forced_at(short, own) if first is None else first, jnp.int32(-1))
        arm = jnp.where(forced >= 0, forced, rule._nominated(short, own.fork(RULE))).astype(jnp.int32)
        reward, cost = source.pull(arm, state.tally.counts, own)
        valid &= ~is_open | (arm >= 0) & (arm < procedure.problem.arms)
        affordable &= ~(is_open & (cost > balance.left))
        is_open &= valid & affordable
        state, notes = tell(state, notes, jnp.where(is_open, arm, -1), reward, cost)
        balance, forcing = balance.pay(jnp.where(is_open, cost, 0)), (first is None) & ((forced >= 0) | (not is_slow))
        return _Stretch(state, notes, balance, valid, affordable, is_open, forcing)

    yes = jnp.bool_(True)
    end = lax.fori_loop(jnp.int32(0), size, add, _Stretch(state, notes, Balance(left, 0 * left), yes, yes, may, yes))
    return Move(end.state, left - end.balance.left, end.valid, end.affordable)


def nominating(procedure: Procedure) -> Nominating:
    return cast(Nominating, cast(WithRule, procedure).rule)
