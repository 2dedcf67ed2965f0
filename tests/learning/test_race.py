"""The race on independent arms: its bets against exact expectations, its errors, and what it saves."""

import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cajax as cx
from cajax._compiler.host import on_host
from cajax._learning.procedures import procedure_for
from cajax._learning.procedures.duels import Side, duel_logs


def expected_returns(family, counts, truths, guesses, variances, margin):
    """For each gap, over all that the two arms' sums can be."""
    if family.name == "gaussian":
        nodes, masses = np.polynomial.hermite_e.hermegauss(180)
        laws = [
            (m + nodes * np.sqrt(v / n), masses / masses.sum())
            for n, m, v in zip(counts, truths, variances, strict=True)
        ]
    else:
        laws = [
            (np.arange(n + 1) / n, stats.binom.pmf(np.arange(n + 1), n, m)) for n, m in zip(counts, truths, strict=True)
        ]
    (highs, first), (lows, second) = laws
    means = highs[:, None, None], lows[None, :, None]
    sides = (Side(*map(jnp.asarray, each)) for each in zip(counts, means, guesses, variances, strict=True))
    return np.einsum("h,l,hlg->g", first, second, np.exp(duel_logs(family, *sides, jnp.asarray(margin))))


@pytest.mark.parametrize("margin", [0.0, 0.1, -0.15])
def test_a_duel_is_fair_at_best_whatever_the_level_and_the_guess(margin, x64):
    for level, guesses in itertools.product((0.16, 0.5, 0.88), ((0.5, 0.5), (0.02, 0.3), (0.99, 0.99))):
        truths = level + margin, level
        coins = expected_returns(cx.Bernoulli(), (7, 2), truths, guesses, (1.0, 1.0), margin)
        assert 0.999 < coins.max() <= 1 + 1e-12
        normal = expected_returns(cx.Gaussian(), (3, 1), truths, guesses, (0.5, 2.0), margin)
        np.testing.assert_allclose(normal, 1, rtol=1e-6)
        assert (
            expected_returns(
                cx.Bernoulli(), (7, 2), (level + margin + 0.02, level), (0.5, 0.5), (1.0, 1.0), margin
            ).max()
            > 1
        )


def wrong_stops(instance, delta, budget, world=None, rule=None):
    runs = cx.simulate(instance, rule or cx.Race(), cx.Mixture(delta), replicates=1500, max_budget=budget, world=world)
    assert (runs.status != "failed").all()
    return np.mean((runs.status == "stopped") & ~runs.correct)


NEAR_TIES = {
    "best": (cx.make_instance("gaussian", means=[0, 1e-6], variances=[1, 3], costs=[1, 9]), 0.2),
    "epsilon": (
        cx.make_instance("bernoulli", means=[0.3, 0.3, 0.2, 0.2 - 1e-6], query=cx.BestArm(0.1 - 2e-6, direction="min")),
        0.2,
    ),
    "control": (cx.make_instance("bernoulli", means=[0.4] + [0.449999] * 5, query=cx.BeatsControl(0, 0.05)), 0.5),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", NEAR_TIES)
def test_it_errs_under_delta_at_near_ties(case):
    instance, delta = NEAR_TIES[case]
    assert wrong_stops(instance, delta, 6000) <= delta
    assert cx.Experiment(instance.problem, 1, rule=cx.Race(), delta=delta).status().threshold == pytest.approx(
        np.log({"best": 1, "epsilon": 2, "control": 5}[case] / delta)
    )


class Tides(cx.World):
    """All the means rise and fall together, by far more than they differ."""

    def reward(self, means, arm, pulls, dice):
        return means[arm] + 3 * jnp.sin(pulls / 300) + dice.normal()


@pytest.mark.slow
def test_it_stays_right_under_common_drift_which_fools_the_defaults():
    instance = cx.make_instance("gaussian", means=[0.15, 0, -0.05], variances=1, costs=[9, 1, 1])
    assert wrong_stops(instance, 0.05, 1e5, Tides()) <= 0.05
    assert wrong_stops(instance, 0.05, 1e5, Tides(), cx.Recommended(0.05)) > 0.07
    assert (cx.simulate(instance, cx.Race(), replicates=50, world=Tides()).status == "stopped").all()


@pytest.mark.long
def test_it_spends_less_than_the_defaults_in_blocks_too():
    instance = cx.make_instance("bernoulli", means=[0.5, 0.4, 0.35, 0.3, 0.1], costs=[5, 1, 20, 2, 8])
    default, race, blocks = (
        cx.simulate(instance, *rule, replicates=300, **options)
        for rule, options in (((), {}), ([cx.Race()], {}), ([cx.Race()], {"block_growth": 0.01}))
    )
    assert race.correct.mean() >= 0.99 and race.budget.mean() < 0.85 * default.budget.mean()
    assert np.median(blocks.budget) == pytest.approx(np.median(race.budget), rel=0.2)
    assert (race.rule, race.settings["stop"]["name"]) == ("race", "race")


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["max", "min"])
@pytest.mark.parametrize(
    "query",
    [lambda way: cx.BestArm(0.1, direction=way), lambda way: cx.BeatsControl(2, -0.1, direction=way)],
    ids=["epsilon", "control"],
)
@pytest.mark.long
def test_it_decides_rightly_either_way(query, direction):
    instance = cx.make_instance("bounded", means=[0.8, 0.8, 0.5, 0.2, 0.2], variances=0.05, query=query(direction))
    runs = cx.simulate(instance, cx.Race(), cx.GLR(0.01), replicates=100)
    assert (runs.status == "stopped").all() and runs.correct.mean() >= 0.99


