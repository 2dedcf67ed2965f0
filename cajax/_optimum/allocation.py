"""The optimal allocation, equation (2), with a certificate and a gradient."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cajax._base.checks import number
from cajax._base.tracing import held_fixed, is_traced
from cajax._compiler.host import on_host
from cajax._numerics.select import normalise, positions, where_tree
from cajax._numerics.special import floats
from cajax._problem.instance import Instance
from cajax._problem.problem import Problem, priced, require_prices, unnamed
from cajax._problem.view import View
from cajax._types import Answer, Flag, Index, PerArm, PerPitfall, Real, Scalar, T, Theta

TOLERANCE = 1e-4
MAX_STEPS = 100_000
STEP = 0.4  # the log-gradients below change at most twice as fast as the log-shares
WASTE = 1e-6  # the spend that keeps every share positive


class Allocation(eqx.Module):
    """The best way to split a budget, and how fast it gathers evidence.

    Attributes:
        rate: the information for each unit of cost that the shares attain, the paper's Gamma*. In the long run an
            error level delta costs log(1 / delta) / rate.
        rate_upper: no allocation attains more.
        pull_shares: each arm's share of the pulls, the paper's p.
        spend_shares: each arm's share of the spend, the paper's w.
        answer: the answer that they certify.
    """

    rate: Scalar
    rate_upper: Scalar
    pull_shares: PerArm
    spend_shares: PerArm
    answer: Answer


class Saddle(NamedTuple):
    """Near a saddle point of the game between spend shares and a mixture of pitfalls."""

    spend: PerArm
    mixture: PerPitfall
    lower: Scalar  # the least rate under these shares
    upper: Scalar  # the most that any shares could get against this mixture


def optimal_allocation(instance: Instance, tolerance: float = TOLERANCE) -> Allocation:
    """The allocation that makes the posterior error fall fastest for each unit spent: equation (2).

        rate = the most, over spend shares w, of the least, over pitfalls x, of D_x(w / costs)

    It computes in float64 and gives NumPy. If any of the instance is traced it is `kernels.optimal_allocation`, in the
    caller's precision, and the rate has a gradient.

    Args:
        instance: the problem and the truth. Where several answers are right, the cheapest to certify is taken.
        tolerance: the search ends when `rate_upper <= rate * (1 + tolerance)`, or else after 100,000 steps.

    Returns:
        The shares, their rate, and a bound on every other allocation's.

    Examples:
        >>> from cajax import make_instance
        >>> def best(costs):
        ...     return optimal_allocation(make_instance("gaussian", means=[1, 0], variances=1, costs=costs))
        >>> best([1, 4]).pull_shares.round(2), round(1 / float(best([1, 4]).rate))
        (array([0.67, 0.33]), 18)
        >>> [round(slope, 3) for slope in jax.grad(lambda costs: best(costs).rate)(jnp.array([1.0, 4.0])).tolist()]
        [-0.019, -0.009]
    """
    tolerance = number("tolerance", tolerance, 0, 1)
    require_prices(instance.problem)
    if is_traced(instance):
        return solve(instance.problem, jnp.asarray(instance.theta), tolerance)
    return _solve_on_host(unnamed(instance.problem), instance.theta, tolerance)


def solve(problem: Problem, theta: Theta, tolerance: Real = TOLERANCE) -> Allocation:
    """The optimal allocation at `theta`, equation (2), for your own `jit`, `vmap` and `grad`.

    The rate has a gradient in theta and in the problem's costs, variances, features and items. By the envelope
    theorem, with w the optimal spend shares and q the optimal mixture of pitfalls, both held fixed,

        gradient of the rate = sum over x of q_x * gradient of D_x(w / costs)

    so nothing is unrolled. The shares carry no gradient, and second derivatives would miss how they move.
    `tolerance` is as for `cajax.optimal_allocation`. A smaller one also sharpens the gradient.
    """
    truth = _truth_view(problem, theta)
    fixed = held_fixed(dataclasses.replace(truth, problem=priced(problem, truth.costs)))
    answer, saddle = best_answer(fixed, tolerance, MAX_STEPS)
    rates = truth.defending(answer).under(saddle.spend / truth.costs).rates
    mixed = (saddle.mixture * jnp.where(saddle.mixture > 0, rates, 0)).sum()
    only_gradient = jnp.where(jnp.isfinite(mixed), mixed - lax.stop_gradient(mixed), 0)
    saddle = saddle._replace(lower=saddle.lower + only_gradient, upper=saddle.upper + only_gradient)
    return _allocation(fixed, answer, saddle)


@on_host
def _solve_on_host(problem: Problem, theta: Theta, tolerance: Real) -> Allocation:
    truth = _truth_view(problem, theta)
    return _allocation(truth, *best_answer(truth, tolerance, MAX_STEPS))


def _truth_view(problem: Problem, theta: Theta) -> View:
    (theta,) = floats(theta)
    return View.at(problem, theta, 1 / problem.costs(theta))


def _allocation(view: View, answer: Answer, saddle: Saddle) -> Allocation:
    return Allocation(saddle.lower, saddle.upper, normalise(saddle.spend / view.costs), saddle.spend, answer)


def least_budget(delta: np.ndarray, rate: np.ndarray | float) -> np.ndarray:
    """The least mean budget of any guarantee at delta: kl(delta, 1 - delta) over the optimal rate."""
    return (1 - 2 * delta) * (np.log1p(-delta) - np.log(delta)) / rate


def over_candidates(view: View, measure: Callable[[View], T]) -> T:
    """`measure` of the view as it defends each answer that may be right, stacked along a first axis."""
    query = view.problem.query
    if not (candidates := query.count_candidates(view.values)):
        return jax.tree.map(lambda result: result[None], measure(view))
    return lax.map(lambda i: measure(view.defending(query.candidate_at(view.values, i))), positions(candidates))


def best_answer(view: View, tolerance: Real, steps: Index | int) -> tuple[Answer, Saddle]:
    """The right answer that is cheapest to certify at the view's estimate, in at most `steps` for each."""
    query, values = view.problem.query, view.values
    if not (candidates := query.count_candidates(values)):
        return view.answer, _search(view, tolerance, steps, to_beat=0.0)

    def consider(best: tuple[Answer, Saddle], number: Index) -> tuple[tuple[Answer, Saddle], None]:
        rival, so_far = view.defending(query.candidate_at(values, number)), best[1]
        worth_trying = query.is_right(rival.answer, values) & (rival.rates.min() > 0)
        found = _search(rival, tolerance, jnp.where(worth_trying, steps, 0), to_beat=so_far.lower)
        answer, saddle = where_tree(found.lower > so_far.lower, (rival.answer, found), best)
        return (answer, saddle._replace(upper=jnp.maximum(so_far.upper, jnp.where(worth_trying, found.upper, 0)))), None

    even, zero = normalise(jnp.ones_like(view.weights)), jnp.zeros((), view.weights.dtype)
    nothing_yet = view.answer, Saddle(even, jnp.zeros_like(view.slacks), zero, zero)
    return lax.scan(consider, nothing_yet, positions(candidates))[0]


