"""The stopping rules that come built in."""

import math

import jax.numpy as jnp
from jax import lax

from cajax._base.named import behaves_as
from cajax._base.tracing import is_traced
from cajax._base.types import Flag, Scalar
from cajax._learning.stops.base import NO_TRUTH, Stop, delta_field, heuristic_threshold
from cajax._problem.instance import Truth
from cajax._problem.models.base import Union, glr_threshold
from cajax._problem.models.shaped import Shaped
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, View


class GLR(Stop[None]):
    """Stop when the generalised likelihood ratio passes a proven threshold.

        least over pitfalls x of D_x(counts) > Model.deviation_bound at log(events / delta)

    Under any sampling rule, the chance of ever stopping on a wrong answer is at most delta. See
    [the proofs](../proofs.md) for each model's bound.

    Args:
        delta: the error level.
    """

    name = "glr"

    delta: float = delta_field()

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        return glr_threshold(view, pulls, self.delta)

    @property
    def proven(self) -> bool:
        return behaves_as(self, GLR)

    def _union(self, problem: Problem) -> Union:
        events, arms = problem.query.union(problem.model.values_shape[0])
        return arms, (jnp if is_traced(self) else math).log(events / self.delta)


class GLRHeuristic(Stop[None]):
    """Stop when the generalised likelihood ratio passes the threshold that is usual in papers, and unproven.

        least over pitfalls x of D_x(counts) > log((1 + log n) / delta)

    Args:
        delta: the nominal error level.
    """

    name = "glr-heuristic"

    delta: float = delta_field()

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        return heuristic_threshold(pulls, self.delta)


class MFHeuristic(Stop[None]):
    """Stop at the unproven threshold of Poiani et al. (2024), for K options at M fidelities.

        least over pitfalls x of D_x(counts) > log(K / delta) + M log(1 + log n)

    Any other problem counts as having one fidelity.

    Args:
        delta: the nominal error level.
    """

    name = "mf-heuristic"

    delta: float = delta_field()

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        model = view.problem.model
        fidelities = model.arms // model.rank if isinstance(model, Shaped) else 1
        return jnp.log(len(view.values) / self.delta) + fidelities * jnp.log1p(jnp.log(pulls))


class PosteriorOracle(Stop[None]):
    """Stop when the answer is right and the posterior is sure of it: the paper's measure, for simulations only.

        sum over pitfalls x of the posterior mass of x <= delta

    A problem with features gets the prior N(0, I), unless it names a ridge.

    Args:
        delta: the target posterior error.
    """

    name = "posterior-oracle"
    ridge = 1.0
    needs_truth = True

    delta: float = delta_field()

    def reached(self, view: Snapshot, truth: Truth = NO_TRUTH, running: Flag | bool = True) -> Flag:
        from jax.scipy.special import ndtri  # slow, and a live experiment has no use for it

        def exact() -> Flag:
            return truth.accepts(view.answer) & (view.log_posterior_error() <= jnp.log(self.delta))

        # No pitfall may hold more than delta on its own. The rule needs the rates anyway, so this is free.
        least = jnp.minimum(ndtri(self.delta), 0) ** 2 / 2
        return lax.cond(running & (view.rates.min() >= 0.999 * least), exact, lambda: jnp.bool_(False))


class FixedBudget(Stop[None]):
    """Test nothing: a run ends when its budget is spent, or when its sampling rule has finished."""

    name = "none"
    ends_at_cap = True

    def reached(self, view: Snapshot, truth: Truth = NO_TRUTH, running: Flag | bool = True) -> Flag:
        return jnp.bool_(False)
