"""Rules that play the spend shares against the pitfalls, as a game with a move in each round."""

import abc
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from cajax._errors import InputError
from cajax._learning.rules.base import Rule, count_field
from cajax._learning.rules.tracking import forced_arm, repay
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, normalise, one_hot, positions, take
from cajax._problem.models.linear import Linear
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot
from cajax._types import Index, Luck, PerArm, Scalar

FLOOR = 1e-6  # keeps every share positive, and so the design invertible
MAX_ENTRIES = 40_000  # of Frank-Wolfe's matrix, pitfalls by arms
SHRINKAGE = 0.9  # the power of the pulls at which Frank-Wolfe narrows in on the hardest pitfalls


class Learning(NamedTuple):
    totals: PerArm  # each arm's summed gains, less the largest
    scale: Scalar
    owed: PerArm  # the summed pull shares, less the pulls


class Online(Rule[Learning]):
    """An online learner picks the spend shares, and nature replies with a hardest instance.

    The learner plays exponential weights on its summed gains, at a temperature set by a summed `scale`.
    A round's gains are KL for each unit of cost, times what the round spends: so regret is in information.
    """

    def init(self, problem: Problem) -> Learning:
        return Learning(jnp.zeros(problem.arms), jnp.full((), 1e-30, float), jnp.zeros(problem.arms))

    def select(self, view: Snapshot, state: Learning, dice: Dice) -> tuple[Index, Learning]:
        totals, scale, owed = state
        pulls = view.pulls.astype(totals.dtype)
        spend = self.play(totals, scale, pulls)
        shares = normalise(jnp.maximum(spend, FLOOR / len(spend)) / view.costs)

        # Nature replies with the hardest instance under those shares.
        trial = view.under(shares)
        divergences = self.feedback(view, trial.project(trial.detect(view.luck)).divergences)
        gains = (shares * view.costs).sum() * divergences / view.costs

        arm, owed = repay(owed + shares, jnp.int32(-1), view.luck)  # C-tracking, with no forcing
        after = totals + gains
        scale += self.growth(totals, scale, spend, gains)
        return arm, Learning(jnp.minimum(after - after.max(), 0), scale, owed)

    @abc.abstractmethod
    def play(self, totals: PerArm, scale: Scalar, pulls: Scalar) -> PerArm:
        """The spend shares."""

    @abc.abstractmethod
    def growth(self, totals: PerArm, scale: Scalar, spend: PerArm, gains: PerArm) -> Scalar:
        """What a round adds to the scale."""

    def feedback(self, view: Snapshot, divergences: PerArm) -> PerArm:
        """What the learner is told of each arm's KL to the hardest instance."""
        return divergences


class Game(Online):
    """AdaHedge against best response, with optimism in place of forcing (Degenne, Koolen and Menard 2019).

    Confidence radii are log(n) / count in KL, and add as they do for Gaussians. On linear Gaussian arms it is LinGame
    (Degenne et al. 2020): with V the design matrix and lambda the hardest instance, an arm x of unit variance gains

        (|x' (estimate - lambda)| + sqrt(2 log(n) * x' V^-1 x))^2 / 2

    One learner serves all answers. LinGame's code caps a gain at log n, and this does not. Under a link, radii come
    from each arm's own count.
    """

    name = "game"

    def play(self, totals: PerArm, scale: Scalar, pulls: Scalar) -> PerArm:
        return jax.nn.softmax(totals * _rate(totals, scale))

    def growth(self, totals: PerArm, scale: Scalar, spend: PerArm, gains: PerArm) -> Scalar:
        """The mixability gap."""
        rate, after = _rate(totals, scale), totals + gains
        # The rate starts all but infinite, so the largest total is taken out before it scales anything.
        ratio = jnp.exp(rate * jnp.minimum(after - after.max(), 0)).sum() / jnp.exp(rate * totals).sum()
        return jnp.maximum(after.max() + jnp.log(ratio) / rate - (spend * gains).sum(), 0)

    def feedback(self, view: Snapshot, divergences: PerArm) -> PerArm:
        model, level = view.problem.model, jnp.log(view.pulls.astype(divergences.dtype))
        if isinstance(model, Linear):  # every pull informs every mean
            radii = level * jnp.maximum(model.mean_variances(view.belief), 0) / model.variances
        else:
            radii = level / view.weights
        return (jnp.sqrt(divergences) + jnp.sqrt(radii)) ** 2


