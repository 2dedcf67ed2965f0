"""The estimate's optimal spend shares, kept up to date by a few steps of projected ascent in each round."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from cajax._base.types import PerArm, Scalar
from cajax._learning.rules.base import Rule, count_field
from cajax._numerics.select import normalise
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot

FLOOR = 1e-3  # the spend that keeps every share positive, and so the design invertible


class Ascent(NamedTuple):
    last: PerArm  # the spend shares at which the last solve ended
    best: PerArm  # the best that it passed through


def steps_field() -> int:
    return count_field("steps", 5, 1, 10_000)


def period_field() -> int:
    return count_field("period", 1, 1, 10**6)


def even_spend(arms: int) -> Ascent:
    even = normalise(jnp.ones(arms))
    return Ascent(even, even)


class Ascending(Rule[Ascent]):
    """A rule whose only state is that of the ascent."""

    steps: int = steps_field()
    period: int = period_field()

    def init(self, problem: Problem) -> Ascent:
        return even_spend(problem.arms)


def ascend(view: Snapshot, ascent: Ascent, steps: int, period: int) -> Ascent:
    """Once in `period` rounds, take `steps` from where the last solve ended."""
    due = (view.pulls - view.problem.arms) % period == 0
    return lax.cond(due, lambda: _solve(view, ascent.last, steps, period), lambda: ascent)


def _solve(view: Snapshot, start: PerArm, steps: int, period: int) -> Ascent:
    """The last and the best iterate of ascent on the log rate, over spend shares."""
    import optax  # slow, and most rules do not need it

    floor = FLOOR / view.problem.arms
    solves = (view.pulls - view.problem.arms).astype(start.dtype) / period
    optimiser = optax.chain(
        optax.scale(1 / jnp.sqrt(steps * solves + 25)),
        optax.clip(0.5),
        optax.stateless(_along_simplex),
    )

    def step(carry: tuple[PerArm, PerArm, Scalar], _: None) -> tuple[tuple[PerArm, PerArm, Scalar], None]:
        spend, best, best_rate = carry
        trial = view.under(spend / view.costs)
        rate = trial.rates.min()
        slopes = trial.slopes(trial.detect(view.luck))
        gradient = slopes / (spend * slopes).sum()
        update, _ = optimiser.update(gradient, optimiser.init(spend), spend)
        moved = floor + optax.projections.projection_simplex(spend + update - floor, 1 - FLOOR)
        return (moved, jnp.where(rate >= best_rate, spend, best), jnp.maximum(rate, best_rate)), None

    (last, best, _), _ = lax.scan(step, (start, start, jnp.zeros((), start.dtype)), length=steps)
    return Ascent(last, best)


def _along_simplex(update: PyTree, spend: PyTree) -> PerArm:
    """Move each share in proportion to its size: optimal shares differ by orders of magnitude."""
    return spend * (update - (spend * update).sum())
