"""Screening by exact rates. The stopping rule is asked at each full look, and never on a shortlist."""

from collections.abc import Callable
from typing import cast

import equinox as eqx
import jax.numpy as jnp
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
from cajax._simulation.steps import Move, Turn, one_by_one

LONGEST = 1024  # pulls in a stretch


class Stretches(eqx.Module):
    """A move whose pulls defend one answer against a shortlist, whose rates stay exact.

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

    def look(self, procedure: Procedure, state: State, dice: Dice, size: Index) -> Snapshot:
        return procedure.look(state, dice.round, dice)

    def __call__(self, turn: Turn) -> Move:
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


def stretch(
    turn: Turn,
    follow: Callable[[State, PyTree, Dice], Snapshot],
    tell: Callable[[State, PyTree, Index, Array, Scalar], tuple[State, PyTree]],
    notes: PyTree,
    passed_at_start: Flag,
) -> Move:
    """A turn's pulls, each chosen on the view that `follow` gives. It may read `notes`, which `tell` keeps up."""
    rule = nominating(turn.procedure)

    def forced_at(view: Snapshot, dice: Dice) -> Index:
        return either(*rule._forced(view, dice.fork(RULE)), jnp.int32(-1))

    # Reading every arm is slow. So only the pulls that begin a stretch are forced; on independent arms, only the first.
    is_slow = rule._forcing_reads_every_arm
    first = forced_at(turn.view, turn.dice) if is_slow and not turn.procedure.problem.model.structured else None
    pick: Callable = jnp.where if is_slow else either  # a branch pays only where whole sweeps are forced

    def choose(i: Index, state: State, kept: tuple[PyTree, Flag], dice: Dice) -> tuple[Index, Flag, PyTree]:
        (notes, is_forcing), short = kept, follow(state, kept[0], dice)
        is_wanted = (i == 0) | passed_at_start | ~have_passed(short.rates, short.thresholds)
        forced = either(is_forcing, forced_at(short, dice) if first is None else first, jnp.int32(-1))
        arm = pick(forced >= 0, forced, rule._nominated(short, dice.fork(RULE))).astype(jnp.int32)
        return arm, is_wanted, (notes, (first is None) & ((forced >= 0) | (not is_slow)))

    def told(state: State, kept: tuple[PyTree, Flag], arm: Index, reward: Array, cost: Scalar) -> tuple[State, PyTree]:
        state, notes = tell(state, kept[0], arm, reward, cost)
        return state, (notes, kept[1])

    return one_by_one(turn, choose, told, (notes, jnp.bool_(True)))


def nominating(procedure: Procedure) -> Nominating:
    return cast(Nominating, cast(WithRule, procedure).rule)
