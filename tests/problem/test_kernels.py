import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import cajax as cx
from cajax import kernels
from cajax._learning.rules.tracking import forced_counts

pytestmark = pytest.mark.usefixtures("x64")


@jax.jit
def probabilities(problem, theta, counts):
    return kernels.ids_probabilities(problem, theta, counts, kernels.detect(problem, theta, counts))


def test_importing_changes_no_setting_and_starts_no_device():
    script = (
        "import jax; before = dict(jax.config.values); import cajax; from jax._src import xla_bridge;"
        "assert all(jax.config.values[key] == value for key, value in before.items());"
        "assert not xla_bridge.backends_are_initialized()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_glr_at_the_edge_of_the_family():
    got = jax.jit(kernels.glr)(cx.Problem("bernoulli", arms=2), np.array([0.0, 1.0]), np.array([12, 4]))
    assert got == pytest.approx(8.9973623, abs=1e-7)


@pytest.mark.parametrize("mean", [0.5, 0.0, 1.0])
def test_ids_takes_its_limit_at_a_tie(mean):
    problem = cx.Problem("bernoulli", arms=2, costs=[1, 4])
    np.testing.assert_allclose(probabilities(problem, np.full(2, mean), np.array([6, 6])), [0.8, 0.2])


def test_an_unpulled_arm_comes_next_and_prevents_a_stop():
    problem, theta, counts = cx.Problem("gaussian", arms=3, variances=1), np.array([-3.0, -4, 0]), np.array([5, 5, 0])
    assert kernels.glr(problem, theta, counts) == 0
    np.testing.assert_array_equal(probabilities(problem, theta, counts), [0, 0, 1])


def test_identical_features_give_no_nan():
    problem = cx.Problem("gaussian", features=[[1, 0], [1, 0], [0, 1]], variances=1)
    np.testing.assert_allclose(probabilities(problem, np.array([1.0, 0]), np.array([1, 1, 2])), [0.25, 0.25, 0.5])


def test_a_key_breaks_ties_evenly():
    problem, keys = cx.Problem("bernoulli", arms=3), jax.random.split(jax.random.key(0), 6000)
    found = jax.jit(jax.vmap(lambda key: kernels.detect(problem, jnp.array([0.9, 0.2, 0.2]), jnp.ones(3), key)))(keys)
    np.testing.assert_allclose(np.bincount(found.challenger) / 6000, [0, 0.5, 0.5], atol=0.03)


def test_log_posterior_error_far_in_the_tail():
    problem = cx.Problem("gaussian", arms=2, variances=1)
    assert jax.jit(kernels.log_posterior_error)(problem, np.array([40.0, 0]), np.array([2, 2])) == pytest.approx(
        -804.608442, abs=1e-6
    )


@pytest.mark.parametrize("answer", [0, 1])
def test_linear_posterior_error_against_numpy(answer):
    rng = np.random.default_rng(1)
    features, variances, counts = rng.normal(size=(4, 2)), rng.random(4) + 0.5, rng.integers(20, 60, 4)
    features[:2], theta = [[3, 0], [2.9, 0.3]], np.array([1.0, 0.0])
    covariance = np.linalg.inv(features.T * (counts / variances) @ features + 7 * np.eye(2))
    gaps = np.delete(features[answer] - features, answer, 0)
    expected = stats.norm.sf(gaps @ theta / np.sqrt(((gaps @ covariance) * gaps).sum(1))).sum()
    problem = cx.Problem("gaussian", features=features, variances=variances, ridge=7)
    assert jax.jit(kernels.log_posterior_error)(problem, theta, counts, answer) == pytest.approx(np.log(expected))


def test_f1_uniform_rate_has_its_closed_form():
    instance = cx.instances.paper_f1(arms=10)
    rates = jax.jit(kernels.rates)(instance.problem, instance.theta, np.full(10, 0.1))
    assert rates[1] == pytest.approx(0.1**2 / 2 * (1 + 0.25 * 8) / (10 * (2 + 0.25 * 8)))
    assert rates[2] == pytest.approx((1 + 0.25 * 8) / 20)


@pytest.mark.parametrize("arms", [1, 6, 51])
def test_the_forced_schedule_is_exact(arms):
    roots = np.array([4096, 5793, math.isqrt((2**31 - 1) // arms)])
    pulls = np.r_[np.arange(3000), (roots[:, None] ** 2 * arms + np.arange(-2, 3)).ravel(), 2**31 - 1]
    pulls = pulls[pulls < 2**31].astype(np.int32)
    expected = np.array([n % arms if math.isqrt(n // arms) ** 2 == n // arms else -1 for n in pulls.tolist()])
    np.testing.assert_array_equal(jax.jit(kernels.forced_arm, static_argnums=1)(pulls, arms), expected)
    totals = jax.jit(jax.vmap(lambda n: forced_counts(n, arms)))(pulls[1:3000])
    np.testing.assert_array_equal(totals, np.cumsum(expected[:2999, None] == np.arange(arms), 0))


def test_share_maps():
    np.testing.assert_allclose(kernels.spend_shares([0.5, 0.5], [1, 3]), [0.25, 0.75])
    np.testing.assert_allclose(kernels.pull_shares([0.25, 0.75], [1, 3]), [0.5, 0.5])


def test_kernels_follow_the_callers_precision_and_never_multiply_in_tf32():
    instance = cx.instances.paper_hard()
    with jax.enable_x64(False):
        traced = jax.make_jaxpr(probabilities)(instance.problem, instance.theta, np.ones(6))
    assert traced.out_avals[0].dtype == np.float32
    assert str(traced).count("dot_general") == str(traced).count("precision=(Precision.HIGHEST, Precision.HIGHEST)") > 0


def test_costs_may_depend_on_theta():
    problem = cx.Problem("gaussian", arms=2, variances=1, costs=lambda theta: 1 + theta**2)
    np.testing.assert_allclose(probabilities(problem, np.array([0.0, 2.0]), np.ones(2)), [5 / 6, 1 / 6])
