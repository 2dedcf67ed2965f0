"""With no option set, an experiment is right though results come late, go missing, have heavy tails or drift."""

import numpy as np
import pandas as pd
import pytest

import cajax as cx
from cajax._experiment.intake.results import Result

RULES = pytest.mark.parametrize("rule", [None, cx.Recommended(0.05)], ids=["race", "rule"])


def arms(names="ab", budget=1e5, seed=0, delta=0.05, family="bounded", problem=None, **options):
    problem = cx.Problem(family, arms=len(names), names=list(names), **problem or {})
    return cx.Experiment(problem, budget, delta=delta, seed=seed, **options)


def tell(experiment, results):
    """Pairs of a trial and its reward, with None for a failure. It is `tell_table`, without the time to read one."""
    experiment._settle([Result(trial.number, reward, None) for trial, reward in results])


def play(experiment, measure, batch=200):
    while trials := experiment.ask(batch):
        tell(experiment, [(trial, measure(trial)) for trial in trials])
    return experiment.status()


@RULES
def test_successes_that_arrive_late_do_not_mislead(rule):
    for seed in range(4):
        experiment, rng, late = arms(seed=seed, rule=rule), np.random.default_rng(seed), [[], [], []]
        while trials := experiment.ask(50):
            results = [(trial, float(rng.random() < {"a": 0.5, "b": 0.4}[trial.name])) for trial in trials]
            late.append([each for each in results if each[0].name == "a" and each[1]])
            tell(experiment, [each for each in results if each not in late[-1]] + late.pop(0))
        assert (experiment.verdict, experiment.status().answer) == ("decided", "a")


@pytest.mark.parametrize(
    "options", [{}, {"rule": cx.Recommended(0.05)}, {"problem": {"questions": 8000}}], ids=["race", "rule", "pool"]
)
def test_bad_answers_that_go_missing_do_not_make_a_winner_and_scoring_them_decides(options):
    experiment, rng = arms(budget=16_000, **options), np.random.default_rng(0)

    def measure(trial):
        draw = rng.random()
        return None if trial.name == "a" and draw > 0.92 else float(draw < {"a": 0.79, "b": 0.82}[trial.name])

    status = play(experiment, measure, 400)
    assert status.verdict == "inconclusive" and "trials of a (" in status.warnings[0] and "set-failures" in str(status)
    assert status.arms["low"]["a"] < 0.79 < status.arms["high"]["a"]
    assert status.differences["low"].item() < 0 < status.differences["high"].item()
    experiment.set_failures(0)
    assert (experiment.status().answer, experiment.verdict) == (
        "b",
        "decided",
    ) and "scores 0" in experiment.status().claim


@RULES
def test_a_few_failures_and_a_lost_trial_neither_block_nor_bias(rule):
    experiment, rng = arms("abc", rule=rule), np.random.default_rng(0)
    lost = experiment.ask(4)[3]
    tell(experiment, [(trial, 0.5) for trial in experiment.pending()[:3]])
    status = play(
        experiment, lambda trial: None if rng.random() < 0.01 else float(rng.random() < 0.3 + 0.2 * trial.arm), 50
    )
    assert (status.answer, status.proven, status.warnings, experiment.pending()) == ("c", True, [], [lost])


def test_failures_that_have_no_worst_withhold_a_verdict_until_they_are_said_to_be_random():
    experiment, rng = arms(family="gaussian", problem={"variances": 1}), np.random.default_rng(0)
    status = play(experiment, lambda trial: None if trial.number == 5 else trial.arm + rng.normal(), 10)
    assert status.verdict == "inconclusive" and status.spent < 200 and "stand in the way" in str(status)
    experiment.set_failures("random")
    assert experiment.status().proven and "failures are random" in experiment.status().claim


