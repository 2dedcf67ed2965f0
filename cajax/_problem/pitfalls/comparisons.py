"""The two kinds of half-space: one mean against another, and one mean against a level."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from cajax._base.checks import number
from cajax._numerics.select import pad_axes, take
from cajax._problem.pitfalls.base import Comparison, Mover
from cajax._types import Numbers, PerPitfall, T, Values


class Overtake(Comparison):
    """One mean comes to beat another.

        slack = sign * (mean[leader] - mean[challenger]) + margin

    Args:
        challenger: the index of the mean that the answer holds to be worse.
        leader: that of the mean that it holds to be better.
        margin: how far ahead the challenger has to get; None for no margin. If negative, it may stay that far behind.
        sign: 1 if larger is better, and -1 if smaller is.
        valid: which pitfalls of the array are real.

    Examples:
        >>> Overtake(challenger=np.array([1, 2]), leader=0).slack(jnp.array([3.0, 2, 0])).tolist()
        [1.0, 3.0]
    """

    compares_pairs = True

    challenger: Numbers | int
    leader: Numbers | int
    margin: Numbers | float | None = None
    sign: Numbers | int = 1

    def contrast(self, rows: ArrayLike) -> Array:
        difference = take(rows, self.leader) - take(rows, self.challenger)
        return difference * pad_axes(self.sign, jnp.ndim(rows) - 1)

    def slack(self, means: Values) -> PerPitfall:
        gap = self.contrast(means.ravel())
        return gap if self.margin is None else gap + self.margin

    @property
    def compared(self) -> tuple[Numbers | int, ...]:
        return self.leader, self.challenger

    @property
    def has_margin(self) -> bool:
        return self.margin is not None

    def check(self, rewards: str, low: float, high: float) -> None:
        if self.margin is not None:
            number(f"the margin or epsilon, for {rewards} rewards,", np.abs(self.margin).max(), -np.inf, high - low)

    def moved_by(self, mover: Mover[T], jointly: bool) -> T:
        return mover.overtake(self, jointly)


class Cross(Comparison):
    """A mean crosses a level.

        slack = mean[arm] - level where it is held to be above, and otherwise level - mean[arm]

    Args:
        arm: the index of the mean.
        level: the level.
        above: whether the answer holds the mean to be above the level, so that the pitfall is to fall.
        valid: which pitfalls of the array are real.
    """

    arm: Numbers | int
    level: Numbers | float
    above: Numbers | bool

    def contrast(self, rows: ArrayLike) -> Array:
        own = take(rows, self.arm)
        return jnp.where(pad_axes(self.above, jnp.ndim(rows) - 1), own, -own)

    def slack(self, means: Values) -> PerPitfall:
        return self.contrast(means.ravel()) - jnp.where(self.above, self.level, -self.level)

    @property
    def compared(self) -> tuple[Numbers | int, ...]:
        return (self.arm,)

    def through(self, increasing: Callable[[Array], Array]) -> Self:
        return dataclasses.replace(self, level=increasing(jnp.asarray(self.level)))

    def check(self, rewards: str, low: float, high: float) -> None:
        for level in (np.min(self.level), np.max(self.level)):
            number(f"level, for {rewards} rewards,", level, low, high)

    def moved_by(self, mover: Mover[T], jointly: bool) -> T:
        return mover.cross(self, jointly)
