"""Frank-Wolfe sampling."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from cajax._base.checks import InputError, integer
from cajax._base.types import Index, Luck, PerArm
from cajax._learning.rules.base import Rule
from cajax._learning.rules.forcing import forced_arm
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, one_hot, positions, take
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, normalise

MAX_ENTRIES = 40_000  # of the game's matrix, pitfalls by arms
SHRINKAGE = 0.9


class FrankWolfe(Rule):
    """FWS (Wang, Tzeng and Proutiere 2021), in spend shares.

    Each round it moves a target towards the direction that best raises every rate within n^-0.9 / K of
    the least, and tracks the target. In the rounds that equation (7) forces, the direction is uniform.

    Args:
        steps: rounds of play for finding that direction, where the authors solve a linear program.
    """

    name = "frank-wolfe"

    steps: int = eqx.field(static=True, default=16, converter=lambda n: integer("steps", n, 1, 10_000))

    def check(self, problem: Problem) -> None:
        entries = problem.arms * math.prod(problem.some_pitfalls().shape)
        if entries > MAX_ENTRIES:
            raise InputError(f"rule {self.name} needs {entries:,} gradient entries here; its limit is {MAX_ENTRIES:,}")

    def init(self, problem: Problem) -> PerArm:
        return jnp.ones(problem.arms)

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        trial, pulls = view.under(state), view.pulls.astype(state.dtype)
        rates = trial.rates
        active = rates <= rates.min() + pulls ** (1 - SHRINKAGE) / view.problem.arms
        rows = jax.vmap(lambda position: trial.project(trial.pitfalls.pick(position)).divergences)
        payoffs = rows(positions(len(rates))) / view.costs - (rates / (state * view.costs).sum())[:, None]
        spend = _maximin(jnp.where(active[:, None], payoffs, 0), active, self.steps, view.luck)
        even = (forced_arm(view.pulls, view.problem.arms) >= 0) | ~(rates.min() > 0)
        target = state + normalise(jnp.where(even, 1, spend / view.costs))
        return argmax(target / view.weights, view.luck), target


def _maximin(payoffs: Float[Array, "rows arms"], active: Bool[Array, " rows"], steps: int, luck: Luck) -> PerArm:
    """The arms' best replies, summed, to rows that play exponential weights. It is exact for a single row."""
    scaled = payoffs * (2 / jnp.maximum(jnp.abs(payoffs).max(), 1e-30))

    def play(carry: tuple[Array, PerArm], _: None) -> tuple[Any, None]:
        losses, replies = carry
        mixture = jnp.exp(losses.min() - losses)
        arm = argmax((mixture[:, None] * scaled).sum(0), luck)
        return (losses + take(scaled.T, arm), replies + one_hot(arm, len(replies))), None

    start = jnp.where(active, 0, jnp.inf).astype(payoffs.dtype), jnp.zeros_like(payoffs[0])
    return lax.scan(play, start, length=steps)[0][1]
