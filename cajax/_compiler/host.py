"""Small work on the host: checking a problem, solving an allocation, advising a live experiment.

It goes through cajax's own compiler, which takes a fraction of XLA's time and starts none of JAX's back ends, so a
GPU is left alone. Only what that compiler cannot take goes to XLA, on the CPU.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jaxtyping import PyTree

from cajax._base.tracing import Settings, is_traced, shapes_of
from cajax._compiler import Function, Kernel, UnsupportedError
from cajax._types import Numbers, Record, T

XLA_BATCH = 64


def on_host(function: Callable[..., T]) -> Callable[..., T]:
    """`function` compiled, run in float64 whatever the caller's settings, and giving NumPy.

    Traced arguments cannot be read on the host, so with any of those it is the plain function.
    """
    mapped = each_on_host(lambda arguments, _: function(*arguments))

    @functools.wraps(function)
    def run(*arguments: PyTree) -> T:
        if is_traced(arguments):
            return function(*arguments)
        return jax.tree.map(lambda x: x[..., 0] if eqx.is_array(x) else x, mapped(arguments, None))

    return run


def each_on_host(function: Callable[[PyTree, PyTree], T]) -> Callable[[PyTree, PyTree], T]:
    """As `on_host`, for `function(shared, own)` over the last axis of the arrays in `own`. Results have it last too."""

    def run(shared: PyTree, own: PyTree) -> T:
        leaves, tree = jax.tree.flatten(shared)  # just once, since that is most of the time of a small call
        numbers = [_in_float64(leaf) if isinstance(leaf, float) or eqx.is_array(leaf) else None for leaf in leaves]
        own = jax.tree.map(_in_float64, own)
        own_shapes, own_tree = jax.tree.flatten(shapes_of(jax.tree.map(lambda x: x[..., 0], own)))
        kinds = [leaf if x is None else _Shape(x.shape, x.dtype) for leaf, x in zip(leaves, numbers, strict=True)]
        with jax.enable_x64(True):
            return _program(function, Settings.now(), tree, own_tree, tuple(own_shapes), *kinds)(numbers, own)

    return run


class _Shape(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


@functools.lru_cache(maxsize=1024, typed=True)
def _program(
    function: Callable[[PyTree, PyTree], T],
    _: Settings,
    tree: jax.tree_util.PyTreeDef,
    own_tree: jax.tree_util.PyTreeDef,
    own_leaves: tuple[jax.ShapeDtypeStruct, ...],
    *kinds: object,
) -> Callable[[PyTree, PyTree], T]:
    """`kinds` has a shape for each of the shared arrays, and the other leaves as they are."""
    shared_shapes = [jax.ShapeDtypeStruct(*kind) if isinstance(kind, _Shape) else None for kind in kinds]
    own_shapes, traced = jax.tree.unflatten(own_tree, own_leaves), Record()

    def of_arrays(numbers: PyTree, own: PyTree) -> PyTree:
        shared = jax.tree.unflatten(tree, [kind if x is None else x for kind, x in zip(kinds, numbers, strict=True)])
        arrays, traced["rest"] = eqx.partition(function(shared, own), eqx.is_array)
        traced["shapes"] = shapes_of(arrays)
        return arrays

    try:
        kernel = Kernel(Function.of(of_arrays, shared_shapes, own_shapes), unroll=False)
    except UnsupportedError:
        compute = _with_xla(of_arrays)
    else:
        compute = functools.partial(_with_kernel, kernel, traced["shapes"])
    return lambda numbers, own: eqx.combine(compute(numbers, own), traced["rest"])


def _with_kernel(kernel: Kernel, shapes: PyTree, numbers: PyTree, own: PyTree) -> PyTree:
    results = jax.tree.map(lambda x: np.zeros((*x.shape, _count(own)), x.dtype), shapes)
    if jax.tree.leaves(results):
        kernel.bind(numbers, own, results, ctypes.c_bool(False))(np.arange(_count(own)))
    return results


def _with_xla(function: Callable[[PyTree, PyTree], PyTree]) -> Callable[[PyTree, PyTree], PyTree]:
    @jax.jit
    def mapped(numbers: PyTree, rows: PyTree) -> PyTree:
        return lax.map(lambda row: function(numbers, row[0]), rows, batch_size=XLA_BATCH if len(rows[1]) > 1 else None)

    def run(numbers: PyTree, own: PyTree) -> PyTree:
        rows = jax.tree.map(lambda x: np.moveaxis(x, -1, 0), own), np.arange(_count(own))
        numbers = jax.tree.map(np.copy, numbers)  # JAX takes an array for float32 for as long as any trace has it so
        with jax.default_device(jax.devices("cpu")[0]), jax.core.eval_context():  # now, even inside a caller's jit
            return jax.tree.map(lambda x: np.moveaxis(np.asarray(x), 0, -1), mapped(numbers, rows))

    return run


def _count(own: PyTree) -> int:
    return next((leaf.shape[-1] for leaf in jax.tree.leaves(own)), 1)


def _in_float64(array: Numbers | float) -> np.ndarray:
    return np.asarray(array, float if isinstance(array, float) or array.dtype.kind == "f" else None, order="C")
