"""The paper's formulas as pure functions of one replicate, for your own `jit`, `vmap` and `grad`.

They follow the caller's precision. `theta` is an estimate: the means, for independent arms. `weights` are
counts, or shares, of pulls. Where ties may arise, `key` breaks them at random; without it the first wins.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray

from cajax._base.types import Answer, Index, Luck, PerArm, PerPitfall, Scalar, Theta
from cajax._learning.rules.forcing import forced_arm as _forced_arm
from cajax._numerics.select import argmax
from cajax._numerics.special import floats
from cajax._optimum.allocation import solve as optimal_allocation
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.problem import Problem
from cajax._problem.view import View, normalise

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


def _luck(key: PRNGKeyArray | None) -> Luck | None:
    return None if key is None else jax.random.bits(key, dtype=jnp.uint32)


def _view(problem: Problem, theta: Any, weights: Any, key: PRNGKeyArray | None = None) -> View:
    theta, weights = jnp.asarray(theta), jnp.asarray(weights)
    if weights.shape != (problem.arms,):
        raise ValueError(f"expected one weight for each of {problem.arms} arms, got shape {weights.shape}")
    dtype = jnp.result_type(float, theta, weights, jnp.asarray(problem.model.variances))
    return View.at(problem, theta.astype(dtype), weights.astype(dtype), _luck(key))


def answer(problem: Problem, theta: Theta, key: PRNGKeyArray | None = None) -> Answer:
    """The answer at `theta`: an index for the best arm, an order for a ranking, a boolean, or else a mask."""
    return _view(problem, theta, jnp.ones(problem.arms), key).answer


def rates(problem: Problem, theta: Theta, weights: PerArm) -> PerPitfall:
    """Each pitfall's least weighted KL, as a flat array that is infinite where there is no pitfall.

    With `weights = spend_shares / costs` these are the rates for each unit of cost, D of equation (10).

    >>> from cajax import Problem
    >>> rates(Problem("gaussian", arms=3, variances=1), [2, 1, 0], [2, 2, 2]).tolist()
    [inf, 0.5, 2.0]
    """
    return _view(problem, theta, weights).rates


def detect(problem: Problem, theta: Theta, weights: PerArm, key: PRNGKeyArray | None = None) -> Pitfalls:
    """The pitfall of smallest rate, equation (4)."""
    return _view(problem, theta, weights, key).detect(_luck(key))


def hardest_instance(problem: Problem, theta: Theta, weights: PerArm, pitfall: Pitfalls) -> Theta:
    """The parameter on the pitfall's boundary that is nearest to `theta` in weighted KL."""
    return _view(problem, theta, weights).project(pitfall).theta


def divergences(problem: Problem, theta: Theta, weights: PerArm, pitfall: Pitfalls) -> PerArm:
    """Each arm's KL from `theta` to the hardest instance: the gradient of the pitfall's rate (Lemma 1)."""
    return _view(problem, theta, weights).project(pitfall).divergences


def ids_probabilities(problem: Problem, theta: Theta, weights: PerArm, pitfall: Pitfalls) -> PerArm:
    """Equation (6): `weights * divergences / costs`, normalised; or its limit, where that is 0 / 0."""
    return normalise(_view(problem, theta, weights).ids_weights(pitfall))


def forced_arm(pulls: ArrayLike, arms: int) -> Index:
    """Equation (7): the arm that is forced after `pulls` pulls, or -1.

    >>> forced_arm(jnp.arange(10), 2).tolist()
    [0, 1, 0, 1, -1, -1, -1, -1, 0, 1]
    """
    return _forced_arm(jnp.asarray(pulls), arms)


def spend_shares(pull_shares: PerArm, costs: PerArm) -> PerArm:
    """Equation (8)."""
    return normalise(jnp.multiply(*floats(pull_shares, costs)))


def pull_shares(spend_shares: PerArm, costs: PerArm) -> PerArm:
    """The inverse of equation (8)."""
    return normalise(jnp.divide(*floats(spend_shares, costs)))


def glr(problem: Problem, theta: Theta, counts: PerArm) -> Scalar:
    """The generalised likelihood ratio statistic, where `theta` is the maximum-likelihood estimate."""
    return rates(problem, theta, counts).min()


def log_posterior_error(problem: Problem, theta: Theta, counts: PerArm, answer: Answer | None = None) -> Scalar:
    """The log of a union bound on the posterior probability that `answer` is wrong; by default, theta's own.

    `theta` is the posterior mean. The prior is flat, or N(0, I / ridge) if the problem has a ridge. Each
    pitfall's mass is exact for Gaussian rewards. In the other families it is a Gaussian approximation:
    the normal tail beyond the signed root of twice the pitfall's rate.
    """
    view = _view(problem, theta, counts)
    belief = problem.model.posterior(view.theta, view.weights)
    return View(problem, belief, view.weights, view.answer if answer is None else answer).log_posterior_error()