@pytest.mark.parametrize("how", ["withdraw", "cancel"])
def test_trials_that_count_for_nothing_are_made_up_for_so_the_odds_stay(how):
    experiment = arms(failures="random")
    trials = experiment.ask(60)
    for trial in (gone := [trial for trial in trials if trial.name == "b"][:12:2]):
        getattr(experiment, how)(trial)
    tell(experiment, [(trial, 0.5) for trial in trials if trial not in gone])
    assert [trial.name for trial in experiment.ask(6)] == ["b"] * 6
    assert experiment.status().spent == 60 - 6 * (how == "withdraw")


def test_one_batch_with_random_failures_decides_once_they_are_said_to_be_so():
    experiment, rng = arms(budget=1000), np.random.default_rng(0)
    status = play(experiment, lambda t: None if rng.random() < 0.3 else float(rng.random() < 0.4 + 0.2 * t.arm), 1000)
    experiment.set_failures("random")
    assert (status.verdict, experiment.verdict, experiment.status().answer) == ("inconclusive", "decided", "b")


@pytest.mark.parametrize(
    "options", [{}, {"rule": cx.Recommended(0.05)}, {"problem": {"questions": 3000}}], ids=["race", "rule", "pool"]
)
def test_many_trials_that_are_never_told_do_not_stall_it(options):
    experiment, rng = arms(budget=3000, **options), np.random.default_rng(0)
    while trials := experiment.ask(100):
        tell(experiment, [(trial, 0.1 + 0.8 * trial.arm) for trial in trials if rng.random() > 0.15])
    assert experiment.status().answer == "b" and experiment.verdict == "decided" and experiment.status().spent < 600


def test_two_copies_of_a_model_are_not_decided_and_it_says_who_leads():
    for seed in range(5):
        scores = 1.0 * (np.random.default_rng(seed).random((2, 200)) < 0.6)
        status = play(
            arms(seed=seed, problem={"questions": 200}), lambda trial, own=scores: own[trial.arm, trial.question]
        )
        lead, first = np.ptp(scores.mean(1)), scores.mean(1).argmax()
        assert (status.verdict, status.scope) == ("inconclusive", "population")
        assert f"On these 200 questions, {'ab'[first]} leads {'ba'[first]} by {lead:.3g}." in status.claim


def test_revenue_needs_a_range_and_is_then_right(cli, tmp_path):
    (tmp_path / "pilot.csv").write_text("name,reward\n" + "a,0\nb,0\nb,5\na,0\na,900\n")
    for command in (("plan", "--out", tmp_path), ("experiment", "new", tmp_path / "e.db")):
        refusal = cli(*command, tmp_path / "pilot.csv", "--budget", 1e5)
        assert refusal.status == 2 and "--reward-range" in refusal.err and "--cap" in refusal.err
    with pytest.raises(cx.InputError, match="--cap"):
        cx.Experiment(tmp_path / "pilot.csv", 1, reward_range=(0, 200))
    for seed in range(2):
        rng, pay = np.random.default_rng(seed), {"a": (0.005, 900), "b": (0.1, 5)}
        with pytest.warns(cx.Note, match="no column of costs"):
            experiment = cx.Experiment(
                tmp_path / "pilot.csv", 2e5, reward_range=(0, 200), cap=True, delta=0.05, seed=seed
            )
        status = play(
            experiment, lambda t, rng=rng, pay=pay: pay[t.name][1] * float(rng.random() < pay[t.name][0]), 2000
        )
        assert (status.answer, status.proven) == ("a", True) and "capped to the range from 0 to 200" in status.claim
        assert status.arms["low"]["a"] < 1 < status.arms["high"]["a"] < 3 and experiment.export()["reward"].max() == 900


def test_a_rise_in_all_the_means_misleads_neither_the_verdict_nor_the_differences():
    for seed in range(4):
        rng, means = np.random.default_rng(seed), np.array([0.1, 0.1, 0.13, 0.1])
        status = play(
            arms("abcd", seed=seed),
            lambda t, rng=rng, means=means: float(rng.random() < means[t.arm] + 0.3 * (t.number > 1000)),
            500,
        )
        assert (status.answer, status.proven) == ("c", True)
        assert (status.differences["low"] < -0.03).all() and (status.differences["high"] > -0.03).all()


