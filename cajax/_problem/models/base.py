"""What every model provides."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from cajax._base.types import Counts, Index, PerArm, PerPitfall, Scalar, Theta, Values
from cajax._numerics.randomness import Dice
from cajax._numerics.select import pad_axes, positions, take
from cajax._problem.families import Family
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.tally import Tally


class Belief(eqx.Module):
    """An estimate, and what the model keeps to measure distances from it under given weights."""

    theta: Theta
    geometry: Any = None


class Projection(eqx.Module):
    """A pitfall's hardest instance.

    `divergences` is each arm's KL from the estimate to that instance. `portions` is proportional to the
    weights times the divergences, and keeps its limiting shape where all those products are zero.
    """

    theta: Theta
    divergences: PerArm
    portions: PerArm


def with_trace(weights: PerArm) -> PerArm:
    """The weights in `portions`: an unpulled arm has a trace, which keeps its divergence in sight."""
    return jnp.where(weights > 0, weights, jnp.finfo(weights.dtype).eps ** 0.75)


class Model(eqx.Module):
    """`variances` are the Gaussian arms' variances, and 1 in the other families."""

    needs_float64: ClassVar[bool] = False

    family: Family
    variances: Any

    @property
    def arms(self) -> int:
        return self.variances.shape[0]

    @property
    def rank(self) -> int:
        """How many arms it takes to identify theta."""
        return self.arms

    @property
    def theta_shape(self) -> tuple[int, ...]:
        return self.variances.shape

    @property
    def values_shape(self) -> tuple[int, ...]:
        return self.variances.shape

    @abc.abstractmethod
    def check(self, theta: Any) -> np.ndarray:
        """A true parameter as a float64 array, or an `InputError`."""

    def check_pitfalls(self, pitfalls: Pitfalls) -> None:
        """Raise `InputError` if the model cannot settle pitfalls like these."""

    def check_precision(self, precision: str) -> None:
        """Raise `InputError` if the precision is too low for this model."""

    def cheap_span(self, costs: PerArm) -> Int[Array, " rank"]:
        """Arms that identify theta for little money."""
        return positions(self.arms)

    def settled(self, ridge: float, union: tuple[int, Any] | None) -> Self:
        """The model with what a stopping rule decides: a default ridge, and for a proof (arms, log odds)."""
        return self

    def means(self, theta: Theta) -> PerArm:
        """Each arm's mean reward."""
        return theta

    def values(self, theta: Theta) -> Values:
        """The means that the query is about."""
        return self.means(theta)

    def standardised(self, values: Values) -> Values:
        """The values with every objective in units of its noise."""
        return values

    @abc.abstractmethod
    def belief(self, theta: Theta, weights: PerArm) -> Belief:
        """The belief at a given estimate, with no prior."""

    def posterior(self, theta: Theta, counts: PerArm) -> Belief:
        """As `belief`, with the model's prior if it has one."""
        return self.belief(theta, counts)

    def reweigh(self, belief: Belief, weights: PerArm, arm: Index | None = None) -> Belief:
        """The same estimate under other weights; `arm`, if they differ by one pull of it."""
        return self.belief(belief.theta, weights)

    @abc.abstractmethod
    def fit(self, tally: Tally) -> Belief:
        """The belief that the data give."""

    def observe(self, belief: Belief, tally: Tally, arm: Index, reward: Scalar) -> Belief:
        """The belief after one more pull, which `tally` already holds. Arm -1 changes nothing."""
        return self.fit(tally)

    @abc.abstractmethod
    def sample(self, belief: Belief, weights: PerArm, dice: Dice) -> Theta:
        """A draw from the posterior, or an approximation of it."""

    @abc.abstractmethod
    def distances(self, belief: Belief, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        """The least weighted KL from the estimate to each pitfall. From inside, to its boundary, or zero."""

    @abc.abstractmethod
    def project(self, belief: Belief, weights: PerArm, pitfall: Pitfalls) -> Projection:
        """Where that least value lies, for a single pitfall."""

    def portions(self, belief: Belief, weights: PerArm, pitfall: Pitfalls) -> tuple[Any, Array]:
        """Some arms in order, and their `portions` of the projection. No other arm has any."""
        portions = pitfall.apply(lambda kind: self.project(belief, weights, kind).portions)
        return np.arange(self.arms, dtype=np.int32), portions

    @abc.abstractmethod
    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        """As `Family.deviation_bound`, for the distance to a pitfall that involves `arms` arms."""

    def inflation(self, belief: Belief, counts: PerArm, log_odds: Scalar) -> Scalar | float:
        """What that bound has to be multiplied by while some arms have no pull."""
        return 1.0

    def statistics(self, reward: Array) -> Array:
        """What a tally sums of a reward."""
        return reward

    def no_data(self) -> Tally:
        statistics = self.statistics(jnp.zeros(self.variances.shape[1:]))
        return Tally.of(jnp.zeros(self.arms, jnp.int32), jnp.zeros((self.arms, *statistics.shape)))

    def draw(self, means: PerArm, arm: Index, dice: Dice) -> Array:
        """One reward."""
        return self.family.draw(take(means, arm), take(self.variances, arm), dice)

    def draw_sums(self, means: PerArm, counts: Counts, dice: Dice) -> Array:
        """For each arm, the summed statistics of `counts` rewards."""
        return self.family.draw_sums(pad_axes(counts, means.ndim - 1), means, self.variances, dice)
