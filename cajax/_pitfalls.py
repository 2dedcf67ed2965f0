"""Pitfalls as data. Each is one way an answer could be wrong: a convex piece of the alternative set."""

import abc
import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cajax._numerics.select import take
from cajax._types import Index, PerArm, PerPitfall


class Pitfalls(eqx.Module):
    """An array of pitfalls, or a single one: the fields broadcast together. `valid` masks some out."""

    valid: Any = eqx.field(default=True, kw_only=True)

    @abc.abstractmethod
    def contrast(self, rows: Any) -> Array:
        """The combination of `rows`, one row for each arm, that each pitfall must drive down."""

    def slack(self, means: PerArm) -> PerPitfall:
        """How far the means are from each pitfall; negative once inside it."""
        return self.contrast(means)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(jnp.shape(field) for field in jax.tree.leaves(self)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def pick(self, position: Index) -> Self:
        """The single pitfall at a flat position."""
        shape = self.shape

        def entry(field: Any) -> Any:
            return take(jnp.broadcast_to(field, shape).ravel(), position) if jnp.ndim(field) else field

        return jax.tree.map(entry, self)


class Overtake(Pitfalls):
    """The mean of arm `challenger` rises above that of arm `leader`."""

    challenger: Any
    leader: Any

    def contrast(self, rows: Any) -> Array:
        return take(rows, self.leader) - take(rows, self.challenger)


class Cross(Pitfalls):
    """The mean of `arm` crosses `level`: downward where it is held to be `above`, and otherwise upward."""

    arm: Any
    level: Any
    above: Any

    def contrast(self, rows: Any) -> Array:
        above = jnp.reshape(self.above, jnp.shape(self.above) + (1,) * (jnp.ndim(rows) - 1))
        return jnp.where(above, take(rows, self.arm), -take(rows, self.arm))

    def slack(self, means: PerArm) -> PerPitfall:
        return self.contrast(means) - jnp.where(self.above, self.level, -self.level)
