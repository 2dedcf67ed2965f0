"""Functions that between them use every primitive that the compiler takes, and awkward inputs for them.

Each takes a float vector x, a float matrix m with three columns and as many rows, an integer vector n of that
length, and an integer i. The floats include NaN, infinities, zeros of both signs and ties; i is often out of range.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SPECIAL_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 3e9, -3e9, 1e30, 1e-30]
SPECIAL_INTEGERS = [0, -1, 1, 31, 32, 33, 64, -(2**31), 2**31 - 1]


def inputs(seed, size, lanes, dtype):
    rng = np.random.default_rng(seed)
    spiced = rng.random(lanes) < 0.6  # the other lanes stay finite, so that their sums can be compared

    def floats(*shape):
        shape = *shape, lanes
        plain = np.where(rng.random(shape) < 0.3, rng.integers(-3, 4, shape) / 2, rng.normal(size=shape))
        return np.where(spiced & (rng.random(shape) < 0.3), rng.choice(SPECIAL_FLOATS, shape), plain).astype(dtype)

    def integers(*shape):
        shape = *shape, lanes
        plain = rng.integers(-size - 2, size + 3, shape)
        return np.where(rng.random(shape) < 0.25, rng.choice(SPECIAL_INTEGERS, shape), plain).astype(np.int32)

    return floats(size), floats(size, 3), integers(size), integers()


def tame(x):
    """Finite and moderate, for results that rounding would otherwise decide."""
    return jnp.clip(jnp.nan_to_num(x), -3, 3)


def float_arithmetic(x, m, n, i):
    y = m[:, 0]
    binary = lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max, lax.nextafter
    binary += lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, jnp.fmin, jnp.copysign
    unary = lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, jnp.round, lax.is_finite, lax.sqrt, lax.square
    powers = [lax.integer_pow(x, k) for k in (-3, -1, 0, 1, 2, 5)]
    a, b, c = tame(m).T
    fused = a * b + c, c - a * c, b * b - a
    return [f(x, y) for f in binary], [f(x) for f in unary], powers, fused, lax.clamp(y, x, m[:, 1]), jnp.clip(x, 0, 1)


def special_functions(x, m, n, i):
    spelled = lax.tanh, lax.exp, lax.exp2, lax.expm1, lax.log, lax.log1p, lax.logistic, lax.erf_inv, lax.rsqrt, jnp.log2
    spelled += lax.erf, lax.erfc
    from_c = lax.cbrt, lax.asin, lax.acos, lax.atan, lax.asinh, lax.acosh, lax.atanh
    waves = [f(tame(x)) for f in (lax.sin, lax.cos, lax.tan, lax.sinh, lax.cosh)]
    others = lax.lgamma(abs(x)), lax.atan2(x, m[:, 0]), x ** m[:, 0], tame(x) ** (n % 4), jnp.logaddexp(x, m[:, 1])
    return [f(x) for f in spelled + from_c], waves, others, jax.nn.softmax(x), jax.scipy.special.ndtri(abs(x))


def integer_arithmetic(x, m, n, i):
    binary = lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max, lax.lt, lax.ge, lax.eq
    binary += lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
    binary += lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor
    unary = lax.neg, lax.bitwise_not, lax.clz, lax.population_count, lax.sign, jnp.abs
    results = []
    for a in (n, n.astype("uint32"), n.astype(int)):
        results += [f(a, jnp.roll(a, 1)) for f in binary] + [f(a) for f in unary] + [a // 3, a % 5, a**3]
    return results, lax.div(n, i), lax.div(jnp.full_like(n, -(2**31)), jnp.sign(n)), lax.div(n, 0 * i)


def flags_and_conversions(x, m, n, i):
    p, q = x > 0, n > 0
    logic = p & q, p | q, p ^ q, ~p, p == q, p < q, jnp.maximum(p, q), jnp.where(i > 0, p, q), p[i], p.at[i].set(True)
    kinds = bool, "int8", "uint8", "int16", "int32", "uint32", int, "float32", float
    converted = [a.astype(kind) for a in (x, n, p, n.astype("uint32")) for kind in kinds]
    chosen = lax.select_n(abs(n) % 3, x, *m.T[:2]), jnp.where(p, x, 0), jnp.where(p, 0, n), jnp.where(p, -0.0, x)
    return logic, converted, chosen, lax.bitcast_convert_type(tame(x).astype("float32"), "int32")


def shapes(x, m, n, i):
    moved = (
        m.T,
        m[::-1],
        m[1::2, ::-2],
        m.reshape(3, -1),
        m.ravel() * 2,
        lax.reshape(m, (m.size,), (1, 0)),
        m[None, :, None],
    )
    joined = (
        jnp.concatenate([x, (2 * m).ravel(), x[:0]]),
        jnp.stack([x, m[:, 1]], 1),
        jnp.tile(m, (2, 2)),
        jnp.repeat(n, 2),
    )
    padded = jnp.pad(m, ((1, 2), (0, 1))), lax.pad(m, x.sum(), [(3, -1, 2), (-1, 2, 1)]), jnp.pad(x[:0], 2)
    parted = jnp.split(m, [1], 1), jnp.unstack(m, axis=1), jnp.diagonal(m), jnp.tril(m), jnp.roll(x, i % 7)
    return moved, joined, padded, parted, x[:, None] - x, jnp.eye(3), np.arange(4.0), lax.stop_gradient(x), jnp.ones(2)


def reductions(x, m, n, i):
    t = tame(m)
    floats = x.sum(), t.prod(), m.max(), m.min(0), m.max(1), (t * t[::-1]).sum(0), (t * t[:, :1]).sum(), t.var(1).sum()
    others = n.sum(), n.prod(), n.max(), n.min(), (x > 0).all(), (m > 1).any(1), jnp.bitwise_xor.reduce(n), x.sum(())
    empty = m[:0].sum(0), m[:0].max(0, initial=-1), (x[:0] > 0).all(), m[:, :0] @ m[:0], jnp.cumsum(x[:0])
    running = jnp.cumsum(t, 0), jnp.cumprod(t, 1), lax.cummax(m, 0, reverse=True), lax.cummin(n), lax.cumlogsumexp(t)
    products = (
        t.T @ t,
        tame(x) @ t,
        jnp.einsum("ab,ac->acb", t, t),
        jnp.einsum("ab,ba->", t, t.T),
        n @ n,
        (m > 0).T @ (m < 1),
    )
    pairs = lax.reduce(
        (tame(x), n), (np.array(-9, x.dtype), np.int32(0)), lambda a, b: (lax.max(a[0], b[0]), a[1] | b[1]), [0]
    )
    return floats, others, empty, running, products, pairs


def extremes(x, m, n, i):
    places = x.argmax(), x.argmin(), m.argmax(0), m.argmin(1), n.argmax(), (x > 0).argmax(), jnp.nanargmin(x)
    ordered = (
        jnp.sort(x),
        jnp.argsort(x),
        jnp.sort(m, 0),
        jnp.argsort(m, 1, descending=True),
        jnp.sort(n),
        jnp.sort(x > 0),
    )
    others = jnp.lexsort((x, n % 2)), jnp.median(tame(x)), jnp.isnan(jnp.median(x)), jnp.searchsorted(jnp.sort(x), m)
    return places, ordered, others, lax.top_k(x, 1), lax.top_k(m, 2), lax.top_k(n, len(n)), jnp.sort(x[:0])


def lookups(x, m, n, i):
    table = np.arange(3.0 * len(x)).reshape(-1, 3)
    plain = (
        x[i],
        m[i],
        m[:, i],
        m[i, i],
        m[n],
        m[n, n[::-1]],
        jnp.asarray(table)[i],
        x[np.array([0, 0])],
        (2 * m).sum(1)[i],
    )
    filled = (
        x.at[n].get(mode="fill"),
        n.at[i].get(mode="fill", fill_value=7),
        x.at[n].get(mode="clip"),
        x[n.astype("uint8")],
    )
    windows = (
        lax.dynamic_slice(m, (i, i), (1, 2)),
        jnp.take_along_axis(m, n[:, None], 1),
        jax.vmap(lambda r, k: r[k])(m, n),
    )
    return plain, filled, windows, x[n[:0]], x[n][n], m.T.ravel()[i], jnp.asarray(table).sum(1)[i]


def updates(x, m, n, i):
    t, doubled = tame(x), 2 * x
    plain = x.at[i].set(1), m.at[i].add(1), m.at[:, i].set(x), m.at[i, i].mul(2), x.at[i].set(5, mode="clip")
    many = t.at[n].add(t), x.at[n].min(m[:, 0]), n.at[n].max(i), t.at[n].subtract(1), x.at[i].apply(jnp.negative)
    windows = lax.dynamic_update_slice(m, m[:1, 1:] * 2, (i, i)), jax.vmap(lambda r, k: r.at[k].set(0))(m, n)
    # These may change an array in place only once nothing needs its old entries.
    reused = doubled.at[i].set(0), doubled[::-1] + 1, (3 * m).at[i].set((3 * m)[0] + 1)
    return plain, many, windows, reused, jnp.bincount(abs(n), length=4), x.at[n[:0]].set(1)


def branches(x, m, n, i):
    def nested():
        return lax.cond(n[0] > 0, lambda: m.T[0], lambda: x.at[0].set(i))

    rare = lax.cond(i == 12345, lambda: x.sum(), lambda: x[0])
    several = lax.switch(i, [lambda: (x, i > 0), lambda: (-x, False), lambda: (nested(), True)])
    return rare, several, lax.cond(x[0] > 0, nested, lambda: jnp.zeros_like(x)), lax.cond(True, lambda: i, lambda: -i)


def loops(x, m, n, i):
    t, steps = tame(m), abs(i % 6)
    forward = lax.scan(lambda total, row: (total + row * t[0], (row.sum(), total)), jnp.zeros(3, t.dtype), t)
    backward = lax.scan(lambda total, k: (total * 3 + k, total), i, n, reverse=True)
    swapped = lax.fori_loop(0, steps, lambda k, c: (c[1].at[k].add(1), c[2], c[0][::-1]), tuple(t.T))
    twice = lax.fori_loop(0, 3, lambda k, c: (c[0] + c[1], c[0], c[0]), (n, n, n))
    counted = lax.while_loop(lambda c: c[0] < steps, lambda c: (c[0] + 1, c[1] + c[0]), (0, 0))
    batched = jax.vmap(lambda k: lax.while_loop(lambda c: c[0] < k % 5, lambda c: (c[0] + 2, c[1] * 2), (0, t[0])))(n)
    inner = lax.fori_loop(0, steps, lambda k, total: lax.fori_loop(0, k + n[0] % 2, lambda j, s: s + j * k, total), 0)
    never = lax.scan(lambda c, row: (c + 1, row), i, m[:0]), lax.while_loop(lambda c: False, lambda c: c + 1, x)
    return forward, backward, swapped, twice, counted, batched, inner, never, lax.associative_scan(jnp.add, n)


def derivatives(x, m, n, i):
    def loss(t):
        return jax.checkpoint(jax.nn.relu)(t[i % 2] @ t.T).sum() + jnp.sort(t[:, 0])[0] + jnp.cumsum(t[::2]).max()

    return jax.value_and_grad(loss)(tame(m) + np.arange(m.size).reshape(m.shape) / 97)


def random_draws(x, m, n, i):
    key, shapes = jax.random.fold_in(jax.random.key(n[0]), i), abs(tame(x)) + 0.2
    keys = jax.random.split(key, 3)
    exact = jax.random.bits(key, (2, 3)), jax.random.key_data(keys[i]), jax.random.randint(keys[0], (2,), 0, 10)
    real = jax.random.uniform(key), jax.random.normal(keys[1], x.shape), jax.random.beta(keys[2], shapes, 2.0)
    whole = (
        jax.random.categorical(key, tame(x)),
        jax.random.permutation(key, n),
        jax.random.binomial(key, 30, shapes / 4),
    )
    counts = jax.random.poisson(key, 3 * shapes) if jax.__version_info__ < (0, 11) else None  # later, it goes to XLA
    return exact, real, whole, counts, jax.random.uniform(jax.random.PRNGKey(i)), jax.random.gamma(key, shapes)


FUNCTIONS = float_arithmetic, special_functions, integer_arithmetic, flags_and_conversions, shapes, reductions
FUNCTIONS += extremes, lookups, updates, branches, loops, derivatives, random_draws