def test_a_new_hub_inherits_the_old_ones_losses_and_no_gain():
    race = procedure_for(cx.Problem("bernoulli", arms=3, query=cx.BestArm(0.1)), cx.Race(), cx.Mixture())

    @on_host
    def after_a_fall(race):
        rounds = race.init().bets
        logs = rounds.logs.at[1].set(jnp.array([0.0, 3, -2])[:, None])
        return race.with_hub(rounds._replace(lifts=jnp.array([0, 0.2, 0]), logs=logs))

    rounds = after_a_fall(race)
    assert rounds.hub == 1
    np.testing.assert_allclose(rounds.logs[1, :, 0], [0, 0, -2], atol=1e-12)


def live(path=None, seed=0):
    return cx.Experiment(
        cx.Problem("bernoulli", arms=3, names=list("abc")), 1e5, path, rule=cx.Race(), delta=0.1, seed=seed
    )


def test_late_results_count_in_the_order_asked_even_if_the_good_ones_come_first():
    prompt, late, rng = live(), live(), np.random.default_rng(0)
    trials = prompt.ask(300)
    assert late.ask(300) == trials and len({tuple(t.name for t in trials[i : i + 10]) for i in range(10, 100, 10)}) > 5
    results = pd.DataFrame({"trial": [t.number for t in trials], "name": [t.name for t in trials]})
    results["reward"] = 1 * (rng.random(300) < results["name"].map({"a": 0.5, "b": 0.55, "c": 0.5}))
    flatters_a = (results["name"] == "a") == (results["reward"] == 1)
    prompt.tell_table(results)
    late.tell_table(results[flatters_a])
    assert late.status().verdict == "running" and late.status().evidence < 1
    late.tell_table(results[~flatters_a])
    assert late.status().to_dict() == prompt.status().to_dict()


def test_a_rounds_plan_is_kept_whenever_the_earlier_results_come():
    def third_round(told_after):
        experiment = live()
        earlier, trials = experiment.ask(20), experiment.ask(told_after)
        experiment.cancel(earlier.pop())
        for trial in earlier:
            experiment.tell(trial, trial.name != "c")
        return trials + experiment.ask(10)[: 10 - told_after]

    assert third_round(1) == third_round(6) == third_round(10)


def test_a_trial_that_never_returns_does_not_let_a_run_spend_in_vain():
    experiment, means = live(), {"a": 0, "b": 1, "c": 0}
    lost = next(trial for trial in experiment.ask(3) if trial.name == "c")
    for trial in set(experiment.pending()) - {lost}:
        experiment.tell(trial, means[trial.name])
    with pytest.warns(cx.Note, match="pauses"):
        assert experiment.run(means.get, resume=False).spent < 110
    experiment.retire("c")
    assert (experiment.status().answer, experiment.verdict) == ("b", "decided")


def test_a_live_race_is_the_same_after_reopening_and_takes_changes(tmp_path):
    rng, means = np.random.default_rng(1), {"a": 0.2, "b": 0.5, "c": 0.7, "d": 0.95}

    def measure(name):
        return None if rng.random() < 0.02 else rng.random() < means[name]

    with live(tmp_path / "e.db") as experiment:
        first = experiment.run(measure)
        assert (first.answer, first.proven, first.stop) == ("c", True, "race") and "drift together" in first.claim
        experiment.add("d")
        assert experiment.verdict == "running" and experiment.run(measure).answer == "d"
        experiment.retire("d")
        status = experiment.run(measure)
        with pytest.raises(cx.InputError, match="same round"):
            experiment.record(pd.DataFrame({"name": ["a"], "reward": [1]}))
    with cx.Experiment.open(tmp_path / "e.db") as experiment:
        assert status.answer == "c" and experiment.status().to_dict() == status.to_dict()


@pytest.mark.parametrize(
    ("problem", "rule", "stop", "words"),
    [
        ({"family": "poisson"}, cx.Race(), None, "gaussian, bernoulli or bounded"),
        ({"family": "gaussian", "estimate_variances": True}, cx.Race(), None, "known variances"),
        ({"family": "bernoulli", "query": cx.TopM(2)}, cx.Race(), None, "best-arm"),
        ({"family": "bernoulli", "shape": "increasing"}, cx.Race(), None, "independent arms"),
        ({"family": "bernoulli"}, cx.Race(), cx.PosteriorOracle(0.1), "a test of its own"),
        ({"family": "bernoulli"}, cx.CostBlind(cx.Race()), None, "cannot be wrapped"),
    ],
)
def test_what_it_cannot_do_is_refused(problem, rule, stop, words):
    with pytest.raises(cx.InputError, match=words):
        cx.Experiment(cx.Problem(arms=3, **problem), 10, rule=rule, stop=stop).ask(5)


@pytest.mark.long
def test_a_plan_says_when_the_race_is_cheaper():
    coins = cx.plan(
        cx.make_instance("bernoulli", means=[0.5, 0.4, 0.35, 0.3, 0.1], costs=[5, 1, 20, 2, 8]), replicates=100
    )
    assert (
        "--rule race" in " ".join(str(coins).split())
        and coins.to_dict()["race"]["median_cost"] < coins.to_dict()["median_cost"]
    )
