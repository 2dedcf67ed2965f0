"""Track-and-Stop and its relatives, which keep the estimate's optimal allocation up to date and follow it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from cajax._errors import InputError
from cajax._learning.rules.base import Rule, count_field
from cajax._learning.rules.requirements import pairs_of
from cajax._learning.rules.tracking import (
    Tracking,
    arm_below_root,
    forced_arm,
    repay,
    starved_arm,
    track,
    tracking_field,
    unless_forced,
)
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, argmin, normalise, one_hot, take
from cajax._problem.models.base import Belief
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, View
from cajax._types import Index, PerArm, Scalar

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


class Pursuit(NamedTuple):
    ascent: Ascent
    owed: PerArm


class TrackAndStop(Rule[Pursuit]):
    """Track the estimate's optimal allocation (Garivier and Kaufmann 2016; with costs, Kanarios et al. 2024).

    The allocation comes from projected ascent on the log rate, with optax. An arm with under sqrt(n) - K / 2 pulls is
    forced.

    Args:
        tracking: "d" follows the latest allocation, and "c" the sum of them all.
        steps: steps of projected ascent in each solve, which starts where the last one ended.
        period: solve once in this many rounds; above 1 is the lazy schedule.
    """

    name = "track-and-stop"

    tracking: Tracking = tracking_field()
    steps: int = steps_field()
    period: int = period_field()

    def init(self, problem: Problem) -> Pursuit:
        return Pursuit(even_spend(problem.arms), jnp.zeros(problem.arms))

    def select(self, view: Snapshot, state: Pursuit, dice: Dice) -> tuple[Index, Pursuit]:
        ascent = ascend(view, state.ascent, self.steps, self.period)
        arm, owed = track(self.tracking, view, normalise(ascent.best / view.costs), state.owed)
        return arm, Pursuit(ascent, owed)


class CTAS(Ascending):
    """Cost-aware Track-and-Stop (Kanarios, Zhang and Ying 2024).

    An arm with under sqrt(n) pulls is forced. Otherwise, with w the estimate's optimal spend shares, it pulls the arm
    with the largest deficit:

        w[k] * the spend so far - cost[k] * count[k]

    `TrackAndStop` finds w in the same way, but measures deficits in pulls and forces less.

    Args:
        steps: steps of projected ascent in each solve, which starts where the last one ended.
        period: solve once in this many rounds.
    """

    name = "ctas"

    def select(self, view: Snapshot, state: Ascent, dice: Dice) -> tuple[Index, Ascent]:
        ascent, spent = ascend(view, state, self.steps, self.period), view.costs * view.weights
        deficits = ascent.best * spent.sum() - spent
        return unless_forced(arm_below_root(view), argmax(deficits, view.luck)), ascent


class _Rehearsal(NamedTuple):
    belief: Belief
    counts: PerArm
    owed: PerArm


class TrackAndStopPaper(Rule[PerArm]):
    """Track the shares that `iterations` rounds of Algorithm 1 reach, afresh each round, on the estimate.

    Those rounds see no rewards, keep their forced pulls, and follow the summed probabilities of (6) in
    place of drawing from them. So few rounds fall well short of the optimum; `TrackAndStop` does not.

    Args:
        tracking: "d" or "c", as for `TrackAndStop`.
        iterations: the rounds of Algorithm 1 in each solve.
    """

    name = "track-and-stop-paper"

    tracking: Tracking = tracking_field()
    iterations: int = count_field("iterations", 100, 2, 10**5)

    def check(self, problem: Problem) -> None:
        if self.iterations <= 2 * problem.arms:
            raise InputError(
                f"rule {self.name} needs more than {2 * problem.arms} iterations for {problem.arms} arms, "
                f"or all of them are forced; it has {self.iterations}"
            )

    def init(self, problem: Problem) -> PerArm:
        return jnp.zeros(problem.arms)

    def select(self, view: Snapshot, state: PerArm, dice: Dice) -> tuple[Index, PerArm]:
        problem = view.problem

        def iterate(rehearsal: _Rehearsal, pulls: Index) -> tuple[_Rehearsal, None]:
            belief, counts, owed = rehearsal
            trial = View(problem, belief, counts, view.answer)
            forced = forced_arm(pulls, problem.arms)
            chances = normalise(trial.ids_weights(trial.detect(view.luck)))
            arm, after = repay(owed + chances, forced, view.luck)
            counts += one_hot(arm, problem.arms)
            belief = problem.model.reweigh(belief, counts, arm)
            return _Rehearsal(belief, counts, jnp.where(forced < 0, after, owed)), None

        once = jnp.ones_like(view.weights)
        start = _Rehearsal(problem.model.reweigh(view.belief, once), once, jnp.zeros(problem.arms))
        end, _ = lax.scan(iterate, start, jnp.arange(problem.arms, self.iterations, dtype=jnp.int32))
        return track(self.tracking, view, end.counts / self.iterations, state)


class BestChallenger(Ascending):
    """Pull the leader or its best challenger, whichever lags the optimal allocation (Garivier and Kaufmann 2016).

    The leader B and the challenger C are the pair of smallest rate. With p the estimate's optimal pull shares, it pulls
    B if

        count[B] / (count[B] + count[C]) < p[B] / (p[B] + p[C])

    and otherwise C. An arm with at most sqrt(n) - K / 2 pulls is forced. Where a pitfall is no pair of arms, as with a
    level or with items, it does as `GreedyChallenger` does.

    Args:
        steps: steps of projected ascent in each solve for p, as in `TrackAndStop`.
        period: solve once in this many rounds.
    """

    name = "best-challenger"

    def select(self, view: Snapshot, state: Ascent, dice: Dice) -> tuple[Index, Ascent]:
        if view.problem.model.has_items or not view.pitfalls.compares_pairs:
            return GreedyChallenger().select(view, None, dice)[0], state
        ascent = ascend(view, state, self.steps, self.period)
        pair = pairs_of(view).pick(argmin(view.rates, view.luck))
        progress = view.weights * view.costs / ascent.best  # proportional to count / p
        leader_lags = take(progress, pair.leader) < take(progress, pair.challenger)
        lagging = jnp.where(leader_lags, pair.leader, pair.challenger)
        return unless_forced(starved_arm(view), jnp.where(pair.valid, lagging, -1)), ascent


class GreedyChallenger(Rule[None]):
    """Detect the pitfall of smallest rate, and pull the arm that raises that rate most for its cost:

        the largest KL(arm k at the estimate, at the hardest instance) / cost[k]

    An arm with at most sqrt(n) - K / 2 pulls is forced. It is the form of `BestChallenger` in Kaufmann's later code,
    which solves for no allocation, and chooses between the leader and the challenger alone. It takes every problem, and
    is not asymptotically optimal in general.
    """

    name = "greedy-challenger"

    def select(self, view: Snapshot, state: None, dice: Dice) -> tuple[Index, None]:
        steepest = argmax(view.slopes(view.detect(view.luck)), view.luck)
        return unless_forced(starved_arm(view), steepest), state
