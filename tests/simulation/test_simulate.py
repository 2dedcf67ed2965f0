import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import cajax as cx
from cajax._numerics.randomness import Dice, replicate_keys
from cajax._simulation.engines.base import compilations


def gaussian(means=(1.0, 0.6, 0.0), variances=1, **problem):
    return cx.make_instance("gaussian", means=means, variances=variances, **problem)


def run(instance=None, rule=None, stop=None, **options):
    options = {"replicates": 60, "threads": 1} | options
    return cx.simulate(instance or gaussian(), rule or cx.PAN(), stop, **options)


def reference_pan(means, costs, replicate, delta):
    """Algorithm 1 with the heuristic stop, in plain NumPy, on the engine's random numbers."""
    words, arms = replicate_keys(0, np.array([replicate]))[:, 0], len(means)
    noise = jax.vmap(lambda n: (Dice(words, n).fork(0).uniform(), Dice(words, n).fork(1).normal()))
    counts, sums = np.zeros(arms), np.zeros(arms)
    for n, (uniform, normal) in enumerate(np.transpose(jax.jit(noise)(jnp.arange(5000)))):
        arm = n % arms
        if n >= arms:
            estimates = sums / counts
            leader = estimates.argmax()
            rates = (estimates[leader] - estimates) ** 2 / (2 / counts[leader] + 2 / counts)
            rates[leader] = np.inf
            if rates.min() > np.log((1 + np.log(n)) / delta):
                return counts
            if np.sqrt(n // arms) % 1:
                chances = np.isin(np.arange(arms), [leader, rates.argmin()]) / (counts * costs)
                arm = np.searchsorted(np.cumsum(chances), uniform * chances.sum())
        counts[arm] += 1
        sums[arm] += means[arm] + normal
    raise AssertionError("it never stopped")


def test_the_engine_stops_exactly_where_a_plain_loop_does(x64):
    means, costs = np.array([1.0, 0.6, 0.0]), np.array([1, 3, 0.5])
    runs = run(gaussian(means, costs=costs), stop=cx.GLRHeuristic(0.01), replicates=5)
    expected = np.array([reference_pan(means, costs, replicate, 0.01) for replicate in range(5)])
    np.testing.assert_array_equal(runs.counts, expected)
    np.testing.assert_array_equal(runs.budget, expected @ costs)


def test_a_replicate_is_the_same_in_any_company():
    whole = run(replicates=64).counts
    parts = [run(replicates=range(start, start + 16)).counts for start in range(0, 64, 16)]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    np.testing.assert_array_equal(run(replicates=700, threads=2).counts[:64], whole)
    assert (run(seed=1).counts != whole[:60]).any()


@pytest.mark.slow
@pytest.mark.long
def test_many_features_on_xla():
    """In a process of its own, since the fault that this guards against is a deadlock."""
    script = """
import numpy as np, cajax as cx
rng = np.random.default_rng(0)
instance = cx.make_instance("gaussian", features=rng.normal(size=(50, 40)), theta=rng.normal(size=40), variances=1)
assert cx.simulate(instance, cx.PAN(), cx.FixedBudget(), replicates=200, max_budget=300, engine="xla").correct.all()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)


def test_new_numbers_and_names_do_not_recompile():
    run()
    compiled = compilations()
    other = gaussian([0, 2, 5], [1, 2, 3], costs=[3, 2, 1], names=["a", "b", "c"])
    assert run(other, stop=cx.Mixture(0.2), seed=9, max_budget=500).summary().pull_shares[2] > 0.3
    assert compilations() == compiled


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_the_cap_is_reached_and_never_passed(precision):
    for cap, pulls in [(0.3, 3), (0.29, 2), (0.05, 0), (3000, 30_000)]:
        runs = run(gaussian(costs=0.1), stop=cx.FixedBudget(), max_budget=cap, precision=precision, replicates=8)
        assert (runs.pulls == pulls).all() and (runs.budget <= cap).all() and (runs.status == "stopped").all()


def test_an_unpulled_arm_is_not_the_answer():
    runs = run(gaussian([-30, -40, -50]), max_budget=2)
    assert (runs.answers == 0).all() and (runs.status == "censored").all()


def test_a_million_cheap_pulls_cost_what_they_should():
    runs = run(gaussian(costs=0.0003), stop=cx.FixedBudget(), max_budget=300, precision="float32", replicates=1)
    assert runs.pulls == 10**6 and f"{runs.budget[0]:.2f}" == "300.00"


def test_a_failed_replicate_spoils_no_other():
    class Fragile(cx.PAN):
        def propensities(self, view, dice):
            return jnp.where(view.means[0] > 1.6, jnp.nan, super().propensities(view, dice))

    runs, sound = run(rule=Fragile()), run()
    failed = runs.status == "failed"
    assert 0 < failed.mean() == runs.summary().failed_share < 0.5
    np.testing.assert_array_equal(runs.counts[~failed], sound.counts[~failed])


def test_the_rule_uses_estimated_costs_and_the_budget_true_ones():
    runs = run(gaussian([3.0, 0.0], costs=lambda theta: 1 + theta**2 / 3), stop=cx.FixedBudget(), max_budget=2e4)
    np.testing.assert_allclose(runs.budget, runs.counts @ [4, 1])
    assert runs.summary().pull_shares[0] == pytest.approx(1 / 3, abs=0.01)


def test_curves_are_the_state_at_each_checkpoint():
    instance = gaussian(costs=[1, 2, 3])
    runs = run(instance, cx.Uniform(), cx.FixedBudget(), max_budget=6000, checkpoints=[3, 33, 3000, 5000])
    np.testing.assert_array_equal(runs.curves.budget[0], [6, 66, 6000, np.nan])
    np.testing.assert_allclose(runs.curves.rate[:, :3], 0.4**2 / 4 / 6)
    np.testing.assert_allclose(runs.curves.pull_shares[:, :3], 1 / 3)
    expected = stats.norm.logsf(0.4 * np.sqrt(500))
    assert np.median(runs.curves.log_posterior_error[:, 2]) == pytest.approx(expected, rel=0.1)


def test_each_replicate_can_have_its_own_instance():
    random = cx.RandomInstance(gaussian().problem, theta=stats.norm(0, 2), costs=stats.loguniform(1, 50))
    runs = run(random, max_budget=1e4, seed=4, checkpoints=[6])
    assert stats.kstest(runs.costs.ravel(), stats.loguniform(1, 50).cdf).pvalue > 0.01
    for replicate in (0, 41):
        alone = run(random.instance(4, replicate), max_budget=1e4, seed=4, replicates=range(replicate, replicate + 1))
        np.testing.assert_array_equal(alone.counts[0], runs.counts[replicate])
        assert alone.correct[0] == runs.correct[replicate]


def test_fixed_blocks_stop_between_blocks_and_respect_the_cap():
    runs = run(block_size=50)
    assert (runs.pulls % 50 == 3).all() and runs.correct.all()
    capped = run(gaussian([1, 0.99, 0], costs=[1, 7, 2]), block_size=50, max_budget=1000)
    assert (capped.status == "censored").all() and (capped.budget <= 1000).all() and capped.budget.min() > 980


def test_growing_blocks_reach_the_end_of_the_counters():
    runs = run(gaussian([1, 1 - 1e-9, 0]), block_growth=0.05, max_budget=2**31 - 1, replicates=4)
    assert (runs.pulls == 2**31 - 1).all() and (runs.status == "censored").all()
    assert (runs.counts[:, 2] >= np.sqrt(2**31 / 3)).all()


def test_a_users_own_query_and_rule():
    class WorstArm(cx.Query):
        def answer(self, means, luck):
            return cx.kernels.argmax(-means, luck)

        def pitfalls(self, answer, means):
            arms = len(means)
            return cx.Overtake(challenger=answer, leader=np.arange(arms), valid=jnp.arange(arms) != answer)

    class Cheap(cx.Rule):
        power: float

        def propensities(self, view, dice):
            return view.costs**-self.power

    runs = run(gaussian(costs=[1, 1, 4], query=WorstArm()), Cheap(0.5))
    assert runs.rule == "Cheap(power=0.5)" and (runs.answers == 2).all()
    np.testing.assert_allclose(runs.summary().pull_shares, [0.4, 0.4, 0.2], atol=0.02)
