"""What the engines share: the shapes that they compile for, and what they have compiled."""

import abc
import ctypes
import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from cajax._base.tracing import Settings, shapes_of
from cajax._compiler import UnsupportedError
from cajax._simulation.replicate import Loop, Progress, Replicate, Setting, Span
from cajax._simulation.waves import Stage, Wave
from cajax._types import T

SPAN = Span(*[jax.ShapeDtypeStruct((), np.int32)] * 2)


@dataclasses.dataclass(frozen=True)
class Signature:
    """All that a program depends on: structure, shapes and JAX's settings. New numbers have the same signature."""

    leaves: tuple[Hashable, ...]
    tree: jax.tree_util.PyTreeDef
    settings: Settings

    @classmethod
    def of(cls, shared: Setting, own: Setting) -> "Signature":
        """Call it in the precision of the run. `own` has the replicates on its last axis."""
        numbers, structure = eqx.partition(shared, eqx.is_array)
        shapes = shapes_of((numbers, jax.tree.map(lambda x: x[..., 0], own)))
        leaves, tree = jax.tree.flatten((structure, *shapes))
        return _first_equal(cls(tuple(leaves), tree, Settings.now()))

    @property
    def numbers(self) -> Setting:
        """The shapes of the arrays that all replicates share."""
        return jax.tree.unflatten(self.tree, self.leaves)[1]

    @functools.cached_property
    def lane(self) -> Replicate:
        """The shapes of one lane."""
        own = jax.tree.unflatten(self.tree, self.leaves)[2]
        with self.settings.in_force():
            blank = jax.eval_shape(lambda *parts: Progress.blank(self.setting(eqx.combine(*parts))), own, self.numbers)
        key_data = cast(Array, np.zeros(2, np.uint32))
        money = cast(Array, np.zeros((), blank.state.tally.settled.dtype))
        return shapes_of(Replicate(blank, own, key_data, money))

    @functools.cached_property
    def loop(self) -> Loop:
        """The shapes of what one lane carries from step to step."""

        def start(numbers: Setting, lane: Replicate) -> Loop:
            return lane.progress.pulls, lane.sharing(self.setting(numbers)).resume()

        with self.settings.in_force():
            return shapes_of(jax.eval_shape(start, self.numbers, self.lane))

    @property
    def has_candidates(self) -> bool:
        """Whether several answers may be right."""
        return self.lane.progress.state.candidate is not None

    @property
    def stages(self) -> list[Stage]:
        return [Replicate.advance, Replicate.begin] + [Replicate.review] * self.has_candidates

    def setting(self, numbers: Setting) -> Setting:
        return eqx.combine(numbers, jax.tree.unflatten(self.tree, self.leaves)[0])

    def function(self, stage: Stage) -> Callable[[tuple[Setting, Span], Replicate], Progress]:
        """A stage as a function of arrays alone: those that are shared, and a lane's."""
        return lambda shared, lane: stage(lane.sharing(self.setting(shared[0])), shared[1])


class Engine(abc.ABC):
    """The programs for one setting, ready to run.

    Attributes:
        hardware: the kind of device, and how many.
        workers: how many waves may run at once.
        least_wave: fewer replicates than this take as long.
    """

    name: str
    signature: Signature
    hardware: tuple[str, int]
    workers: int
    least_wave: int

    @abc.abstractmethod
    def most_wave(self) -> int:
        """The most replicates to hold in one wave."""

    @abc.abstractmethod
    def launch(
        self, own: Setting, key_data: np.ndarray, costs: np.ndarray, max_budget: float, interrupt: ctypes.c_bool
    ) -> Wave:
        """A wave of replicates that have not begun. Once `interrupt` is set, its results no longer matter."""


@functools.lru_cache(maxsize=256)
def remembered(build: Callable[..., T], *arguments: Hashable) -> T:
    """`build(*arguments)`, for the programs of any engine."""
    return build(*arguments)


def remembered_even_if_refused(build: Callable[..., T], *arguments: Hashable) -> T:
    """As `remembered`. If that raises `UnsupportedError`, it does so again with no more work."""
    if isinstance(built := remembered(_or_refusal, build, *arguments), UnsupportedError):
        raise built
    return built


def _or_refusal(build: Callable[..., T], *arguments: Hashable) -> T | UnsupportedError:
    try:
        return build(*arguments)
    except UnsupportedError as lack:
        return lack


@functools.lru_cache(maxsize=256)
def _first_equal(signature: Signature) -> Signature:
    """It may have traced its `lane` already."""
    return signature


def compilations() -> int:
    return remembered.cache_info().misses
