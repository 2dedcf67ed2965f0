"""The paper's formulas as pure functions of one replicate, for your own `jit`, `vmap` and `grad`.

They follow the caller's precision. For a whole learner in your own loop, see `Learner`.
"""

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray

from cajax._errors import InputError
from cajax._learning.rules import tracking
from cajax._numerics import select
from cajax._numerics.special import floats
from cajax._optimum.allocation import solve as optimal_allocation
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.problem import Problem
from cajax._problem.view import View
from cajax._types import Answer, ArrayInput, Index, Luck, PerArm, PerPitfall, Scalar, Theta

__all__ = [
    "answer",
    "argmax",
    "detect",
    "divergences",
    "forced_arm",
    "glr",
    "hardest_instance",
    "ids_probabilities",
    "log_posterior_error",
    "optimal_allocation",
    "pull_shares",
    "rates",
    "spend_shares",
]


def _luck(key: PRNGKeyArray | Luck | None) -> Luck | None:
    """A single word is luck already."""
    if key is None or (not jnp.ndim(key) and jnp.issubdtype(jnp.result_type(key), jnp.integer)):
        return key
    return jax.random.bits(key, dtype=jnp.uint32)


def _view(problem: Problem, theta: ArrayInput, weights: ArrayInput, key: PRNGKeyArray | None = None) -> View:
    theta, weights = jnp.asarray(theta), jnp.asarray(weights)
    if weights.shape != (problem.arms,):
        raise InputError(f"expected one weight for each of {problem.arms} arms, got shape {weights.shape}")
    dtype = jnp.result_type(float, theta, weights, jnp.asarray(problem.model.variances))
    return View.at(problem, theta.astype(dtype), weights.astype(dtype), _luck(key))


def argmax(values: ArrayInput, key: PRNGKeyArray | Luck | None = None) -> Index:
    """The position of the largest value, with ties broken at random.

    Args:
        values: a flat array.
        key: a JAX key, or the `luck` that rules and queries are handed. Without one, the first of equals wins.

    Returns:
        The position; out of range if any value is NaN.

    Examples:
        >>> int(argmax([1.0, 3.0, 2.0], jax.random.key(0)))
        1
    """
    return select.argmax(jnp.asarray(values), _luck(key))


def answer(problem: Problem, theta: Theta, key: PRNGKeyArray | None = None) -> Answer:
    """The query's answer, were the parameter `theta`.

    Args:
        problem: the problem.
        theta: an estimate: the means, for independent arms.
        key: it breaks ties at random; without it the first wins.

    Returns:
        An index for the best arm, an order for a ranking, a boolean for any-below, and otherwise a mask.
    """
    return _view(problem, theta, jnp.ones(problem.arms), key).answer


def rates(problem: Problem, theta: Theta, weights: PerArm) -> PerPitfall:
    """How much evidence some weights gather against each pitfall x: the paper's D, equation (10).

        D_x = least, over theta' in x, of sum over k of weights[k] * KL(arm k at theta, at theta')

    Args:
        problem: the problem.
        theta: an estimate, whose answer is defended.
        weights: counts or shares of pulls. With `spend_shares / costs`, the rates are for each unit of cost.

    Returns:
        A flat array, which is infinite where there is no pitfall.

    Examples:
        >>> rates(Problem("gaussian", arms=3, variances=1), [2, 1, 0], [2, 2, 2]).tolist()
        [inf, 0.5, 2.0]
    """
    return _view(problem, theta, weights).rates


def detect(problem: Problem, theta: Theta, weights: PerArm, key: PRNGKeyArray | None = None) -> Pitfalls:
    """The pitfall of smallest rate, equation (4).

    Args:
        problem: the problem.
        theta: an estimate.
        weights: counts or shares of pulls.
        key: it breaks ties at random; without it the first wins.

    Returns:
        A single pitfall, for `hardest_instance`, `divergences` and `ids_probabilities`.
    """
    return _view(problem, theta, weights, key).detect(_luck(key))