def _rate(totals: PerArm, scale: Scalar) -> Scalar:
    return jnp.log(max(len(totals), 2)) / scale


class MirrorAscent(Online):
    """Lazy mirror ascent (Menard 2019), with a share of 1 / (4 sqrt(n)) spent evenly.

    The step is 1 / sqrt(n) over the mean of the largest gains so far, where the author gives a bound by hand.
    """

    name = "mirror-ascent"

    def play(self, totals: PerArm, scale: Scalar, pulls: Scalar) -> PerArm:
        even = 0.25 / jnp.sqrt(pulls)
        return (1 - even) * jax.nn.softmax(totals / scale * jnp.sqrt(pulls)) + even / len(totals)

    def growth(self, totals: PerArm, scale: Scalar, spend: PerArm, gains: PerArm) -> Scalar:
        return gains.max()


class FrankWolfe(Rule[PerArm]):
    """FWS (Wang, Tzeng and Proutiere 2021), in spend shares.

    Each round it moves a target towards the direction that best raises every rate within n^-0.9 / K of
    the least, and tracks the target. In the rounds that equation (7) forces, the direction is uniform.

    Args:
        steps: rounds of play for finding that direction, where the authors solve a linear program.
    """

    name = "frank-wolfe"

    steps: int = count_field("steps", 16, 1, 10_000)

    def check(self, problem: Problem) -> None:
        entries = problem.arms * math.prod(problem.some_pitfalls().shape)
        if entries > MAX_ENTRIES:
            raise InputError(f"rule {self.name} needs {entries:,} gradient entries here; its limit is {MAX_ENTRIES:,}")

    def init(self, problem: Problem) -> PerArm:
        return jnp.ones(problem.arms)

    def select(self, view: Snapshot, state: PerArm, dice: Dice) -> tuple[Index, PerArm]:
        """The state is the target, as counts."""
        trial, pulls = view.under(state), view.pulls.astype(state.dtype)
        rates = trial.rates
        active = rates <= rates.min() + pulls ** (1 - SHRINKAGE) / view.problem.arms

        def divergences(position: Index) -> PerArm:
            return trial.project(trial.pitfalls.pick(position)).divergences

        # What each pitfall's rate would gain from moving the spend towards each arm: (pitfalls, arms).
        gradients = jax.vmap(divergences)(positions(len(rates))) / view.costs
        payoffs = gradients - (rates / (state * view.costs).sum())[:, None]
        spend = _maximin(jnp.where(active[:, None], payoffs, 0), active, self.steps, view.luck)

        even = (forced_arm(view.pulls, view.problem.arms) >= 0) | ~(rates.min() > 0)
        target = state + normalise(jnp.where(even, 1, spend / view.costs))
        return argmax(target / view.weights, view.luck), target


def _maximin(payoffs: Float[Array, "rows arms"], active: Bool[Array, " rows"], steps: int, luck: Luck) -> PerArm:
    """The arms' best replies, summed, to rows that play exponential weights. It is exact for a single row."""
    scaled = payoffs * (2 / jnp.maximum(jnp.abs(payoffs).max(), 1e-30))

    def play(carry: tuple[Array, PerArm], _: None) -> tuple[tuple[Array, PerArm], None]:
        losses, replies = carry
        mixture = jnp.exp(losses.min() - losses)
        arm = argmax((mixture[:, None] * scaled).sum(0), luck)
        return (losses + take(scaled.T, arm), replies + one_hot(arm, len(replies))), None

    start = jnp.where(active, 0, jnp.inf).astype(payoffs.dtype), jnp.zeros_like(payoffs[0])
    return lax.scan(play, start, length=steps)[0][1]
