"""The continuous-time dynamics of the spend shares, equation (18)."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cajax._base.checks import integer, number, shares_of
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._numerics.select import normalise
from cajax._optimum.allocation import optimal_allocation
from cajax._problem.instance import Instance
from cajax._problem.problem import Problem, require_prices, unnamed
from cajax._problem.view import View
from cajax._types import Answer, ArrayInput, Index, PerArm, Scalar, Theta

POINTS = 500
MAX_STEPS = 100_000_000


@dataclasses.dataclass(frozen=True)
class Trajectory:
    """A path of the shares in time, as `dynamics` gives it and `plot.simplex` draws it.

    Attributes:
        names: the arms'.
        times: logarithms of the budget.
        spend_shares: times by arms.
        pull_shares: times by arms.
        value: at each time, the least rate for each unit of cost.
    """

    names: tuple[str, ...]
    times: np.ndarray
    spend_shares: np.ndarray
    pull_shares: np.ndarray
    value: np.ndarray


def dynamics(
    instance: Instance, start: ArrayInput | None = None, *, time: float = 10.0, step: float = 1e-3
) -> Trajectory:
    """How PAN's spend shares w move in the limit of a large budget: equation (18).

        dw/dt = IDS(w) - w,   where time t is the log of the budget

    Each step holds the detected pitfall's response fixed and integrates exactly, so the shares stay on the
    simplex. Where pitfalls tie the steps alternate, and the value may dip by up to `step` of itself.
    A share that starts at zero may stay there, unless the value is zero without it.

    Args:
        instance: the problem and the truth.
        start: the first spend shares; by default, equal.
        time: how long to integrate.
        step: the longest step.

    Returns:
        The path at 501 evenly spaced times.

    Examples:
        >>> from cajax import make_instance
        >>> path = dynamics(make_instance("gaussian", means=[1, 0], variances=1, costs=[1, 4]), [0.9, 0.1])
        >>> path.spend_shares[-1].round(3), round(1 / float(path.value[-1]), 3)
        (array([0.333, 0.667]), 18.0)
    """
    problem, truth = instance.problem, instance.truth
    require_prices(problem)
    start = np.ones(problem.arms) if start is None else shares_of("start", start)
    if len(start) != problem.arms:
        raise InputError(f"start has {len(start)} shares for {problem.arms} arms")
    steps = math.ceil(min(number("time", time, 0) / number("step", step, 0), 1e18))
    each = -(-integer("the number of steps, time / step,", steps, 1, MAX_STEPS) // POINTS)
    answer = optimal_allocation(instance).answer if _has_candidates(problem.query, truth.values) else truth.answer
    share = -math.expm1(-time / (each * POINTS))
    path = _integrate(unnamed(problem), instance.theta, answer, start / start.sum(), share, np.int32(each))
    spend, value = map(np.asarray, path)
    pulls = spend / np.asarray(truth.costs)
    return Trajectory(problem.names, np.linspace(0, time, POINTS + 1), spend, pulls / pulls.sum(1)[:, None], value)


_has_candidates = on_host(lambda query, values: query.count_candidates(values) > 0)


@on_host
def _integrate(
    problem: Problem, theta: Theta, answer: Answer, start: PerArm, share: Scalar, each: Index
) -> tuple[Array, Array]:
    truth = View.at(problem, theta, jnp.ones(problem.arms)).defending(answer)

    def move(_: Index, spend: PerArm) -> PerArm:
        view = truth.under(spend / truth.costs)
        return spend + share * (normalise(view.project(view.detect()).portions) - spend)

    def record(spend: PerArm, _: None) -> tuple[PerArm, tuple[PerArm, Scalar]]:
        return lax.fori_loop(0, each, move, spend), (spend, truth.under(spend / truth.costs).rates.min())

    return lax.scan(record, start, length=POINTS + 1)[1]
