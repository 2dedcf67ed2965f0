"""Rewriting a function's small loops so that each entry of their arrays is a scalar of its own.

On a GPU, XLA starts a new kernel wherever the shape changes: at each sum, product, gather and scatter, however small.
Under `vmap`, scalars all have one shape, that of the lanes. So XLA fuses them into a few kernels, in which a thread
keeps its replicate's numbers in registers. A loop is taken apart wholly or not at all, since each change of form
would be a kernel too.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import jax
from jax import lax
from jax.core import ShapedArray
from jax.extend import core
from jaxtyping import Array

from cajax._base.jaxprs import Program, bind, called, evaluate, opened, scan_arity
from cajax._base.primitives import unknown_parameter
from cajax._simulation.accelerator.entries import KNOWN, Entries, boxed, by_entry, entries_of, whole

T = TypeVar("T")
SMALL = 64  # entries


def entrywise(function: Callable[[], T]) -> T:
    """`function()` for one replicate."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(closed, [], _apply))


def _apply(equation: core.JaxprEqn, operands: list[Array]) -> Sequence[Array]:
    if equation.primitive.name != "scan" or unknown_parameter(equation):
        return bind(equation, *operands)
    params, (fixed, carried) = equation.params, scan_arity(equation)
    body, constants, start = params["jaxpr"], operands[:fixed], operands[fixed : fixed + carried]
    loop = {"xs": operands[fixed + carried :], "length": params["length"], "reverse": params["reverse"]}

    def step(carry: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        results = evaluate(body, [*constants, *carry, *rows], _apply)
        return results[:carried], results[carried:]

    def shaped(carry: list[list[Array]]) -> list[Entries]:
        return [boxed(scalars, jax.typeof(first).shape) for scalars, first in zip(carry, start, strict=True)]

    def step_by_entry(carry: list[list[Array]], rows: list[Array]) -> tuple[list[list[Array]], list[Array]]:
        arguments = [*map(entries_of, constants), *shaped(carry), *map(entries_of, rows)]
        results = evaluate(body, arguments, by_entry, entries_of)
        return [list(entries.flat) for entries in results[:carried]], list(map(whole, results[carried:]))

    if _is_small(body):
        scalars, stacked = lax.scan(step_by_entry, [list(entries_of(x).flat) for x in start], **loop)
        return [*map(whole, shaped(scalars)), *stacked]
    carry, stacked = lax.scan(step, start, **loop)
    return [*carry, *stacked]


def _is_small(closed: Program) -> bool:
    """Whether a jaxpr has only small arrays, and only primitives that can work by entry."""
    jaxpr = opened(closed)
    variables = [*jaxpr.constvars, *jaxpr.invars, *(var for equation in jaxpr.eqns for var in equation.outvars)]
    sizes = (math.prod(cast(ShapedArray, var.aval).shape) for var in variables)
    return all(0 < size <= SMALL for size in sizes) and all(map(_is_known, jaxpr.eqns))


def _is_known(equation: core.JaxprEqn) -> bool:
    if (inner := called(equation) or equation.params.get("call")) is not None:
        return _is_small(inner)
    return equation.primitive.name in KNOWN and not unknown_parameter(equation)
