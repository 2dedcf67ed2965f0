"""Reading and writing at positions that are computed. Every position is clamped before it touches memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jax.lax import GatherScatterMode

from cajax._compiler.arrays import Array
from cajax._compiler.code import Index, Position, clamped, plus
from cajax._compiler.emitter import Emitter, Lowering
from cajax._compiler.nodes import Node, UnsupportedError
from cajax._compiler.values import BOOL, Value, where


class _Windows(NamedTuple):
    """How a gather's result, or a scatter's updates, lie in the operand: a window for each row of `starts`.

    Attributes:
        axes: those of the result or the updates that run within a window. The others choose the row.
        dropped: the operand's axes along which a window has one entry and no axis.
        batched: from an axis of the operand to the axis of `starts` that runs with it.
        moved: the operand's axis for each column of `starts`.
        sizes: a window's length along each of the operand's axes.
    """

    operand: Array
    starts: Array
    axes: Sequence[int]
    dropped: Sequence[int]
    batched: Mapping[int, int]
    moved: Sequence[int]
    sizes: Sequence[int]

    def locate(self, index: Index) -> tuple[Index, Value]:
        """The place in the operand, with the window pushed inside; and whether all of it lay inside before."""
        row = [position for axis, position in enumerate(index) if axis not in self.axes]
        within = (index[axis] for axis in self.axes)
        place: list[Position] = [
            row[self.batched[axis]] if axis in self.batched else 0 if axis in self.dropped else next(within)
            for axis in range(len(self.sizes))
        ]
        inside = self.operand.code.literal(True, BOOL)
        for column, axis in enumerate(self.moved):
            start, fits = clamped(self.starts[*row, column], self.operand.shape[axis] - self.sizes[axis])
            place[axis], inside = plus(place[axis], start), where(inside, fits, inside)
        return tuple(place), inside


def _gather(emitter: Emitter, node: Node, operand: Array, starts: Array) -> Array:
    numbers, mode = node.params["dimension_numbers"], node.params["mode"]
    if mode == GatherScatterMode.ONE_HOT:
        raise UnsupportedError("the primitive gather in its one-hot mode")
    batched = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    layout = numbers.offset_dims, numbers.collapsed_slice_dims, batched, numbers.start_index_map
    windows = _Windows(operand, starts, *layout, node.params["slice_sizes"])

    def entry(index: Index) -> Value:
        place, inside = windows.locate(index)
        fills = mode == GatherScatterMode.FILL_OR_DROP
        return where(inside, operand[place], node.params["fill_value"]) if fills else operand[place]

    return emitter.formula(node, entry)


def _scatter(emitter: Emitter, node: Node, operand: Array, starts: Array, updates: Array) -> Array:
    numbers, result = node.params["dimension_numbers"], emitter.mutable(node, 0, node.type)
    batched = dict(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    lengths = (updates.shape[axis] for axis in numbers.update_window_dims)
    single = {*numbers.inserted_window_dims, *batched}
    sizes = [1 if axis in single else next(lengths) for axis in range(len(node.shape))]
    layout = numbers.update_window_dims, numbers.inserted_window_dims, batched, numbers.scatter_dims_to_operand_dims
    windows = _Windows(operand, starts, *layout, sizes)

    def write(index: Index) -> None:
        place, inside = windows.locate(index)
        old, new = result[place], updates[index]
        if "combine" in node.params:
            (new,) = emitter.apply(node.params["combine"], [old, new])
        result.update(place, new if node.params["mode"] == GatherScatterMode.CLIP else where(inside, new, old))

    emitter.code.each(updates.shape, write)
    return emitter.done(result)


def _shifted(index: Index, starts: Sequence[Array], outer: Sequence[int], inner: Sequence[int]) -> Index:
    """An index into a window of the shape `inner`, as one into the array that has it."""
    axes = zip(index, starts, outer, inner, strict=True)
    return tuple(plus(position, clamped(start[()], size - length)[0]) for position, start, size, length in axes)


def _dynamic_slice(emitter: Emitter, node: Node, operand: Array, *starts: Array) -> Array:
    return emitter.formula(node, lambda index: operand[_shifted(index, starts, operand.shape, node.shape)])


def _dynamic_update_slice(emitter: Emitter, node: Node, operand: Array, update: Array, *starts: Array) -> Array:
    result = emitter.mutable(node, 0, node.type)

    def write(index: Index) -> None:
        result.update(_shifted(index, starts, node.shape, update.shape), update[index])

    emitter.code.each(update.shape, write)
    return emitter.done(result)


LOWERINGS: dict[str, Lowering] = {
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    **{"scatter" + kind: _scatter for kind in ("", "-add", "-sub", "-mul", "-min", "-max")},
}
