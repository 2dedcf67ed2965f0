"""The paper's formulas, read off one estimate under one set of weights."""

import dataclasses
from typing import Self

import equinox as eqx
import jax.numpy as jnp

from cajax._base.tracing import as_arrays
from cajax._numerics.select import argmin, take
from cajax._numerics.special import log_normal_tails
from cajax._problem.models.base import Belief, Projection, Support, never_quite_zero
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.problem import Problem
from cajax._problem.tally import Tally
from cajax._types import Answer, Counts, Index, Luck, PerArm, PerPitfall, Scalar, Theta, Values

DEEP = 10.0  # the score inside a pitfall whose boundary the model does not measure


class View(eqx.Module):
    """An estimate, weights on the arms, and an answer to defend: the paper's formulas, as properties and methods.

    Under `jit`, only what is read gets computed, and only once. The central quantity is each pitfall's rate:

        D_x(weights) = least, over theta' in pitfall x, of sum over k of weights[k] * KL(arm k at theta, at theta')

    Attributes:
        problem: the `Problem`.
        belief: the estimate, as its model keeps it.
        weights: counts of pulls, or any shares of them.
        answer: the answer whose pitfalls are measured.

    Examples:
        >>> view = View.at(Problem("gaussian", arms=3, variances=1), jnp.array([2.0, 1, 0]), jnp.full(3, 2.0))
        >>> view.rates.tolist(), int(view.detect().challenger)
        ([inf, 0.5, 2.0], 1)
    """

    problem: Problem
    belief: Belief
    weights: PerArm
    answer: Answer
    _shortlist: Pitfalls | None = eqx.field(default=None, kw_only=True)  # a simulation's; see `Stretches`

    @classmethod
    def at(cls, problem: Problem, theta: Theta, weights: PerArm, luck: Luck | None = None) -> "View":
        """The view that takes `theta` for the truth, and defends its answer. `luck` breaks ties."""
        theta, weights = jnp.asarray(theta), jnp.asarray(weights)
        return cls(problem, problem.model.belief(theta, weights), weights, problem.answer(theta, luck))

    def under(self, weights: PerArm) -> "View":
        """The same estimate and answer under other weights."""
        return View(self.problem, self.problem.model.reweigh(self.belief, weights), weights, self.answer)

    def defending(self, answer: Answer) -> Self:
        """The same estimate and weights with another answer."""
        return dataclasses.replace(self, answer=answer)

    @property
    def theta(self) -> Theta:
        """The estimate of the parameter."""
        return self.belief.theta

    @property
    def means(self) -> PerArm:
        """Each arm's estimated mean."""
        return self.problem.model.means(self.theta)

    @property
    def values(self) -> Values:
        """The estimated means that the query is about: the items', or else the arms'."""
        return self.problem.model.values(self.theta)

    @property
    def costs(self) -> PerArm:
        """Each arm's price, at the estimate."""
        return self.problem.costs(self.theta)

    @property
    def pitfalls(self) -> Pitfalls:
        """The ways in which the answer could be wrong."""
        return self.problem.pitfalls(self.answer, self.theta) if self._shortlist is None else self._shortlist

    @property
    def distances(self) -> PerPitfall:
        """The least weighted KL to each pitfall's boundary, flat; infinite where there is no pitfall."""
        return self._measured[0]

    @property
    def slacks(self) -> PerPitfall:
        """How far the estimate is from each pitfall in units of the means, flat; negative from inside."""
        return self.pitfalls.slacks(self.values)

    @property
    def rates(self) -> PerPitfall:
        """Each pitfall's D: its distance, or zero from inside. At the counts, the least is the GLR statistic."""
        return self._measured[1]

    @property
    def scores(self) -> PerPitfall:
        """Each pitfall's distance in standard deviations, negative from inside."""
        distances = self.distances
        z = jnp.where(distances > 0, jnp.sqrt(2 * jnp.clip(distances, 1e-30, 1e30)), 0 * distances)
        return jnp.where(self.slacks < 0, jnp.where(z > 0, -z, -DEEP), z)

    def detect(self, luck: Luck | None = None) -> Pitfalls:
        """The pitfall of smallest rate, equation (4). `luck` breaks ties; without it the first wins."""
        return self.pitfalls.pick(argmin(self.rates, luck))

    def project(self, pitfall: Pitfalls) -> Projection:
        """A pitfall's hardest instance, and each arm's KL to it."""
        return pitfall.apply(lambda kind: self.problem.model.project(self.belief, self.weights, kind))

    def ids_weights(self, pitfall: Pitfalls) -> PerArm:
        """Information-directed selection, equation (6): proportional to weights * divergences / costs.

        They are NaN if detection found no pitfall, because a rate was NaN.
        """
        return jnp.where(pitfall.valid, self.project(pitfall).portions * (1 / self.costs), jnp.nan)

    def ids_support(self, pitfall: Pitfalls) -> Support:
        """Some arms and their `ids_weights`. It spares a pass over the arms that the pitfall leaves alone."""
        arms, portions = self.problem.model.portions(self.belief, self.weights, pitfall)
        return arms, jnp.where(pitfall.valid, portions * take(1 / self.costs, arms), jnp.nan)

    def slopes(self, pitfall: Pitfalls) -> PerArm:
        """Proportional to the gradient of the pitfall's rate in the spend (Lemma 1), even where that is zero."""
        return self.ids_weights(pitfall) * (1 / never_quite_zero(self.weights))

    def log_posterior_error(self) -> Scalar:
        """The union bound on the posterior probability that the answer is wrong, with counts as weights."""
        return jnp.minimum(log_normal_tails(self.scores), 0)

    def _support_at(self, position: Index) -> Support:
        """`ids_support` of the pitfall at a flat position."""
        return self.ids_support(self.pitfalls.pick(position))

    @property
    def _measured(self) -> tuple[PerPitfall, PerPitfall]:
        problem = as_arrays(self.problem)
        return _measure(View(problem, self.belief, self.weights, self.answer, _shortlist=self._shortlist))


