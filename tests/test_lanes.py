"""`lanewise` must give what `jax.vmap` gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from cajax._lanes import COMPILER_OPTIONS, as_one_kernel, lanewise
from cajax._numerics.select import argmin, draw, take


def reductions(x, m, i):
    ties = jnp.round(x)
    extremes = ties.argmax(), ties.argmin(), jnp.where(x > 1.5, jnp.nan, x).argmax(), argmin(ties, i.astype("uint32"))
    return x.sum(), x.prod(), m.max(), m.min(1), (x > 0).all(), (x > 1).any(), *extremes


def lookups(x, m, i):
    table = np.arange(3.0 * len(x)).reshape(-1, 3)
    return x[i], m[i], m[:, i % 3], take(table, i), take(x, i - 9), x[jnp.array([i, 0])], draw(x**2, 0.3)


def algebra(x, m, i):
    stacked = jnp.stack([x[0], x[1] * 2, 7.0])
    return x @ m, m.T @ m, m @ stacked, jnp.cumsum(x), jnp.sort(jnp.round(x)), m[::-1].reshape(3, -1), jnp.ones(2)


def control(x, m, i):
    scanned = lax.scan(lambda total, row: (total + row * x[0], row.sum()), jnp.zeros(3), m)
    rare = lax.cond(i > 100, lambda: x.sum(), lambda: x[0])
    return (
        scanned,
        rare,
        lax.switch(i % 3, [jnp.sin, jnp.cos, jnp.exp], x),
        lax.while_loop(lambda n: n < i, lambda n: n + 2, 0),
    )


def library_calls(x, m, i):
    return jnp.linalg.solve(m.T @ m + jnp.eye(3), x[:3]), x.at[i].add(1), lax.top_k(x, 2)


@pytest.mark.parametrize("size", [4, 19])
@pytest.mark.parametrize("function", [reductions, lookups, algebra, control, library_calls])
def test_lanewise_is_vmap(x64, function, size):
    rng = np.random.default_rng(size)
    lanes = rng.normal(size=(size, 16)), rng.normal(size=(size, 3, 16)), rng.integers(size, size=16, dtype=np.int32)
    got = jax.jit(as_one_kernel(lanewise(lambda lane: function(*lane))), compiler_options=COMPILER_OPTIONS)(lanes)
    expected = jax.jit(jax.vmap(function, -1, -1))(*lanes)
    for mine, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert mine.dtype == theirs.dtype
        np.testing.assert_allclose(mine, theirs, rtol=1e-11, atol=1e-13)
