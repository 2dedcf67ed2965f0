"""Matrix products. Small ones are sums like any other; on a CPU, large ones go to SciPy's BLAS, a lane at a time."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from cajax._compiler.arrays import Array, Buffer, Type
from cajax._compiler.code import Index, ravel
from cajax._compiler.emitter import Emitter, Lowering
from cajax._compiler.lowerings.reductions import accumulated, merged
from cajax._compiler.nodes import Node
from cajax._compiler.schedule import is_summed_by_rows
from cajax._compiler.values import Value

# A product is large with this many rows, columns and terms. Lanes keep the processor busy for longer than scalars do.
LARGE_SHARED, LARGE_VARYING = 16, 32
LEAST_WORK_SHARED, LEAST_WORK_VARYING = 2**15, 2**19


def _dot(emitter: Emitter, node: Node, left: Array, right: Array) -> Array:
    (left_inner, right_inner), (left_batch, right_batch) = node.params["dimension_numbers"]
    first_row, first_column = len(left_batch), len(left.shape) - len(left_inner)
    batches, rows, columns = node.shape[:first_row], node.shape[first_row:first_column], node.shape[first_column:]
    terms = tuple(left.shape[axis] for axis in left_inner)

    def from_left(batch: Index, row: Index, term: Index) -> Value:
        return left[merged(row, batch + term, (*left_batch, *left_inner))]

    def from_right(batch: Index, column: Index, term: Index) -> Value:
        return right[merged(column, batch + term, (*right_batch, *right_inner))]

    def in_one_row(*indices: Index) -> list[Value]:
        """Entries that share a pass over the terms, and so each load of the left factor."""
        batch, row = indices[0][:first_row], indices[0][first_row:first_column]

        def step(term: Index, totals: list[Value]) -> list[Value]:
            factor, others = from_left(batch, row, term), [from_right(batch, i[first_column:], term) for i in indices]
            return [accumulated(factor, other, total) for other, total in zip(others, totals, strict=True)]

        own = node.varying or any(isinstance(position, Value) and position.varying for position in indices[0])
        return emitter.code.fold(terms, [emitter.code.literal(0, node.dtype).spread(own)] * len(indices), step)

    def write_row(outer: Index) -> None:
        for some in np.array_split(range(columns[-1]), -(-columns[-1] // emitter.code.target.totals)):
            indices = [(*outer, column) for column in some.tolist()]
            for index, total in zip(indices, in_one_row(*indices), strict=True):
                result.store(index, total)

    if not (emitter.code.target.hosted and _is_large(node, [math.prod(axes) for axes in (rows, columns, terms)])):
        if not (emitter.is_stored(node) and is_summed_by_rows(node)):
            return emitter.formula(node, lambda index: in_one_row(index)[0])
        result = emitter.new(node.type)
        emitter.code.each(node.shape[:-1], write_row)
        return result

    def multiply(batch: Index) -> None:
        first = _matrices(emitter, node, rows, terms, functools.partial(from_left, batch))
        second = _matrices(emitter, node, columns, terms, functools.partial(from_right, batch))
        products = [_times_transposed(emitter, x, y) for x, y in zip(first, second, strict=True)]

        def write(index: Index) -> None:
            place = ravel(index[: len(rows)], rows), ravel(index[len(rows) :], columns)
            lanes = [product.load(place) for product in products]
            result.store(batch + index, emitter.code.gather_lanes(lanes) if node.varying else lanes[0])

        emitter.code.each(rows + columns, write)
        for buffer in first + second + products:
            emitter.memory.release(buffer)

    result = emitter.new(node.type)
    emitter.code.each(batches, multiply)
    return emitter.done(result)


def _is_large(node: Node, sizes: Sequence[int]) -> bool:
    side, work = (LARGE_VARYING, LEAST_WORK_VARYING) if node.varying else (LARGE_SHARED, LEAST_WORK_SHARED)
    return node.dtype.kind == "f" and min(sizes) >= side and math.prod(sizes) >= work


def _matrices(
    emitter: Emitter, node: Node, rows: Sequence[int], terms: Sequence[int], entry: Callable[[Index, Index], Value]
) -> list[Buffer]:
    """An operand as a plain matrix for each lane, with the terms along its rows."""
    type = Type((math.prod(rows), math.prod(terms)), node.dtype, False)
    matrices = [emitter.memory.allocate(type) for _ in range(emitter.code.width if node.varying else 1)]

    def write(index: Index) -> None:
        row, term = index[: len(rows)], index[len(rows) :]
        value = entry(row, term).astype(node.dtype)
        for lane, matrix in enumerate(matrices):
            matrix.store((ravel(row, rows), ravel(term, terms)), value.lane(lane))

    emitter.code.each((*rows, *terms), write)
    return matrices


def _times_transposed(emitter: Emitter, left: Buffer, right: Buffer) -> Buffer:
    """`left @ right.T`. BLAS is column-major, so it is asked for the transpose; and it takes numbers by address."""
    (rows, terms), columns, dtype = left.shape, right.shape[0], left.type.dtype
    product = emitter.memory.allocate(Type((rows, columns), dtype, False))
    flags = np.uint8(ord("T")), np.uint8(ord("N"))
    numbers = *flags, *np.array([columns, rows, terms], np.int32), *np.array([1, 0], dtype)
    transposed, plain, m, n, k, one, zero = (emitter.memory.constant(np.asarray(x)).pointer for x in numbers)
    arguments = transposed, plain, m, n, k, one, right.pointer, k, left.pointer, k, zero, product.pointer, m
    function = f"inttoptr (i64 {_blas('dgemm' if dtype == np.float64 else 'sgemm')} to ptr)"
    emitter.code.do(f"call void {function}({', '.join(f'ptr {argument}' for argument in arguments)})")
    return product


@functools.cache
def _blas(name: str) -> int:
    """The address of one of the functions that SciPy exports for compiled code."""
    from scipy.linalg import cython_blas  # slow, and only large problems need it

    capsule = cython_blas.__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    open_ = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return open_(capsule, name_of(capsule))


LOWERINGS: dict[str, Lowering] = {"dot_general": _dot}
