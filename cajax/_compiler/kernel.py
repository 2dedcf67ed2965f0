"""A function of one lane, compiled to run on many on a CPU."""

import ctypes
import threading
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from cajax._compiler.arrays import Array, Buffer, Formula, Type
from cajax._compiler.code import Code, Index, Target, ravel
from cajax._compiler.emitter import Emitter
from cajax._compiler.function import Function
from cajax._compiler.lowerings import LOWERINGS
from cajax._compiler.machine import Machine
from cajax._compiler.memory import ALIGNMENT, Memory
from cajax._compiler.nodes import Node, border
from cajax._compiler.values import INT32, INT64, Value

MOST_LANES = 32
MOST_BYTES = 2**26  # of the largest array over all lanes; past it, there are fewer lanes
_PARAMETERS = "ptr %arrays, ptr %columns, i64 %groups, i64 %stride, ptr %scratch, ptr %constants, ptr %interrupt"
_SIGNATURE = ctypes.CFUNCTYPE(
    None, *(ctypes.c_void_p if "ptr" in x else ctypes.c_int64 for x in _PARAMETERS.split(","))
)
_ANY_LENGTH = (np.iinfo(INT32).max,)


class Kernel:
    """A function for many lanes, with the meaning of `jax.vmap(function, (None, -1), -1)`.

    Args:
        function: that of one lane.
        unroll: False for a function that seldom runs. It is then quicker to compile, and slower.
        most_lanes: to run side by side; a power of two, and at least 2.
        machine: by default, this one. A kernel for another has its `text`, and must not be run.

    Raises:
        UnsupportedError: if the function needs something that the compiler lacks.
    """

    def __init__(
        self, function: Function, unroll: bool = True, most_lanes: int = MOST_LANES, machine: Machine | None = None
    ) -> None:
        self.machine, self._inputs, self._results = machine or Machine.host(), function.inputs, function.results
        code = Code(_target(function.nodes, self.machine, most_lanes))
        self.width = code.width
        emitter = Emitter(code, Memory(code), LOWERINGS | {"input": self._input}, unroll)
        self.text = self._module(emitter)
        self._scratch_bytes, self._constants = emitter.memory.scratch_bytes, np.array(emitter.memory.constants)
        self._loading = threading.Lock()
        self._loaded: tuple[Callable[..., None], object] | None = None  # the function, and what keeps it in memory

    def bind(
        self, shared: PyTree, lanes: PyTree, out: PyTree, interrupt: ctypes.c_bool
    ) -> Callable[[np.ndarray], None]:
        """A function that computes some columns of the last axis of `lanes`, into the same columns of `out`.

        All leaves are contiguous NumPy arrays, which are read afresh at each call; those of `out` may be among those
        of `lanes`. A call releases the GIL. If another thread sets `interrupt` it returns soon, with `out` partly done.
        """
        arrays = jax.tree.leaves((shared, lanes, out))
        stride = arrays[-1].shape[-1]
        self._check(arrays, stride)
        pointers = np.array([array.ctypes.data for array in arrays], np.uintp)
        scratch = np.zeros(self._scratch_bytes + ALIGNMENT, np.uint8)
        areas = scratch[-scratch.ctypes.data % ALIGNMENT :].ctypes, self._constants.ctypes, ctypes.byref(interrupt)

        def run(columns: np.ndarray, keep: object = arrays) -> None:
            if not (len(columns) and 0 <= columns.min() <= columns.max() < stride):
                raise IndexError(f"there must be some columns, each from 0 to {stride - 1}")
            groups = -(-len(columns) // self.width)
            padded = np.full(groups * self.width, columns[-1], np.int32)
            padded[: len(columns)] = columns
            self.load()(pointers.ctypes, padded.ctypes, groups, stride, *areas)

        return run

    def load(self) -> Callable[..., None]:
        """The machine code, which LLVM makes on first use. A second copy would free the first while it runs."""
        with self._loading:
            if self._loaded is None:
                address, owner = self.machine.load(self.text, "run")
                self._loaded = _SIGNATURE(address), owner
        return self._loaded[0]

    def _check(self, arrays: Sequence[np.ndarray], stride: int) -> None:
        """The machine code trusts these, so a mistake would touch other memory."""
        expected = [((*node.shape, stride) if node.varying else node.shape, node.dtype) for node in self._inputs]
        expected += [((*node.shape, stride), node.dtype) for node in self._results]
        if [(array.shape, array.dtype) for array in arrays] != expected or not all(
            x.flags.c_contiguous for x in arrays
        ):
            raise TypeError(f"expected contiguous arrays like {expected}, got {[(x.shape, x.dtype) for x in arrays]}")

    def _module(self, emitter: Emitter) -> str:
        """What all lanes share is computed once, and then the rest for each group of `width` lanes."""
        code = emitter.code
        restore = self.machine.flush_subnormals(code)

        def group(i: Value, _: list[Value]) -> list[Value]:
            code.heed_interrupt()
            self._columns = Buffer(code, Type(_ANY_LENGTH, INT32, True), "%columns")[i,]
            with emitter.block(self._results) as results:
                for number, result in enumerate(results, len(self._inputs)):
                    self._output(code, number, result)
            return []

        with emitter.block(border(self._results, lambda node: node.depth == 0)):
            code.loop(Value(code, "%groups", INT64, False), [], group)
        bits = 8 * self.machine.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        head = f"define void @run({_PARAMETERS}) nounwind {widths}"
        body = [code.text(), "br label %exit", "exit:", *restore, "ret void"]
        return "\n".join([*code.declarations.values(), head + " {", *body, "}"])

    def _input(self, emitter: Emitter, node: Node) -> Array:
        code, number = emitter.code, node.params["number"]
        if not node.varying:
            return emitter.formula(node, Buffer(code, node.type, _array_at(code, number)).__getitem__)
        return Formula(code, node.type, lambda index: _row(code, number, node.type, index).load((self._columns,)))

    def _output(self, code: Code, number: int, array: Array) -> None:
        code.each(
            array.shape, lambda index: _row(code, number, array.type, index).store((self._columns,), array[index])
        )


def _array_at(code: Code, number: int) -> str:
    slot = code.pure(f"getelementptr ptr, ptr %arrays, i64 {number}", INT64, False)
    return code.pure(f"load ptr, ptr {slot.name}", INT64, False).name


def _row(code: Code, number: int, type: Type, index: Index) -> Buffer:
    """One entry of one of the caller's arrays, in all its columns."""
    offset = Value(code, "%stride", INT64, False) * type.dtype.itemsize * ravel(index, type.shape)
    start = code.pure(f"getelementptr i8, ptr {_array_at(code, number)}, {offset}", INT64, False)
    return Buffer(code, Type(_ANY_LENGTH, type.dtype, False), start.name)


def _target(nodes: Sequence[Node], machine: Machine, most_lanes: int) -> Target:
    """With as many lanes as suit the machine and the arrays. No result depends on their number."""
    varying = [node for node in nodes if node.varying]
    entry_bytes = 8 if any(node.dtype == np.float64 for node in varying) else 4
    per_vector, largest = machine.vector_bytes // entry_bytes, max((node.size for node in varying), default=0)
    # A value is several of the processor's vectors, so that it has other work while it waits for one. Short axes
    # offer it no other, and AVX-512 has the registers for more.
    all_short = all(length <= per_vector for node in varying for length in node.shape)
    vectors = 4 if machine.has_mask_registers and all_short else 2
    width = min(vectors * per_vector, most_lanes) if varying else 1
    while width > 2 and width * largest * entry_bytes > MOST_BYTES:
        width //= 2
    mask_bits = 1 if machine.has_mask_registers or width == 1 else 8 * entry_bytes
    return Target(width, mask_bits=mask_bits, short_axis=per_vector)
