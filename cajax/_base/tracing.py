"""What is traced, and under which settings. Floats are traced, so that changing a number never recompiles."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from cajax._types import T

# Those that change results, and that a `with` block can set for one thread alone.
_SCOPED: list[Any] = [jax.enable_x64, jax.threefry_partitionable, jax.default_prng_impl, jax.default_matmul_precision]


def is_traced(tree: object) -> bool:
    """Whether any of the tree is being traced by `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_arrays(tree: T) -> T:
    """The tree with its Python floats as NumPy arrays."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, float) else leaf, tree)


def held_fixed(tree: T) -> T:
    """The tree with no gradient through any of its arrays."""
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf, tree)


def shapes_of(tree: T) -> T:
    """The tree with only the shape and dtype of each array."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def changed(module: T, **fields: object) -> T:
    """A copy with other fields. Unlike `dataclasses.replace`, it does not call the constructor and its checks."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **fields)
    return copy


class Settings(NamedTuple):
    """JAX's. They change what a function traces to, so whatever is traced and kept is kept under them."""

    scoped: tuple[Hashable, ...]
    every: tuple[Hashable, ...]

    @classmethod
    def now(cls) -> "Settings":
        return cls(tuple(setting.value for setting in _SCOPED), tuple(jax.config.values.values()))

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """For another thread, which sees only what was set for the whole process."""
        with contextlib.ExitStack() as stack:
            for setting, value in zip(_SCOPED, self.scoped, strict=True):
                stack.enter_context(setting(value))
            yield
