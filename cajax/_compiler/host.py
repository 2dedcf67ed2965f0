"""Small work on the host: checking a problem, solving an allocation, advising a live experiment.

It goes through cajax's own compiler, which takes a fraction of XLA's time and starts none of JAX's back ends, so a
GPU is left alone. Only what that compiler cannot take goes to XLA, on the CPU.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax import lax

from cajax._base.tracing import as_arrays, shapes_of
from cajax._compiler import Kernel, UnsupportedError

T = TypeVar("T")
XLA_BATCH = 64


def on_host(function: Callable[..., T]) -> Callable[..., T]:
    """`function` compiled, run in float64 whatever the caller's settings, and giving NumPy."""
    mapped = each_on_host(lambda arguments, _: function(*arguments))

    @functools.wraps(function)
    def run(*arguments: Any) -> T:
        return jax.tree.map(lambda x: x[..., 0] if eqx.is_array(x) else x, mapped(arguments, None))

    return run


def each_on_host(function: Callable[[Any, Any], T]) -> Callable[[Any, Any], T]:
    """As `on_host`, for `function(shared, own)` over the last axis of the arrays in `own`. Results have it last too."""

    def run(shared: Any, own: Any) -> T:
        numbers, structure = eqx.partition(as_arrays(shared), eqx.is_array)
        numbers, own = jax.tree.map(_in_float64, (numbers, own))
        shapes = shapes_of((numbers, jax.tree.map(lambda x: x[..., 0], own)))
        leaves, tree = jax.tree.flatten((structure, *shapes))
        with jax.enable_x64(True):
            return _program(function, tree, *leaves)(numbers, own)

    return run


@functools.lru_cache(maxsize=1024, typed=True)
def _program(function: Callable[[Any, Any], T], tree: Any, *leaves: Any) -> Callable[[Any, Any], T]:
    structure, shared_shapes, own_shapes = jax.tree.unflatten(tree, leaves)
    traced: dict[str, Any] = {}

    def of_arrays(numbers: Any, own: Any) -> Any:
        arrays, traced["rest"] = eqx.partition(function(eqx.combine(numbers, structure), own), eqx.is_array)
        traced["shapes"] = shapes_of(arrays)
        return arrays

    try:
        kernel = Kernel(of_arrays, shared_shapes, own_shapes, unroll=False)
    except UnsupportedError:
        compute = _with_xla(of_arrays)
    else:
        compute = functools.partial(_with_kernel, kernel, traced["shapes"])
    return lambda numbers, own: eqx.combine(compute(numbers, own), traced["rest"])


def _with_kernel(kernel: Kernel, shapes: Any, numbers: Any, own: Any) -> Any:
    results = jax.tree.map(lambda x: np.zeros((*x.shape, _count(own)), x.dtype), shapes)
    if jax.tree.leaves(results):
        kernel.bind(numbers, own, results, ctypes.c_bool(False))(np.arange(_count(own)))
    return results


def _with_xla(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @jax.jit
    def mapped(numbers: Any, rows: Any) -> Any:
        return lax.map(lambda row: function(numbers, row[0]), rows, batch_size=XLA_BATCH if len(rows[1]) > 1 else None)

    def run(numbers: Any, own: Any) -> Any:
        rows = jax.tree.map(lambda x: np.moveaxis(x, -1, 0), own), np.arange(_count(own))
        with jax.default_device(jax.devices("cpu")[0]):
            return jax.tree.map(lambda x: np.moveaxis(np.asarray(x), 0, -1), mapped(numbers, rows))

    return run


def _count(own: Any) -> int:
    return next((leaf.shape[-1] for leaf in jax.tree.leaves(own)), 1)


def _in_float64(array: Any) -> np.ndarray:
    return np.asarray(array, float if array.dtype.kind == "f" else None, order="C")
