"""The stages of a replicate's life, each from its lane to its progress. Engines apply them to many lanes at once."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, UInt32

from cajax._base.types import Answer, Flag, Index, Scalar
from cajax._learning.learner import Learner, no_favourite
from cajax._numerics.select import where_tree
from cajax._problem.tally import Tally
from cajax._simulation.rounds import Purse, Replicate, Setting, Standing, Status


class Progress(eqx.Module):
    """What a replicate carries between chunks. The belief is not here: each chunk fits it afresh.

    `pulls` is the count that the replicate's last chunk ran to, which is its own count unless it has ended.
    """

    tally: Tally
    state: Any
    favourite: Answer | None
    status: Index
    pulls: Index
    answer: Answer
    correct: Flag

    @classmethod
    def blank(cls, setting: Setting) -> "Progress":
        problem, zero = setting.problem, jnp.int32(0)
        state = jax.tree.map(jnp.asarray, setting.rule.init(problem))
        answer = jax.eval_shape(lambda: problem.answer(setting.truth.theta))
        return cls(problem.model.no_data(), state, no_favourite(problem), zero, zero, jnp.zeros_like(answer), zero > 0)


class Lane(eqx.Module):
    """All that is one replicate's own. In a wave or a tile, the replicates lie along the last axis of each leaf.

    Attributes:
        own: the leaves of the setting that differ between replicates, and None elsewhere.
        words: its random key.
        left: the money that it has left.
    """

    progress: Progress
    own: Setting
    words: UInt32[Array, " 2"]
    left: Scalar

    def replicate(self, shared: Setting) -> Replicate:
        return Replicate(eqx.combine(self.own, shared), self.words)


class Span(NamedTuple):
    """The pulls at which a chunk starts and ends."""

    start: Any
    end: Any


def begin(shared: Setting, lane: Lane, span: Span) -> Progress:
    """Make the opening pulls."""
    replicate = lane.replicate(shared)
    tally, state, status = replicate.open(lane.left)
    favourite, pulls = no_favourite(replicate.setting.problem), tally.counts.sum(dtype=jnp.int32)
    state = where_tree(True, state, lane.progress.state)  # in the types that `init` gave
    return dataclasses.replace(lane.progress, tally=tally, state=state, favourite=favourite, status=status, pulls=pulls)


def review(shared: Setting, lane: Lane, span: Span) -> Progress:
    """Choose again which of several right answers to defend."""
    learner = resume(shared, lane).learner.review(lane.replicate(shared).setting.problem, span.start)
    return dataclasses.replace(lane.progress, favourite=learner.favourite)


def advance(shared: Setting, lane: Lane, span: Span) -> Progress:
    """Run a chunk, or as much of it as the replicate lasts."""

    def unfinished(carry: tuple[Index, Standing]) -> Flag:
        pulls, standing = carry
        return (pulls < span.end) & (standing.status == Status.RUNNING)

    def step(carry: tuple[Index, Standing]) -> tuple[Index, Standing]:
        pulls, standing = carry
        return shared.after(pulls), lane.replicate(shared).step(standing, pulls)

    return suspend(shared, lane, *lax.while_loop(unfinished, step, (span.start, resume(shared, lane))))


def resume(shared: Setting, lane: Lane) -> Standing:
    """The start of a chunk."""
    progress, problem = lane.progress, lane.replicate(shared).setting.problem
    learner = Learner.of(problem, progress.tally, progress.state, progress.favourite)
    return Standing(learner, Purse(lane.left, jnp.zeros_like(lane.left)), progress.status)


def suspend(shared: Setting, lane: Lane, pulls: Index, standing: Standing) -> Progress:
    """The end of a chunk."""
    learner, (status, answer, correct) = standing.learner, lane.replicate(shared).close(standing)
    return Progress(learner.tally, learner.state, learner.favourite, status, pulls, answer, correct)
