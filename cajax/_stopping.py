"""Stopping rules."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri

from cajax._checks import InputError, number
from cajax._models.linear import Linear
from cajax._problem import Problem, Truth
from cajax._types import Flag, Scalar
from cajax._view import Snapshot


def delta_field() -> Any:
    """An error level. The lower bound keeps it a normal float32."""
    return eqx.field(default=0.01, converter=lambda delta: number("delta", delta, 1e-37, 1))


class Stop(eqx.Module):
    """`ridge` is the prior precision that a linear problem gets if it names none."""

    name: ClassVar[str]
    ridge: ClassVar[float] = 0.0

    @abc.abstractmethod
    def reached(self, view: Snapshot, truth: Truth, running: Flag) -> Flag:
        """Whether to stop now. It is ignored unless the replicate is `running`."""

    def prepare(self, problem: Problem) -> Problem:
        """The problem with its estimator settled, or an `InputError`."""
        if isinstance(problem.model, Linear) and problem.model.ridge is None:
            return eqx.tree_at(lambda p: p.model.ridge, problem, self.ridge, is_leaf=lambda x: x is None)
        return problem


class GLR(Stop):
    """Stop when the GLR statistic passes a proven threshold: the answer is wrong at most `delta` of the time."""

    name = "glr"

    delta: Any = delta_field()

    def threshold(self, problem: Problem, pulls: Scalar) -> Scalar:
        events, arms = problem.query.union(problem.arms)
        return problem.model.deviation_bound(arms, pulls, jnp.log(float(events)) - jnp.log(self.delta))

    def reached(self, view: Snapshot, truth: Truth, running: Flag) -> Flag:
        return view.rates.min() > self.threshold(view.problem, view.pulls.astype(view.weights.dtype))

    def prepare(self, problem: Problem) -> Problem:
        if isinstance(problem.model, Linear) and problem.model.ridge:
            raise InputError("stop glr is proven for least squares only: leave ridge out, or use glr-heuristic")
        return super().prepare(problem)


def heuristic_threshold(pulls: Scalar, delta: Any) -> Scalar:
    return jnp.log1p(jnp.log(pulls)) - jnp.log(delta)


class GLRHeuristic(Stop):
    """Stop when the GLR statistic passes log((1 + log n) / delta): usual in papers, and unproven."""

    name = "glr-heuristic"

    delta: Any = delta_field()

    def reached(self, view: Snapshot, truth: Truth, running: Flag) -> Flag:
        return view.rates.min() > heuristic_threshold(view.pulls.astype(view.weights.dtype), self.delta)


class PosteriorOracle(Stop):
    """Stop when the posterior gives at most `delta` to every answer but the true one: the paper's measure."""

    name = "posterior-oracle"
    ridge = 1.0

    delta: Any = delta_field()

    def reached(self, view: Snapshot, truth: Truth, running: Flag) -> Flag:
        def exact() -> Flag:
            return view.defending(truth.answer).log_posterior_error() <= jnp.log(self.delta)

        # No pitfall may hold more than delta on its own. The rule needs the rates anyway, so this is free.
        least = jnp.minimum(ndtri(self.delta), 0) ** 2 / 2
        return lax.cond(running & (view.rates.min() >= 0.999 * least), exact, lambda: jnp.bool_(False))


class FixedBudget(Stop):
    """Spend the whole budget, and give the estimate's answer."""

    name = "none"

    def reached(self, view: Snapshot, truth: Truth, running: Flag) -> Flag:
        return jnp.bool_(False)


STOPS: dict[str, type[Stop]] = {stop.name: stop for stop in (GLR, GLRHeuristic, PosteriorOracle, FixedBudget)}
