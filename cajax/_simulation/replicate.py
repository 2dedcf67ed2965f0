"""What happens to one replicate: its opening pulls, each step, and its end."""

import enum
from typing import NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from cajax._base.types import Answer, Flag, Index, Scalar
from cajax._learning.procedures import Procedure, State
from cajax._numerics.randomness import Dice
from cajax._numerics.select import positions, where_tree
from cajax._problem.instance import Truth
from cajax._problem.problem import Problem
from cajax._simulation.paces import Pace, pull_group
from cajax._simulation.worlds import Source, World, source_of


class RunStatus(enum.IntEnum):
    RUNNING = 0
    STOPPED = 1
    CENSORED = 2
    FAILED = 3


class Setting(eqx.Module):
    """All that stays fixed while a replicate runs."""

    procedure: Procedure
    pace: Pace
    world: World | None

    @property
    def problem(self) -> Problem:
        return self.procedure.problem

    @property
    def truth(self) -> Truth:
        return cast(Truth, self.procedure.truth)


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


Carry = tuple[State, Balance, Index]  # from one step to the next; the last is the status


class Replicate(eqx.Module):
    """A replicate's moves, given its setting and its random key."""

    setting: Setting
    key_data: UInt32[Array, " 2"]

    def open(self, budget: Scalar) -> tuple[State, Index]:
        """Make the opening pulls, as far as the budget goes: the state and the status."""
        state, arms = self.setting.procedure.init(), self.setting.problem.arms
        opening = cast(Array, state.opening)
        turns = jnp.full(arms, arms, jnp.int32).at[opening].set(positions(len(opening)))
        tally = pull_group(state.tally, self._source, self._dice(jnp.int32(0)), turns < arms, turns, budget)
        return state._replace(tally=tally, opening=None), _status(False, True, tally.pulls == len(opening))

    def step(self, carry: Carry, pulls: Index, due: Flag | bool = True) -> Carry:
        """Stop, or make the next pulls. Unless it is `due`, nothing changes."""
        procedure, (state, balance, status), dice = self.setting.procedure, carry, self._dice(pulls)
        running, view = due & (status == RunStatus.RUNNING), procedure.look(state, pulls, dice)
        verdict, judged = procedure.verdict(state, view, running)
        may_pull = running & ~verdict.ends
        move = self.setting.pace.move(procedure, judged, view, self._source, dice, balance.left, may_pull)

        status = jnp.where(running, _status(verdict.ends, move.valid, move.affordable), status)
        going, told = due & (status == RunStatus.RUNNING), move.state
        rule, stop = where_tree(going, (told.rule, told.stop), (state.rule, state.stop))
        return told._replace(rule=rule, stop=stop), balance.pay(move.cost), status

    def close(self, state: State, status: Index) -> tuple[Index, Answer, Flag]:
        """The status, failed if the estimate is not finite; the answer; and whether it is right."""
        procedure, pulls = self.setting.procedure, state.tally.pulls
        status = jnp.where(jnp.isfinite(state.belief.theta).all(), status, jnp.int32(RunStatus.FAILED))
        view = procedure.look(state, pulls, self._dice(pulls))
        # The rule's state is from before the last result, since only a step that goes on keeps what it made of that.
        answer = procedure.answer(state._replace(rule=procedure.rule.on_data(view, state.rule)), view)
        return status, answer, self.setting.truth.accepts(answer)

    def _dice(self, pulls: Index) -> Dice:
        return Dice(self.key_data, pulls)

    @property
    def _source(self) -> Source:
        return source_of(self.setting.problem, self.setting.truth, self.setting.world)


def _status(stopped: Flag | bool, valid: Flag | bool, affordable: Flag) -> Index:
    going = jnp.where(affordable, jnp.int32(RunStatus.RUNNING), jnp.int32(RunStatus.CENSORED))
    return jnp.where(stopped, jnp.int32(RunStatus.STOPPED), jnp.where(valid, going, jnp.int32(RunStatus.FAILED)))
