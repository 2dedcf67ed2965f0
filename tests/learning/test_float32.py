"""Rounding never passes for evidence."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cajax as cx

FAR = {
    "linear": {"features": [[1, 0.5], [1, 1], [1, 0]], "theta": [1e6, 1]},
    "1e7": {"means": 1e7 + np.array([0, 1, -1])},
    "1e5": {"means": 1e5 + np.array([0, 0.1, -1])},
}


@pytest.mark.parametrize("name", FAR)
def test_a_simulation_far_from_zero_gives_the_result_of_float64_and_says_why(name):
    instance = cx.make_instance("gaussian", variances=1, **FAR[name])
    with pytest.warns(cx.Note, match="so far from zero"):
        runs = cx.simulate(instance, stop=cx.GLR(), replicates=32, precision="float32")
    assert runs.correct.all() and runs.settings["precision"] == "float64"
    np.testing.assert_array_equal(runs.counts, cx.simulate(instance, stop=cx.GLR(), replicates=32).counts)


def test_means_within_a_hundred_standard_deviations_stay_in_float32():
    with warnings.catch_warnings(action="error"):
        runs = cx.simulate(cx.make_instance("gaussian", means=[1000, 990], variances=100), precision="float32")
    assert runs.settings["precision"] == "float32" and runs.correct.all()


@pytest.mark.parametrize("name", ["linear", "1e7"])
def test_a_learner_far_from_zero_does_not_stop_and_says_why(name):
    instance = cx.make_instance("gaussian", variances=1, **FAR[name])
    learner, means = cx.Learner(instance.problem, cx.Uniform(), cx.GLR()), jnp.asarray(instance.truth.means)

    def step(state, key):
        arm, state = learner.ask(state, key)
        return learner.tell(state, arm, means[arm] + jax.random.normal(key)), None

    state, _ = jax.lax.scan(step, learner.init(), jax.random.split(jax.random.key(0), 3000))
    assert not jax.jit(learner.stopped)(state)
    with pytest.raises(cx.InputError, match="so far from zero"):
        learner.stopped(state)


@pytest.mark.slow
def test_a_loop_of_ones_own_in_float32_leaves_later_runs_in_float64():
    """While a trace holds a NumPy array as float32, JAX gives that again for the same array."""
    instance, pool = cx.instances.kanarios(), cx.make_instance("bounded", scores=[[1, 1, 0], [0, 0, 1]])
    kept = [
        jax.make_jaxpr(lambda x: x * instance.problem.prices)(1.0),
        cx.Learner(pool.problem).init(jax.random.key(0)),
    ]
    assert cx.simulate(pool, replicates=2).correct.all()
    options = {"replicates": 2, "max_budget": 5, "engine": "xla"}
    assert cx.simulate(instance, cx.Uniform(), cx.FixedBudget(), **options).settings["precision"] == "float64" and kept