def hardest_instance(problem: Problem, theta: Theta, weights: PerArm, pitfall: Pitfalls) -> Theta:
    """Where a pitfall's rate is attained.

    Args:
        problem: the problem.
        theta: an estimate.
        weights: counts or shares of pulls.
        pitfall: a single one, as from `detect`.

    Returns:
        The parameter on the pitfall's boundary that is nearest to `theta` in weighted KL.
    """
    return _view(problem, theta, weights).project(pitfall).theta


def divergences(problem: Problem, theta: Theta, weights: PerArm, pitfall: Pitfalls) -> PerArm:
    """What a pull of each arm says against a pitfall. By Lemma 1, it is the gradient of the rate in the weights.

    Args:
        problem: the problem.
        theta: an estimate.
        weights: counts or shares of pulls.
        pitfall: a single one, as from `detect`.

    Returns:
        Each arm's KL from `theta` to the hardest instance.
    """
    return _view(problem, theta, weights).project(pitfall).divergences


def ids_probabilities(problem: Problem, theta: Theta, weights: PerArm, pitfall: Pitfalls) -> PerArm:
    """Information-directed selection, equation (6).

        chance of arm k is proportional to weights[k] * divergences[k] / costs[k]

    Args:
        problem: the problem.
        theta: an estimate.
        weights: counts or shares of pulls.
        pitfall: a single one, as from `detect`.

    Returns:
        The chances, which sum to 1. Where the formula is 0 / 0, they are its limit.
    """
    return select.normalise(_view(problem, theta, weights).ids_weights(pitfall))


def forced_arm(pulls: ArrayLike, arms: int) -> Index:
    """Forced exploration, equation (7): sweep number `pulls // arms` is forced if that is a square.

    Args:
        pulls: the number of pulls so far.
        arms: the number of arms.

    Returns:
        The arm that is forced, or -1.

    Examples:
        >>> forced_arm(jnp.arange(10), 2).tolist()
        [0, 1, 0, 1, -1, -1, -1, -1, 0, 1]
    """
    return tracking.forced_arm(jnp.asarray(pulls), arms)


def spend_shares(pull_shares: PerArm, costs: PerArm) -> PerArm:
    """Equation (8), from shares of the pulls to shares of the spend.

    Args:
        pull_shares: the paper's p.
        costs: each arm's price.

    Returns:
        The paper's w: `pull_shares * costs`, normalised.
    """
    return select.normalise(jnp.multiply(*floats(pull_shares, costs)))


def pull_shares(spend_shares: PerArm, costs: PerArm) -> PerArm:
    """The inverse of equation (8).

    Args:
        spend_shares: the paper's w.
        costs: each arm's price.

    Returns:
        The paper's p: `spend_shares / costs`, normalised.
    """
    return select.normalise(jnp.divide(*floats(spend_shares, costs)))


def glr(problem: Problem, theta: Theta, counts: PerArm) -> Scalar:
    """The generalised likelihood ratio statistic.

    Args:
        problem: the problem.
        theta: the maximum-likelihood estimate.
        counts: each arm's pulls.

    Returns:
        The least of the `rates`: the log of how much likelier the data are at `theta` than under any other answer.
    """
    return rates(problem, theta, counts).min()


def log_posterior_error(problem: Problem, theta: Theta, counts: PerArm, answer: Answer | None = None) -> Scalar:
    """The log of a union bound on the posterior probability that an answer is wrong.

        log of the sum over pitfalls x of P(N(0, 1) > the signed root of 2 D_x)

    Each term is exact for a Gaussian half-space, and otherwise a Gaussian approximation. The prior is flat, or
    N(0, I / ridge) if the problem has a ridge.

    Args:
        problem: the problem.
        theta: the posterior mean.
        counts: each arm's pulls.
        answer: by default, theta's own.

    Returns:
        The logarithm, at most 0. It does not underflow, however small the probability.
    """
    view = _view(problem, theta, counts)
    belief = problem.model.posterior(view.theta, view.weights)
    return View(problem, belief, view.weights, view.answer if answer is None else answer).log_posterior_error()