@eqx.filter_jit
def _measure(view: View) -> tuple[PerPitfall, PerPitfall]:
    """The distances and the rates. Traced once, so that every reader in a round shares one copy of any solver."""
    pitfalls, values = view.pitfalls, view.values
    distances = {id(kind): view.problem.model.distances(view.belief, view.weights, kind) for kind in pitfalls.kinds}
    rates = pitfalls.flat(lambda kind: kind.rates(distances[id(kind)], values), jnp.inf)
    return pitfalls.flat(lambda kind: distances[id(kind)], jnp.inf), rates


class Snapshot(View):
    """The `View` that rules and stops are handed in each round. Its weights are the counts.

    While results are outstanding, a rule's `weights` and `pulls` count those pulls too; `counts` and `tally` never do.

    Attributes:
        tally: the data.
        pulls: the number of pulls so far. Replicates in lockstep share it, so `lax.cond` on it runs one branch only.
        luck: a random word for breaking ties, in `detect` and `kernels.argmax`.
        thresholds: about what each pitfall's rate has to reach, if the stopping rule says; otherwise None.
    """

    tally: Tally
    pulls: Index
    luck: Luck
    thresholds: PerPitfall | None = None

    @property
    def counts(self) -> Counts:
        """Each arm's number of results, as integers."""
        return self.tally.counts

    def expecting(self, pending: Counts, luck: Luck) -> "Snapshot":
        """The view with pulls that have no result yet: they add to the weights, and leave the estimate as it is."""
        weights, pulls = self.weights + pending, self.pulls + pending.sum(dtype=jnp.int32)
        belief = self.problem.model.expect(self.belief, weights)
        return Snapshot(self.problem, belief, weights, self.answer, self.tally, pulls, luck, self.thresholds)
