"""Running a graph with the replicates on the last axis."""

import functools
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from cajax._lanes.graph import ELEMENTWISE, Graph, Lane, Step, bind, example
from cajax._lanes.xla import as_one_loop

SELECT_LIMIT = 8  # up to this many rows, selecting among all beats fetching one


def lanewise(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """As `jax.vmap(function, in_axes=-1, out_axes=-1)`, for a function of one pytree."""

    def batched(lanes: Any) -> Any:
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), lanes)
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(one)
        leaves = jax.tree.leaves(lanes)
        return jax.tree.unflatten(jax.tree.structure(shapes), _run(closed, leaves, leaves[0].shape[-1]))

    return batched


def _run(closed: Any, arguments: Sequence[Array], width: int) -> list[Array]:
    """A closed jaxpr on arguments that may have the lane axis. Every result has it."""
    inputs = [Lane(a) if jnp.ndim(x) > a.ndim else x for a, x in zip(closed.in_avals, arguments, strict=True)]
    values = {lane: x for lane, x in zip(inputs, arguments, strict=True) if isinstance(lane, Lane)}
    graph = Graph()
    outputs = graph.add(closed, inputs)

    def compute(steps: list[Step]) -> list[Array]:
        known = ChainMap({}, values)
        for step in steps:
            operands = [known[x] if isinstance(x, Lane) else graph.afresh(x) for x in step.operands]
            rule = _elementwise if step.name in ELEMENTWISE else _RULES.get(step.name, _vmapped)
            known.update(zip(step.results, rule(step, operands, width), strict=True))
        return [known[lane] for lane in steps[-1].results]

    for steps in graph.loops(outputs):
        nested = steps[-1].name in ("scan", "while", "cond")
        results = compute(steps) if nested else as_one_loop(functools.partial(compute, steps))
        values.update(zip(steps[-1].results, results, strict=True))
    outputs = [values[output] if isinstance(output, Lane) else output for output in outputs]
    return [_widen(output, aval, width) for output, aval in zip(outputs, closed.out_avals, strict=True)]


def _widen(x: Array, aval: Any, width: int) -> Array:
    """`x`, which has the shape of `aval` with or without the lane axis, with it."""
    return x if jnp.ndim(x) > aval.ndim else lax.broadcast_in_dim(x, (*aval.shape, width), range(aval.ndim))


def _all_wide(step: Step, operands: list[Array], width: int) -> list[Array]:
    return [_widen(x, atom.aval, width) for x, atom in zip(operands, step.equation.invars, strict=True)]


def _vmapped(step: Step, operands: list[Array], width: int) -> list[Array]:
    axes = [-1 if isinstance(operand, Lane) else None for operand in step.operands]
    return jax.vmap(functools.partial(bind, step.equation), axes, -1)(*operands)


def _elementwise(step: Step, operands: list[Array], width: int) -> list[Array]:
    shape = *step.results[0].aval.shape, width
    return bind(step.equation, *(jnp.broadcast_to(x, shape) for x in _all_wide(step, operands, width)))


def _broadcast(step: Step, operands: list[Array], width: int) -> list[Array]:
    shape, axes = step.results[0].aval.shape, step.equation.params["broadcast_dimensions"]
    return [lax.broadcast_in_dim(operands[0], (*shape, width), (*axes, len(shape)))]


def _reshape(step: Step, operands: list[Array], width: int) -> list[Array]:
    if step.name == "reshape" and step.equation.params["dimensions"] is not None:
        return _vmapped(step, operands, width)
    return [lax.reshape(operands[0], (*step.results[0].aval.shape, width))]


def _transpose(step: Step, operands: list[Array], width: int) -> list[Array]:
    order = step.equation.params["permutation"]
    return [lax.transpose(operands[0], (*order, len(order)))]


def _concatenate(step: Step, operands: list[Array], width: int) -> list[Array]:
    return bind(step.equation, *_all_wide(step, operands, width))


