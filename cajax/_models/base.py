"""What every model provides."""

import abc
from typing import Any

import equinox as eqx
import numpy as np

from cajax._families import Family
from cajax._pitfalls import Pitfalls
from cajax._tally import Tally
from cajax._types import Index, PerArm, PerPitfall, Scalar, Theta


class Belief(eqx.Module):
    """An estimate, and what the model keeps to measure distances from it under given weights."""

    theta: Theta
    geometry: Any = None


class Projection(eqx.Module):
    """A pitfall's hardest instance.

    `divergences` is each arm's KL from the estimate to that instance. `profile` is proportional to it,
    and keeps its limiting shape where the estimate touches the pitfall and every divergence is zero.
    """

    theta: Theta
    divergences: PerArm
    profile: PerArm


class Model(eqx.Module):
    """`variances` are the Gaussian arms' variances, and 1 in the other families."""

    family: Family
    variances: Any

    @property
    def arms(self) -> int:
        return self.variances.shape[0]

    @abc.abstractmethod
    def check(self, theta: Any) -> np.ndarray:
        """A true parameter as a float64 array, or an `InputError`."""

    @abc.abstractmethod
    def means(self, theta: Theta) -> PerArm:
        """Each arm's mean reward."""

    @abc.abstractmethod
    def belief(self, theta: Theta, weights: PerArm) -> Belief:
        """The belief at a given estimate, with no prior."""

    @abc.abstractmethod
    def fit(self, tally: Tally) -> Belief:
        """The belief that the data give."""

    @abc.abstractmethod
    def distances(self, belief: Belief, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        """The least weighted KL from the estimate to each pitfall's boundary, from either side."""

    @abc.abstractmethod
    def project(self, belief: Belief, weights: PerArm, pitfall: Pitfalls) -> Projection:
        """Where that least value lies, for a single pitfall."""

    @abc.abstractmethod
    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        """As `Family.deviation_bound`, for the distance to a pitfall that involves `arms` arms."""

    def posterior(self, theta: Theta, counts: PerArm) -> Belief:
        """As `belief`, with the model's prior if it has one."""
        return self.belief(theta, counts)

    def observe(self, belief: Belief, tally: Tally, arm: Index, reward: Scalar) -> Belief:
        """The belief after one more pull, which `tally` already holds. Arm -1 changes nothing."""
        return self.fit(tally)

    def reweigh(self, belief: Belief, weights: PerArm, arm: Index) -> Belief:
        """The same estimate after one more pull, which `weights` already holds."""
        return self.belief(belief.theta, weights)
