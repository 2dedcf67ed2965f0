import decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

import cajax as cx
from cajax._numerics.linalg import inverse, pivots
from cajax._numerics.randomness import Dice, replicate_keys, threefry
from cajax._numerics.select import apportion, argmax, draw, ranks
from cajax._numerics.special import log_normal_tails
from cajax._problem.tally import Tally
from cajax._simulation.steps import Balance

pytestmark = pytest.mark.usefixtures("x64")


def many(function, size=100_000):
    return np.asarray(
        jax.jit(jax.vmap(lambda w: function(Dice(w, jnp.int32(3))), 1))(replicate_keys(7, np.arange(size)))
    )


def test_bernoulli_kl_is_not_clamped():
    got = jax.jit(cx.Bernoulli().kl)(np.array([0, 1, 0, 0.5]), np.array([0.002, 0.25, 0, 0]))
    np.testing.assert_allclose(got, [0.0020020027, 1.3862944, 0, np.inf], rtol=1e-7)


def test_kl_of_close_means_survives_float32():
    got = jax.jit(cx.Bernoulli().kl)(np.float32(0.5), np.float32(0.5001))
    assert got.dtype == np.float32 and got == pytest.approx(2e-8, rel=0.01)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 2e-14), (np.float32, 5e-6)])
def test_kl_agrees_with_fifty_digits(dtype, tolerance):
    rng = np.random.default_rng(0)
    p = np.exp(rng.uniform(-12, 0, 400)).astype(dtype)
    q = np.minimum(p * np.exp(rng.normal(size=400) * 10 ** rng.uniform(-4, 0.7, 400)), 0.999).astype(dtype)
    formulas = {
        cx.Bernoulli: lambda p, q: p * (p / q).ln() + (1 - p) * ((1 - p) / (1 - q)).ln(),
        cx.Poisson: lambda p, q: p * (p / q).ln() - p + q,
        cx.Exponential: lambda p, q: p / q - 1 - (p / q).ln(),
    }
    with decimal.localcontext(prec=50):
        for family, formula in formulas.items():
            exact = [float(formula(*map(decimal.Decimal, pair))) for pair in zip(p.tolist(), q.tolist(), strict=True)]
            np.testing.assert_allclose(jax.jit(family().kl)(p, q), exact, rtol=tolerance)


def test_normal_tails_agree_with_scipy():
    z = np.random.default_rng(0).normal(size=(300, 3)) + np.linspace(-6, 60, 300)[:, None]
    expected = special.logsumexp(special.log_ndtr(-z), axis=1)
    np.testing.assert_allclose(jax.jit(jax.vmap(log_normal_tails))(z), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("size", [1, 4, 15, 150])
def test_inverse(size):
    root = np.random.default_rng(size).normal(size=(size, 2 * size))
    np.testing.assert_allclose(jax.jit(inverse)(root @ root.T), np.linalg.inv(root @ root.T), atol=1e-12)


def test_the_generator_is_jax_s_threefry():
    key, counter = np.random.default_rng(0).integers(2**32, size=(2, 2, 1), dtype=np.uint32)
    np.testing.assert_array_equal(np.ravel(threefry(*key, *counter)), threefry_2x32(key.ravel(), counter.ravel()))


def test_forks_are_independent():
    draws = many(
        lambda dice: jnp.array([d.uniform() for d in (dice, dice.fork(0), dice.fork(1), dice.fork(0).fork(0))])
    )
    assert np.abs(np.corrcoef(draws.T) - np.eye(4)).max() < 0.02


@pytest.mark.parametrize(
    ("family", "mean", "law"),
    [
        (cx.Gaussian(), -2.0, lambda n: stats.norm(-2 * n, np.sqrt(3 * n))),
        (cx.Bernoulli(), 0.3, lambda n: stats.binom(n, 0.3)),
        (cx.Poisson(), 3.5, lambda n: stats.poisson(3.5 * n)),
        (cx.Exponential(), 2.0, lambda n: stats.gamma(n, scale=2)),
    ],
    ids=["gaussian", "bernoulli", "poisson", "exponential"],
)
def test_rewards_and_their_sums_follow_their_laws(family, mean, law):
    counts = np.array([0, 1, 4, 30, 10**8])

    def sample(dice):
        sums = family.draw_sums(counts, jnp.full(5, mean), jnp.full(5, 3.0), dice)
        return jnp.append(sums, family.draw(jnp.asarray(mean), jnp.asarray(3.0), dice.fork(0)))

    none, *draws = many(sample).T
    assert not none.any()
    for count, values in zip([*counts[1:], 1], draws, strict=True):
        points = law(count).ppf(np.linspace(0.001, 0.999, 40))
        assert np.abs((values[:, None] <= points).mean(0) - law(count).cdf(points)).max() < 0.01


@pytest.mark.parametrize("size", [5, 70])
def test_ties_are_broken_evenly(size):
    values = jnp.zeros(size).at[jnp.array([0, 1, 2, 4])].set(1.0)
    chosen = many(lambda dice: jnp.array([argmax(values, dice.bits()), ranks(values, dice.bits()).argmin()]))
    for column in chosen.T:
        np.testing.assert_allclose(np.bincount(column) / len(column), [0.25, 0.25, 0.25, 0, 0.25], atol=0.01)


def test_a_nan_is_never_hidden():
    values = jnp.array([1.0, jnp.nan, 2.0])
    assert argmax(values) == 3 and draw(values, 0.5) == -1 and draw(jnp.zeros(3), 0.5) == -1


@pytest.mark.parametrize("size", [3, 8, 75])
def test_draws_and_splits_follow_the_weights(size):
    weights = np.random.default_rng(0).random(size) * (np.arange(size) % 3 != 2)
    uniforms, shares = (np.arange(20_000) + 0.5) / 20_000, weights / weights.sum()
    drawn = jax.jit(jax.vmap(draw, (None, 0)))(weights, uniforms)
    np.testing.assert_allclose(np.bincount(drawn, minlength=size) / 20_000, shares, atol=1e-4)
    splits = np.asarray(jax.jit(jax.vmap(apportion, (None, None, 0)))(17, weights, uniforms))
    assert (splits.sum(1) == 17).all() and (np.abs(splits - 17 * shares) < 1).all()
    np.testing.assert_allclose(splits.mean(0), 17 * shares, atol=1e-3)


def test_a_float32_tally_loses_neither_counts_nor_rewards():
    tally = Tally.of(np.array([2**24], np.int32), np.array([2.0**26], np.float32))
    for _ in range(1000):
        tally = tally.add(1, np.float32(0.25)).settle()
    assert tally.counts == 2**24 + 1000 and float(tally.settled[0]) + float(tally.recent[0]) == 2**26 + 250


def test_a_float32_balance_does_not_swallow_small_costs():
    start = Balance(jnp.float32(1e4), jnp.float32(0))
    end = jax.lax.fori_loop(0, 4000, lambda _, balance: balance.pay(jnp.float32(3e-4)), start)
    assert end.left == pytest.approx(1e4 - 1.2, abs=2e-3)


@pytest.mark.parametrize("size", [1, 4, 13])
def test_pivots_are_the_squared_diagonal_of_the_cholesky_factor(size):
    root = np.random.default_rng(size).normal(size=(size, 2 * size))
    matrix = root @ root.T
    np.testing.assert_allclose(pivots(jnp.asarray(matrix)), np.diag(np.linalg.cholesky(matrix)) ** 2, rtol=1e-4)
