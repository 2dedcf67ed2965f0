"""What every array of pitfalls provides."""

import abc
import math
from collections.abc import Callable
from typing import ClassVar, Protocol, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int

from cajax._numerics.select import take
from cajax._types import Index, Numbers, PerPitfall, Shape, T, Values

T_co = TypeVar("T_co", covariant=True)


class Pitfalls(eqx.Module):
    """An array of pitfalls, or a single one. Queries list them, models project onto them, and rules read the result.

    A pitfall is one convex piece of Alt(theta), the set of parameters at which an answer is wrong: the paper's x.
    The fields broadcast together, and the array is read flat, in row order. With vector rewards, objective `o` of
    arm `k` is the mean with the index `k * objectives + o`.

    Build them from `Overtake`, `Cross`, `Together` and `Either`.

    Attributes:
        valid: False masks a pitfall out, so that the array has one shape whatever the answer.
    """

    compares_pairs: ClassVar[bool] = False

    valid: Numbers | bool = eqx.field(default=True, kw_only=True)

    @abc.abstractmethod
    def slack(self, means: Values) -> PerPitfall:
        """How far `means` is from each pitfall, in the units of a mean; negative once inside it."""

    @property
    def shape(self) -> Shape:
        """The shape of the array; `()` for a single pitfall."""
        return np.broadcast_shapes(*(jnp.shape(field) for field in jax.tree.leaves(self)))

    @property
    def kinds(self) -> tuple["Pitfalls", ...]:
        """The arrays, each of one kind, that this one joins end to end."""
        return (self,)

    @property
    @abc.abstractmethod
    def comparisons(self) -> tuple["Comparison", ...]:
        """The arrays of half-spaces that these pitfalls are made of."""

    @property
    def half_space(self) -> "Comparison | None":
        """The array itself if each pitfall is just one half-space, which has a closed form in most models."""
        return None

    @property
    def has_margin(self) -> bool:
        """Whether a margin separates two means anywhere. A link bends such a half-space, and no other."""
        return any(comparison.has_margin for comparison in self.comparisons)

    def flat(self, measure: Callable[[Self], Array], fill: float) -> PerPitfall:
        """`measure` of each of the `kinds`, as one flat array with `fill` where a pitfall is masked out."""
        return jnp.broadcast_to(jnp.where(self.valid, measure(self), fill), self.shape).ravel()

    def slacks(self, means: Values) -> PerPitfall:
        """As `slack`, flat, and infinite where a pitfall is masked out."""
        return self.flat(lambda kind: kind.slack(means), jnp.inf)

    def pick(self, position: Index) -> Self:
        """The single pitfall at a flat position. It is not valid if the position is out of range."""
        inside = (position >= 0) & (position < math.prod(self.shape))
        return eqx.tree_at(lambda pitfall: pitfall.valid, self._at(_unravel(position, self.shape)), inside)

    def apply(self, function: Callable[["Pitfalls"], T]) -> T:
        """`function` of a single pitfall, which it gets as one of the `kinds`."""
        return function(self)

    def rates(self, distances: PerPitfall, means: Values) -> PerPitfall:
        """The least weighted KL to each pitfall, which is zero from inside, given a model's `distances`."""
        return distances

    def through(self, increasing: Callable[[Array], Array]) -> Self:
        """The same pitfalls, of one kind and with no margin, for an increasing function of the means."""
        return self

    def constraints(self, means: Values, *tables: Numbers) -> tuple[Array, ...]:
        """Each pitfall as the intersection of n half-spaces, for an array of one kind.

        Args:
            means: where to measure the slacks.
            tables: any number of arrays with a row for each mean, such as the features.

        Returns:
            The slacks, of shape (..., n), where -inf asks nothing; then each table's contrasts, of shape (..., n, d).
        """
        raise NotImplementedError

    @abc.abstractmethod
    def involved(self, chosen: Bool[Array, " pitfalls"], size: int) -> Bool[Array, " size"]:
        """Which of `size` means any of the `chosen` pitfalls is about. `chosen` is flat."""

    def _cover(self, means: Values, precisions: Array) -> "Pitfalls":
        """An array of the same shape that holds all that this one stands for. Only a pruned one is not its own."""
        return self

    def _at(self, index: list[Index], kept: int = 0) -> Self:
        """The fields at `index` on all but their last `kept` axes."""

        def entry(field: Array) -> Array:
            axes = max(jnp.ndim(field) - kept, 0)
            for i in index[len(index) - axes :]:
                field = field[0] if len(field) == 1 else take(field, i)
            return field

        return jax.tree.map(entry, self)


