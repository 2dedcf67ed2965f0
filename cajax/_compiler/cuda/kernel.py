"""A function of one lane as a CUDA kernel, and the call by which XLA launches it."""

import ctypes
import re
from collections.abc import Container, Sequence

import jax
import numpy as np
from jaxtyping import Array as JaxArray, Bool, PyTree, UInt8

from cajax._compiler.arrays import Array, Buffer, Formula, Type
from cajax._compiler.code import Code, Index, ravel
from cajax._compiler.cuda.card import Card
from cajax._compiler.cuda.memory import WARP, ThreadMemory
from cajax._compiler.emitter import Emitter
from cajax._compiler.function import Function
from cajax._compiler.kernel import Kernel
from cajax._compiler.lowerings import LOWERINGS
from cajax._compiler.nodes import Node, UnsupportedError, border, operands, reachable
from cajax._compiler.schedule import FUSIBLE, VIEWS
from cajax._compiler.values import INT64, Value

BLOCK = 2 * WARP  # threads. They share nothing, and small blocks spread a few lanes over more of the card
MOST_PARAMETERS = 512  # a kernel's may take 4,096 bytes
SMALL_KERNEL = 6000  # bytes of buffers in each thread
FOLDED_SIZE = 256  # an array of constants up to this size is left for LLVM to turn into literals


