"""Stopping rules."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import lax

from cajax._base.checks import number
from cajax._base.named import Named
from cajax._base.types import Flag, Scalar
from cajax._problem.instance import Truth
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, View


def delta_field() -> Any:
    """An error level. The lower bound keeps it a normal float32."""
    return eqx.field(default=0.01, converter=lambda delta: number("delta", delta, 1e-37, 1))


class Stop(Named):
    """`ridge` is the prior precision that a linear problem gets if it names none."""

    ridge: ClassVar[float] = 0.0

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        """What the GLR statistic has to pass."""
        return jnp.full_like(pulls, jnp.inf)

    def reached(self, view: Snapshot, truth: Truth, running: Flag) -> Flag:
        """Whether to stop now. It is ignored unless the replicate is `running`."""
        return view.rates.min() > self.threshold(view, view.pulls.astype(view.weights.dtype))

    def prepare(self, problem: Problem) -> Problem:
        """The problem with its estimator settled, or an `InputError`."""
        return eqx.tree_at(lambda p: p.model, problem, problem.model.settled(self.ridge, self._union(problem)))

    def _union(self, problem: Problem) -> tuple[int, float] | None:
        return None


class GLR(Stop):
    """Stop when the GLR statistic passes a proven threshold: the answer is wrong at most `delta` of the time."""

    name = "glr"

    delta: Any = delta_field()

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        model = view.problem.model
        events, arms = view.problem.query.union(model.values_shape[0])
        log_odds = jnp.log(float(events)) - jnp.log(self.delta)
        bound = model.deviation_bound(arms, jnp.maximum(pulls, model.arms), log_odds)
        return bound * model.inflation(view.belief, view.weights, log_odds)

    def _union(self, problem: Problem) -> tuple[int, float]:
        events, arms = problem.query.union(problem.model.values_shape[0])
        return arms, math.log(events / self.delta)


def heuristic_threshold(pulls: Scalar, delta: Any) -> Scalar:
    return jnp.log1p(jnp.log(pulls)) - jnp.log(delta)


class GLRHeuristic(Stop):
    """Stop when the GLR statistic passes log((1 + log n) / delta): usual in papers, and unproven."""

    name = "glr-heuristic"

    delta: Any = delta_field()

    def threshold(self, view: View, pulls: Scalar) -> Scalar:
        return heuristic_threshold(pulls, self.delta)


class PosteriorOracle(Stop):
    """Stop when the answer is right and the posterior gives at most `delta` to its being wrong: the paper's measure."""

    name = "posterior-oracle"
    ridge = 1.0

    delta: Any = delta_field()

    def reached(self, view: Snapshot, truth: Truth, running: Flag) -> Flag:
        from jax.scipy.special import ndtri  # slow, and a live experiment has no use for it

        def exact() -> Flag:
            return truth.accepts(view.answer) & (view.log_posterior_error() <= jnp.log(self.delta))

        # No pitfall may hold more than delta on its own. The rule needs the rates anyway, so this is free.
        least = jnp.minimum(ndtri(self.delta), 0) ** 2 / 2
        return lax.cond(running & (view.rates.min() >= 0.999 * least), exact, lambda: jnp.bool_(False))


class FixedBudget(Stop):
    """Spend the whole budget, and give the estimate's answer."""

    name = "none"

    def reached(self, view: Snapshot, truth: Truth, running: Flag) -> Flag:
        return jnp.bool_(False)


STOPS: dict[str, type[Stop]] = {stop.name: stop for stop in (GLR, GLRHeuristic, PosteriorOracle, FixedBudget)}
