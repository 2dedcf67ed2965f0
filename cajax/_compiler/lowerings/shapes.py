"""Arrays whose entries each come from one entry of each operand, at a place that is known while compiling."""

import itertools
from collections.abc import Sequence

import numpy as np

from cajax._compiler.arrays import Array, Formula, Reshaped
from cajax._compiler.code import Index, plus, times
from cajax._compiler.elementwise import ELEMENTWISE
from cajax._compiler.emitter import Emitter, Lowering
from cajax._compiler.nodes import Node, UnsupportedError
from cajax._compiler.values import Value


def entries(arrays: tuple[Array, ...], index: Index) -> list[Value]:
    """Each array's entry, where one without axes stands for all."""
    return [array[index if array.shape else ()] for array in arrays]


def _elementwise(emitter: Emitter, node: Node, *arrays: Array) -> Array:
    if node.op == "bitcast_convert_type" and arrays[0].type.dtype.itemsize != node.dtype.itemsize:
        raise UnsupportedError("the primitive bitcast_convert_type between types of two sizes")

    def entry(index: Index) -> Value:
        values = entries(arrays, index)
        if node.op in ("mul", "pow"):  # their operands may have other types than their result
            values = [value.astype(node.dtype) for value in values]
        return ELEMENTWISE[node.op](*values, **node.params)

    return emitter.formula(node, entry)


def _constant(emitter: Emitter, node: Node) -> Array:
    data = node.params["data"]
    table = emitter.memory.constant(data) if data.size > 1 else None

    def entry(index: Index) -> Value:
        if table is None or all(isinstance(position, int) for position in index):
            return emitter.code.literal(data[index] if data.size else 0, node.dtype)
        return table[index]

    return emitter.formula(node, entry)


def _iota(emitter: Emitter, node: Node) -> Array:
    return emitter.formula(node, lambda index: emitter.code.index(index[node.params["dimension"]]).astype(node.dtype))


def _broadcast(emitter: Emitter, node: Node, array: Array) -> Array:
    axes = node.params["broadcast_dimensions"]
    return emitter.formula(node, lambda index: array[tuple(index[axis] for axis in axes)])


def _transposed(array: Array, order: Sequence[int]) -> Array:
    type = array.type._replace(shape=tuple(array.shape[axis] for axis in order))
    return Formula(array.code, type, lambda index: array[tuple(index[axis] for axis in np.argsort(order))], view=True)


def _transpose(emitter: Emitter, node: Node, array: Array) -> Array:
    return _transposed(array, node.params["permutation"])


def _reshape(emitter: Emitter, node: Node, array: Array) -> Array:
    order = node.params.get("dimensions") if node.op == "reshape" else None
    return Reshaped(emitter.code, node.type, array if order is None else _transposed(array, order))


def _strided(index: Index, starts: list[int], steps: list[int]) -> Index:
    return tuple(plus(times(i, int(step)), int(start)) for i, start, step in zip(index, starts, steps, strict=True))


def _slice(emitter: Emitter, node: Node, array: Array) -> Array:
    starts, steps = node.params["start_indices"], node.params["strides"] or [1] * len(node.shape)
    return emitter.formula(node, lambda index: array[_strided(index, starts, steps)])


def _reverse(emitter: Emitter, node: Node, array: Array) -> Array:
    steps = [-1 if axis in node.params["dimensions"] else 1 for axis in range(len(node.shape))]
    starts = [size - 1 if step < 0 else 0 for size, step in zip(node.shape, steps, strict=True)]
    return emitter.formula(node, lambda index: array[_strided(index, starts, steps)])


def _tile(emitter: Emitter, node: Node, array: Array) -> Array:
    return emitter.formula(node, lambda index: array[tuple(i % n for i, n in zip(index, array.shape, strict=True))])


def _concatenate(emitter: Emitter, node: Node, *arrays: Array) -> Array:
    axis, result = node.params["dimension"], emitter.new(node.type)

    def paste(array: Array, start: int) -> None:
        array.visit(lambda index, x: result.store((*index[:axis], plus(index[axis], start), *index[axis + 1 :]), x))

    starts = itertools.accumulate((array.shape[axis] for array in arrays), initial=0)
    for array, start in zip(arrays, starts, strict=False):
        paste(array, start)
    return emitter.done(result)


def _pad(emitter: Emitter, node: Node, array: Array, fill: Array) -> Array:
    result = emitter.new(node.type).fill(emitter.formula(node, lambda _: fill[()]))
    lows, _, gaps = np.reshape(node.params["padding_config"], (-1, 3)).astype(int).T
    # Negative padding cuts entries off. These are the first that stays on each axis, and how many do.
    steps = gaps + 1
    firsts = np.maximum(-(lows // steps), 0)
    kept = np.maximum(np.minimum(array.shape, -((lows - node.shape) // steps)) - firsts, 0)

    def copy(index: Index) -> None:
        source = _strided(index, firsts, [1] * len(steps))
        result.store(_strided(source, lows, steps), array[source])

    emitter.code.each([int(size) for size in kept], copy)
    return emitter.done(result)


LOWERINGS: dict[str, Lowering] = dict.fromkeys(ELEMENTWISE, _elementwise) | {
    "constant": _constant,
    "iota": _iota,
    "broadcast_in_dim": _broadcast,
    "transpose": _transpose,
    "reshape": _reshape,
    "squeeze": _reshape,
    "slice": _slice,
    "rev": _reverse,
    "tile": _tile,
    "concatenate": _concatenate,
    "pad": _pad,
}
