"""Rules that track shares settled in advance."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp

from cajax._base.checks import InputError, shares_of
from cajax._base.types import Counts, Index, PerArm, Theta
from cajax._learning.rules.base import Rule
from cajax._numerics.randomness import Dice
from cajax._numerics.select import apportion, argmax
from cajax._optimum.allocation import solve
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, normalise


def _shares_field(field: str) -> Any:
    return eqx.field(default=None, converter=lambda given: None if given is None else shares_of(field, given))


class Tracker(Rule):
    """Pull the arm that lags its share most."""

    def target(self, view: Snapshot, state: Any) -> PerArm:
        return state

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        return argmax(self.target(view, state) / (view.weights + 0.5), view.luck), state

    def select_block(self, view: Snapshot, state: Any, dice: Dice, size: Index) -> tuple[Counts, Any]:
        lag = self.target(view, state) * (view.pulls + size) - view.weights
        return apportion(size, jnp.maximum(lag, 0), dice.uniform()), state


class FixedShares(Tracker):
    """Track shares of the `pulls`, or of the `spend`, which need not sum to 1. By default, an equal spend."""

    name = "fixed-shares"

    pulls: Any = _shares_field("pulls")
    spend: Any = _shares_field("spend")

    def check(self, problem: Problem) -> None:
        if self.pulls is not None and self.spend is not None:
            raise InputError(f"rule {self.name} takes pulls or spend, not both")
        for shares in (self.pulls, self.spend):
            if shares is not None and len(shares) != problem.arms:
                raise InputError(f"rule {self.name} has {len(shares)} shares for {problem.arms} arms")

    def target(self, view: Snapshot, state: Any) -> PerArm:
        spend = 1 if self.spend is None else self.spend
        return normalise(spend / view.costs if self.pulls is None else jnp.asarray(self.pulls))


class Oracle(Tracker):
    """Track the true optimal allocation, which only a simulation knows."""

    name = "oracle"

    def init(self, problem: Problem) -> PerArm:
        return jnp.zeros(problem.arms)

    def start(self, problem: Problem, truth: Theta) -> PerArm:
        return solve(problem, truth, 1e-3).pull_shares
