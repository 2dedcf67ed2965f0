"""The procedure's steps, compiled for an experiment: each is one call on the host."""

from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

from cajax._compiler.host import on_host
from cajax._learning.procedures import Evidence, Procedure, State, Verdict
from cajax._learning.procedures.rule_and_stop import RuleAndStop
from cajax._numerics.randomness import Dice
from cajax._numerics.select import one_hot
from cajax._types import Answer, Counts, Index

MOST_AT_ONCE = 1024


class Situation(NamedTuple):
    """Where an experiment stands. The dice are those of the next trial."""

    procedure: Procedure
    unfitted: State
    pending: Counts
    cancelled: Counts
    room: Counts  # how many more trials each arm may have for now
    dice: Dice

    @property
    def state(self) -> State:
        return self.procedure.refit(self.unfitted, self.unfitted.tally)

    @property
    def dice_of_results(self) -> Dice:
        """They go by the number of results alone, so that asking for trials never changes the answer."""
        return Dice(self.dice.key_data, self.unfitted.tally.pulls)

    def after(self, asked: "Asked") -> "Situation":
        dice = Dice(self.dice.key_data, self.dice.round + asked.counts.sum(dtype=self.dice.round.dtype))
        unfitted, pending = self.unfitted._replace(rule=asked.rule_state), self.pending + asked.counts
        return self._replace(unfitted=unfitted, pending=pending, room=self.room - asked.counts, dice=dice)


class Asked(NamedTuple):
    counts: Counts
    rule_state: PyTree


@on_host
def ask(situation: Situation, size: Index) -> tuple[Int[Array, " most"], Asked]:
    """The next `size` arms at the start of a longer array, with -1 once none has room."""
    state, (procedure, _, pending, cancelled, room, dice) = situation.state, situation

    def add(i: Index, batch: tuple[Array, Counts, PyTree]) -> tuple[Array, Counts, PyTree]:
        arms, new, rule_state = batch
        arm, asked = procedure.ask(state._replace(rule=rule_state), dice.later(i), pending + new, new < room, cancelled)
        return arms.at[i].set(arm), new + one_hot(arm, len(new)), asked.rule

    empty = jnp.zeros(MOST_AT_ONCE, jnp.int32), jnp.zeros_like(pending), state.rule
    arms, *asked = lax.fori_loop(jnp.int32(0), size, add, empty)
    return arms, Asked(*asked)


@on_host
def judge(situation: Situation) -> tuple[Verdict, Answer, State]:
    return situation.procedure.judge(situation.state, situation.dice_of_results)


@on_host
def review(situation: Situation) -> State:
    return cast(RuleAndStop, situation.procedure).review(situation.state, situation.unfitted.tally.pulls)


@on_host
def weigh(situation: Situation) -> tuple[Answer, Evidence]:
    procedure, state = situation.procedure, situation.state
    view = procedure.look(state, state.tally.pulls, situation.dice_of_results)
    return procedure.answer(state, view), procedure.evidence(state, view)
