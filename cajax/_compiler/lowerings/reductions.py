"""Reductions and running totals. Entries are always combined in their order."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from cajax._compiler.arrays import Array, Type
from cajax._compiler.code import Index, plus, times
from cajax._compiler.emitter import Emitter, Lowering
from cajax._compiler.lowerings.shapes import entries
from cajax._compiler.nodes import Node
from cajax._compiler.values import Value, maximum, minimum, multiply_add, where


def _limits(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (False, True)


# How to combine an entry with a total, and the total of no entries.
_KINDS: dict[str, tuple[Callable[[Value, Value], Value], Callable[[np.dtype], float]]] = {
    "sum": (operator.add, lambda _: 0),
    "prod": (operator.mul, lambda _: 1),
    "max": (maximum, lambda dtype: _limits(dtype)[0]),
    "min": (minimum, lambda dtype: _limits(dtype)[1]),
    "and": (operator.and_, lambda _: -1),
    "or": (operator.or_, lambda _: 0),
    "xor": (operator.xor, lambda _: 0),
}


def merged(outer: Index, inner: Index, axes: Sequence[int]) -> Index:
    """The index that has `inner` on these axes, and `outer` on the others."""
    given, others = dict(zip(axes, inner, strict=True)), iter(outer)
    return tuple(given[axis] if axis in given else next(others) for axis in range(len(outer) + len(inner)))


def _along(
    emitter: Emitter,
    shape: Sequence[int],
    axes: Sequence[int],
    outer: Index,
    start: Sequence[Value],
    step: Callable[[Index, list[Value]], Sequence[Value]],
) -> list[Value]:
    """Fold over some axes of a shape, at one index of the others."""
    axes = sorted(axes)
    # Each lane's own index makes the totals vary, even in a shared array.
    own = any(isinstance(position, Value) and position.varying for position in outer)
    start = [value.spread(own) for value in start]
    return emitter.code.fold([shape[a] for a in axes], start, lambda i, totals: step(merged(outer, i, axes), totals))


def _number(emitter: Emitter, number: float, dtype: np.dtype, node: Node) -> Value:
    return emitter.code.literal(number, dtype).spread(node.varying)


def _reduce_plainly(emitter: Emitter, node: Node, array: Array) -> Array:
    combine, neutral = _KINDS[node.op.removeprefix("reduce_")]
    start = [_number(emitter, neutral(node.dtype), node.dtype, node)]

    def step(index: Index, totals: list[Value]) -> list[Value]:
        return [combine(array[index], totals[0])]

    return emitter.formula(node, lambda index: _along(emitter, array.shape, node.params["axes"], index, start, step)[0])


def _sum_of_products(emitter: Emitter, node: Node, *factors: Array) -> Array:
    shape, axes, start = node.params["over"], node.params["axes"], [_number(emitter, 0, node.dtype, node)]

    def step(index: Index, totals: list[Value]) -> list[Value]:
        x, y = entries(factors, index)
        return [accumulated(x, y, totals[0])]

    return emitter.formula(node, lambda index: _along(emitter, shape, axes, index, start, step)[0])


def accumulated(x: Value, y: Value, total: Value) -> Value:
    x, y = x.astype(total.dtype), y.astype(total.dtype)
    if total.dtype == bool:
        return x & y | total
    return multiply_add(x, y, total)


def _first_extreme(emitter: Emitter, node: Node, array: Array) -> Array:
    """The first NaN wins, or else the first of the extreme values."""
    (axis,), dtype, largest = node.params["axes"], array.type.dtype, node.op == "argmax"
    start = [_number(emitter, _limits(dtype)[not largest], dtype, node), _number(emitter, 0, node.dtype, node)]

    def step(index: Index, found: list[Value]) -> list[Value]:
        x, (best, position) = array[index], found
        better = x > best if largest else x < best
        if x.is_float:
            better |= x.ne(x) & best.eq(best)
        return [where(better, x, best), where(better, emitter.code.index(index[axis]).astype(node.dtype), position)]

    return emitter.formula(node, lambda index: _along(emitter, array.shape, [axis], index, start, step)[1])


def _reduce(emitter: Emitter, node: Node, *operands: Array) -> list[Array]:
    """`lax.reduce`, of several arrays at once."""
    results = [emitter.new(Type(shape, dtype, node.varying)) for shape, dtype in node.params["types"]]
    arrays, start = operands[: len(results)], [first[()].spread(node.varying) for first in operands[len(results) :]]

    def step(index: Index, totals: list[Value]) -> list[Value]:
        return emitter.apply(node.params["combine"], [*totals, *entries(arrays, index)])

    def write(index: Index) -> None:
        totals = _along(emitter, arrays[0].shape, node.params["dimensions"], index, start, step)
        for result, total in zip(results, totals, strict=True):
            result.store(index, total)

    emitter.code.each(results[0].shape, write)
    return list(map(emitter.done, results))


def _running(emitter: Emitter, node: Node, array: Array) -> Array:
    combine, neutral = _KINDS[node.op.removeprefix("cum")]
    axis, result = node.params["axis"], emitter.new(node.type)
    start = [_number(emitter, neutral(node.dtype), node.dtype, node)]

    def step(index: Index, totals: list[Value]) -> list[Value]:
        if node.params["reverse"]:
            index = (*index[:axis], plus(times(index[axis], -1), node.shape[axis] - 1), *index[axis + 1 :])
        total = combine(array[index], totals[0])
        result.store(index, total)
        return [total]

    others = node.shape[:axis] + node.shape[axis + 1 :]
    emitter.code.each(others, lambda index: _along(emitter, node.shape, [axis], index, start, step))
    return emitter.done(result)


LOWERINGS: dict[str, Lowering] = {
    **{f"reduce_{kind}": _reduce_plainly for kind in _KINDS},
    **{f"cum{kind}": _running for kind in ("sum", "prod", "max", "min")},
    "sum_of_products": _sum_of_products,
    "argmax": _first_extreme,
    "argmin": _first_extreme,
    "reduce": _reduce,
}
