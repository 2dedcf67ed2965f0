"""Choosing pulls while earlier ones have no result yet."""

import jax.numpy as jnp
from jax import lax

from cajax._base.types import Counts, Index
from cajax._learning.rules.base import State, Wrapper
from cajax._numerics.randomness import Dice
from cajax._numerics.select import one_hot
from cajax._problem.view import Snapshot


class Batched(Wrapper[State]):
    """Fill a block one pull at a time, as `Experiment.ask` does. Any rule can work so."""

    name = "batched"

    def select_block(self, view: Snapshot, state: State, dice: Dice, size: Index) -> tuple[Counts, State]:
        def add(i: Index, carry: tuple[Counts, State]) -> tuple[Counts, State]:
            pending, state = carry
            own = dice.later(i).fork(0)
            arm, state = self.select(view.expecting(pending, own.bits()), state, own.fork(0))
            return pending + one_hot(arm, len(pending)), state

        pending, state = lax.fori_loop(jnp.int32(0), size, add, (jnp.zeros_like(view.counts), state))
        return jnp.where(pending.sum() == size, pending, -1), state

    def defines(self, *methods: str) -> bool:
        return "select_block" in methods or super().defines(*methods)
