"""A chunk: one tile of replicates advancing in lockstep. The replicates lie on the last axis."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from cajax._engine.rounds import Purse, Replicate, Setting, Status
from cajax._lanes import as_one_kernel, lanewise
from cajax._learner import Learner
from cajax._tally import Tally
from cajax._types import Flag, Index

STRIDE = 16  # rounds in one scan; between scans, a tile whose replicates have all ended leaves early


class Progress(eqx.Module):
    """What a replicate carries between chunks. The belief is not here: each chunk fits it afresh."""

    tally: Tally
    state: Any
    favourite: Any
    status: Index


class Tile(eqx.Module):
    """`own` holds the leaves of the setting that differ between replicates, and None elsewhere."""

    progress: Progress
    own: Setting
    words: Any
    left: Any


class Span(NamedTuple):
    """The pulls at which a chunk starts and ends, and whether it first reviews the answer to defend."""

    start: Any
    end: Any
    review: Any


def advance(shared: Setting, tile: Tile, span: Span, cpu: bool) -> tuple[Progress, Any, Array]:
    """Run a chunk: the progress, the answers with whether they are right, and the pulls reached."""
    start, end, review = span
    batch: Any = lanewise if cpu else functools.partial(jax.vmap, in_axes=-1, out_axes=-1)
    purse = Purse(tile.left, tile.progress.tally.counts)

    def each(move: Callable[..., Any], *lanes: Any) -> Any:
        def one(lane: Any) -> Any:
            own, words, purse, *rest = lane
            return move(Replicate(eqx.combine(own, shared), words, purse), *rest)

        return batch(one)((tile.own, tile.words, purse, *lanes))

    def step(carry: tuple[Index, Learner, Array], _: None) -> tuple[Any, None]:
        pulls, learner, status = carry
        move, due = Replicate.round if shared.blocks is None else Replicate.block, pulls < end
        learner, status = each(functools.partial(move, pulls=pulls, due=due), learner, status)
        size = 1 if shared.blocks is None else shared.blocks.size(pulls)
        return (jnp.where(due, pulls + size, pulls), learner, status), None

    def stride(carry: Any) -> Any:
        return lax.scan(step, carry, length=STRIDE)[0]

    def unfinished(carry: tuple[Index, Learner, Int[Array, " lanes"]]) -> Flag:
        return (carry[0] < end) & (carry[2] == Status.RUNNING).any()

    opening = start == 0
    progress = lax.cond(opening, lambda: each(_open, tile.progress), lambda: tile.progress)
    learner = each(lambda replicate, p: Learner.of(replicate.setting.problem, p.tally, p.state, p.favourite), progress)
    if learner.favourite is not None:
        reviewing = functools.partial(each, lambda replicate, lane: lane.review(replicate.setting.problem, start))
        learner = lax.cond(review, reviewing, lambda learner: learner, learner)
    carry = jnp.where(opening, learner.tally.counts.sum(0, dtype=jnp.int32).max(), start), learner, progress.status
    pulls, learner, status = lax.while_loop(unfinished, as_one_kernel(stride) if cpu else stride, carry)
    status, answers = each(Replicate.close, learner, status)
    return (
        Progress(learner.tally, learner.state, learner.favourite, status),
        answers,
        jnp.broadcast_to(pulls, status.shape),
    )


def _open(replicate: Replicate, blank: Progress) -> Progress:
    tally, state, status = replicate.open()
    return Progress(tally, state, blank.favourite, jnp.maximum(status, blank.status))  # an idle lane stays idle
