"""Walking a graph block by block, and writing the code of each node."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from cajax._compiler.arrays import Array, Buffer, Formula, Memory, Reshaped, Type, single
from cajax._compiler.code import Code, Index
from cajax._compiler.elementwise import ELEMENTWISE
from cajax._compiler.nodes import Body, Node, UnsupportedError, reachable
from cajax._compiler.schedule import VIEWS, Schedule
from cajax._compiler.values import BOOL, Value

# How to write one operation: from the emitter, the node and its inputs' arrays, to its array or a list of several.
Lowering: TypeAlias = Callable[..., Any]


class Emitter:
    """The state that lowerings share.

    Attributes:
        active: the lanes whose results are wanted here. The others run along, and never hold up a loop.
    """

    def __init__(self, code: Code, lowerings: Mapping[str, Lowering], unroll: bool) -> None:
        self.code, self.memory, self.may_unroll = code, Memory(code), unroll
        self.active = code.literal(True, BOOL)
        self._lowerings = lowerings
        self._arrays: collections.ChainMap[Node, Any] = collections.ChainMap()
        self._schedule = Schedule([], ())
        self._owned: dict[Node, Buffer] = {}  # the buffers that the present block may overwrite once they are free
        self._borrowed: set[str] = set()  # among them, those that it must not give away

    @contextlib.contextmanager
    def block(
        self, results: Sequence[Node], given: Mapping[Node, Array] | None = None, overwrite: bool = False
    ) -> Iterator[list[Array]]:
        """Compute some nodes, whose arrays last until the context ends. It may `overwrite` the `given` ones."""
        saved = self._arrays, self._schedule, self._owned, self._borrowed
        self._arrays = self._arrays.new_child(dict(given or {}))
        self._schedule = Schedule(results, self._arrays)
        self._owned = {node: x for node, x in (given or {}).items() if overwrite and isinstance(x, Buffer)}
        self._borrowed = {buffer.pointer for buffer in self._owned.values()}
        for node in self._schedule.order:
            self._arrays[node] = self._compute(node)
            self._release([source for source in self._schedule.reads[node] if self._is_free(source, node)])
        yield [self._arrays[node] for node in results]
        self._release(list(self._owned))
        self._arrays, self._schedule, self._owned, self._borrowed = saved

    def formula(self, node: Node, entry: Callable[[Index], Value]) -> Formula:
        return Formula(self.code, node.type, entry, node.op in VIEWS or node.op == "input")

    def new(self, type: Type) -> Buffer:
        """A buffer to fill, and then to give to `done`."""
        return self.memory.on_stack(type) if type.size == 1 else self.memory.allocate(type)

    def done(self, buffer: Buffer) -> Array:
        return single(buffer.load(_first(buffer)), buffer.type) if buffer.on_stack else buffer.settled()

    def mutable(self, node: Node, position: int, type: Type) -> Buffer:
        """A node's input in a buffer that it may change: the input's own, if nothing else needs that."""
        source = node.inputs[position]
        readings = sum(source in self._schedule.sources(operand) for operand in node.inputs)
        if readings == 1 and self._is_free(source, node) and self._owned[source].type == type:
            return self._owned.pop(source).settled()
        return self.new(type).fill(self._arrays[source])

    def apply(self, function: Body, arguments: Sequence[Value]) -> list[Value]:
        """The results of an elementwise function of single entries."""
        values = dict(zip(function.arguments, arguments, strict=True))
        for node in sorted(reachable(function.results, lambda node: node.inputs), key=lambda node: node.serial):
            if node.op == "constant" and not node.shape:
                values[node] = self.code.literal(node.params["data"], node.dtype)
            elif node.op in ELEMENTWISE:
                values[node] = ELEMENTWISE[node.op](*map(values.__getitem__, node.inputs), **node.params)
            elif node not in values:
                raise UnsupportedError(f"the primitive {node.op} inside a reduction or a scatter")
        return [values[node] for node in function.results]

    def _compute(self, node: Node) -> Any:
        if node.op not in self._lowerings:
            raise UnsupportedError(f"the primitive {node.op}")
        array = self._lowerings[node.op](self, node, *map(self._arrays.__getitem__, node.inputs))
        if node in self._schedule.stored and isinstance(array, Formula | Reshaped):
            array = single(array[_first(array)], node.type) if node.size == 1 else self._place_for(node).fill(array)
        if isinstance(array, Buffer) and not array.on_stack:
            self._owned[node] = array
        return array

    def _place_for(self, node: Node) -> Buffer:
        """Where an operand lay, if each entry can take the place of the one that it comes from."""
        reads = self._schedule.reads[node]
        free = [x for x, aligned in reads.items() if aligned and self._is_free(x, node)]
        free = [x for x in free if self._owned[x].type == node.type]
        if not free:
            return self.new(node.type)
        # A loop's carry comes first, since the result probably belongs there.
        return self._owned.pop(max(free, key=lambda x: self._owned[x].pointer in self._borrowed))

    def _is_free(self, source: Node, reader: Node) -> bool:
        return source in self._owned and self._schedule.last_reader.get(source) is reader

    def _release(self, nodes: Sequence[Node]) -> None:
        for buffer in map(self._owned.pop, nodes):
            if buffer.pointer not in self._borrowed:
                self.memory.release(buffer)


def _first(array: Array) -> Index:
    return (0,) * len(array.shape)