class CudaKernel:
    """As `Kernel`, with a thread for each lane. What all lanes share is computed once, on the CPU, by `constants`.

    Its parameters are all pointers: the constants, a flag for each lane, the lanes' arrays, the results, and scratch.

    Raises:
        UnsupportedError: if the function needs something that the compiler lacks.
    """

    def __init__(self, function: Function, card: Card) -> None:
        self._function, needed = function, set(function.nodes)
        self._lane_inputs = [node for node in function.inputs if node.varying]
        self._arrays = [node for node in self._lane_inputs if node in needed]
        if len(self._arrays) + len(function.results) + 3 > MOST_PARAMETERS:
            raise UnsupportedError("a state of so many arrays")
        memory = ThreadMemory(code := Code(card.target))
        emitter = Emitter(code, memory, LOWERINGS | {"input": self._input}, True)
        shared = {node: memory.constant(np.zeros(node.shape, node.dtype)) for node in _precomputed(function.results)}
        self._body(emitter, shared)
        self.scratch_bytes, self._constants = memory.scratch_bytes // WARP, bytes(memory.constants) + bytes(1)
        self._offsets = [memory.offsets[buffer.pointer] for buffer in shared.values()]
        self._shared = function._replace(inputs=[x for x in function.inputs if not x.varying], results=list(shared))
        self._on_the_cpu = Kernel(self._shared, unroll=False) if shared else None
        in_registers = memory.small - card.left_on_the_stack(self._module(code, memory, memory.small))
        self.ptx = card.assemble(self._module(code, memory, in_registers), self.scratch_bytes <= SMALL_KERNEL)

    @property
    def constants_shape(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((len(self._constants),), np.uint8)

    def constants(self, shared: PyTree) -> UInt8[np.ndarray, " bytes"]:
        """What the kernel is to be given in place of the shared arrays."""
        area = np.frombuffer(self._constants, np.uint8).copy()
        places = zip(self._shared.results, self._offsets, strict=True)
        results = [np.ndarray((*node.shape, 1), node.dtype, area, offset) for node, offset in places]
        if self._on_the_cpu:
            self._on_the_cpu.bind(shared, (), results, ctypes.c_bool(False))(np.arange(1))
        return area

    def __call__(self, constants: UInt8[JaxArray, " bytes"], wanted: Bool[JaxArray, " lanes"], lanes: PyTree) -> PyTree:
        """The results of the lanes that are `wanted`; the others' are undefined. Their number is a power of two.

        XLA hands the kernel its operands and then its results, in row-major order, on the stream of the program around
        it. No result shares memory with an operand, since the call declares no alias.
        """
        (width,), given = wanted.shape, dict(zip(self._lane_inputs, jax.tree.leaves(lanes), strict=True))
        if width & (width - 1) or any((x.shape, x.dtype) != ((*n.shape, width), n.dtype) for n, x in given.items()):
            raise TypeError(f"expected a power of two of lanes like {[node.type for node in given]}, got {lanes}")
        shapes = [jax.ShapeDtypeStruct((*node.shape, width), node.dtype) for node in self._function.results]
        scratch = jax.ShapeDtypeStruct((max(self.scratch_bytes, 1), max(width, WARP)), np.uint8)
        call = jax.ffi.ffi_call(
            "__gpu$xla.gpu.ptx",
            [*shapes, scratch],
            custom_call_api_version=2,
            legacy_backend_config=self._launch(width),
        )
        return jax.tree.unflatten(self._function.tree, call(constants, wanted, *map(given.get, self._arrays))[:-1])

    def _launch(self, width: int) -> str:
        """As a dictionary in MLIR's syntax, which is what XLA's `KernelCall::Parse` reads."""
        ptx, block = re.sub(r'[\\"\n\t]', lambda found: f"\\{ord(found[0]):02X}", self.ptx), min(width, BLOCK)
        return (
            f'{{name = "run", kernel_type = "ptx", kernel_data = "{ptx}", shared_mem_bytes = 0, '
            f"grid_x = {width // block}, grid_y = 1, grid_z = 1, block_x = {block}, block_y = 1, block_z = 1}}"
        )

    def _body(self, emitter: Emitter, shared: dict[Node, Buffer]) -> None:
        code = emitter.code
        wanted = _cell(code, "%wanted", Type((), np.dtype(bool), True), ()).load(())
        with code.when(wanted), emitter.block(self._function.results, shared) as results:
            for number, result in enumerate(results):
                _output(code, f"%result{number}", result)

    def _module(self, code: Code, memory: ThreadMemory, in_registers: Container[str]) -> str:
        read = ["%constants", "%wanted", *(f"%array{node.params['number']}" for node in self._arrays)]
        written = [*(f"%result{number}" for number in range(len(self._function.results))), "%all.scratch"]
        parameters = [f"ptr noalias readonly {name}" for name in read] + [f"ptr noalias {name}" for name in written]
        registers = {name: f"@llvm.nvvm.read.ptx.sreg.{name}.x()" for name in ("ctaid", "nctaid", "ntid", "tid")}
        head = [
            f"%{name}.32 = call i32 {call}\n%{name} = zext i32 %{name}.32 to i64" for name, call in registers.items()
        ]
        head += [
            "%stride = mul i64 %nctaid, %ntid",
            "%first = mul i64 %ctaid, %ntid",
            "%column = add i64 %first, %tid",
            f"%lane = urem i64 %column, {WARP}",
            f"%warp = udiv i64 %column, {WARP}",
            f"%scratch = getelementptr [{memory.scratch_bytes} x i8], ptr %all.scratch, i64 %warp",
        ]
        return "\n".join(
            [
                # The loops are unrolled already. More of it would make the driver slow to compile, and spill registers.
                r'module asm ".pragma \22nounroll\22;"',
                *(f"declare i32 {call}" for call in registers.values()),
                *code.declarations.values(),
                f'define ptx_kernel void @run({", ".join(parameters)}) nounwind "no-jump-tables"="true" {{',
                code.text([*head, *memory.definitions(in_registers)]),
                "ret void",
                "}",
            ]
        )

    def _input(self, emitter: Emitter, node: Node) -> Array:
        code, array = emitter.code, f"%array{node.params['number']}"
        return Formula(code, node.type, lambda index: _cell(code, array, node.type, index).load(()))


def _precomputed(results: Sequence[Node]) -> list[Node]:
    """The shared nodes that threads read. Views cost nothing, so it is their sources that are stored."""
    folded: set[Node] = set()
    for node in sorted(reachable(results, operands), key=lambda node: node.serial):
        if node.op in FUSIBLE - {"input"} and node.size <= FOLDED_SIZE and folded.issuperset(node.inputs):
            folded.add(node)
    return border(results, lambda node: node.depth == 0 and node.op not in VIEWS and node not in folded)


def _output(code: Code, pointer: str, array: Array) -> None:
    code.each(array.shape, lambda index: _cell(code, pointer, array.type, index).store((), array[index]))


def _cell(code: Code, pointer: str, type: Type, index: Index) -> Buffer:
    """This thread's entry of an array that has the lanes on its last axis."""
    stride, column = (Value(code, name, INT64, False) for name in ("%stride", "%column"))
    offset = (stride * code.index(ravel(index, type.shape)).astype(INT64) + column) * type.dtype.itemsize
    start = code.pure(f"getelementptr i8, ptr {pointer}, {offset}", INT64, False)
    return Buffer(code, type._replace(shape=()), start.name)