class Mover(Protocol[T_co]):
    """A way to bring about each kind of comparison: on its own, or `jointly` with those on its last two axes."""

    @property
    def overtake(self) -> Callable[..., T_co]: ...

    @property
    def cross(self) -> Callable[..., T_co]: ...


class Comparison(Pitfalls):
    """Pitfalls that are half-spaces of the means: `Overtake` and `Cross`.

    Each slack is linear in the means: `slack(means) = contrast(means) + a constant`.
    """

    @abc.abstractmethod
    def contrast(self, rows: ArrayLike) -> Array:
        """The combination of `rows`, one row for each mean, that each pitfall must drive down.

        Of the features, it is the gradient of the slack in theta. Of an identity matrix, it is that in the means.
        """

    @property
    @abc.abstractmethod
    def compared(self) -> tuple[Numbers | int, ...]:
        """The indices of the means that are compared."""

    @property
    def has_margin(self) -> bool:
        return False

    @abc.abstractmethod
    def check(self, rewards: str, low: float, high: float) -> None:
        """Raise `InputError` if the means of such `rewards`, from `low` to `high`, could never get there."""

    @abc.abstractmethod
    def moved_by(self, mover: Mover[T], jointly: bool) -> T:
        """What the mover's method for this kind gives."""

    @property
    def comparisons(self) -> tuple["Comparison", ...]:
        return (self,)

    @property
    def half_space(self) -> "Comparison":
        return self

    def rates(self, distances: PerPitfall, means: Values) -> PerPitfall:
        return jnp.where(self.slack(means) < 0, 0, distances)  # from inside, those are to the boundary

    def constraints(self, means: Values, *tables: Numbers) -> tuple[Array, ...]:
        return self.constraints_of(self.shape, (), self.valid, means, tables)

    def constraints_of(
        self, outer: Shape, inner: Shape, asked: ArrayLike, means: Values, tables: tuple[Numbers, ...]
    ) -> tuple[Array, ...]:
        """As `constraints`, for pitfalls of the shape `outer` that each have these comparisons in the shape `inner`."""
        slacks = jnp.broadcast_to(jnp.where(asked, self.slack(means), -jnp.inf), outer + inner)
        contrasts = [jnp.broadcast_to(self.contrast(table), outer + inner + table.shape[1:]) for table in tables]
        return slacks.reshape(*outer, -1), *(rows.reshape(*outer, -1, rows.shape[-1]) for rows in contrasts)

    def among(self, positions: Int[Array, " some"]) -> Self:
        """The flat array of the pitfalls at these flat positions."""
        index = tuple(_unravel(positions, self.shape))
        return jax.tree.map(
            lambda field: jnp.broadcast_to(field, self.shape)[index] if jnp.ndim(field) else field, self
        )

    def involved(self, chosen: Bool[Array, " pitfalls"], size: int) -> Bool[Array, " size"]:
        return self.marked(chosen.reshape(self.shape), size)

    def marked(self, chosen: ArrayLike, size: int) -> Bool[Array, " size"]:
        """As `involved`, where `chosen` broadcasts with the fields."""
        marks = jnp.zeros(size, bool)
        for indices in self.compared:
            where, whether = jnp.broadcast_arrays(indices, chosen)
            marks = marks.at[where].max(whether)
        return marks


def _unravel(position: Index, shape: Shape) -> list[Index]:
    index: list[Index] = []
    for size in shape[:0:-1]:
        length = jnp.asarray(size, position.dtype)
        position, index = lax.div(position, length), [lax.rem(position, length), *index]
    return [position, *index] if shape else []