def _damped(ratios: Array, power: float) -> Array:
    """Near 1 it is `ratios ** power`, in a fraction of the time. Far from 1 it levels off, which bounds a step."""
    ratios = jnp.clip(ratios, 0, 1e3)
    return (1 - power + (1 + power) * ratios) / (1 + power + (1 - power) * ratios)


class _Play(NamedTuple):
    steps: Index
    spend: PerArm
    mixture: PerPitfall
    best: Saddle


def _search(view: View, tolerance: Real, most_steps: Index | int, to_beat: Real) -> Saddle:
    """The saddle point for the view's answer. It gives up once the rate is sure not to pass `to_beat`.

    Spend shares play against a mixture of pitfalls, by extragradient steps on their logarithms. Each side
    moves by its payoff relative to the average, so a share of 1e-8 converges as fast as one of 0.5. By
    Lemma 1 the mixture's gradient is KL per unit cost, and its largest entry bounds the optimal rate.
    """
    costs = view.costs
    first_rates = view.under(1 / costs).rates
    real = first_rates != jnp.inf

    def payoffs(spend: PerArm, mixture: PerPitfall) -> tuple[PerArm, PerPitfall]:
        """What each arm gains against the mixture, and each pitfall's rate under the shares."""
        rates, pull_back = jax.vjp(lambda spend: jnp.where(real, view.under(spend / costs).rates, 0), spend)
        return pull_back(mixture)[0], rates

    def move(spend: PerArm, mixture: PerPitfall, gains: PerArm, rates: PerPitfall) -> tuple[PerArm, PerPitfall]:
        value = (mixture * rates).sum()
        spend = normalise(spend * _damped(gains * (1 / value), STEP))
        mixture = normalise(mixture * _damped(rates * (1 / value), -STEP))
        # A pitfall's floor is on its part of the value, since the rates may differ by any factor.
        least = jnp.where(real, WASTE**2 * jnp.minimum(value / rates, 1), 0)
        return normalise(jnp.maximum(spend, WASTE / len(spend))), normalise(jnp.maximum(mixture, least))

    def step(play: _Play) -> _Play:
        steps, spend, mixture, best = play
        gains, rates = payoffs(spend, mixture)
        lower, upper = jnp.where(real, rates, jnp.inf).min(), gains.max()
        best = Saddle(
            spend=jnp.where(lower > best.lower, spend, best.spend),
            mixture=jnp.where(upper < best.upper, mixture, best.mixture),
            lower=jnp.fmax(best.lower, lower),
            upper=jnp.fmin(best.upper, upper),
        )
        # Both sides look one move ahead, and then move from here by the payoffs that they saw there.
        ahead = move(spend, mixture, gains, rates)
        return _Play(steps + 1, *move(spend, mixture, *payoffs(*ahead)), best)

    def unfinished(play: _Play) -> Flag:
        open_gap = play.best.upper > jnp.maximum(play.best.lower * (1 + tolerance), to_beat)
        return (play.steps < most_steps) & open_gap & jnp.isfinite(play.spend.sum())

    spend, mixture = normalise(jnp.ones_like(view.weights)), normalise(jnp.where(real, 1 / first_rates, 0))
    no_bounds = Saddle(spend, mixture, *floats(jnp.zeros((), spend.dtype), jnp.inf))
    best = lax.while_loop(unfinished, step, _Play(jnp.int32(0), spend, mixture, no_bounds)).best
    return best._replace(upper=jnp.maximum(best.upper, best.lower))