def _lookup(step: Step, operands: list[Array], width: int) -> list[Array]:
    """`table[index]`, where each replicate has its own index."""
    table, index, *_ = operands
    shape, own = example(step.equation.invars[0].aval).shape, isinstance(step.operands[0], Lane)
    if step.results[0].aval.shape != (1, *shape[1:]) or not isinstance(step.operands[1], Lane):
        return _vmapped(step, operands, width)
    if shape[0] <= SELECT_LIMIT:
        rows = [table[i] if own else table[i][..., None] for i in range(shape[0])]
        picked = functools.reduce(lambda x, i: jnp.where(index >= i, rows[i], x), range(shape[0]), rows[0])
        return [picked[None]]
    row_size = table.size // shape[0]
    offsets = lax.iota(jnp.int32, row_size).reshape(table.shape[1:] if own else (*shape[1:], 1))
    flat = jnp.clip(index, 0, shape[0] - 1).astype(jnp.int32) * row_size + offsets
    return [jnp.ravel(table).at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)[None]]


def _scan(step: Step, operands: list[Array], width: int) -> list[Array]:
    params = step.equation.params
    if "ft_in" in params:  # JAX 0.12
        fixed, carried, _ = map(len, params["ft_in"].unpack())
    elif "num_carry" in params:
        fixed, carried = params["num_consts"], params["num_carry"]
    else:
        return _vmapped(step, operands, width)
    body = params["jaxpr"]
    avals = body.in_avals[fixed : fixed + carried]
    start = [_widen(x, aval, width) for x, aval in zip(operands[fixed:], avals, strict=False)]

    def iterate(carry: list[Array], xs: list[Array]) -> tuple[list[Array], list[Array]]:
        results = _run(body, [*operands[:fixed], *carry, *xs], width)
        return results[:carried], results[carried:]

    end, stacked = lax.scan(iterate, start, operands[fixed + carried :], params["length"], params["reverse"])
    return [*end, *stacked]


def _while(step: Step, operands: list[Array], width: int) -> list[Array]:
    params = step.equation.params
    test, body, first = params["cond_jaxpr"], params["body_jaxpr"], params["cond_nconsts"]
    fixed = first + params["body_nconsts"]

    def tested(carry: list[Array]) -> tuple[Array, list[Array]]:
        return _run(test, [*operands[:first], *carry], width)[0], carry

    def iterate(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        going, carry = state  # a loop that was itself vmapped has a flag for each entry of its leading axes
        axes = [(*range(going.ndim - 1), old.ndim - 1) for old in carry]
        masks = [lax.broadcast_in_dim(going, old.shape, own) for old, own in zip(carry, axes, strict=True)]
        return tested(list(map(lax.select, masks, _run(body, [*operands[first:fixed], *carry], width), carry)))

    start = [_widen(x, aval, width) for x, aval in zip(operands[fixed:], body.out_avals, strict=True)]
    return lax.while_loop(lambda state: state[0].any(), iterate, tested(start))[1]


def _cond(step: Step, operands: list[Array], width: int) -> list[Array]:
    index, *arguments = operands
    branches = [functools.partial(_run, branch, width=width) for branch in step.equation.params["branches"]]
    if not isinstance(step.operands[0], Lane):
        return lax.switch(index, branches, arguments)

    def every_branch(arguments: list[Array]) -> list[Array]:
        results = zip(*(branch(arguments) for branch in branches), strict=True)
        return [lax.select_n(jnp.broadcast_to(index, cases[0].shape), *cases) for cases in results]

    # Where `vmap` always runs every branch, this skips those that no replicate takes.
    return lax.cond(index.max() > 0, every_branch, branches[0], arguments)


_RULES = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "concatenate": _concatenate,
    "dynamic_slice": _lookup,
    "scan": _scan,
    "while": _while,
    "cond": _cond,
}
