"""A wave: replicates that one worker runs to their end, packing the live ones into tiles between chunks."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from cajax._engine.chunk import STRIDE, Progress, Span, Tile
from cajax._engine.program import Program
from cajax._engine.rounds import MAX_PULLS, Blocks, Setting, Status

SHORTEST_CHUNK, LONGEST_CHUNK = 4 * STRIDE, 256 * STRIDE


class Outcome(NamedTuple):
    """How replicates ended, along the last axis; and their tallies at the checkpoints, zero once ended."""

    status: np.ndarray
    counts: np.ndarray
    answers: np.ndarray
    correct: np.ndarray
    counts_at: np.ndarray
    sums_at: np.ndarray


@dataclasses.dataclass(frozen=True)
class Wave:
    program: Program
    own: Setting
    words: np.ndarray
    costs: np.ndarray  # arms by replicates, float64
    max_budget: float
    blocks: Blocks | None
    checkpoints: tuple[int, ...]

    def run(self, answer: np.ndarray, report: Callable[[int], None]) -> Outcome:
        """`answer` is an example of one. `report` hears how many replicates each chunk finished."""
        size = self.words.shape[-1]
        blanks = self.program.blank, (answer, np.False_)
        progress, answers = jax.tree.map(lambda x: np.repeat(x[..., None], size, -1), blanks)
        jax.tree.map(lambda favourite: favourite.fill(-1), progress.favourite)
        tally, marks = progress.tally, np.array(self.checkpoints, int)
        counts_at, sums_at = (np.zeros((len(marks), *x.shape), x.dtype) for x in (tally.counts, tally.settled))
        live, start, pulls = np.arange(size), 0, 0
        while len(live):
            doubled = pulls >= SHORTEST_CHUNK and pulls.bit_length() > start.bit_length()
            start, end = pulls, min([self._chunk_end(pulls), *marks[marks > pulls][:1]])
            pulls = self._chunk(progress, answers, live, Span(np.int32(start), np.int32(end), np.bool_(doubled)))
            running = progress.status[live] == Status.RUNNING
            report(len(live) - int(running.sum()))
            live = live[running]
            for mark in np.flatnonzero((start < marks) & (marks <= pulls)):
                counts_at[mark][..., live], sums_at[mark][..., live] = tally.counts[..., live], tally.sums[..., live]
            if pulls >= MAX_PULLS:
                progress.status[live], live = Status.CENSORED, live[:0]
        return Outcome(progress.status, tally.counts, answers[0], answers[1], counts_at, sums_at)

    def _chunk_end(self, pulls: int) -> int:
        """It depends on the pulls alone, so no result depends on how replicates are grouped."""
        steps = int(np.clip(pulls // 8 // STRIDE * STRIDE, SHORTEST_CHUNK, LONGEST_CHUNK))
        end = max(pulls, len(self.costs))
        # A review is due whenever the pulls have doubled.
        last = MAX_PULLS if self.program.blank.favourite is None else min(1 << end.bit_length(), MAX_PULLS)
        if self.blocks is None:
            return min(end + steps, last)
        for _ in range(min(steps, SHORTEST_CHUNK) if self.blocks.growth else steps):
            end += max(int(self.blocks.growth * end), int(self.blocks.least))
            if end >= last:
                return last
        return end

    def _chunk(self, progress: Progress, answers: Any, live: np.ndarray, span: Span) -> int:
        """Advance the live replicates in place, and give the pulls that they reached."""
        dtype, reached = progress.tally.settled.dtype, int(span.end)
        spent = np.einsum("ar,ar->r", progress.tally.counts[:, live], self.costs[:, live])
        left = np.zeros(len(progress.status), dtype)
        # The slack lets three pulls at 0.1 fit a cap of 0.3.
        left[live] = (self.max_budget * (1 + 1e-14) - spent) * (1 + 2 * float(np.finfo(dtype).eps))
        while len(live):
            width = self.program.width_for(len(live))
            lanes, live = live[:width], live[width:]
            tile = _gather(Tile(progress, self.own, self.words, left), np.resize(lanes, width))
            tile.progress.status[len(lanes) :] = Status.STOPPED
            *results, pulls = self.program.chunks[width](tile, span)
            for old, new in zip(jax.tree.leaves((progress, answers)), jax.tree.leaves(results), strict=True):
                old[..., lanes] = np.asarray(new)[..., : len(lanes)]
            reached = max(reached, int(np.asarray(pulls).max()))
        return reached


def _gather(tree: Any, lanes: np.ndarray) -> Any:
    return jax.tree.map(lambda x: x.take(lanes, axis=-1), tree)
