"""The paper's formulas as pure functions of one replicate, for your own `jit`, `vmap` and `grad`.

They follow the caller's precision. For a whole learner in your own loop, see `Learner`. They share these arguments:

| Argument | Meaning |
|---|---|
| `theta` | an estimate, whose answer is defended. For independent arms it is the means |
| `weights` | counts or shares of the pulls. With `spend_shares / costs`, a rate is for each unit of cost |
| `pitfall` | a single one, as from `detect` |
| `key` | a JAX key that breaks ties at random. Without one, the first of equals wins |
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
    """The position of the largest of some values; out of range if any is NaN.

    The `key` may also be the `luck` that rules and queries are handed.

    Examples:
        >>> int(argmax([1.0, 3.0, 2.0], jax.random.key(0)))
        1
    """
    return select.argmax(jnp.asarray(values), _luck(key))


def answer(problem: Problem, theta: Theta, key: PRNGKeyArray | None = None) -> Answer:
    """The query's answer: an index for the best arm, an order for a ranking, a boolean for any-below, or a mask."""
    return _view(problem, theta, jnp.ones(problem.arms), key).answer


def rates(problem: Problem, theta: Theta, weights: PerArm) -> PerPitfall:
    """The evidence against each pitfall x, equation (10), as a flat array that is infinite where there is no x.

        D_x = least, over theta' in x, of sum over k of weights[k] * KL(arm k at theta, at theta')

    Examples:
        >>> rates(Problem("gaussian", arms=3, variances=1), [2, 1, 0], [2, 2, 2]).tolist()
        [inf, 0.5, 2.0]
    """
    return _view(problem, theta, weights).rates


def detect(problem: Problem, theta: Theta, weights: PerArm, key: PRNGKeyArray | None = None) -> Pitfalls:
    """The pitfall of smallest rate, equation (4)."""
    return _view(problem, theta, weights, key).detect(_luck(key))


def hardest_instance(problem: Problem, theta: Theta, weights: PerArm, pitfall: Pitfalls) -> Theta:
    """Where a pitfall's rate is attained: the parameter on its boundary that is nearest to `theta` in weighted KL."""
    return _view(problem, theta, weights).project(pitfall).theta


def divergences(problem: Problem, theta: Theta, weights: PerArm, pitfall: Pitfalls) -> PerArm:
    """Each arm's KL from `theta` to the hardest instance. By Lemma 1, it is the rate's gradient in the weights."""
    return _view(problem, theta, weights).project(pitfall).divergences


def ids_probabilities(problem: Problem, theta: Theta, weights: PerArm, pitfall: Pitfalls) -> PerArm:
    """Information-directed selection, equation (6).

        chance of arm k is proportional to weights[k] * divergences[k] / costs[k]

    The chances sum to 1. Where the formula is 0 / 0, they are its limit.
    """
    return select.normalise(_view(problem, theta, weights).ids_weights(pitfall))


def forced_arm(pulls: ArrayLike, arms: int) -> Index:
    """The arm that equation (7) forces after so many pulls, or -1. It forces if `pulls // arms` is a square.

    Examples:
        >>> forced_arm(jnp.arange(10), 2).tolist()
        [0, 1, 0, 1, -1, -1, -1, -1, 0, 1]
    """
    return tracking.forced_arm(jnp.asarray(pulls), arms)


def spend_shares(pull_shares: PerArm, costs: PerArm) -> PerArm:
    """Equation (8), from the paper's p to its w: `pull_shares * costs`, normalised."""
    return select.normalise(jnp.multiply(*floats(pull_shares, costs)))


def pull_shares(spend_shares: PerArm, costs: PerArm) -> PerArm:
    """The inverse of equation (8), from the paper's w to its p: `spend_shares / costs`, normalised."""
    return select.normalise(jnp.divide(*floats(spend_shares, costs)))


def glr(problem: Problem, theta: Theta, counts: PerArm) -> Scalar:
    """The generalised likelihood ratio statistic, if `theta` is the maximum-likelihood estimate from these counts.

    It is the least of the `rates`: the log of how much likelier the data are at `theta` than under any other answer.
    """
    return rates(problem, theta, counts).min()


def log_posterior_error(problem: Problem, theta: Theta, counts: PerArm, answer: Answer | None = None) -> Scalar:
    """The log of a union bound on the posterior probability that an answer is wrong; by default, theta's own.

        log of the sum over pitfalls x of P(N(0, 1) > the signed root of 2 D_x)

    Here `theta` is the posterior mean. Each term is exact for a Gaussian half-space, and otherwise a Gaussian
    approximation. The prior is flat, or N(0, I / ridge) if the problem has a ridge. The result is at most 0, and does
    not underflow.
    """
    view = _view(problem, theta, counts)
    belief = problem.model.posterior(view.theta, view.weights)
    return View(problem, belief, view.weights, view.answer if answer is None else answer).log_posterior_error()
