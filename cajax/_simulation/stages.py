"""The stages of a replicate's life, each from its lane to its progress. Engines apply them to many lanes at once."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree, UInt32

from cajax._base.types import Answer, Flag, Index, Scalar
from cajax._learning.strategy import Memory
from cajax._problem.tally import Tally
from cajax._simulation.rounds import Balance, Replicate, RoundState, RunStatus, Setting


class Progress(eqx.Module):
    """What a replicate carries between chunks. The belief is not here: each chunk fits it afresh.

    `pulls` is the count that the replicate's last chunk ran to, which is its own count unless it has ended.
    """

    tally: Tally
    memory: Memory
    status: Index
    pulls: Index
    answer: Answer
    correct: Flag

    @classmethod
    def blank(cls, setting: Setting) -> "Progress":
        problem, zero = setting.problem, jnp.int32(0)
        answer = jnp.zeros_like(jax.eval_shape(lambda: problem.answer(setting.truth.theta)))
        return cls(setting.strategy.no_data(), setting.strategy.first_memory(), zero, zero, answer, jnp.bool_(False))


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
    replicate = lane.replicate(shared)
    (tally, status), memory = replicate.open(lane.left), replicate.setting.strategy.first_memory()
    return dataclasses.replace(lane.progress, tally=tally, memory=memory, status=status, pulls=tally.pulls)


def choose_candidate(shared: Setting, lane: Lane, span: Span) -> Progress:
    """Choose again which of several right answers to defend."""
    memory = lane.replicate(shared).setting.strategy.choose_candidate(resume(shared, lane).known, span.start)
    return dataclasses.replace(lane.progress, memory=memory)


def advance(shared: Setting, lane: Lane, span: Span) -> Progress:
    """Run a chunk, or as much of it as the replicate lasts."""

    def unfinished(carry: tuple[Index, RoundState]) -> Flag:
        pulls, state = carry
        return (pulls < span.end) & (state.status == RunStatus.RUNNING)

    def step(carry: tuple[Index, RoundState]) -> tuple[Index, RoundState]:
        pulls, state = carry
        return shared.after(pulls), lane.replicate(shared).step(state, pulls)

    return suspend(shared, lane, *lax.while_loop(unfinished, step, (span.start, resume(shared, lane))))


def resume(shared: Setting, lane: Lane) -> RoundState:
    """The start of a chunk."""
    known = lane.replicate(shared).setting.strategy.fit(lane.progress.tally, lane.progress.memory)
    return RoundState(known, Balance(lane.left, jnp.zeros_like(lane.left)), lane.progress.status)


def suspend(shared: Setting, lane: Lane, pulls: Index, state: RoundState) -> Progress:
    """The end of a chunk."""
    status, answer, correct = lane.replicate(shared).close(state)
    return Progress(state.known.tally, state.known.memory, status, pulls, answer, correct)
