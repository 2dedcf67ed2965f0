"""Rewriting a function so that each entry of a small array is a scalar of its own.

On a GPU, XLA starts a new kernel wherever the shape changes: at each sum, product, gather and scatter, however small.
Under `vmap`, scalars all have one shape, that of the lanes. So XLA fuses them into a few kernels, in which a thread
keeps its replicate's numbers in registers.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jaxtyping import Array

from cajax._engine.accelerator.entries import Entries, boxed, by_entry
from cajax._jaxprs import bind, called, evaluate, scan_arity

T = TypeVar("T")
SMALL = 36  # entries


def entrywise(function: Callable[[], T]) -> T:
    """`function()` for one replicate."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    results = evaluate(closed, [], _apply, _Value)
    return jax.tree.unflatten(jax.tree.structure(shapes), [result.whole() for result in results])


@dataclasses.dataclass
class _Value:
    """An array, its entries, or both. A missing form is made when it is first wanted."""

    _whole: Any = None
    _entries: Any = None

    def whole(self) -> Array:
        if self._whole is None:
            self._whole = jnp.stack(list(self._entries.flat)).reshape(self._entries.shape)
        return self._whole

    def entries(self) -> Entries:
        if self._entries is None:
            shape = np.shape(self._whole)
            self._entries = boxed(list(self._whole.ravel()) if shape else [self._whole], shape)
        return self._entries


def _is_small(atom: Any) -> bool:
    return 0 < math.prod(atom.aval.shape) <= SMALL and not jax.dtypes.issubdtype(atom.aval.dtype, jax.dtypes.extended)


def _apply(equation: core.JaxprEqn, operands: Sequence[_Value]) -> list[_Value]:
    if (inner := called(equation)) is not None:
        return evaluate(inner, operands, _apply, _Value)
    if equation.primitive.name == "scan":
        return _scan(equation, operands)
    if all(map(_is_small, [*equation.invars, *equation.outvars])):
        results = by_entry(equation, [operand.entries() for operand in operands])
        if results is not None:
            return [_Value(None, entries) for entries in results]
    return list(map(_Value, bind(equation, *(operand.whole() for operand in operands))))


def _scan(equation: core.JaxprEqn, operands: Sequence[_Value]) -> list[_Value]:
    """The loop carries the entries of its small arrays apart."""
    params, (fixed, carried) = equation.params, scan_arity(equation)
    variables: Any = equation.outvars[:carried]

    def pack(values: Sequence[_Value]) -> list[Any]:
        return [list(x.entries().flat) if _is_small(v) else x.whole() for x, v in zip(values, variables, strict=True)]

    def unpack(carry: list[Any]) -> list[_Value]:
        pairs = zip(carry, variables, strict=True)
        return [_Value(None, boxed(x, v.aval.shape)) if _is_small(v) else _Value(x) for x, v in pairs]

    def step(carry: list[Any], rows: list[Array]) -> tuple[list[Any], list[Array]]:
        copies = map(dataclasses.replace, operands[:fixed])  # a form that is made in the loop cannot leave it
        results = evaluate(params["jaxpr"], [*copies, *unpack(carry), *map(_Value, rows)], _apply, _Value)
        return pack(results[:carried]), [result.whole() for result in results[carried:]]

    start, tables = pack(operands[fixed : fixed + carried]), [table.whole() for table in operands[fixed + carried :]]
    carry, stacked = lax.scan(step, start, tables, params["length"], params["reverse"])
    return [*unpack(carry), *map(_Value, stacked)]
