"""The optimal allocation, equation (2), with a certificate."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from cajax._checks import number
from cajax._numerics.special import floats
from cajax._problem import Instance, Problem, unnamed
from cajax._tracing import on_host
from cajax._types import Flag, PerArm, PerPitfall, Scalar, Theta
from cajax._view import View, normalise

TOLERANCE = 1e-4
MAX_STEPS = 100_000
STEP = 0.4  # the log-gradients below change at most twice as fast as the log-shares
WASTE = 1e-6  # the spend that keeps every share positive


class Allocation(eqx.Module):
    """Shares that attain `rate`. No allocation attains more than `rate_upper`."""

    rate: Scalar
    rate_upper: Scalar
    pull_shares: PerArm
    spend_shares: PerArm


def solve(problem: Problem, theta: Theta, tolerance: Any = TOLERANCE) -> Allocation:
    """The optimal allocation at `theta`, in the caller's precision; it jits and vmaps.

    Spend shares play against a mixture of pitfalls, by extragradient steps on their logarithms. Each side
    moves by its payoff relative to the average, so a share of 1e-8 converges as fast as one of 0.5. By
    Lemma 1 the mixture's gradient is KL per unit cost, and its largest entry bounds the optimal rate.
    It ends when `rate_upper <= rate * (1 + tolerance)`, or after `MAX_STEPS` with the best bounds found.
    """
    (theta,) = floats(theta)
    costs = problem.costs(theta)
    view = View.at(problem, theta, 1 / costs)
    real = jnp.isfinite(view.rates)

    def payoffs(spend: PerArm, mixture: PerPitfall) -> tuple[PerArm, PerPitfall]:
        rates, pull_back = jax.vjp(lambda spend: jnp.where(real, view.under(spend / costs).rates, 0), spend)
        return pull_back(mixture)[0], rates

    def move(spend: PerArm, mixture: PerPitfall, gains: PerArm, rates: PerPitfall) -> tuple[Array, Array]:
        value = (mixture * rates).sum()
        spend = normalise(spend * jnp.clip(gains / value, 0.1, 10) ** STEP)
        mixture = normalise(mixture * jnp.clip(rates / value, 0.1, 10) ** -STEP)
        # A pitfall's floor is on its part of the value, since the rates may differ by any factor.
        least = jnp.where(real, WASTE**2 * jnp.minimum(value / rates, 1), 0)
        return normalise(jnp.maximum(spend, WASTE / len(spend))), normalise(jnp.maximum(mixture, least))

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        steps, spend, mixture, best, lower, upper = carry
        gains, rates = payoffs(spend, mixture)
        rate = jnp.where(real, rates, jnp.inf).min()
        moved = move(spend, mixture, *payoffs(*move(spend, mixture, gains, rates)))
        best = jnp.where(rate > lower, spend, best)
        return steps + 1, *moved, best, jnp.fmax(lower, rate), jnp.fmin(upper, gains.max())

    def unfinished(carry: tuple[Array, ...]) -> Flag:
        steps, spend, _, _, lower, upper = carry
        return (steps < MAX_STEPS) & (upper > lower * (1 + tolerance)) & jnp.isfinite(spend.sum())

    spend, mixture = normalise(jnp.ones_like(view.weights)), normalise(jnp.where(real, 1 / view.rates, 0))
    start = jnp.int32(0), spend, mixture, spend, *floats(jnp.zeros((), spend.dtype), jnp.inf)
    *_, spend, lower, upper = lax.while_loop(unfinished, step, start)
    return Allocation(lower, jnp.maximum(upper, lower), normalise(spend / costs), spend)


_solve_on_host = on_host(solve)


def optimal_allocation(instance: Instance, tolerance: float = TOLERANCE) -> Allocation:
    """The allocation that makes the posterior error fall fastest for each unit spent.

    It computes in float64 and gives NumPy, unless it is called under `jit` or `vmap`.

    >>> from cajax import make_instance
    >>> best = optimal_allocation(make_instance("gaussian", means=[1, 0], variances=1, costs=[1, 4]))
    >>> best.pull_shares.round(2), round(1 / float(best.rate))
    (array([0.67, 0.33]), 18)
    """
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(instance)):
        return solve(instance.problem, instance.theta, tolerance)
    return _solve_on_host(unnamed(instance.problem), instance.theta, number("tolerance", tolerance, 0, 1))