DAYS = pd.DataFrame(
    {"name": list("ABAB"), "period": ["Mon", "Mon", "Tue", "Tue"], "trials": [90_000, 10_000, 10_000, 90_000]}
)
DAYS["successes"] = (DAYS["trials"] * [0.2, 0.22, 0.05, 0.06]).round().astype(int)


@pytest.mark.parametrize(
    "tables", [[DAYS], [DAYS[:2].drop(columns="period"), DAYS[2:].drop(columns="period")]], ids=["column", "two-tables"]
)
def test_recorded_results_are_compared_within_their_periods(tables):
    experiment = arms("AB", family="bernoulli")
    assert sum(map(experiment.record, tables)) == 200_000
    status = experiment.status()
    assert (status.answer, status.proven) == ("B", True) and "go by the differences" in status.warnings[0]
    assert status.differences["difference"].item() == pytest.approx(-0.015, abs=1e-4)
    assert status.arms["mean"].tolist() == pytest.approx([0.185, 0.076])


@pytest.mark.parametrize("times", [["1", "2", "2"], ["2026-01-01 09:30", "2026-01-02T10:15", "2026-01-02 23:59:01"]])
def test_an_arm_that_was_launched_late_is_compared_only_from_then(times):
    table = pd.DataFrame(
        {"name": list("AAB"), "date": times, "trials": [30_000, 8000, 8000], "successes": [6000, 400, 640]}
    )
    experiment = arms("AB", family="bernoulli")
    with pytest.warns(cx.Note, match="30,000 of these results are in periods with just one arm"):
        experiment.record(table)
    assert (experiment.status().answer, experiment.verdict) == ("B", "decided")


def test_a_table_that_is_sorted_by_reward_is_no_evidence_of_a_difference():
    table = pd.DataFrame({"name": ["a"] * 600 + ["b"] * 600, "reward": [1] * 300 + [0] * 600 + [1] * 300})
    experiment = arms()
    experiment.record(table)
    assert experiment.verdict == "running" and experiment.export()[["name", "reward"]].equals(
        table.astype({"reward": float})
    )


def test_a_first_large_batch_can_decide_rare_events():
    experiment, rng = arms("abc", family="bernoulli", budget=30_000), np.random.default_rng(0)
    assert play(experiment, lambda trial: float(rng.random() < [0.01, 0.011, 0.022][trial.arm]), 30_000).proven


def test_a_race_has_a_fresh_seed_and_is_the_default_only_for_scores_and_coins():
    coins, normal = cx.Problem("bernoulli", arms=2), cx.Problem("gaussian", arms=2, variances=1)
    assert len({cx.Experiment(coins, 1).seed for _ in range(3)}) == 3 and cx.Experiment(normal, 1).seed == 0
    others = {"rule": cx.PAN()}, {"stop": cx.GLR()}
    assert [cx.Experiment(coins, 1, **each).status().stop for each in ({}, *others)] == ["race", "mixture", "glr"]
    assert cx.Experiment(cx.Problem("bernoulli", arms=3, query=cx.Ranking()), 1).status().stop == "mixture"


def test_a_race_takes_new_arms_and_gives_back_those_that_a_retired_one_beat():
    rng, means = np.random.default_rng(1), {"a": 0.2, "b": 0.5, "c": 0.7, "d": 0.95}
    experiment = arms("abc", problem={"costs": [0, 1, 2]})

    def answer():
        status = play(experiment, lambda trial: float(rng.random() < means[trial.name]), 20)
        return status.proven and status.answer

    assert answer() == "c" and "drift together" in experiment.status().claim
    experiment.add("d", 1)
    assert experiment.status().contenders == ["c", "d"] and answer() == "d"
    for retired, left in ("dc", "cb"):
        experiment.retire(retired)
        assert answer() == left


