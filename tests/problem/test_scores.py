"""Scores from 0 to 1 that vary less than coins."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cajax as cx


def test_a_simulation_draws_them_from_the_beta_law_of_that_mean_and_variance():
    means = jnp.array([0.65, 0.5, 0.3])
    model = cx.make_instance("bounded", means=means, variances=[0.01, 0.25, 0]).problem.model
    keys = jax.random.split(jax.random.key(0), 2000)
    draws = jax.jit(jax.vmap(jax.vmap(lambda arm, key: model.draw(means, arm, cx.Dice.of(key)), (None, 0)), (0, None)))
    beta, coin, constant = np.asarray(draws(jnp.arange(3), keys))
    assert stats.kstest(beta, stats.beta(0.65 * 21.75, 0.35 * 21.75).cdf).pvalue > 0.01
    assert set(coin) == {0, 1} and np.allclose(constant, 0.3)


def test_a_variance_that_no_score_can_have_is_refused():
    with pytest.raises(cx.InputError, match=r"variances\[1\] must be at most mean"):
        cx.make_instance("bounded", means=[0.5, 0.9], variances=0.1)


@pytest.mark.filterwarnings("ignore::cajax.Note")
def test_pilot_data_gives_the_means_and_the_variances():
    rewards = {"steady": [0.6, 0.7, 0.8], "wild": [0, 0.9], "once": [0.2]}
    rows = [(name, reward, 1) for name, each in rewards.items() for reward in each]
    instance = cx.load_instance(pd.DataFrame(rows, columns=["name", "reward", "cost"]))
    np.testing.assert_allclose(instance.theta, [0.7, 0.45, 0.2])
    np.testing.assert_allclose(instance.problem.model.arguments()["variances"], [0.01, 0.45 * 0.55, 0.2 * 0.8])


@pytest.mark.slow
def test_the_noisier_arm_gets_more_of_the_pulls_also_in_blocks():
    instance = cx.make_instance("bounded", means=[0.5, 0.48], variances=[0.002, 0.08])
    single, blocks = (cx.simulate(instance, replicates=64, block_growth=growth) for growth in (None, 0.01))
    assert single.counts[:, 1].mean() > 1.8 * single.counts[:, 0].mean()
    assert blocks.pulls.mean() == pytest.approx(single.pulls.mean(), rel=0.2)


def test_a_live_experiment_decides_sooner_and_keeps_the_squares_in_its_file(tmp_path):
    rng, means = np.random.default_rng(0), np.array([0.65, 0.7])
    cx.Experiment(
        cx.Problem("bounded", arms=2), 1800, tmp_path / "live.db", delta=0.05, rule=cx.Recommended(0.05)
    ).close()
    for _ in range(18):  # GLR takes about 9,000 trials
        with cx.Experiment.open(tmp_path / "live.db") as experiment:
            if trials := experiment.ask(100):
                mean = means[[trial.arm for trial in trials]]
                weight = mean * (1 - mean) / 0.01 - 1
                rewards = rng.beta(mean * weight, (1 - mean) * weight)
                experiment.tell_table(pd.DataFrame({"trial": [trial.number for trial in trials], "reward": rewards}))
            status = experiment.status()
    assert (status.answer, status.proven, status.stop) == ("1", True, "mixture")
