"""A wave: replicates that one worker runs to their end, a chunk at a time."""

import abc
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import PyTree

from cajax._base.tracing import changed
from cajax._learning.procedures import review_due
from cajax._problem.tally import Tally
from cajax._simulation.checkpoints import Checkpoints, Reading
from cajax._simulation.job import Job
from cajax._simulation.replicate import Progress, Replicate, RunStatus, Setting, Span
from cajax._simulation.steps import MAX_PULLS, Growing
from cajax._types import Numbers, Real

STRIDE = 16  # steps; a chunk is a whole number of strides, unless a checkpoint or a choice of candidate cuts it short
SHORTEST_CHUNK, LONGEST_CHUNK = 4 * STRIDE, 256 * STRIDE
Stage: TypeAlias = Callable[[Replicate, Span], Progress]


class Outcome(NamedTuple):
    """How replicates ended, along the last axis; and their `readings` at each mark that any of them reached."""

    status: np.ndarray
    counts: np.ndarray
    paid: np.ndarray | None
    answers: np.ndarray
    correct: np.ndarray
    readings: dict[int, Reading]


class Wave(abc.ABC):
    """Replicates in an engine's care. At first all of them are live."""

    @abc.abstractmethod
    def apply(self, stage: Stage, span: Span) -> int:
        """Take the live replicates through a stage, and give the most pulls that any has reached."""

    @abc.abstractmethod
    def update_balances(self) -> None:
        """Work out afresh what money each live replicate has left."""

    @abc.abstractmethod
    def pack(self) -> int:
        """Put away the replicates that have ended, and give the number that are still live."""

    @abc.abstractmethod
    def read(self, part: Callable[[Progress], PyTree]) -> PyTree:
        """Some of every replicate's progress, in NumPy."""


def money_left(counts: Numbers, paid: Numbers | None, costs: Numbers, max_budget: Real, dtype: np.dtype) -> Numbers:
    """From arms by replicates, in NumPy or JAX, with the costs in float64. `paid` is a tally's."""
    spent = costs.__array_namespace__().einsum("ar,ar->r", counts, costs) if paid is None else paid.sum(0)
    # The slack lets three pulls at 0.1 fit a cap of 0.3.
    return ((max_budget * (1 + 1e-14) - spent) * (1 + 2 * float(np.finfo(dtype).eps))).astype(dtype)


def run_wave(wave: Wave, size: int, has_candidates: bool, job: Job, report: Callable[[int], None]) -> Outcome:
    """`report` hears how many replicates each chunk finished."""
    marks = np.array(job.checkpoints.marks, int)
    readings: dict[int, Reading] = {}
    wave.update_balances()
    opened = wave.apply(Replicate.begin, Span(0, 0))
    live, start, pulls = size, 0, 0
    while live and pulls < MAX_PULLS:
        due = has_candidates and review_due(start, pulls, opened)
        planned = _chunk_end(pulls, opened, job.shared, has_candidates)
        start, end = pulls, min([planned, *marks[marks > pulls][:1]])
        span = Span(max(start, opened), end)
        if due:
            wave.apply(Replicate.review, span)
        wave.update_balances()
        pulls = int(max(end, wave.apply(Replicate.advance, span)))
        before, live = live, wave.pack()
        report(before - live)
        if live and (passed := marks[(start < marks) & (marks <= pulls)].tolist()):
            readings |= dict.fromkeys(passed, _reading(wave))
    status, counts, paid, answers, correct = wave.read(
        lambda own: (own.status, own.state.tally.counts, own.state.tally.paid, own.answer, own.correct)
    )
    status = np.where(status == RunStatus.RUNNING, RunStatus.CENSORED, status)  # these have filled the counters
    return Outcome(status, counts, paid, answers, correct & (status != RunStatus.FAILED), readings)


def _reading(wave: Wave) -> Reading:
    status, tally, answers, correct = wave.read(
        lambda own: (own.status, changed(own.state.tally, scores=None), own.answer, own.correct)
    )
    totals = tally.counts, tally.sums, tally.paid
    counts, sums, paid = jax.tree.map(lambda total: np.where(status == RunStatus.RUNNING, total, 0), totals)
    return Reading(counts, sums, paid, answers.copy(), correct & (status != RunStatus.FAILED))


def joined(outcomes: list[Outcome], checkpoints: Checkpoints, blank: Tally) -> Outcome:
    """The waves' outcomes end to end, with the readings that are to be kept. `blank` gives the shapes of a tally."""

    def after_the_end(outcome: Outcome) -> Reading:
        totals = blank.counts, blank.settled, blank.paid
        counts, sums, paid = jax.tree.map(lambda x: np.zeros((*x.shape, len(outcome.status)), x.dtype), totals)
        return Reading(counts, sums, paid, outcome.answers, outcome.correct)

    marks = checkpoints.kept({mark for outcome in outcomes for mark in outcome.readings})
    filled = [
        outcome._replace(readings={mark: outcome.readings.get(mark) or after_the_end(outcome) for mark in marks})
        for outcome in outcomes
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts, -1), *filled)


def _chunk_end(pulls: int, opened: int, setting: Setting, has_candidates: bool) -> int:
    """It depends on the pulls alone, so no result depends on how replicates are grouped."""
    steps = min(max(pulls // 8 // STRIDE * STRIDE, SHORTEST_CHUNK), LONGEST_CHUNK)
    end, blocks = max(pulls, setting.problem.arms), setting.step.size
    last = MAX_PULLS
    if has_candidates:  # they are reviewed at each doubling
        end = max(pulls, opened)
        last = min(1 << end.bit_length(), last)
    if not isinstance(blocks, Growing):
        return min(end + steps, last)
    for _ in range(min(steps, SHORTEST_CHUNK) if blocks.growth else steps):
        end += max(int(blocks.growth * end), int(blocks.least))
        if end >= last:
            return last
    return end
