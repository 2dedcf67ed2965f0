"""Running a function through the compiler, in the shapes of code that suit several processors."""

import ctypes
import dataclasses

import jax
import numpy as np

from cajax._compiler import Kernel, Machine

HOST = Machine.host()


class WithMasks(Machine):
    """Code in the shape that suits AVX-512. LLVM can run it on any processor."""

    vector_bytes = 64


class Narrow(Machine):
    """Code in the shape that suits NEON."""

    vector_bytes = 16


MACHINES = {
    "no-avx512": dataclasses.replace(
        HOST, features=HOST.features.replace("+avx512", "-avx512").replace("+avx10", "-avx10")
    ),
    "masks": WithMasks(*dataclasses.astuple(HOST)),
    "narrow": Narrow(*dataclasses.astuple(HOST)),
}


def compiled(function, shared, lanes, machine=None, columns=None, interrupt=None):
    one = jax.tree.map(lambda x: x[..., 0], lanes)
    size = jax.tree.leaves(lanes)[0].shape[-1]
    out = jax.tree.map(lambda x: np.zeros((*x.shape, size), x.dtype), jax.eval_shape(function, shared, one))
    run = Kernel(function, shared, one, machine=machine).bind(shared, lanes, out, interrupt or ctypes.c_bool(False))
    run(np.arange(size) if columns is None else columns)
    return out
