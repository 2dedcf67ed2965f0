"""Halving on a fixed budget of money."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from cajax._base.checks import number
from cajax._base.errors import InputError
from cajax._base.tracing import is_traced
from cajax._base.types import Answer, Flag, Index
from cajax._learning.rules.base import Rule
from cajax._learning.rules.elimination import best_survivor, one_left
from cajax._learning.rules.halving import Survivors, best_of, halvings, left_after
from cajax._learning.rules.requirements import require_independent, require_query
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmin, where_tree
from cajax._problem.problem import Problem
from cajax._problem.queries import BestArm
from cajax._problem.view import Snapshot


class Ration(NamedTuple):
    survivors: Survivors
    phase: Index  # from 0


class SHRR(Rule[Ration]):
    """Successive halving with resource rationing (Li and Cheung 2024), for the best of independent arms.

    Each of ceil(log2 K) phases gets an equal ration of the budget, with what the last one left. It pulls the survivors
    in turn while the ration covers the costliest arm, and then keeps the better half by all their pulls so far. It ends
    its own run, so use it with `FixedBudget()`. There is one resource, and the authors bound a pull's cost by 1.

    Args:
        budget: the most money to spend in all.
    """

    name = "sh-rr"

    budget: float = eqx.field(converter=lambda budget: number("budget", budget, 0))

    def check(self, problem: Problem) -> None:
        require_independent(self, problem)
        require_query(self, problem, BestArm)
        if problem.prices is not None and problem.cost_variances is None and not is_traced((self, problem.prices)):
            least = halvings(problem) * float(np.sum(problem.prices))
            if self.budget < least:
                raise InputError(f"rule {self.name} needs a budget of at least {least:g} here")

    def init(self, problem: Problem) -> Ration:
        return Ration(jnp.ones(problem.arms, bool), jnp.int32(0))

    def on_data(self, view: Snapshot, state: Ration) -> Ration:
        phase = state.phase + 1
        left = self.budget * phase / halvings(view.problem) - (view.tally.weights * view.costs).sum()
        halved = Ration(best_of(view, state.survivors, view.tally, left_after(view.problem, phase)), phase)
        return where_tree(left < view.costs.max(), halved, state)

    def select(self, view: Snapshot, state: Ration, dice: Dice) -> tuple[Index, Ration]:
        return argmin(jnp.where(state.survivors, view.weights, jnp.inf), view.luck), state

    def recommend(self, view: Snapshot, state: Ration) -> Answer:
        return best_survivor(view, state.survivors)

    def is_finished(self, view: Snapshot, state: Ration) -> Flag:
        return one_left(state.survivors)
