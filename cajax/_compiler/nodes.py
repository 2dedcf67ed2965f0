"""The nodes of a function's graph."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cajax._compiler.arrays import Type
from cajax._types import Record

_serial = itertools.count()


class UnsupportedError(Exception):
    """The function needs something that the compiler lacks. The message names it."""


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """The result of one operation, for one lane. `op` is the name of a JAX primitive, or one of a few more.

    An operation with several results is a node without a shape of its own, and a "part" node for each result.

    Attributes:
        depth: how many loops it has to be inside. One that a loop does not change is computed before that loop.
        varying: whether it may differ between lanes.
        causes: the nodes that make it vary if they do.
        serial: nodes are computed in the order in which they were made, which is the order of the source.
    """

    op: str
    inputs: tuple["Node", ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    params: Record
    depth: int
    causes: Sequence["Node"] = ()
    varying: bool = False
    serial: int = dataclasses.field(default_factory=_serial.__next__)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype, self.varying)


class Body(NamedTuple):
    """A function of some nodes: the body of a loop, or what combines two entries in a reduction."""

    arguments: Sequence[Node]
    results: Sequence[Node]


def reachable(roots: Iterable[Node], sources: Callable[[Node], Iterable[Node]]) -> dict[Node, None]:
    """The roots, their sources, theirs and so on, as an ordered set."""
    found: dict[Node, None] = {}
    waiting = list(roots)
    while waiting:
        if (node := waiting.pop()) not in found:
            found[node] = None
            waiting.extend(sources(node))
    return found


def operands(node: Node) -> list[Node]:
    """All that a node may read: its inputs, and for a "cond" the results of its branches."""
    return [*node.inputs, *itertools.chain.from_iterable(node.params.get("branches", ()))]


def border(roots: Iterable[Node], outside: Callable[[Node], bool]) -> list[Node]:
    """The nodes `outside` that the roots read, directly or through nodes that are not."""
    return list(filter(outside, reachable(roots, lambda node: () if outside(node) else operands(node))))
