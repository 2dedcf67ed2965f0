"""What happens to one replicate: its opening pulls, each step, and the chunks that steps are made in."""

import enum
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree, UInt32

from cajax._base.tracing import changed
from cajax._learning.procedures import Procedure, State
from cajax._learning.procedures.rule_and_stop import RuleAndStop
from cajax._numerics.randomness import Dice
from cajax._numerics.select import positions, where_tree
from cajax._problem.instance import Truth
from cajax._problem.problem import Problem
from cajax._simulation.steps import Balance, Step, Turn, pull_group
from cajax._simulation.worlds import Environment, World, environment_of
from cajax._types import Answer, Flag, Index, Scalar


class RunStatus(enum.IntEnum):
    RUNNING = 0
    STOPPED = 1
    CENSORED = 2
    FAILED = 3


class Setting(eqx.Module):
    """All that stays fixed while a replicate runs."""

    procedure: Procedure
    step: Step
    world: World | None

    @property
    def problem(self) -> Problem:
        return self.procedure.problem

    @property
    def truth(self) -> Truth:
        return cast(Truth, self.procedure.truth)


Carry = tuple[State, Balance, Index]  # from one step to the next; the last is the status
Loop = tuple[Index, Carry]  # the first is the count of pulls


class Progress(NamedTuple):
    """What a replicate carries between chunks. Its state has no belief: each chunk fits that afresh.

    `pulls` is the count that the replicate's last chunk ran to, which is its own count unless it has ended.
    """

    state: State
    status: Index
    pulls: Index
    answer: Answer
    correct: Flag

    @classmethod
    def blank(cls, setting: Setting) -> "Progress":
        answer, zero = jnp.zeros_like(jax.eval_shape(lambda: setting.problem.answer(setting.truth.theta))), jnp.int32(0)
        return cls(setting.procedure.init().unfitted._replace(opening=None), zero, zero, answer, jnp.bool_(False))


class Span(NamedTuple):
    """The pulls at which a chunk starts and ends: as numbers, as arrays, or only as their shapes."""

    start: PyTree
    end: PyTree


class Replicate(eqx.Module):
    """One run. Engines take many at once through its stages: `begin`, and then `advance` and `review` in turn.

    In a wave or a tile, the replicates lie along the last axis of each leaf, and their `setting` has only the leaves
    that differ between them.

    Attributes:
        left: the money that it has left.
    """

    progress: Progress
    setting: Setting
    key_data: UInt32[Array, " 2"]
    left: Scalar

    def sharing(self, shared: Setting) -> "Replicate":
        """With the rest of its setting."""
        return changed(self, setting=eqx.combine(self.setting, shared))

    def begin(self, span: Span) -> Progress:
        """Make the opening pulls, as far as the budget goes."""
        state, arms = self.setting.procedure.init(), self.setting.problem.arms
        opening = cast(Array, state.opening)
        turns = jnp.full(arms, arms, jnp.int32).at[opening].set(positions(len(opening)))
        tally = pull_group(
            state.tally, self._environment, Dice(self.key_data, jnp.int32(0)), turns < arms, turns, self.left
        )
        state, status = state._replace(tally=tally, opening=None), _status(False, True, tally.pulls == len(opening))
        return self.progress._replace(state=state.unfitted, status=status, pulls=tally.pulls)

    def review(self, span: Span) -> Progress:
        """Choose again which of several right answers to defend."""
        candidate = cast(RuleAndStop, self.setting.procedure).review(self.resume()[0], span.start).candidate
        return self.progress._replace(state=self.progress.state._replace(candidate=candidate))

    def advance(self, span: Span) -> Progress:
        """Run a chunk, or as much of it as the replicate lasts."""
        return self.suspend(*self.steps((span.start, self.resume()), span, span.end))

    def steps(self, loop: Loop, span: Span, until: Index) -> Loop:
        """Those of a chunk that start before some number of pulls."""
        return lax.while_loop(lambda loop: unfinished(loop, until), lambda loop: self.step(*loop, span), loop)

    def resume(self) -> Carry:
        """The start of a chunk."""
        state = self.setting.procedure.refit(self.progress.state, self.progress.state.tally)
        return state, Balance(self.left, jnp.zeros_like(self.left)), self.progress.status

    def step(self, pulls: Index, carry: Carry, span: Span, due: Flag | bool = True, may_test: bool = True) -> Loop:
        """Stop, or make the next pulls. Nothing changes unless it is `due`, or while it waits for a test."""
        procedure, step, (state, balance, status) = self.setting.procedure, self.setting.step, carry
        dice = Dice(self.key_data, step.made(state, pulls))
        size = step.size(pulls, span.end) if step.size else jnp.int32(1)
        view = step.look(procedure, state, dice, size) if step.look else procedure.look(state, dice.round, dice)
        due = due if may_test else due & ~cast(RuleAndStop, procedure).test_is_due(state, view)
        running = due & (status == RunStatus.RUNNING)
        verdict, judged = procedure.verdict(state, view, may_test and running)
        may_pull = running & ~verdict.ends
        move = step.move(Turn(procedure, judged, view, self._environment, dice, balance.left, may_pull, size))

        valid = move.valid | procedure.is_exhausted(state)  # there was nothing to choose, so the run is censored
        status = jnp.where(running, _status(verdict.ends, valid, move.affordable & move.valid), status)
        going, told = due & (status == RunStatus.RUNNING), move.state
        rule, stop = where_tree(going, (told.rule, told.stop), (state.rule, state.stop))
        carry = told._replace(rule=rule, stop=stop), balance.pay(move.cost), status
        return jnp.where(due, pulls + size, pulls), carry

    def suspend(self, pulls: Index, carry: Carry) -> Progress:
        """The end of a chunk. The replicate has failed if its estimate is not finite."""
        procedure, (state, _, status) = self.setting.procedure, carry
        status = jnp.where(jnp.isfinite(state.belief.theta).all(), status, jnp.int32(RunStatus.FAILED))
        view = procedure.look(state, state.tally.pulls, Dice(self.key_data, state.tally.pulls))
        # The rule's state is from before the last result, since only a step that goes on keeps what it made of that.
        answer = procedure.answer(procedure.informed(state, view), view)
        return Progress(state.unfitted, status, pulls, answer, self.setting.truth.accepts(answer))

    @property
    def _environment(self) -> Environment:
        return environment_of(self.setting.problem, self.setting.truth, self.setting.world)


def unfinished(loop: Loop, until: Index) -> Flag:
    pulls, (_, _, status) = loop
    return (pulls < until) & (status == RunStatus.RUNNING)


def _status(stopped: Flag | bool, valid: Flag | bool, affordable: Flag) -> Index:
    going = jnp.where(affordable, jnp.int32(RunStatus.RUNNING), jnp.int32(RunStatus.CENSORED))
    return jnp.where(stopped, jnp.int32(RunStatus.STOPPED), jnp.where(valid, going, jnp.int32(RunStatus.FAILED)))
