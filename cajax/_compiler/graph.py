"""From a jaxpr to a graph: calls are inlined, equal operations merged, and every loop becomes a "while"."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import AbstractValue, ShapedArray
from jax.extend import core
from jax.typing import ArrayLike

from cajax._compiler.jaxprs import Program, called, opened, parameters, scan_arity, unknown_parameter
from cajax._compiler.nodes import Body, Node, UnsupportedError, border, operands
from cajax._compiler.spellings import spelling
from cajax._compiler.values import BOOL, INT32
from cajax._types import Record, Shape, T

Types = list[tuple[Shape, np.dtype]]
_IDENTITIES = {"copy", "device_put", "name", "optimization_barrier", "random_clone", "stop_gradient"}
_RESHAPES = {"broadcast_in_dim", "reshape", "squeeze"}
_NEUTRAL = {"add": 0, "or": 0, "mul": 1}
_KEY = np.dtype("uint64")


class Graph:
    """Makes nodes. Asked twice for the same one, it gives the first again."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._depth = 1  # of the loop being built; the first is the kernel's own, over groups of lanes
        self._guarded = False  # inside a branch or a loop, which may never run

    def constant(self, value: ArrayLike, dtype: np.dtype | None = None) -> Node:
        if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
            return self._random_wrap(self.constant(jax.random.key_data(value)))
        data = np.asarray(value, dtype)
        if data.size > 1 and data.tobytes() == data.flat[0].tobytes() * data.size:  # by bits, since -0 equals 0
            return self._filled(data.flat[0], data.shape, data.dtype)
        key = data.shape, data.dtype, data.tobytes()
        return self._once(key, lambda: Node("constant", (), data.shape, data.dtype, {"data": data}, 0))

    def node(self, op: str, inputs: Sequence[Node], shape: Sequence[int], dtype: np.dtype, /, **params: object) -> Node:
        shape = tuple(map(int, shape))
        if 0 in shape:
            return self.constant(np.zeros(shape, dtype))
        if (simpler := self._simplified(op, inputs, shape, dtype, params)) is not None:
            return simpler
        depth = max((node.depth for node in inputs), default=0)
        key = op, tuple(inputs), shape, dtype, *map(_hashable, params.values())
        return self._once(key, lambda: Node(op, tuple(inputs), shape, dtype, params, depth, inputs))

    def inline(self, jaxpr: Program, arguments: Sequence[Node]) -> list[Node]:
        """The results of a jaxpr."""

        def build() -> list[Node]:
            inner = opened(jaxpr)
            constants = zip(inner.constvars, getattr(jaxpr, "consts", ()), strict=True)
            nodes = {var: self._typed_constant(value, var.aval) for var, value in constants}
            nodes.update(zip(inner.invars, arguments, strict=True))

            def read(atom: core.Var | core.Literal) -> Node:
                return self._typed_constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else nodes[atom]

            for equation in inner.eqns:
                results = self._equation(equation, list(map(read, equation.invars)))
                nodes.update(zip(equation.outvars, results, strict=True))
            return list(map(read, inner.outvars))

        return self._once((jaxpr, tuple(arguments), self._depth, self._guarded), build)

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _equation(self, equation: core.JaxprEqn, inputs: list[Node]) -> Sequence[Node]:
        name, params = equation.primitive.name, parameters(equation)
        if unknown := unknown_parameter(equation):
            raise UnsupportedError(f"the primitive {name} with its parameter {unknown}")
        if (inner := called(equation)) is not None:
            return self.inline(inner, inputs)
        if name in _IDENTITIES:
            return inputs
        types = [(var.aval.shape, dtype_of(var.aval)) for var in equation.outvars if isinstance(var.aval, ShapedArray)]
        if (spelled := spelling(equation)) is not None:
            return self.inline(spelled, inputs)
        match name:
            case "scan":
                return self._scan(inputs, types, params, *scan_arity(equation))
            case "while":
                return self._while(inputs, **params)
            case "cond":
                return self._cond(inputs[0], inputs[1:], types, params["branches"])
            case "custom_vmap_call":
                return self.inline(params["call"], inputs)
            case "random_wrap":
                return [self._random_wrap(*inputs)]
            case "random_unwrap":
                return [self._random_unwrap(*inputs)]
            case "threefry2x32":
                return [self.node("threefry_word", inputs, *types[word], word=word) for word in (0, 1)]
            case "empty" | "empty2":
                return [self._filled(0, *types[0])]
            case "platform_index":
                suits = [platforms is None or "cpu" in platforms for platforms in params["platforms"]]
                return [self.constant(suits.index(True), INT32)]
        if equation.effects or len(types) < len(equation.outvars):  # it must not vanish as unused
            raise UnsupportedError(f"the primitive {name}")
        if (combine := params.get("jaxpr" if name == "reduce" else "update_jaxpr")) is not None:
            params = params | {"combine": self._once(combine, functools.partial(self._combiner, combine))}
        if not equation.primitive.multiple_results:
            return [self.node(name, inputs, *types[0], **params)]
        whole = self.node(name, inputs, (), BOOL, **params, types=tuple(types))
        return [self.node("part", [whole], *type, number=i) for i, type in enumerate(types)]

    def _simplified(
        self, op: str, inputs: Sequence[Node], shape: Shape, dtype: np.dtype, params: Record
    ) -> Node | None:
        """An equal node that exists already, so that nothing is stored only to be copied; or one as XLA has it."""
        if dtype.kind == "f" and (masked := self._masked(op, inputs, shape, dtype)) is not None:
            return masked
        fills = [_fill(node) for node in inputs]
        same = None
        if op in _RESHAPES or op in ("convert_element_type", "slice"):
            same = inputs[0] if params.get("dimensions") is None or op == "squeeze" else None
        elif op.startswith("reduce_") and params.get("axes") == ():
            same = inputs[0]
        elif op in _NEUTRAL and _NEUTRAL[op] in fills:
            same = inputs[1 - fills.index(_NEUTRAL[op])]
        elif op == "and" and dtype == BOOL and True in fills:
            same = inputs[1 - fills.index(True)]
        elif op == "select_n" and fills[0] in range(len(inputs) - 1):
            same = inputs[1 + int(fills[0])]
        if same is not None and (same.shape, same.dtype) == (shape, dtype):
            return same
        if op == "convert_element_type" and fills[0] is not None and (dtype.kind == "f" or inputs[0].dtype.kind != "f"):
            return self._filled(fills[0], shape, dtype)
        return None

    def _masked(self, op: str, inputs: Sequence[Node], shape: Shape, dtype: np.dtype) -> Node | None:
        """XLA selects in place of multiplying by flags of the product's shape, so False times infinity is 0."""
        if op == "dot_general" and not shape and len(inputs[0].shape) == 1 and any(map(_flags_in, inputs)):
            factors = [self.node("convert_element_type", [x], x.shape, dtype, new_dtype=dtype) for x in inputs]
            return self.node("reduce_sum", [self.node("mul", factors, inputs[0].shape, dtype)], (), dtype, axes=(0,))
        for factor, other in itertools.permutations(inputs) if op == "mul" else ():
            if (flags := _flags_in(factor)) and flags.size == math.prod(shape) and other.dtype == dtype:
                cases = self.node("reshape", [flags], shape, BOOL), self.constant(0, dtype), other
                return self.node("select_n", cases, shape, dtype)
        return None

    def _filled(self, value: ArrayLike, shape: Sequence[int], dtype: np.dtype) -> Node:
        with np.errstate(over="ignore"):
            return self._broadcast(self.constant(np.asarray(value).astype(dtype)), shape)

    def _broadcast(self, node: Node, shape: Sequence[int]) -> Node:
        """To a shape with more axes at the end."""
        axes = tuple(range(len(node.shape)))
        return self.node("broadcast_in_dim", [node], shape, node.dtype, broadcast_dimensions=axes)

    def _typed_constant(self, value: ArrayLike, aval: AbstractValue) -> Node:
        return self.constant(value, dtype_of(aval))

    def _random_wrap(self, words: Node) -> Node:
        shape, last = words.shape[:-1], len(words.shape) - 1
        rows = [self._row(words, self.constant(word, INT32), last) for word in (0, 1)]
        return self.node("join_words", rows, shape, _KEY)

    def _random_unwrap(self, keys: Node) -> Node:
        shape = *keys.shape, 2
        word = self.node("iota", [], shape, INT32, dimension=len(keys.shape))
        return self.node("key_word", [self._broadcast(keys, shape), word], shape, np.dtype("uint32"))

    def _row(self, table: Node, position: Node, axis: int = 0) -> Node:
        before, after = table.shape[:axis], table.shape[axis + 1 :]
        starts = [position if i == axis else self.constant(0, INT32) for i in range(len(table.shape))]
        row = self.node("dynamic_slice", [table, *starts], (*before, 1, *after), table.dtype)
        return self.node("reshape", [row], (*before, *after), table.dtype)

    def _with_row(self, table: Node, position: Node, row: Node) -> Node:
        starts = [position, *[self.constant(0, INT32)] * len(row.shape)]
        row = self.node("reshape", [row], (1, *row.shape), row.dtype)
        return self.node("dynamic_update_slice", [table, row, *starts], table.shape, table.dtype)

    def _combiner(self, jaxpr: Program) -> Body:
        arguments = [Node("argument", (), (), dtype_of(var.aval), {}, 0) for var in opened(jaxpr).invars]
        return Body(tuple(arguments), tuple(self.inline(jaxpr, arguments)))

    @contextlib.contextmanager
    def _inside(self, loops: int) -> Iterator[None]:
        saved = self._depth, self._guarded
        self._depth, self._guarded = self._depth + loops, True
        yield
        self._depth, self._guarded = saved

    def _loop(self, start: Sequence[Node], step: Callable[[list[Node]], tuple[Node, Sequence[Node]]]) -> list[Node]:
        """`step` gives, for a carry, whether to go on and the next carry."""
        with self._inside(loops=1):
            carry = [Node("carry", (), node.shape, node.dtype, {}, self._depth) for node in start]
            going, following = step(carry)
        inputs = *start, *border([going, *following], lambda node: node.depth <= self._depth)
        # A loop that may never run is not moved out of those around it, since it may never end either.
        depth = self._depth if self._guarded else max((node.depth for node in inputs), default=0)
        whole = Node("while", inputs, (), BOOL, {"going": going, "body": Body(carry, following)}, depth)
        for node, first, then in zip(carry, start, following, strict=True):
            node.causes = first, then
        return [Node("part", (whole,), x.shape, x.dtype, {"number": i}, depth, (x, going)) for i, x in enumerate(carry)]

    def _while(
        self, inputs: list[Node], cond_jaxpr: Program, body_jaxpr: Program, cond_nconsts: int, body_nconsts: int
    ) -> list[Node]:
        fixed = cond_nconsts + body_nconsts

        def step(carry: list[Node]) -> tuple[Node, Sequence[Node]]:
            (going,) = self.inline(cond_jaxpr, inputs[:cond_nconsts] + carry)
            following = self.inline(body_jaxpr, inputs[cond_nconsts:fixed] + carry)
            if not going.shape:
                return going, following
            # A loop that has been through vmap has a flag for each entry of its leading axes.
            cases = [(self._broadcast(going, old.shape), old, new) for old, new in zip(carry, following, strict=True)]
            some = self.node("reduce_or", [going], (), BOOL, axes=tuple(range(len(going.shape))))
            return some, [self.node("select_n", case, case[1].shape, case[1].dtype) for case in cases]

        return self._loop(inputs[fixed:], step)

    def _scan(self, inputs: list[Node], types: Types, params: Record, fixed: int, carried: int) -> list[Node]:
        length, tables = params["length"], inputs[fixed + carried :]
        start = [*inputs[fixed : fixed + carried], *(self._filled(0, *type) for type in types[carried:])]

        def step(carry: list[Node]) -> tuple[Node, Sequence[Node]]:
            counter, *carry = carry
            backward = self.node("sub", [self.constant(length - 1, INT32), counter], (), INT32)
            position = backward if params["reverse"] else counter
            rows = [self._row(table, position) for table in tables]
            results = self.inline(params["jaxpr"], inputs[:fixed] + carry[:carried] + rows)
            filled = [
                self._with_row(x, position, row) for x, row in zip(carry[carried:], results[carried:], strict=True)
            ]
            following = self.node("add", [counter, self.constant(1, INT32)], (), INT32)
            going = self.node("lt", [counter, self.constant(length, INT32)], (), BOOL)
            return going, [following, *results[:carried], *filled]

        return self._loop([self.constant(0, INT32), *start], step)[1:] if length else start

    def _cond(self, which: Node, inputs: list[Node], types: Types, branches: Sequence[Program]) -> list[Node]:
        if (known := _fill(which)) is not None:
            return self.inline(branches[min(max(known, 0), len(branches) - 1)], inputs)
        with self._inside(loops=0):
            results = [self.inline(branch, inputs) for branch in branches]
        whole = Node("cond", (which,), (), BOOL, {"branches": results}, 0)
        whole.depth = max(node.depth for node in operands(whole))
        return [
            Node("part", (whole,), shape, dtype, {"number": i}, whole.depth, (which, *(each[i] for each in results)))
            for i, (shape, dtype) in enumerate(types)
        ]


def dtype_of(aval: Any) -> np.dtype:
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key) and aval.dtype.name == "key<fry>":
        return _KEY
    if not isinstance(aval.dtype, np.dtype) or not (
        aval.dtype.kind in "biu" or aval.dtype.name in ("float32", "float64")
    ):
        raise UnsupportedError(f"the type {aval.dtype}")
    return aval.dtype


def _fill(node: Node) -> Any:
    """The number in every entry, if that is known."""
    while node.op in _RESHAPES:
        node = node.inputs[0]
    return node.params["data"].flat[0] if node.op == "constant" and node.size == 1 else None


def _flags_in(node: Node) -> Node | None:
    """The flags that a node is, or has as the numbers 0 and 1."""
    while node.op in _RESHAPES and node.size == node.inputs[0].size and not node.params.get("dimensions"):
        node = node.inputs[0]
    node = node.inputs[0] if node.op == "convert_element_type" and node.dtype != BOOL else node
    return node if node.dtype == BOOL else None


def _hashable(parameter: Hashable | list[Hashable]) -> Hashable:
    if isinstance(parameter, float | np.floating):
        return repr(parameter)  # since -0 equals 0
    return tuple(parameter) if isinstance(parameter, list) else parameter
