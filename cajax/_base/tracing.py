"""Which parts of a configuration are traced. Floats are, so that changing a number never recompiles."""

from typing import TypeVar

import jax
import numpy as np

T = TypeVar("T")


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
