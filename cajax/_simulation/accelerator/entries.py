"""JAX's primitives on NumPy arrays of traced scalars, which NumPy can reshape, slice and join like any others."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jaxtyping import Array

from cajax._base.jaxprs import bind, evaluate
from cajax._base.primitives import parameters
from cajax._base.types import Numbers, Shape
from cajax._compiler import ELEMENTWISE

Entries: TypeAlias = np.ndarray
Combine: TypeAlias = Callable[[Array, Array], Array]


def boxed(scalars: Sequence[object], shape: tuple[int, ...]) -> Entries:
    return np.fromiter(scalars, object, len(scalars)).reshape(shape)


def entries_of(array: Numbers) -> Entries:
    return boxed(list(array.ravel()) if np.ndim(array) else [array], np.shape(array))


def whole(entries: Entries) -> Array:
    return jnp.stack(list(entries.flat)).reshape(entries.shape)


def by_entry(equation: core.JaxprEqn, operands: Sequence[Entries]) -> Sequence[Entries]:
    """The results of an equation whose primitive is `KNOWN`."""
    primitive = equation.primitive
    if primitive.name not in _RULES:
        return [_each(lambda *scalars: bind(equation, *scalars)[0], *operands)]
    results = _RULES[primitive.name](*operands, **parameters(equation))
    if results is None:  # a rare form, which its rule does not cover
        return list(map(entries_of, bind(equation, *map(whole, operands))))
    return results if primitive.multiple_results else [results]


def _each(function: Callable[..., Array], *arrays: Entries) -> Entries:
    alike = np.broadcast_arrays(*arrays)
    return boxed(list(map(function, *(array.flat for array in alike))), alike[0].shape)


def _unstack(x: Entries, *, axis: int) -> list[Entries]:
    return [np.moveaxis(x, axis, 0)[i, ...] for i in range(x.shape[axis])]


def _broadcast(x: Entries, *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...], **_: object) -> Entries:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _slice(x: Entries, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> Entries:
    parts: Any = map(slice, start_indices, limit_indices, strides or [1] * x.ndim)
    return x[*parts, ...]


def _iota(*, dtype: np.dtype, shape: tuple[int, ...], dimension: int, **_: object) -> Entries:
    return boxed(list(np.indices(shape, dtype)[dimension].flat), shape)


def _reduce(combine: Combine, x: Entries, *, axes: Sequence[int], **_: object) -> Entries:
    for axis in sorted(axes, reverse=True):
        x = functools.reduce(functools.partial(_each, combine), _unstack(x, axis=axis))
    return x


def _cumsum(x: Entries, *, axis: int, reverse: bool) -> Entries:
    order = -1 if reverse else 1
    totals = itertools.accumulate(_unstack(x, axis=axis)[::order], functools.partial(_each, lax.add))
    return np.stack(list(totals)[::order], axis)


def _product(
    left: Entries,
    right: Entries,
    *,
    dimension_numbers: tuple[tuple[Shape, Shape], ...],
    preferred_element_type: np.dtype,
    **_: object,
) -> Entries | None:
    axes, batch = dimension_numbers[0], dimension_numbers[1][0]
    one_type = jnp.result_type(left.flat[0]) == jnp.result_type(right.flat[0]) == preferred_element_type
    return np.tensordot(left, right, axes) if one_type and not batch else None


def _window(x: Entries, *starts: Entries, slice_sizes: tuple[int, ...]) -> Entries:
    """A dynamic slice, as a choice among all that it could be. A start out of range gives the nearer end."""
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        x, *later = (x.take(range(i, i + size), axis) for i in range(x.shape[axis] - size + 1))
        for i, window in enumerate(later, 1):
            x = _each(functools.partial(lax.select, start.item() >= i), window, x)
    return x


def _rows(
    x: Entries,
    index: Entries,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Shape,
    mode: lax.GatherScatterMode,
    **_: object,
) -> Entries | None:
    """The gather of `x[index]`."""
    plain = lax.GatherDimensionNumbers(tuple(range(index.ndim - 1, index.ndim + x.ndim - 2)), (0,), (0,))
    if dimension_numbers != plain or slice_sizes[1:] != x.shape[1:] or mode == lax.GatherScatterMode.FILL_OR_DROP:
        return None
    rows = [_window(x, start, slice_sizes=(1,)) for start in index.reshape(-1, 1)]
    return np.concatenate(rows).reshape(index.shape[:-1] + x.shape[1:])


def _bitcast(x: Entries, *, new_dtype: np.dtype) -> Entries | None:
    same_size = jnp.result_type(x.flat[0]).itemsize == new_dtype.itemsize
    return _each(lambda entry: lax.bitcast_convert_type(entry, new_dtype), x) if same_size else None


def _update_row(combine: Combine, x: Entries, index: Entries, row: Entries, **params: Any) -> Entries | None:
    """The scatter of `add_at` and `set_at`: one row, or none if the index is out of range."""
    axes = params["dimension_numbers"]
    one_row = index.shape == (1,) and axes.scatter_dims_to_operand_dims == axes.inserted_window_dims == (0,)
    if not one_row or row.shape != x.shape[1:] or params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return None
    rows = zip(_unstack(x, axis=0), _unstack(_each(combine, x, row), axis=0), strict=True)
    return np.stack(
        [_each(functools.partial(lax.select, index.item() == i), new, old) for i, (old, new) in enumerate(rows)]
    )


def _set_row(*operands: Entries, update_jaxpr: object, **params: Any) -> Entries | None:
    """`at[...].apply` is a scatter too, with a jaxpr."""
    return None if update_jaxpr else _update_row(lambda old, new: new, *operands, **params)


_RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "iota": _iota,
    "reshape": lambda x, *, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(new_sizes),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "squeeze": lambda x, *, dimensions: x.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "stop_gradient": lambda x: x,
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "unstack": _unstack,
    "reduce_sum": functools.partial(_reduce, lax.add),
    "reduce_max": functools.partial(_reduce, lax.max),
    "reduce_min": functools.partial(_reduce, lax.min),
    "reduce_or": functools.partial(_reduce, lax.bitwise_or),
    "reduce_and": functools.partial(_reduce, lax.bitwise_and),
    "bitcast_convert_type": _bitcast,
    "cumsum": _cumsum,
    "custom_vmap_call": lambda *operands, call, **_: evaluate(call, operands, by_entry, entries_of),
    "dot_general": _product,
    "dynamic_slice": _window,
    "gather": _rows,
    "scatter": _set_row,
    "scatter-add": functools.partial(_update_row, lax.add),
}
KNOWN = {*ELEMENTWISE, *_RULES}
