"""The compiler must give what `jax.vmap` gives."""

import ctypes
import functools
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import H100, MACHINES, compiled, kernel_for
from fuzz import verdicts
from jax import lax
from primitives import FUNCTIONS, branches, inputs, lookups, loops, reductions, shapes, updates
from scipy import special

from cajax._compiler import Kernel, Machine, UnsupportedError
from cajax._compiler.arrays import Type
from cajax._compiler.code import Code, Target
from cajax._compiler.graph import Graph
from cajax._compiler.host import on_host
from cajax._compiler.jaxprs import PARAMETERS
from cajax._compiler.memory import Memory

LANES = 37  # no multiple of any width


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
@pytest.mark.parametrize("function", [shapes, reductions, lookups, updates, branches, loops])
def test_every_primitive_on_a_card(function):
    assert_as_vmap(function, 19, "float64", machine=H100)


@pytest.mark.long
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("size", "dtype", "shared"), [(3, "float32", ()), (50, "float64", (0, 1))])
def test_every_primitive_on_a_card_at_other_sizes(function, size, dtype, shared):
    assert_as_vmap(function, size, dtype, shared, H100)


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
        text = kernel_for(lambda _, lane, function=function: function(*lane), (), one, machine=machine).text
        assert int.from_bytes(machine.assemble(text)[18:20], "little") == elf_code


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_spelled_functions_are_right_to_a_few_units_in_the_last_place(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    small = rng.choice([-1, 1], 4000) * 10 ** rng.uniform(-12, 0, 4000)
    positive = np.r_[2 ** rng.uniform(info.minexp, info.maxexp - 0.01, 2000), 1 + small[:2000] / 2]
    wide = np.r_[np.log(positive[:2000]), 3 * small[:2000]]
    within = np.r_[small[:2000], rng.uniform(-1, 1, 1000), 1 - 10 ** rng.uniform(-6, -1, 1000)]
    cases = [(jnp.log, np.log, positive, 3), (jnp.log1p, np.log1p, small, 3), (jnp.exp, np.exp, wide, 2)]
    cases += [(jnp.expm1, np.expm1, wide, 3), (jnp.tanh, np.tanh, wide, 4), (jnp.tanh, np.tanh, within, 4)]
    cases += [(lax.erf_inv, special.erfinv, within, 16), (lax.erf, special.erf, 3 * within, 32)]
    cases += [(lax.erfc, np.vectorize(math.erfc), 9 * within, 32)]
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
        assert kernel_for(functools.partial(products, jnp), shared, own[..., 0]).text.count("inttoptr") > 2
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
        (lambda x: jnp.dot(x, x, precision="BF16_BF16_F32"), "dot_general with its parameter precision"),
    ],
)
def test_what_is_lacking_is_named(function, name):
    with pytest.raises(UnsupportedError, match=name):
        kernel_for(lambda _, x: function(x), (), np.ones(2, np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(12, 144, 12))])
def test_random_programs_agree_with_jax(first):
    assert all(verdict.startswith("agrees") for verdict in verdicts(range(first, first + 12)))


@pytest.mark.parametrize(
    "several",
    [
        lambda x: lax.fori_loop(0, 1, lambda i, c: (c[0] + c[1].sum(), c[1] + 1), (0.0, x)),
        lambda x: lax.cond(x[0] > -9, lambda: (x.sum(), x + 1), lambda: (0.0, x)),
        lambda x: (lambda keys, carried: (keys[0], carried))(*lax.sort((x, x + 1), is_stable=True)),
    ],
    ids=["loop", "branch", "sort"],
)
def test_a_branch_leaves_alone_what_was_computed_outside_it(several):
    def function(_, x):
        total, w = several(x)
        return lax.cond(total > 0, lambda: w * 10, lambda: -w)

    np.testing.assert_array_equal(compiled(function, (), np.float32([[1, -3], [2, -2]])), [[20, 2], [30, 1]])


def test_breaking_the_rules_of_memory_is_an_error():
    memory = Memory(Code(Target(4, 1, 4)))
    with memory.block():
        buffer = memory.allocate(Type((3,), np.dtype("float32"), True))
        with memory.block(), pytest.raises(AssertionError, match="not its own"):
            memory.reuse(buffer)
        memory.reuse(buffer).load((0,))
        with pytest.raises(AssertionError, match="gone to another"):
            buffer.load((0,))


