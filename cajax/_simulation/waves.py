"""A wave: replicates that one worker runs to their end, a chunk at a time."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cajax._simulation.job import Job
from cajax._simulation.rounds import MAX_PULLS, Blocks, Setting, Status
from cajax._simulation.stages import Lane, Progress, Span, advance, begin, review

STRIDE = 16  # steps; a chunk is a whole number of strides, unless a checkpoint or a review cuts it short
SHORTEST_CHUNK, LONGEST_CHUNK = 4 * STRIDE, 256 * STRIDE
Stage: TypeAlias = Callable[[Setting, Lane, Span], Progress]


class Outcome(NamedTuple):
    """How replicates ended, along the last axis; and their tallies at the checkpoints, zero once ended."""

    status: np.ndarray
    counts: np.ndarray
    answers: np.ndarray
    correct: np.ndarray
    counts_at: np.ndarray
    sums_at: np.ndarray


class Wave(abc.ABC):
    """Replicates in an engine's care. At first all of them are live."""

    @abc.abstractmethod
    def apply(self, stage: Stage, span: Span) -> int:
        """Take the live replicates through a stage, and give the most pulls that any has reached."""

    @abc.abstractmethod
    def reckon(self) -> None:
        """Work out afresh what money each live replicate has left."""

    @abc.abstractmethod
    def pack(self) -> int:
        """Put away the replicates that have ended, and give the number that are still live."""

    @abc.abstractmethod
    def read(self, part: Callable[[Progress], Any]) -> Any:
        """Some of every replicate's progress, in NumPy."""


def money_left(counts: Any, costs: Any, max_budget: Any, dtype: Any) -> Any:
    """From arms by replicates, in NumPy or JAX, with the costs in float64."""
    spent = costs.__array_namespace__().einsum("ar,ar->r", counts, costs)
    # The slack lets three pulls at 0.1 fit a cap of 0.3.
    return ((max_budget * (1 + 1e-14) - spent) * (1 + 2 * float(np.finfo(dtype).eps))).astype(dtype)


def run_wave(wave: Wave, size: int, blank: Progress, job: Job, report: Callable[[int], None]) -> Outcome:
    """`report` hears how many replicates each chunk finished."""
    marks, reviews = np.array(job.checkpoints, int), blank.favourite is not None
    counts_at, sums_at = (
        np.zeros((len(marks), *x.shape, size), x.dtype) for x in (blank.tally.counts, blank.tally.settled)
    )
    wave.reckon()
    opened = wave.apply(begin, Span(0, 0))
    live, start, pulls = size, 0, 0
    while live and pulls < MAX_PULLS:
        doubled = pulls >= SHORTEST_CHUNK and pulls.bit_length() > start.bit_length()
        planned = _chunk_end(pulls, job.shared.problem.arms, job.shared.blocks, reviews)
        start, end = pulls, min([planned, *marks[marks > pulls][:1]])
        span = Span(max(start, opened), end)
        if reviews and doubled:
            wave.apply(review, span)
        wave.reckon()
        pulls = int(max(end, wave.apply(advance, span)))
        before, live = live, wave.pack()
        report(before - live)
        if (passed := (start < marks) & (marks <= pulls)).any():
            status, tally = wave.read(lambda progress: (progress.status, progress.tally))
            running = status == Status.RUNNING
            counts_at[passed], sums_at[passed] = np.where(running, tally.counts, 0), np.where(running, tally.sums, 0)
    status, *rest = wave.read(
        lambda progress: (progress.status, progress.tally.counts, progress.answer, progress.correct)
    )
    status = np.where(status == Status.RUNNING, Status.CENSORED, status)  # these have filled the counters
    return Outcome._make([status, *rest, counts_at, sums_at])


def _chunk_end(pulls: int, arms: int, blocks: Blocks | None, reviews: bool) -> int:
    """It depends on the pulls alone, so no result depends on how replicates are grouped."""
    steps = min(max(pulls // 8 // STRIDE * STRIDE, SHORTEST_CHUNK), LONGEST_CHUNK)
    end = max(pulls, arms)
    last = min(1 << end.bit_length(), MAX_PULLS) if reviews else MAX_PULLS  # a review is due at each doubling
    if blocks is None:
        return min(end + steps, last)
    for _ in range(min(steps, SHORTEST_CHUNK) if blocks.growth else steps):
        end += max(int(blocks.growth * end), int(blocks.least))
        if end >= last:
            return last
    return end
