"""Which parts of a configuration are traced. Floats are, so that changing a number never recompiles."""

import dataclasses
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

T = TypeVar("T")


def as_arrays(tree: T) -> T:
    """The tree with its Python floats as NumPy arrays."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, float) else leaf, tree)


def shapes_of(tree: T) -> T:
    """The tree with only the shape and dtype of each array."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def describe(thing: Any) -> Any:
    """A configuration as JSON data, to record with results and to tell when it has changed."""
    if dataclasses.is_dataclass(thing):
        fields = {field.name: describe(getattr(thing, field.name)) for field in dataclasses.fields(thing)}
        return {"class": type(thing).__name__} | fields
    if eqx.is_array(thing):
        return thing.tolist()
    if isinstance(thing, list | tuple):
        return [describe(item) for item in thing]
    if isinstance(thing, dict):
        return {str(key): describe(value) for key, value in thing.items()}
    if hasattr(thing, "ppf"):  # a frozen SciPy distribution
        return [thing.dist.name, describe(thing.args), describe(thing.kwds)]
    return thing if isinstance(thing, str | int | float | None) else getattr(thing, "__qualname__", repr(thing))


def label(part: Any) -> str:
    """A rule's name, with the settings that are not its defaults: `track-and-stop(period=10)`."""
    values = ((field, getattr(part, field.name)) for field in dataclasses.fields(part))
    changed = [
        label(value) if isinstance(value, eqx.Module) and hasattr(value, "name") else f"{field.name}={describe(value)}"
        for field, value in values
        if describe(value) != field.default
    ]
    return f"{part.name}({', '.join(changed)})" if changed else part.name
