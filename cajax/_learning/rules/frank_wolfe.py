"""Frank-Wolfe sampling."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from cajax._base.errors import InputError
from cajax._base.types import Index, Luck, PerArm
from cajax._learning.rules.base import Rule, count_field
from cajax._learning.rules.forcing import forced_arm
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, normalise, one_hot, positions, take
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot

MAX_ENTRIES = 40_000  # of the game's matrix, pitfalls by arms
SHRINKAGE = 0.9


class FrankWolfe(Rule[PerArm]):
    """FWS (Wang, Tzeng and Proutiere 2021), in spend shares.

    Each round it moves a target towards the direction that best raises every rate within n^-0.9 / K of
    the least, and tracks the target. In the rounds that equation (7) forces, the direction is uniform.

    Args:
        steps: rounds of play for finding that direction, where the authors solve a linear program.
    """

    name = "frank-wolfe"

    steps: int = count_field("steps", 16, 1, 10_000)

    def check(self, problem: Problem) -> None:
        entries = problem.arms * math.prod(problem.some_pitfalls().shape)
        if entries > MAX_ENTRIES:
            raise InputError(f"rule {self.name} needs {entries:,} gradient entries here; its limit is {MAX_ENTRIES:,}")

    def init(self, problem: Problem) -> PerArm:
        return jnp.ones(problem.arms)

    def select(self, view: Snapshot, state: PerArm, dice: Dice) -> tuple[Index, PerArm]:
        """The state is the target, as counts."""
        trial, pulls = view.under(state), view.pulls.astype(state.dtype)
        rates = trial.rates
        active = rates <= rates.min() + pulls ** (1 - SHRINKAGE) / view.problem.arms

        def divergences(position: Index) -> PerArm:
            return trial.project(trial.pitfalls.pick(position)).divergences

        # What each pitfall's rate would gain from moving the spend towards each arm: (pitfalls, arms).
        gradients = jax.vmap(divergences)(positions(len(rates))) / view.costs
        payoffs = gradients - (rates / (state * view.costs).sum())[:, None]
        spend = _maximin(jnp.where(active[:, None], payoffs, 0), active, self.steps, view.luck)

        even = (forced_arm(view.pulls, view.problem.arms) >= 0) | ~(rates.min() > 0)
        target = state + normalise(jnp.where(even, 1, spend / view.costs))
        return argmax(target / view.weights, view.luck), target


def _maximin(payoffs: Float[Array, "rows arms"], active: Bool[Array, " rows"], steps: int, luck: Luck) -> PerArm:
    """The arms' best replies, summed, to rows that play exponential weights. It is exact for a single row."""
    scaled = payoffs * (2 / jnp.maximum(jnp.abs(payoffs).max(), 1e-30))

    def play(carry: tuple[Array, PerArm], _: None) -> tuple[tuple[Array, PerArm], None]:
        losses, replies = carry
        mixture = jnp.exp(losses.min() - losses)
        arm = argmax((mixture[:, None] * scaled).sum(0), luck)
        return (losses + take(scaled.T, arm), replies + one_hot(arm, len(replies))), None

    start = jnp.where(active, 0, jnp.inf).astype(payoffs.dtype), jnp.zeros_like(payoffs[0])
    return lax.scan(play, start, length=steps)[0][1]
