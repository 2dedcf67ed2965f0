"""Checkpoints: at which pulls to read the replicates, and what the readings say."""

import math
import numbers
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cajax._base.checks import integer
from cajax._compiler.host import each_on_host
from cajax._optimum.allocation import over_candidates
from cajax._problem.tally import Tally
from cajax._problem.view import View
from cajax._results.runs import Curves
from cajax._simulation.replicate import Setting
from cajax._simulation.steps import MAX_PULLS
from cajax._types import Scalar

MAX_CHECKPOINTS = 10_000
SHORTEST_RUN = 8  # times the number of arms: runs of this length still pass as many marks as were asked for


class Checkpoints(NamedTuple):
    """The `marks` are the pulls at which to read the replicates, and `wanted` is how many readings to keep.

    How long the runs last is not known in advance. So for a count of checkpoints, the marks are a finer ladder up to
    the cap, and those that the runs reach are thinned out afterwards.
    """

    marks: tuple[int, ...]
    wanted: int
    chosen_by_user: bool

    @classmethod
    def of(cls, given: int | Sequence[int] | None, arms: int, most_pulls: int) -> "Checkpoints":
        if given is None:
            return cls((), 0, True)
        if isinstance(given, numbers.Number):
            wanted, top = integer("checkpoints", given, 1, MAX_CHECKPOINTS), max(most_pulls, arms)
            fineness = max(math.ceil(math.log(top / arms, SHORTEST_RUN)), 1)
            ladder = np.geomspace(top, arms, max(wanted - 1, 2) * fineness + 1).round().astype(int)
            return cls(tuple(np.unique(ladder).tolist()), wanted, False)
        given = cast(Sequence[int], given)
        integer("the number of checkpoints", len(given), 1, MAX_CHECKPOINTS)
        marks = tuple(sorted({integer("each of checkpoints", pulls, arms, MAX_PULLS) for pulls in given}))
        return cls(marks, len(marks), True)

    def kept(self, reached: Collection[int]) -> list[int]:
        """Of a ladder, the marks nearest to an even spacing in log, up to the last that any run reached."""
        if self.chosen_by_user:
            return list(self.marks)
        ladder = np.array(sorted(reached) or self.marks[:1])
        order = np.arange(min(self.wanted, len(ladder)))
        targets = np.linspace(math.log(ladder[-1]), math.log(ladder[0]), len(order))[::-1]
        nearest = np.interp(targets, np.log(ladder), np.arange(len(ladder))).round().astype(int)
        # Small whole numbers are far apart in log, so where two targets share a mark, the later takes the next.
        skipped = np.minimum(np.maximum.accumulate(nearest - order), len(ladder) - len(order))
        return ladder[order + skipped].tolist()


class Reading(NamedTuple):
    """Replicates at a checkpoint, along the last axis. One that has ended has no tally, and its final answer."""

    counts: np.ndarray
    sums: np.ndarray
    paid: np.ndarray | None
    answers: np.ndarray
    correct: np.ndarray


def curves(shared: Setting, own: Setting, costs: np.ndarray, marks: list[int], readings: list[Reading]) -> Curves:
    """`costs` is arms by replicates."""
    stacked = jax.tree.map(lambda *each: np.stack(each), *readings)
    rates, errors = _measure(shared, (own, stacked.counts, stacked.sums))
    counts = np.moveaxis(stacked.counts, -1, 0).astype(float)  # (replicates, checkpoints, arms)
    counts[~counts.any(-1)] = np.nan
    budget = np.einsum("rca,ar->rc", counts, costs)
    return Curves(
        checkpoints=np.array(marks),
        budget=budget if stacked.paid is None else np.where(np.isnan(budget), np.nan, stacked.paid.sum(1).T),
        rate=np.transpose(rates),
        log_posterior_error=np.transpose(errors),
        pull_shares=counts / counts.sum(-1, keepdims=True),
        answers=np.moveaxis(stacked.answers, -1, 0),
        correct=stacked.correct.T,
    )


@each_on_host
def _measure(shared: Setting, replicate: tuple[Setting, Array, Array]) -> tuple[Array, Array]:
    """The true rate of the pulls so far, and the log posterior error; each for the right answer that does best."""
    own, counts, sums = replicate
    setting = eqx.combine(own, shared)
    problem, truth = setting.problem, setting.truth

    def checkpoint(tally: Tally) -> tuple[Scalar, Scalar]:
        weights, belief = tally.weights, problem.model.fit(tally)

        def defend(true_view: View) -> tuple[Scalar, Scalar]:
            error = View(problem, belief, weights, true_view.answer).log_posterior_error()
            return true_view.rates.min(), jnp.where(truth.accepts(true_view.answer), error, 0)

        rates, errors = over_candidates(View.at(problem, truth.theta, weights), defend)
        return rates.max() / (weights * truth.costs).sum(), jnp.where(weights.any(), errors.min(), jnp.nan)

    return lax.map(checkpoint, Tally.of(counts, sums))
