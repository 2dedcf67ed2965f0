"""The compiler must give what `jax.vmap` gives."""

import ctypes
import dataclasses
import functools
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from primitives import FUNCTIONS, inputs
from scipy import special

from cajax._compiler import Kernel, Machine, UnsupportedError

LANES = 37  # no multiple of any width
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


@functools.cache
def reference(function):
    """With jax 0.10.2, XLA hands long reductions to YNNPACK, whose minimum and maximum drop a NaN."""
    return jax.jit(jax.vmap(function, -1, -1), compiler_options={"xla_cpu_experimental_ynn_fusion_type": ""})


def assert_as_vmap(function, size, dtype, shared=(), machine=None):
    """`shared` lists the arguments that all lanes have in common."""
    arguments = inputs(size + len(shared), size, LANES, dtype)
    common = {k: arguments[k][..., 0].copy() for k in shared}
    lanes = [np.repeat(common[k][..., None], LANES, -1) if k in shared else x for k, x in enumerate(arguments)]
    with jax.enable_x64(dtype == "float64"):
        got = compiled(lambda same, own: function(*(same.get(k, x) for k, x in enumerate(own))), common, lanes, machine)
        expected = reference(function)(*lanes)
    tolerance = 1e-11 if dtype == "float64" else 1e-4
    for (path, mine), theirs in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(expected), strict=True):
        assert mine.dtype == theirs.dtype
        close = (tolerance if mine.dtype == dtype else 1e-6) * (mine.dtype.kind == "f")
        check = (
            functools.partial(np.testing.assert_allclose, rtol=close, atol=close / 10)
            if close
            else np.testing.assert_array_equal
        )
        check(mine, theirs, err_msg=f"result {jax.tree_util.keystr(path)}")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_primitive(function):
    for shared in [(), (0, 1), (2, 3)]:
        assert_as_vmap(function, 19, "float64", shared)


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.long
def test_every_primitive_on_short_axes_for_each_kind_of_processor(function):
    for machine in MACHINES.values():
        assert_as_vmap(function, 3, "float32", machine=machine)


@pytest.mark.long
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("size", [2, 50])
def test_every_primitive_at_other_sizes(function, size):
    for machine, shared in zip(MACHINES.values(), [(), (1, 3), (0, 1, 2, 3)], strict=True):
        assert_as_vmap(function, size, "float64", shared, machine)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "elf_code"),
    [
        (Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), 183),
        (Machine("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), 62),
    ],
)
@pytest.mark.long
def test_code_is_made_for_other_processors(x64, machine, elf_code):
    one = [x[..., 0] for x in inputs(0, 5, 1, "float64")]
    for function in FUNCTIONS:
        text = Kernel(lambda _, lane, function=function: function(*lane), (), one, machine=machine).text
        assert int.from_bytes(machine.assemble(text)[18:20], "little") == elf_code


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_spelled_functions_are_right_to_a_few_units_in_the_last_place(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    small = rng.choice([-1, 1], 4000) * 10 ** rng.uniform(-12, 0, 4000)
    positive = np.r_[2 ** rng.uniform(info.minexp, info.maxexp - 0.01, 2000), 1 + small[:2000] / 2]
    wide = np.r_[np.log(positive[:2000]), 3 * small[:2000]]
    within = np.r_[small[:2000], rng.uniform(-1, 1, 1000), 1 - 10 ** rng.uniform(-6, -1, 1000)]
    cases = [(jnp.log, np.log, positive, 3), (jnp.log1p, np.log1p, small, 3), (jnp.exp, np.exp, wide, 2)]
    cases += [(jnp.expm1, np.expm1, wide, 3), (lax.erf_inv, special.erfinv, within, 16)]
    arguments = [np.asarray(case[2], dtype) for case in cases]
    with jax.enable_x64(dtype == "float64"):
        got = compiled(lambda _, xs: [case[0](x) for case, x in zip(cases, xs, strict=True)], (), arguments)
    for (_, exact, _, units), x, mine in zip(cases, arguments, got, strict=True):
        np.testing.assert_allclose(mine, exact(x.astype(float)), rtol=units * info.eps, atol=info.tiny)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_large_products_agree_with_numpy(dtype):
    rng = np.random.default_rng(0)
    shared, own = rng.normal(size=(2, 90, 70)).astype(dtype), rng.normal(size=(70, 2, 10, 9, 5)).astype(dtype)

    def products(xp, shared, own):
        return xp.einsum("bik,kbjl->bijl", shared, 2 * own) + 1, shared[0].T @ shared[1]

    with jax.enable_x64(dtype == "float64"):
        assert Kernel(functools.partial(products, jnp), shared, own[..., 0]).text.count("inttoptr") > 2
        got = compiled(functools.partial(products, jnp), shared, own)
    for lane in range(5):
        for mine, expected in zip(got, products(np, shared, own[..., lane]), strict=True):
            np.testing.assert_allclose(mine[..., lane], expected, atol=1e3 * np.finfo(dtype).eps)


def test_only_the_given_columns_are_computed():
    x = np.arange(40, dtype=np.float32)
    got = compiled(lambda _, x: x + 1, (), x, columns=np.array([3, 30, 7]))
    assert got.nonzero()[0].tolist() == [3, 7, 30] and got.sum() == 43
    with pytest.raises(IndexError):
        compiled(lambda _, x: x + 1, (), x, columns=np.array([40]))


def test_a_loop_in_a_branch_runs_only_for_the_lanes_that_take_it():
    def halve_to_one(_, n):  # it would never end for n = 0
        count = lambda: lax.while_loop(lambda c: c[0] != 1, lambda c: (c[0] // 2, c[1] + 1), (n, 0))[1]  # noqa: E731
        return lax.cond(n > 0, count, lambda: -1)

    assert compiled(halve_to_one, (), np.array([8, 0, 1], np.int32)).tolist() == [3, -1, 0]


def test_an_endless_loop_lets_other_threads_run_and_can_be_interrupted():
    class Flag(ctypes.c_bool):
        def __bool__(self):  # `compiled` asks just before it runs the kernel
            threading.Timer(0.2, setattr, (self, "value", True)).start()
            return True

    flag = Flag(False)
    compiled(lambda _, x: lax.while_loop(lambda y: y > 0, jnp.sqrt, x), (), np.ones(3, np.float32), interrupt=flag)
    assert flag.value


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: jnp.linalg.cholesky(jnp.diag(x)), "cholesky"),
        (lambda x: (jax.debug.print("{}", x), x)[1], "debug_"),
        (lambda x: jnp.fft.fft(x).real, "complex64"),
        (lambda x: x.astype(jnp.bfloat16), "bfloat16"),
        (lambda x: jax.random.uniform(jax.random.key(x[0].astype(int), impl="rbg")), "rbg"),
    ],
)
def test_what_is_lacking_is_named(function, name):
    with pytest.raises(UnsupportedError, match=name):
        Kernel(lambda _, x: function(x), (), np.ones(2, np.float32))
