"""Rules that track shares settled in advance."""

import abc

import equinox as eqx
import jax.numpy as jnp

from cajax._base.checks import shares_of
from cajax._errors import InputError
from cajax._learning.rules.base import Rule, State
from cajax._learning.rules.tracking import sweeps_reaching
from cajax._numerics.randomness import Dice
from cajax._numerics.select import apportion, argmax, normalise
from cajax._optimum.allocation import solve
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot
from cajax._types import Counts, Index, Numbers, PerArm, Theta


class Uniform(Rule[None]):
    """Pull the arms in turn, whatever they cost."""

    name = "uniform"

    def select(self, view: Snapshot, state: None, dice: Dice) -> tuple[Index, None]:
        return view.pulls % view.problem.arms, state

    def select_block(self, view: Snapshot, state: None, dice: Dice, size: Index) -> tuple[Counts, None]:
        arms = view.problem.arms
        return sweeps_reaching(view.pulls + size, arms) - sweeps_reaching(view.pulls, arms), state


def _shares_field(field: str) -> Numbers | None:
    return eqx.field(default=None, converter=lambda given: None if given is None else shares_of(field, given))


class Tracker(Rule[State]):
    """Pull the arm that lags its share most."""

    @abc.abstractmethod
    def target(self, view: Snapshot, state: State) -> PerArm:
        """The pull shares to track."""

    def select(self, view: Snapshot, state: State, dice: Dice) -> tuple[Index, State]:
        return argmax(self.target(view, state) / (view.weights + 0.5), view.luck), state

    def select_block(self, view: Snapshot, state: State, dice: Dice, size: Index) -> tuple[Counts, State]:
        lag = self.target(view, state) * (view.pulls + size) - view.weights
        return apportion(size, jnp.maximum(lag, 0), dice.uniform()), state


class FixedShares(Tracker[None]):
    """Track shares that are given in advance, by pulling the arm that lags its share most. By default, an equal spend.

    Args:
        pulls: each arm's share of the pulls. They need not sum to 1.
        spend: in place of `pulls`, each arm's share of the spend.
    """

    name = "fixed-shares"

    pulls: Numbers | None = _shares_field("pulls")
    spend: Numbers | None = _shares_field("spend")

    def check(self, problem: Problem) -> None:
        if self.pulls is not None and self.spend is not None:
            raise InputError(f"rule {self.name} takes pulls or spend, not both")
        for shares in (self.pulls, self.spend):
            if shares is not None and len(shares) != problem.arms:
                raise InputError(f"rule {self.name} has {len(shares)} shares for {problem.arms} arms")

    def target(self, view: Snapshot, state: None) -> PerArm:
        spend = 1 if self.spend is None else self.spend
        return normalise(jnp.asarray(spend / view.costs if self.pulls is None else self.pulls))


class Oracle(Tracker[PerArm]):
    """Track the true optimal allocation, which only a simulation knows."""

    name = "oracle"

    def init(self, problem: Problem) -> PerArm:
        return jnp.zeros(problem.arms)

    def start(self, problem: Problem, truth: Theta) -> PerArm:
        return solve(problem, truth, 1e-3).pull_shares

    def target(self, view: Snapshot, state: PerArm) -> PerArm:
        return state
