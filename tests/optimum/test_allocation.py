import jax
import numpy as np
import pytest

import cajax as cx
from cajax import instances


@pytest.mark.parametrize(
    ("instance", "rate"),
    [
        (instances.gk_mu1, 1 / 989.79),  # Kaufmann's code
        (instances.gk_mu2, 1 / 326.64),
        (instances.paper_f1, 0.1**2 / 8),  # Appendix F.1
        (instances.paper_f2, 5**4 / (2 * 11**2)),  # F.2's D_2, at its best on the last two arms
        # Two Gaussian arms: gap^2 / (2 (sum of sd * sqrt(cost))^2).
        (lambda: cx.make_instance("gaussian", means=[0, 3], variances=[4, 1], costs=[1e-4, 900]), 4.5 / 30.02**2),
        # Rank 1, and the cheap arm gives the most for the money.
        (lambda: cx.make_instance("gaussian", features=[[1, 0], [2, 0]], theta=[1, 7], variances=1, costs=[1, 5]), 0.5),
        # A threshold: 1 / sum(cost / KL to the level).
        (
            lambda: cx.make_instance("poisson", means=[0, 4], costs=[3, 1], query=cx.Threshold(2)),
            1 / (3 / 2 + 1 / (4 * np.log(2) - 2)),
        ),
    ],
)
def test_the_bounds_hold_the_known_rate(instance, rate):
    best = cx.optimal_allocation(instance())
    assert best.rate * (1 - 2e-5) <= rate <= best.rate_upper * (1 + 2e-5)
    assert best.rate_upper <= best.rate * 1.0001


def test_shares_agree_with_kanarios_et_al():
    best = cx.optimal_allocation(instances.kanarios())
    assert isinstance(best.pull_shares, np.ndarray) and best.pull_shares.dtype == np.float64
    np.testing.assert_allclose(best.pull_shares, [0.23, 0.72, 0.05], atol=0.01)


def test_it_jits_and_vmaps(x64):
    instance = cx.make_instance("gaussian", means=[1, 0], variances=1, costs=[1, 4])
    solve = jax.jit(jax.vmap(cx.kernels.optimal_allocation, (None, 0)))
    np.testing.assert_allclose(solve(instance.problem, np.array([[1.0, 0], [0, 3]])).rate, [1 / 18, 1 / 2], rtol=1e-4)
    assert jax.jit(cx.optimal_allocation)(instance).rate == pytest.approx(1 / 18, rel=1e-4)


def test_the_certificate_closes_on_badly_scaled_problems():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        features, costs = rng.normal(size=(12, 3)) * [1e-3, 1, 1e3], 10 ** rng.uniform(-3, 3, 12)
        theta = rng.normal(size=3) * [1e3, 1, 1e-3]
        instance = cx.make_instance(
            "gaussian", features=features, theta=theta, variances=1, costs=costs, query=cx.TopM(3)
        )
        best = cx.optimal_allocation(instance)
        assert 0 < best.rate <= best.rate_upper <= best.rate * 1.0001
