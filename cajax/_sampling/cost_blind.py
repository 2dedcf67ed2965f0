"""Any rule, with the prices hidden from it."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int

from cajax._problem import Problem, priced
from cajax._randomness import Dice
from cajax._sampling.base import Rule, check_pairing
from cajax._types import Counts, Index, Theta
from cajax._view import Snapshot


class CostBlind(Rule):
    """Run `rule` as if every pull cost the same. The budget is still charged at the true prices."""

    name = "cost-blind"

    rule: Rule

    def check(self, problem: Problem) -> None:
        check_pairing(self.rule, problem, in_blocks=False)

    def opening(self, problem: Problem) -> Int[Array, " pulls"]:
        return self.rule.opening(_blind(problem))

    def init(self, problem: Problem) -> Any:
        return self.rule.init(_blind(problem))

    def start(self, problem: Problem, truth: Theta) -> Any:
        return self.rule.start(_blind(problem), truth)

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        return self.rule.select(dataclasses.replace(view, problem=_blind(view.problem)), state, dice)

    def select_block(self, view: Snapshot, state: Any, dice: Dice, size: Index) -> tuple[Counts, Any]:
        return self.rule.select_block(dataclasses.replace(view, problem=_blind(view.problem)), state, dice, size)

    def defines(self, *methods: str) -> bool:
        return not isinstance(self.rule, Rule) or self.rule.defines(*methods)


def _blind(problem: Problem) -> Problem:
    return priced(problem, jnp.ones(problem.arms))