@pytest.mark.parametrize(
    "function",
    [
        lambda gaps: 1 + (gaps > 0) * (1 / gaps),
        lambda gaps: ((1 / gaps) * (gaps > 0).astype(float)).sum(),
        lambda gaps: (gaps[0] > 0) * jnp.log(gaps[0]),
        lambda gaps: (gaps > 0) * (1 / gaps)[None],
        lambda gaps: (gaps > 0) @ (1 / gaps),
    ],
)
def test_false_times_infinity_is_zero(function):
    gaps = np.float32([[0, 2], [4, 0], [1, 1]])
    got = compiled(lambda _, x: function(x), (), gaps)
    assert np.isfinite(got).all()
    np.testing.assert_allclose(got, reference(function)(gaps), rtol=1e-6)


def test_zeros_keep_their_signs():
    def function(_, i):
        filled = [jnp.ones(2).at[i].get(mode="fill", fill_value=zero) for zero in (0.0, -0.0)]
        return 1 / jnp.concatenate([np.array([0.0, -0.0]), np.array([-0.0, 0.0]), jnp.stack(filled)])

    assert np.sign(compiled(function, (), np.array([5], np.int32))).ravel().tolist() == [1, -1, -1, 1, 1, -1]


def test_a_change_of_jaxs_settings_is_followed():
    def draw(seed):
        return jax.random.bits(jax.random.split(jax.random.key(seed))[1], (3,), "uint32")

    kept, seed, draws = on_host(draw), np.array(7, np.int32), set()
    for partitionable in (True, False, True):
        with jax.threefry_partitionable(partitionable):
            np.testing.assert_array_equal(kept(seed), draw(seed))
            draws.add(tuple(kept(seed)))
    assert len(draws) == 2


def repeated(step, times):
    return lambda x, i: functools.reduce(lambda y, k: step(y, x, k), range(times), x)


@pytest.mark.long
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (repeated(lambda y, x, k: y + k * x, 400), (5,)),
        (repeated(lambda y, x, k: y.T[::-1], 400), (3, 3)),
        (repeated(lambda y, x, k: jnp.broadcast_to(y, (2, 1, 3)).max((0, 1)), 100), (3,)),
        (lambda x, i: repeated(lambda y, x, k: y[1:] - y[:-1] / 2, 30)(x, i)[i], (40,)),
        (lambda x, i: x.at[i, i // 2, -i, i % 3].add(1)[i % 2, i, i, i], (8, 8, 8, 8)),
        (lambda x, i: x.at[tuple(i >> k & 1 for k in range(12))].mul(2), (2,) * 12),
        (lambda x, i: jax.grad(lambda y: lax.cond(i > 2, lambda: jnp.exp(y), lambda: y * y).sum())(x), (3,)),
    ],
    ids=["sum", "views", "reductions", "stencil", "table", "many-axes", "gradient-of-cond"],
)
def test_the_code_grows_no_faster_than_the_program(function, shape):
    x, i = np.random.default_rng(0).normal(size=(*shape, 5)).astype("float32"), np.arange(5, dtype=np.int32)
    for machine in MACHINES.values():
        kernel = kernel_for(lambda _, own: function(*own), (), (x[..., 0], i[0]), machine=machine)
        assert kernel.text.count("\n") < 20_000
    got = compiled(lambda _, own: function(*own), (), (x, i))
    for lane in range(5):  # a step at a time, since XLA's compiler crashes on the longest chains
        np.testing.assert_allclose(got[..., lane], function(jnp.asarray(x[..., lane]), i[lane]), rtol=1e-4, atol=1e-3)


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def test_a_parameter_that_is_not_known_is_refused_in_every_primitive(x64):
    one = [x[..., 0] for x in inputs(0, 3, 1, "float64")]
    found = {each.primitive.name: each for f in FUNCTIONS for each in equations(jax.make_jaxpr(f)(*one).jaxpr)}
    assert len(found) > 100 and {"scan", "while", "cond", "jit", "gather", "top_k"} <= set(found) & set(PARAMETERS)
    for name, equation in found.items():
        novel = equation.replace(params=equation.params | {"novel": 1})
        variables = list(dict.fromkeys(x for x in novel.invars if isinstance(x, jax.extend.core.Var)))
        jaxpr = jax.make_jaxpr(lambda: ())().jaxpr.replace(invars=variables, eqns=[novel])
        with pytest.raises(UnsupportedError, match=f"{name} with its parameter novel"):
            Graph().inline(jaxpr, [Graph().constant(0.0)] * len(variables))


def test_threads_that_meet_at_a_new_kernel_share_one_copy_of_its_code(monkeypatch):
    kernel, load, loads = kernel_for(lambda _, x: x + 1, (), np.ones(2, np.float32)), Machine.load, []

    def slowly(*arguments):
        loads.append(time.sleep(0.1))
        return load(*arguments)

    monkeypatch.setattr(Machine, "load", slowly)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(id, pool.map(Kernel.load, [kernel] * 4)))) == len(loads) == 1
