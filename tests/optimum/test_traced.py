"""Problems as JAX values, and the gradient of the optimal rate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import BERNOULLI, FEATURES, GAUSSIAN, WIDE

import cajax as cx

pytestmark = pytest.mark.usefixtures("x64")


def rate(tolerance=1e-4, **given):
    return cx.optimal_allocation(cx.make_instance(**given), tolerance).rate


def test_the_gradient_in_the_means_of_kanarios():
    instance = cx.instances.kanarios()
    gradient = jax.grad(lambda means: cx.kernels.optimal_allocation(instance.problem, means).rate)(instance.theta)
    np.testing.assert_allclose(gradient, [0.2878, -0.2875, -0.0003], atol=1e-4)


def test_two_gaussians_have_a_closed_form_under_vmap_and_grad():
    def closed_form(means, costs, variances):
        return (means[0] - means[1]) ** 2 / (2 * jnp.sqrt(costs * variances).sum() ** 2)

    def solved(means, costs, variances):
        return rate(family="gaussian", means=means, costs=[costs[0], costs[1]], variances=variances)

    arguments = np.random.default_rng(0).uniform(0.1, 9, (3, 5, 2))
    got, expected = (jax.jit(jax.vmap(jax.value_and_grad(f, (0, 1, 2))))(*arguments) for f in (solved, closed_form))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3), got, expected)


SEEN = [[1, 0, 0], [0, 1, 1], [1, 1, 1], [2, -1, -1]]
CASES = {
    "linear": GAUSSIAN | FEATURES | {"variances": [1, 2, 0.5, 1]},
    "bernoulli-top-2": BERNOULLI | {"query": cx.TopM(2)},
    "more-features-than-arms": GAUSSIAN | {"features": [[1, 0, 2], [0, 1, 5]], "theta": [1, 1, 1], "costs": [1, 3]},
    "exponential": {"family": "exponential", "means": [1, 2, 4], "costs": [1, 3, 2], "query": cx.Threshold(3)},
} | WIDE


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow, pytest.mark.long] * (name != "linear")) for name in CASES]
)
def test_the_gradient_agrees_with_differences_of_the_rate(name):
    given = CASES[name]
    keys = [key for key in ("means", "theta", "costs", "variances", "features", "items") if key in given]
    numbers = {key: np.asarray(given[key], float) for key in keys}
    value, gradient = jax.jit(jax.value_and_grad(lambda numbers: rate(**given | numbers)))(numbers)
    value, gradient = jax.device_get((value, gradient))
    assert value == pytest.approx(rate(**given), rel=2e-4)
    for key, start in numbers.items():
        nudge = 1e-4 * np.random.default_rng(0).normal(size=start.shape)
        up, down = (rate(1e-10, **given | {key: start + sign * nudge}) for sign in (1, -1))
        size = np.abs(gradient[key] * nudge).sum()
        assert (gradient[key] * nudge).sum() == pytest.approx((up - down) / 2, abs=float(5e-3 * size + 1e-9 * value)), (
            key
        )


def test_traced_features_of_deficient_rank_give_the_concrete_rate():
    given = GAUSSIAN | {"theta": [1, 0.2, 0.1], "costs": [1, 2, 3, 4]}
    traced = jax.jit(lambda features: rate(**given, features=features))(np.array(SEEN, float))
    assert traced == pytest.approx(rate(**given, features=SEEN), rel=2e-4)


def test_what_is_concrete_is_still_checked():
    for mistake, words in [
        (lambda costs: rate(**GAUSSIAN, means=[1, 1], costs=costs), "tie"),
        (lambda costs: rate(**GAUSSIAN, means=[1, 2, 3], costs=costs), "2 entries for 3 arms"),
        (lambda means: rate(**GAUSSIAN, means=means, costs=[1, -1]), "positive"),
        (lambda means: cx.simulate(cx.make_instance(**GAUSSIAN, means=means)), "Learner"),
    ]:
        with pytest.raises(cx.InputError, match=words):
            jax.jit(mistake)(np.array([1.0, 2]))
