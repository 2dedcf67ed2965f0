"""The stages of a replicate's life, each from its lane to its progress. Engines apply them to many lanes at once."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree, UInt32

from cajax._base.types import Answer, Flag, Index, Scalar
from cajax._learning.procedures import State
from cajax._problem.tally import Tally
from cajax._simulation.replicate import Balance, Carry, Replicate, RunStatus, Setting


class Progress(eqx.Module):
    """What a replicate carries between chunks. Its state has no belief: each chunk fits it afresh.

    `pulls` is the count that the replicate's last chunk ran to, which is its own count unless it has ended.
    """

    state: State
    status: Index
    pulls: Index
    answer: Answer
    correct: Flag

    @property
    def tally(self) -> Tally:
        return self.state.tally

    @classmethod
    def blank(cls, setting: Setting) -> "Progress":
        problem, zero = setting.problem, jnp.int32(0)
        answer = jnp.zeros_like(jax.eval_shape(lambda: problem.answer(setting.truth.theta)))
        return cls(setting.procedure.init().unfitted._replace(opening=None), zero, zero, answer, jnp.bool_(False))


class Lane(eqx.Module):
    """All that is one replicate's own. In a wave or a tile, the replicates lie along the last axis of each leaf.

    Attributes:
        own: the leaves of the setting that differ between replicates, and None elsewhere.
        key_data: its random key.
        left: the money that it has left.
    """

    progress: Progress
    own: Setting
    key_data: UInt32[Array, " 2"]
    left: Scalar

    def replicate(self, shared: Setting) -> Replicate:
        return Replicate(eqx.combine(self.own, shared), self.key_data)


class Span(NamedTuple):
    """The pulls at which a chunk starts and ends: as numbers, as arrays, or only as their shapes."""

    start: PyTree
    end: PyTree


def begin(shared: Setting, lane: Lane, span: Span) -> Progress:
    """Make the opening pulls."""
    state, status = lane.replicate(shared).open(lane.left)
    return dataclasses.replace(lane.progress, state=state.unfitted, status=status, pulls=state.tally.pulls)


def review(shared: Setting, lane: Lane, span: Span) -> Progress:
    """Choose again which of several right answers to defend."""
    reviewed = lane.replicate(shared).setting.procedure.review(resume(shared, lane)[0], span.start)
    return dataclasses.replace(lane.progress, state=lane.progress.state._replace(candidate=reviewed.candidate))


def advance(shared: Setting, lane: Lane, span: Span) -> Progress:
    """Run a chunk, or as much of it as the replicate lasts."""

    def unfinished(loop: tuple[Index, Carry]) -> Flag:
        pulls, (_, _, status) = loop
        return (pulls < span.end) & (status == RunStatus.RUNNING)

    def step(loop: tuple[Index, Carry]) -> tuple[Index, Carry]:
        pulls, carry = loop
        return pulls + shared.pace.size(pulls), lane.replicate(shared).step(carry, pulls)

    return suspend(shared, lane, *lax.while_loop(unfinished, step, (span.start, resume(shared, lane))))


def resume(shared: Setting, lane: Lane) -> Carry:
    """The start of a chunk."""
    state = lane.replicate(shared).setting.procedure.refit(lane.progress.state, lane.progress.state.tally)
    return state, Balance(lane.left, jnp.zeros_like(lane.left)), lane.progress.status


def suspend(shared: Setting, lane: Lane, pulls: Index, carry: Carry) -> Progress:
    """The end of a chunk."""
    state, _, status = carry
    status, answer, correct = lane.replicate(shared).close(state, status)
    return Progress(state.unfitted, status, pulls, answer, correct)
