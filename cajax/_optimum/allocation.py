"""The optimal allocation, equation (2), with a certificate."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from cajax._base.checks import number
from cajax._base.types import Answer, Flag, PerArm, PerPitfall, Scalar, Theta
from cajax._compiler.host import on_host
from cajax._numerics.select import positions, take, where_tree
from cajax._numerics.special import floats
from cajax._problem.instance import Instance
from cajax._problem.problem import Problem, unnamed
from cajax._problem.view import View, normalise

TOLERANCE = 1e-4
MAX_STEPS = 100_000
STEP = 0.4  # the log-gradients below change at most twice as fast as the log-shares
WASTE = 1e-6  # the spend that keeps every share positive


class Allocation(eqx.Module):
    """Shares that attain `rate` in certifying `answer`. No allocation attains more than `rate_upper`."""

    rate: Scalar
    rate_upper: Scalar
    pull_shares: PerArm
    spend_shares: PerArm
    answer: Answer


def solve(problem: Problem, theta: Theta, tolerance: Any = TOLERANCE) -> Allocation:
    """The optimal allocation at `theta`, in the caller's precision; it jits and vmaps.

    It ends when `rate_upper <= rate * (1 + tolerance)`, or after `MAX_STEPS` with the best bounds found.
    Where several answers are right, it is that of the cheapest to certify.
    """
    (theta,) = floats(theta)
    return best_allocation(View.at(problem, theta, 1 / problem.costs(theta)), tolerance, MAX_STEPS)


def best_allocation(view: View, tolerance: Any, steps: Any) -> Allocation:
    """As `solve`, at the view's estimate, in at most `steps` for each right answer."""
    acceptable = view.problem.query.acceptable(view.values)
    if acceptable is None:
        return _certify(view, tolerance, steps, 0.0)

    def consider(best: Allocation, answer: Answer) -> tuple[Allocation, None]:
        rival = view.defending(answer)
        worth_trying = take(acceptable, answer) & (rival.rates.min() > 0)
        found = _certify(rival, tolerance, jnp.where(worth_trying, steps, 0), best.rate)
        upper = jnp.maximum(best.rate_upper, jnp.where(worth_trying, found.rate_upper, 0))
        return dataclasses.replace(where_tree(found.rate > best.rate, found, best), rate_upper=upper), None

    even, zero = normalise(jnp.ones_like(view.weights)), jnp.zeros((), view.weights.dtype)
    return lax.scan(consider, Allocation(zero, zero, even, even, view.answer), positions(len(acceptable)))[0]


def _certify(view: View, tolerance: Any, most_steps: Any, to_beat: Any) -> Allocation:
    """The best allocation for the view's answer; it gives up once the rate is sure not to pass `to_beat`.

    Spend shares play against a mixture of pitfalls, by extragradient steps on their logarithms. Each side
    moves by its payoff relative to the average, so a share of 1e-8 converges as fast as one of 0.5. By
    Lemma 1 the mixture's gradient is KL per unit cost, and its largest entry bounds the optimal rate.
    """
    costs = view.costs
    first = view.under(1 / costs).rates
    real = first != jnp.inf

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
        return (
            (steps < most_steps) & (upper > jnp.maximum(lower * (1 + tolerance), to_beat)) & jnp.isfinite(spend.sum())
        )

    spend, mixture = normalise(jnp.ones_like(view.weights)), normalise(jnp.where(real, 1 / first, 0))
    start = jnp.int32(0), spend, mixture, spend, *floats(jnp.zeros((), spend.dtype), jnp.inf)
    *_, spend, lower, upper = lax.while_loop(unfinished, step, start)
    return Allocation(lower, jnp.maximum(upper, lower), normalise(spend / costs), spend, view.answer)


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
