"""Rewriting a function so that an accelerator runs it without asking the host anything.

XLA copies a `while` loop's flag to the host and waits at every step, unless it knows the number of steps beforehand.
So here every loop takes a fixed number, the `limit`, and idles once it is done. The function also reports how many
steps it needed. If that is more than the limit, its results are void, and the caller tries again with more.
Only an `attended_loop` stays as it is: each of its steps is a whole pull or solve, which is worth the wait.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jaxtyping import Array

from cajax._base.jaxprs import Program, bind, evaluate, opened, scan_arity
from cajax._base.primitives import parameters, unknown_parameter
from cajax._base.types import Index
from cajax._numerics.gamma import gamma
from cajax._numerics.select import ATTENDED, pad_axes

T = TypeVar("T")


def unattended(function: Callable[[], T], limit: int) -> tuple[T, Index]:
    """`function()` for one replicate, and the most steps that any of its loops needed, up to `limit + 1`."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    results, needed = _run(closed, limit)
    return jax.tree.unflatten(jax.tree.structure(shapes), results), needed


def _run(closed: Program, limit: int, *arguments: Array) -> tuple[list[Array], Index]:
    counts = [jnp.int32(0)]

    def apply(equation: core.JaxprEqn, operands: list[Array]) -> Sequence[Array]:
        if equation.primitive.name not in _CONTROL or unknown_parameter(equation):
            return bind(equation, *operands)
        results, steps = _CONTROL[equation.primitive.name](equation, limit, *operands)
        counts.append(steps)
        return results

    return evaluate(closed, arguments, apply), functools.reduce(jnp.maximum, counts)


def _while(equation: core.JaxprEqn, limit: int, *operands: Array) -> tuple[Sequence[Array], Index]:
    params = equation.params
    first = params["cond_nconsts"]
    fixed = first + params["body_nconsts"]

    def test(carry: Sequence[Array]) -> tuple[Array, Index]:
        (going,), needed = _run(params["cond_jaxpr"], limit, *operands[:first], *carry)
        return jnp.asarray(going), needed  # after vmap, a loop has a flag for each entry of its leading axes

    def step(state: tuple[list[Array], Index], number: Index) -> tuple[tuple[list[Array], Index], None]:
        carry, needed = state
        going, in_test = test(carry)
        following, in_body = _run(params["body_jaxpr"], limit, *operands[first:fixed], *carry)
        masks = (jnp.broadcast_to(pad_axes(going, old.ndim - going.ndim), old.shape) for old in carry)
        now = jnp.maximum(in_test, jnp.where(going.any(), jnp.maximum(in_body, number + 1), 0))
        return (list(map(lax.select, masks, following, carry)), jnp.maximum(needed, now)), None

    def whole_step(state: tuple[list[Array], Index]) -> tuple[list[Array], Index]:
        following, in_body = _run(params["body_jaxpr"], limit, *operands[first:fixed], *state[0])
        return following, jnp.maximum(state[1], in_body)

    start = list(operands[fixed:]), jnp.int32(0)
    if any(inner.params.get("name") == ATTENDED for inner in opened(params["cond_jaxpr"]).eqns):
        return lax.while_loop(lambda state: test(state[0])[0], whole_step, start)
    (carry, needed), _ = lax.scan(step, start, lax.iota(jnp.int32, limit))
    going, in_test = test(carry)
    return carry, jnp.where(going.any(), limit + 1, jnp.maximum(needed, in_test))


def _scan(equation: core.JaxprEqn, limit: int, *operands: Array) -> tuple[Sequence[Array], Index]:
    params, (fixed, carried) = equation.params, scan_arity(equation)

    def step(state: tuple[list[Array], Index], rows: list[Array]) -> tuple[tuple[list[Array], Index], list[Array]]:
        results, needed = _run(params["jaxpr"], limit, *operands[:fixed], *state[0], *rows)
        return (results[:carried], jnp.maximum(state[1], needed)), results[carried:]

    start, tables = (list(operands[fixed : fixed + carried]), jnp.int32(0)), list(operands[fixed + carried :])
    if tables and not carried and not params["jaxpr"].effects:  # a map, which takes fewer launches all at once
        (_, needed), stacked = jax.vmap(lambda rows: step(start, rows))(tables)
        return stacked, needed.max(initial=0)
    (carry, needed), stacked = lax.scan(step, start, tables, params["length"], params["reverse"])
    return [*carry, *stacked], needed


def _cond(equation: core.JaxprEqn, limit: int, which: Index, *operands: Array) -> tuple[Sequence[Array], Index]:
    """A branch waits for the host too, so it stays one only if it can skip a loop."""
    branches = equation.params["branches"]
    runs = [functools.partial(_run, branch, limit) for branch in branches]
    if any(branch.effects or _has_loop(branch.jaxpr) for branch in branches):
        return lax.switch(which, runs, *operands)
    return jax.tree.map(lambda *cases: lax.select_n(which, *cases), *(run(*operands) for run in runs))


def _gamma(equation: core.JaxprEqn, limit: int, *operands: Array) -> tuple[Sequence[Array], Index]:
    """Its loops appear only once it is spelled out."""
    return unattended(lambda: [gamma(*operands, **parameters(equation))], limit)


def _has_loop(jaxpr: core.Jaxpr) -> bool:
    here = any(equation.primitive.name in ("scan", "while") for equation in jaxpr.eqns)
    return here or any(map(_has_loop, core.subjaxprs(jaxpr)))


_CONTROL: dict[str, Callable[..., tuple[Sequence[Array], Index]]] = {
    "while": _while,
    "scan": _scan,
    "cond": _cond,
    "random_gamma": _gamma,
}
