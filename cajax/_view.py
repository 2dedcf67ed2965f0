"""The paper's formulas, read off one estimate under one set of weights."""

import equinox as eqx
import jax.numpy as jnp

from cajax._models.base import Belief, Projection
from cajax._numerics.select import argmin
from cajax._numerics.special import log_normal_tails
from cajax._pitfalls import Pitfalls
from cajax._problem import Problem
from cajax._tally import Tally
from cajax._types import Answer, Counts, Index, Luck, PerArm, PerPitfall, Scalar, Theta


class View(eqx.Module):
    """An estimate, weights on the arms, and an answer to defend. Only what is read gets computed."""

    problem: Problem
    belief: Belief
    weights: PerArm
    answer: Answer

    @classmethod
    def at(cls, problem: Problem, theta: Theta, weights: PerArm, luck: Luck | None = None) -> "View":
        """The view that takes `theta` for the truth, and defends its answer."""
        answer = problem.query.answer(problem.model.means(theta), luck)
        return cls(problem, problem.model.belief(theta, weights), weights, answer)

    def under(self, weights: PerArm) -> "View":
        """The same estimate and answer under other weights."""
        return View(self.problem, self.problem.model.belief(self.theta, weights), weights, self.answer)

    def defending(self, answer: Answer) -> "View":
        """The same estimate and weights with another answer."""
        return View(self.problem, self.belief, self.weights, answer)

    @property
    def theta(self) -> Theta:
        return self.belief.theta

    @property
    def means(self) -> PerArm:
        return self.problem.model.means(self.theta)

    @property
    def costs(self) -> PerArm:
        return self.problem.costs(self.theta)

    @property
    def pitfalls(self) -> Pitfalls:
        return self.problem.query.pitfalls(self.answer, self.problem.arms)

    @property
    def distances(self) -> PerPitfall:
        """The least weighted KL to each pitfall's boundary, flat; infinite where there is no pitfall."""
        pitfalls = self.pitfalls
        distances = self.problem.model.distances(self.belief, self.weights, pitfalls)
        return jnp.broadcast_to(jnp.where(pitfalls.valid, distances, jnp.inf), pitfalls.shape).ravel()

    @property
    def _fallen(self) -> PerPitfall:
        pitfalls = self.pitfalls
        return jnp.broadcast_to(pitfalls.valid & (pitfalls.slack(self.means) < 0), pitfalls.shape).ravel()

    @property
    def rates(self) -> PerPitfall:
        """The least weighted KL to each pitfall: its distance, or zero if the estimate lies inside it."""
        return jnp.where(self._fallen, 0, self.distances)

    def detect(self, luck: Luck | None = None) -> Pitfalls:
        """The pitfall of smallest rate, equation (4)."""
        return self.pitfalls.pick(argmin(self.rates, luck))

    def project(self, pitfall: Pitfalls) -> Projection:
        """A pitfall's hardest instance, and each arm's KL to it."""
        return self.problem.model.project(self.belief, self.weights, pitfall)

    def ids_weights(self, pitfall: Pitfalls) -> PerArm:
        """The numerators of equation (6)."""
        return self.weights * self.project(pitfall).profile * (1 / self.costs)

    def log_posterior_error(self) -> Scalar:
        """The union bound on the posterior probability that the answer is wrong, with counts as weights."""
        distances = self.distances
        z = jnp.where(distances > 0, jnp.sqrt(2 * jnp.clip(distances, 1e-30, 1e30)), 0 * distances)
        return jnp.minimum(log_normal_tails(jnp.where(self._fallen, -z, z)), 0)


class Snapshot(View):
    """The view that a learner has in one round; its weights are the counts.

    `pulls` is their total. Replicates in lockstep share it, so `lax.cond` on it runs one branch only.
    """

    tally: Tally
    pulls: Index
    luck: Luck

    @property
    def counts(self) -> Counts:
        return self.tally.counts


def normalise(weights: PerArm) -> PerArm:
    return weights / weights.sum()
