"""The two engines run the same round, and whatever one cannot take goes to the other."""

import os
import signal
import subprocess
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import BERNOULLI, FEATURES, FIDELITIES, GAUSSIAN, RULES, WIDE
from scipy import stats

import cajax as cx
from cajax._compiler.jaxprs import PARAMETERS

KINDS = WIDE | {
    "top-m": GAUSSIAN | {"means": np.linspace(3, 0, 40), "query": cx.TopM(5)},
    "ranking": GAUSSIAN | {"means": np.linspace(0, 20, 40), "query": cx.Ranking()},
    "threshold": {"family": "poisson", "means": [1, 4, 30], "query": cx.Threshold(3)},
    "exponential": {"family": "exponential", "means": [1, 1.5, 3], "costs": lambda theta: 1 + theta},
    "bernoulli-epsilon": BERNOULLI | {"query": cx.BestArm(0.05)},
    "bernoulli-all-good": BERNOULLI | {"query": cx.AllGood(0.15)},
    "linear-all-good": GAUSSIAN | FEATURES | {"query": cx.AllGood(0.8)},
    "log-link": FEATURES | {"family": "poisson", "link": "log"},
}
THREE = GAUSSIAN | {"means": [1, 0.6, 0], "costs": [1, 3, 2]}


def assert_engines_agree(instance, rule, stop=None, least=0.85, **options):
    """They round differently, so a near-tie may send a few replicates apart. Under `auto`, a note would be an error."""
    options = {"replicates": 30, "max_budget": 600} | options
    with warnings.catch_warnings(action="error"):
        ours, reference = (cx.simulate(instance, rule, stop, engine=name, **options) for name in ("auto", "xla"))
    assert (ours.settings["engine"], reference.settings["engine"]) == ("compiled", "xla")
    same = (ours.counts == reference.counts).all(1)
    is_random = isinstance(rule, cx.Race) or rule.defines("propensities")
    assert same.mean() >= least and len(np.unique(ours.counts, axis=0)) > is_random
    assert "failed" not in ours.status
    for field in ("status", "answers", "correct"):
        np.testing.assert_array_equal(getattr(ours, field)[same], getattr(reference, field)[same])


def unevenly_priced(given):
    """At round prices two arms are often exactly as good a buy, and then rounding chooses between them."""
    if callable(given.get("costs")):
        return cx.make_instance(**given)
    costs = cx.make_instance(**given).truth.costs
    return cx.make_instance(**given | {"costs": costs * np.random.default_rng(0).uniform(0.9, 1.1, len(costs))})


@pytest.mark.long
@pytest.mark.parametrize("name", KINDS)
def test_every_model_and_query(name):
    assert_engines_agree(unevenly_priced(KINDS[name]), cx.Recommended(0.1), cx.GLRHeuristic(0.1))


@pytest.mark.long
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_every_rule(rule):
    if isinstance(rule, cx.TrackAndStopPaper):
        rule = cx.TrackAndStopPaper(iterations=128)  # its targets often tie, and hundredths would be rounded apart
    linear = rule.name in ("lingape", "od-linbai", "od-linbai-fixed", "game", "ttts", "rage", "xy-adaptive")
    instance = unevenly_priced(GAUSSIAN | FEATURES if linear else THREE)
    assert_engines_agree(
        cx.make_instance(**FIDELITIES) if isinstance(rule, cx.MFGrad | cx.IISE) else instance, rule, cx.GLR(0.1)
    )


@pytest.mark.long
@pytest.mark.parametrize("name", ["bernoulli-epsilon", "threshold", "exponential", "unknown-variance", "transductive"])
def test_blocks(name):
    assert_engines_agree(cx.make_instance(**KINDS[name]), cx.PAN(), block_growth=0.2, max_budget=1e4)


@pytest.mark.long
def test_float32_random_instances_and_the_posterior_stop():
    random = cx.RandomInstance(cx.make_instance(**GAUSSIAN | FEATURES).problem, stats.norm(), stats.uniform(1, 2))
    assert_engines_agree(random, cx.PAN(), cx.PosteriorOracle(0.05), precision="float32")