def adversary(seed):
    """It wants a to be decided at a tie. From all that has happened it moves both means, and holds back or fails
    whichever results hurt, even after it has seen later ones.
    """
    experiment, rng, held, level = arms(budget=400, seed=seed, delta=0.2), np.random.default_rng(seed), [], 0.5
    while trials := experiment.ask(int(rng.choice([5, 20, 60]))):
        shown = []
        for trial in trials:
            reward = float(rng.random() < level)
            hurts = (trial.name == "a") != reward
            (held if hurts and rng.random() < [0, 0.1, 1][seed % 3] else shown).append((trial, reward))
            level = 0.9 if trial.name == "b" and seed % 2 else 0.2 if rng.random() < 0.1 else level
        tell(experiment, shown)
        if seed % 5 < 3:
            tell(experiment, [(trial, None if seed % 5 else reward) for trial, reward in held])
            held = []
    return experiment.verdict == "decided" and experiment.status().answer == "a"


@pytest.mark.slow
@pytest.mark.parametrize("runs", [90, pytest.param(2000, marks=pytest.mark.long)])
def test_an_adversary_cannot_get_a_tie_decided_its_way_more_often_than_delta(runs):
    assert np.mean(list(map(adversary, range(runs)))) <= 0.2


@pytest.mark.long
@pytest.mark.parametrize("family", ["bounded", "gaussian"])
def test_the_intervals_cover_under_drift(family):
    misses, widths, lifts = 0, [], np.array([0.05, 0, 0.03])
    for seed in range(100):
        rng, options = np.random.default_rng(seed), {"variances": 0.2} if family == "gaussian" else {}
        experiment = arms("abc", 1500, seed, 0.1, family, options | {"query": cx.BeatsControl(1, 0.04)}, rule=cx.Race())

        def measure(trial, rng=rng):
            mean = 0.5 + lifts[trial.arm] + 0.3 * np.sin(trial.number / 200)
            return float(rng.random() < mean) if family == "bounded" else rng.normal(mean, 0.2**0.5)

        found = play(experiment, measure, 100).differences
        misses += not pd.Series(lifts[[0, 2]], found.index).between(found["low"], found["high"]).all()
        widths.append((found["high"] - found["low"]).min())
    assert misses <= 10 and np.mean(widths) < 0.3


def test_a_pools_missing_scores_count_for_the_arm_when_it_is_said_to_be_behind():
    status = play(
        arms(problem={"questions": 600}),
        lambda trial: 0.6 if trial.name == "a" else None if trial.question % 4 == 0 else 0.55,
    )
    assert status.verdict == "inconclusive"


SIMPSON = pd.DataFrame({"Tag": list("MMTT"), "name": list("ABAB"), "trials": [9000, 1000, 1000, 9000]})
SIMPSON["successes"] = [4500, 600, 100, 1800]


@pytest.mark.parametrize("by_result", [False, True])
def test_a_column_that_may_hold_periods_is_never_passed_over(by_result):
    table = SIMPSON
    if by_result:
        table = SIMPSON.loc[SIMPSON.index.repeat(SIMPSON["trials"])]
        rewards = table.groupby(level=0).cumcount().to_numpy() < table["successes"].to_numpy()
        table = table[["Tag", "name"]].assign(reward=rewards)
    experiment = arms("AB", family="bernoulli")
    with pytest.raises(cx.InputError, match="--period-column 'Tag'"):
        experiment.record(table)
    assert experiment.record(table, period_column="Tag") == 20_000 and experiment.status().answer == "B"


def test_other_columns_do_not_stand_in_the_way_and_totals_are_refused():
    even = SIMPSON.assign(trials=5000, about=["old", "new"] * 2)
    assert arms("AB", family="bernoulli").record(even) == 20_000
    with pytest.raises(cx.InputError, match=r"summary.*row 3"):
        arms("AB", family="bernoulli").record(even.assign(day=["Mon", "Mon", "Total", "Total"]))
