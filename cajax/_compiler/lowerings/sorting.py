"""Sorting by a network: it compares the same pairs whatever the data, so all lanes sort at once."""

from collections.abc import Iterator, Sequence

import numpy as np

from cajax._compiler.arrays import Array, Buffer, Formula, Type
from cajax._compiler.code import Index
from cajax._compiler.elementwise import total_order
from cajax._compiler.emitter import Emitter, Lowering
from cajax._compiler.lowerings.reductions import merged
from cajax._compiler.nodes import Node
from cajax._compiler.values import INT32, Value, where


def _stages(size: int) -> Iterator[tuple[int, int, int]]:
    """Batcher's merge exchange (Knuth, algorithm 5.2.2M): each stage compares i with i + gap where i & bit is rest."""
    top = 1 << (size - 1).bit_length() >> 1
    bit = top
    while bit:
        yield bit, bit, 0
        span = top
        while span > bit:
            yield span - bit, bit, bit
            span >>= 1
        bit >>= 1


def _key(x: Value) -> Value:
    """As in `lax.sort`, the two zeros are equal and every NaN comes last."""
    return total_order(where(x.ne(x), np.nan, where(x.eq(0), 0, x))) if x.is_float else x


def _before(first: Sequence[Value], second: Sequence[Value]) -> Value:
    earlier = first[0] < second[0]
    return earlier | first[0].eq(second[0]) & _before(first[1:], second[1:]) if len(first) > 1 else earlier


def _sort(emitter: Emitter, node: Node, *arrays: Array) -> list[Buffer]:
    code, shape, axis = emitter.code, arrays[0].shape, node.params["dimension"]

    def stored(array: Array, dtype: np.dtype | None = None) -> Buffer:
        return emitter.memory.allocate(Type(shape, dtype or array.type.dtype, node.varying)).fill(array)

    def keys_of(array: Array) -> Buffer:
        dtype = array.type.dtype
        integers = np.dtype(f"int{8 * dtype.itemsize}") if dtype.kind == "f" else dtype
        return stored(Formula(code, array.type, lambda index: _key(array[index])), integers)

    # The position is the last key, which makes the sort stable.
    positions = Formula(code, Type(shape, INT32, False), lambda index: code.index(index[axis]).astype(INT32))
    keys = [*map(keys_of, arrays[: node.params["num_keys"]]), stored(positions)]
    results = list(map(stored, arrays))

    def exchange(low: Index, high: Index) -> None:
        pairs = [(buffer.load(low), buffer.load(high)) for buffer in keys + results]
        swap = _before([y for _, y in pairs[: len(keys)]], [x for x, _ in pairs[: len(keys)]])
        for buffer, (x, y) in zip(keys + results, pairs, strict=True):
            buffer.store(low, where(swap, y, x))
            buffer.store(high, where(swap, x, y))

    def stage(index: Index) -> None:
        outer, (gap, bit, rest) = index[:-1], (stages[index[-1], column] for column in range(3))

        def compare(i: Value, _: list[Value]) -> list[Value]:
            with code.when((i & bit).eq(rest)):
                exchange(merged(outer, (i,), [axis]), merged(outer, (i + gap,), [axis]))
            return []

        code.loop(shape[axis] - gap, [], compare)

    if shape[axis] > 1:
        stages = emitter.memory.constant(np.array(list(_stages(shape[axis])), np.int64))
        code.each((*shape[:axis], *shape[axis + 1 :], stages.shape[0]), stage)
    for buffer in keys:
        emitter.memory.release(buffer)
    return results


LOWERINGS: dict[str, Lowering] = {"sort": _sort}