class ByTheMedian(cx.Rule):
    """It pulls arm 0 if NaN sorts last and spoils a median, as in NumPy."""

    def select(self, view, state, dice):
        values = view.means.at[1].set(jnp.nan)
        return jnp.where(jnp.isnan(jnp.sort(values)[-1]) & jnp.isnan(jnp.median(values)), 0, 2), state


def test_nan_in_a_users_sort_stays_nan():
    runs = cx.simulate(cx.make_instance(**THREE), ByTheMedian(), cx.FixedBudget(), replicates=3, max_budget=16)
    assert runs.settings["engine"] == "compiled" and (runs.counts == [11, 1, 1]).all()


class Talkative(cx.Uniform):
    def select(self, view, state, dice):
        jax.debug.print("after {} pulls", view.pulls)
        return super().select(view, state, dice)


def test_what_the_compiler_lacks_runs_on_xla_with_one_note(capsys):
    arguments, options = (cx.make_instance(**THREE), Talkative(), cx.FixedBudget()), {"replicates": 2, "max_budget": 20}
    with pytest.warns(UserWarning, match="debug_") as notes:
        runs = cx.simulate(*arguments, **options)
    jax.effects_barrier()
    assert len(notes) == 1 and runs.summary().engine == "xla" and "after 5 pulls" in capsys.readouterr().out
    with pytest.raises(cx.InputError, match="debug_"):
        cx.simulate(*arguments, **options, engine="compiled")


class ByKey(cx.Rule):
    def select(self, view, state, dice):
        return jax.random.randint(jax.random.split(dice.key())[1], (), 0, 3, jnp.int32), state


@pytest.mark.slow
def test_both_engines_follow_a_change_of_jaxs_generator():
    def counts(engine, partitionable):
        with jax.threefry_partitionable(partitionable):
            instance = cx.make_instance(**THREE)
            return cx.simulate(instance, ByKey(), cx.FixedBudget(), replicates=4, max_budget=90, engine=engine).counts

    before, after = counts("compiled", True), counts("compiled", False)
    assert (before != after).any() and (after == counts("xla", False)).all()


def test_a_primitive_with_a_new_parameter_runs_on_xla_with_a_note(monkeypatch):
    class Fresh(cx.Rule):
        def propensities(self, view, dice):
            return jnp.cumprod(jnp.full(3, 0.5))

    monkeypatch.setitem(PARAMETERS, "cumprod", {"axis"})  # as if JAX had added `reverse` since
    with pytest.warns(cx.Note, match="cumprod with its parameter reverse"):
        runs = cx.simulate(cx.make_instance(**THREE), Fresh(), cx.FixedBudget(), replicates=2, max_budget=20)
    assert runs.settings["engine"] == "xla"


def test_the_command_says_which_engine_ran(cli):
    arguments = "simulate", "kanarios", "--rule", "uniform", "--replicates", 8, "--json", "--engine"
    ours, reference = (cli(*arguments, engine).json["results"][0] for engine in ("auto", "XLA"))
    assert (ours["engine"], reference["engine"]) == ("compiled", "xla")
    assert ours["mean_budget"] == reference["mean_budget"]
    assert "did you mean 'compiled'" in cli(*arguments, "compile").err


@pytest.mark.long
def test_a_large_problem_is_the_same_in_narrow_and_wide_lanes():
    instance = cx.make_instance("gaussian", means=np.linspace(1, 0, 5000), variances=1)
    few, many = (cx.simulate(instance, replicates=n, max_budget=5200, threads=1).counts for n in (2, 20))
    np.testing.assert_array_equal(few, many[:2])


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["compiled", "xla"])
@pytest.mark.long
def test_ctrl_c_ends_a_run_that_would_take_hours(engine):
    script = f"""
import cajax as cx
run = cx.instances.kanarios(), cx.PAN(), cx.FixedBudget()
for budget in (10, 2e7):
    cx.simulate(*run, replicates=2000, max_budget=budget, engine="{engine}")
    print("compiled", flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.5)
            os.kill(process.pid, signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
