"""An experiment on a pool, and one in which budgets change, arms fail and results are mistyped."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import cajax as cx
from cajax._problem.pool import question_orders

POOL = cx.instances.made_up_pool()
SCORES, NAMES = POOL.recorded.scores, POOL.problem.names
MEANS = {"a": 0.2, "b": 0.8, "c": 0.5}


def score(name, question):
    return SCORES[NAMES.index(name), question]


def three(budget=1000, path=None, rule=None, **problem):
    problem = cx.Problem("bounded", arms=3, names=list(MEANS), **problem, scope=problem.get("questions") and "pool")
    return cx.Experiment(problem, budget, path, delta=0.05, seed=0, rule=rule)


def test_a_live_pool_is_the_replay_of_its_seed_and_repeats_no_question():
    experiment = cx.Experiment(POOL.problem, 1000, delta=0.05, seed=4)
    status, replay = experiment.run(score), cx.simulate(POOL, stop=cx.Mixture(0.05), replicates=1, seed=4)
    assert status.arms["done"].tolist() == replay.counts[0].tolist()
    assert (status.answer, status.proven) == (NAMES[replay.answers[0]], True)
    asked = experiment.export().groupby("name")["question"].agg(list)
    longest = max(asked, key=len)
    assert len(set(longest)) == len(longest) and all(each == longest[: len(each)] for each in asked)
    assert ((status.arms["low"] <= POOL.theta) & (status.arms["high"] >= POOL.theta)).all()


def test_each_pool_has_a_fresh_order_which_its_file_keeps_unless_a_seed_is_given(cli, tmp_path):
    def order(experiment):
        with experiment:
            return tuple(trial.question for trial in experiment.ask(80) if trial.arm == 0)

    (tmp_path / "arms.csv").write_text("name,cost\na,1\nb,1\n")
    for file in ("a.db", "b.db"):
        cli("experiment", "new", tmp_path / file, tmp_path / "arms.csv", "--budget", 99, "--questions", 400)
    first, second = (cx.Experiment.open(tmp_path / file) for file in ("a.db", "b.db"))
    seeded, fresh = (cx.Experiment(first.problem, 99, seed=seed) for seed in (first.seed, None))
    orders = list(map(order, [first, seeded, second, fresh, cx.Experiment(first.problem, 99)]))
    assert orders[0] == orders[1] and len(set(orders)) == 4


def test_late_trials_and_random_failures_in_two_processes_change_only_the_spend(tmp_path):
    """Good results come first, which would mislead a test that took them as they came."""
    rng, waiting = np.random.default_rng(0), []
    with (
        cx.Experiment(POOL.problem, 1000, tmp_path / "e.db", delta=0.05, seed=4, failures="random") as one,
        cx.Experiment.open(tmp_path / "e.db") as other,
    ):
        while one.verdict != "decided":
            waiting = sorted(waiting + one.ask(40), key=lambda trial: -score(trial.name, trial.question))
            rewards = ["failed" if rng.random() < 0.05 else score(trial.name, trial.question) for trial in waiting[:35]]
            other.tell_table(pd.DataFrame({"trial": [trial.number for trial in waiting[:35]], "reward": rewards}))
            waiting = waiting[35:]
        status, done = one.status(), one.export().query("status == 'done'")
    replay = cx.simulate(POOL, stop=cx.Mixture(0.05), replicates=1, seed=4)
    assert status.answer == NAMES[replay.answers[0]] and (status.arms["done"] >= replay.counts[0]).all()
    assert not done.duplicated(["name", "question"]).any() and status.arms["cancelled"].sum() > 10


def test_a_batch_runs_furthest_ahead_on_cheap_arms_and_ends_with_the_pool():
    experiment = three(1e5, costs=[1, 4, 100], questions=[f"q{i}" for i in range(50)])
    ahead = np.bincount([trial.arm for trial in experiment.ask(50)])
    np.testing.assert_allclose(ahead, 50 * np.array([1, 1 / 2, 1 / 10]) / 1.6, atol=1)  # against the root of the price
    assert len(experiment.ask(1000)) == 100 and experiment.ask() == []
    assert experiment.run(lambda name, question: 0.5).verdict == "decided"


def test_run_calls_in_parallel_and_takes_up_what_a_kill_left_pending(tmp_path):
    meeting, calls = threading.Barrier(4, timeout=60), []

    def measure(name, question):
        calls.append((name, question))
        if len(calls) <= 4:
            meeting.wait()
        return score(name, question)

    with cx.Experiment(POOL.problem, 1000, tmp_path / "e.db", delta=0.05, seed=0) as killed:
        left = killed.ask(6)
    with cx.Experiment.open(tmp_path / "e.db") as experiment, ThreadPoolExecutor(4) as executor:
        status = experiment.run(measure, executor=executor)
        assert status.answer == NAMES[POOL.answer] and experiment.pending() == []
    assert set(calls[:9]) >= {(trial.name, trial.question) for trial in left} and len(set(calls)) == len(calls)


def test_a_question_that_fails_or_hangs_does_not_block_a_pool():
    bad = question_orders(0, np.zeros(1), 200)[2, 0]
    failing, hanging = three(questions=200), three(questions=200)
    status = failing.run(lambda name, question: None if (name, question) == ("c", bad) else MEANS[name], batch=16)
    assert (status.answer, status.proven, status.arms["cancelled"].sum()) == ("b", True, 1) and status.spent < 160
    while trials := hanging.ask(16):
        for trial in trials:
            if (trial.name, trial.question) != ("c", bad):
                hanging.tell(trial, MEANS[trial.name])
    assert (hanging.status().answer, hanging.verdict, len(hanging.pending())) == ("b", "decided", 1)


def test_only_trials_that_were_begun_can_fail():
    experiment = three()
    with pytest.raises(ZeroDivisionError):
        experiment.run(lambda name: 1 / 0, batch=30)
    assert experiment.status().arms["cancelled"].sum() == 1 and len(experiment.ask(16)) == 16
    experiment = three(300)
    with pytest.raises(cx.InputError, match="20 times"):
        experiment.run(lambda name: None if name == "a" else 0.5, batch=300)
    assert experiment.status().arms["spent"]["a"] == 20


def test_more_budget_and_earlier_results_carry_an_experiment_on(tmp_path):
    pilot = pd.DataFrame({"name": list(MEANS) * 10, "reward": list(MEANS.values()) * 10, "cost": 1})
    with three(20, tmp_path / "e.db") as experiment:
        assert experiment.run(MEANS.get).verdict == "inconclusive"
        assert experiment.record(pilot[:20]) == 20
        with pytest.warns(cx.Note, match="recorded before"):
            assert (experiment.record(pilot), experiment.record(pilot[::-1])) == (10, 0)
        with pytest.raises(cx.InputError, match="counted twice"):
            experiment.record(experiment.export())
        with pytest.raises(cx.InputError, match="at least the 20"):
            experiment.set_budget(19)
        experiment.set_budget(500)
    with cx.Experiment.open(tmp_path / "e.db") as experiment:
        status = experiment.run(MEANS.get)
    assert (status.answer, status.budget, status.arms["done"].sum()) == ("b", 500, status.spent + 30)


def coins(seed, size=36):
    rewards = np.random.default_rng(seed).integers(0, 2, 2 * size)
    return pd.DataFrame({"name": ["a"] * size + ["b"] * size, "reward": rewards})


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: pd.concat([table[:36], table[:1], table[36:]]),
        lambda table: pd.concat([table[:1], table]),
        lambda table: table.drop(20),
        lambda table: table.assign(reward=table["reward"].mask(table.index == 50, 0.5)),
    ],
    ids=["a row within", "a row on top", "a row deleted", "a typo mended"],
)
def test_an_edited_table_is_not_counted_twice_and_other_tables_are_counted(edit):
    experiment = three()
    assert [experiment.record(coins(seed)) for seed in range(3)] == [72] * 3
    edited = edit(coins(1)).reset_index(drop=True)
    with pytest.raises(cx.InputError, match="recorded before"):
        experiment.record(edited)
    assert len(experiment.export()) == 216 and experiment.record(edited, new=True) == len(edited)


@pytest.mark.parametrize("rule", [None, cx.Recommended()], ids=["race", "rule"])
@pytest.mark.parametrize("third", [[], [1]], ids=["untried", "lucky"])
@pytest.mark.parametrize(("direction", "out"), [("max", "b"), ("min", "a")])
def test_an_arm_far_behind_is_out_whatever_is_known_of_a_third(third, direction, out, rule):
    experiment, third = (
        three(rule=rule, query=cx.BestArm(direction=direction)),
        [x == (direction == "max") for x in third],
    )
    rewards = [i % 4 > 0 for i in range(1000)] + [i % 5 == 0 for i in range(1000)] + third
    experiment.record(pd.DataFrame({"name": ["a"] * 1000 + ["b"] * 1000 + ["c"] * len(third), "reward": rewards}))
    status = experiment.status()
    assert set(status.contenders) == set(MEANS) - {out}
    assert status.threshold is None or status.evidence < status.threshold


def test_a_pool_does_not_ask_for_what_is_recorded():
    experiment = cx.Experiment(POOL.problem, 1000, delta=0.05, seed=0)
    known = pd.DataFrame({"name": NAMES[5], "question": range(0, 400, 2), "reward": SCORES[5, ::2]})
    assert experiment.record(known) == 200 and experiment.record(known[:7]) == 0
    with pytest.raises(cx.InputError, match="conflicts"):
        experiment.record(pd.concat([known.assign(name=NAMES[0]), known.assign(reward=0.5)]))
    status, fresh = experiment.run(score), cx.Experiment(POOL.problem, 1000, delta=0.05, seed=0).run(score)
    assert (experiment.export().query(f"name == '{NAMES[5]}' and not recorded")["question"] % 2 == 1).all()
    assert status.arms["done"].drop(NAMES[5]).tolist() == fresh.arms["done"].drop(NAMES[5]).tolist()


@pytest.mark.parametrize("questions", [None, 300], ids=["plain", "pool"])
def test_an_arm_that_always_fails_is_backed_off_from_and_can_be_retired(questions):
    experiment = three(questions=questions)
    for _ in range(150):
        (trial,) = experiment.ask()
        experiment.cancel(trial) if trial.name == "b" else experiment.tell(trial, MEANS[trial.name])
    status = experiment.status()
    assert status.arms["cancelled"]["b"] < 20 and "b has failed" in str(status) and status.verdict == "running"
    experiment.retire("b")
    status = experiment.status()
    assert (status.verdict, status.answer, status.arms["state"]["b"], status.warnings) == (
        "decided",
        "c",
        "retired",
        [],
    )
    with pytest.raises(cx.InputError, match="'a' cannot be retired"):
        experiment.retire("a")
    assert experiment.changes() == [{"change": "retire", "name": "b"}]


def test_retiring_a_pools_winner_brings_back_the_arms_that_it_beat():
    experiment = three(questions=200)
    assert experiment.run(lambda name, question: {"a": 0.2, "b": 1, "c": 0.3}[name]).answer == "b"
    experiment.retire("b")
    assert experiment.status().contenders == ["a", "c"]
    assert experiment.run(lambda name, question: {"a": 0.2, "c": 0.3}[name]).answer == "c"


def test_a_mistyped_result_is_amended_and_the_old_one_kept(cli, tmp_path):
    file = tmp_path / "e.db"
    with cx.Experiment(cx.Problem("gaussian", arms=2, variances=1), 100, file) as experiment:
        for trial, reward in zip(experiment.ask(2), (950, 10), strict=True):
            experiment.tell(trial, reward)
        assert experiment.status().verdict == "decided"
        assert cli("experiment", "amend", file, 1, 9.5, "--json").json == {"amended": 1, "verdict": "running"}
        assert experiment.status().arms["mean"].tolist() == [9.5, 10]
        assert experiment.export().loc[0, ["reward", "amended_from"]].tolist() == [9.5, 950]
        assert cli("experiment", "amend", file, 2, "failed", "--json").json["amended"] == 2
        assert experiment.export()["status"].tolist() == ["done", "cancelled"]


def test_a_cancelled_trial_that_is_amended_is_still_one_failure(tmp_path):
    with three(path=tmp_path / "e.db", questions=20) as experiment:
        experiment.cancel(trial := experiment.ask()[0])
        for cost in (0.5, 0.25):
            experiment.amend(trial, None, cost)
        with cx.Experiment.open(tmp_path / "e.db") as reopened:
            assert experiment.status().to_dict() == reopened.status().to_dict() and "(1 of 1)" in str(reopened.status())


def test_ids_with_spaces_come_back_from_an_export(cli, tmp_path):
    ids = [" q1", "q2 ", "\tq3", "q\N{NO-BREAK SPACE}4", "a b", "a  b"]
    with three(path=tmp_path / "e.db", questions=ids) as first:
        first.run(lambda name, question: ids.index(question) / 8)
        cli("experiment", "export", tmp_path / "e.db", "--out", tmp_path / "trials.csv")
        second = three(questions=ids)
        assert second.record(tmp_path / "trials.csv") == 18
        pd.testing.assert_frame_equal(*(each.export()[["name", "question", "reward"]] for each in (first, second)))


@pytest.mark.slow
def test_ask_writes_utf_8_whatever_the_code_page(tmp_path):
    cx.Experiment(cx.Problem("bounded", arms=2, names=["模型", "模型 b"]), 9, tmp_path / "e.db").close()
    command = sys.executable, "-m", "cajax", "experiment", "ask", tmp_path / "e.db"
    assert "模型".encode() in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})


def test_amending_a_pool_runs_its_race_again():
    experiment = three(questions=1)
    assert experiment.run(lambda name, question: MEANS[name]).answer == "b"
    experiment.amend(2, 0.1)
    assert (experiment.status().verdict, experiment.status().answer) == ("decided", "c")


def test_scores_are_told_and_shown_on_their_range_and_rounding_past_an_end_counts_as_that_end():
    status = three(reward_range=(1, 5)).run({"a": 1, "b": np.nextafter(np.float32(5), 6), "c": 2}.get)
    assert status.answer == "b" and status.arms["mean"].tolist() == [1, 5, 2] and status.arms["high"]["b"] == 5
    with pytest.raises(cx.InputError, match="from 1 to 5"):
        three(reward_range=(1, 5)).run(lambda name: 0.5)


def test_a_column_of_questions_is_checked_or_noted():
    plain, pool = three(), three(questions=["x", "y"])
    results = pd.DataFrame({"trial": [1], "question": "z", "reward": "PASS"})
    assert plain.ask()[0].question is None and pool.ask()[0].question in "xy"
    with pytest.warns(cx.Note, match="no pool"):
        assert plain.tell_table(results) == 1
    with pytest.raises(cx.InputError, match="not on question 'z'"):
        pool.tell_table(results)


def test_intervals_are_where_the_deviation_bound_is_reached():
    experiment = three(rule=cx.Recommended())
    experiment.record(pd.DataFrame({"name": ["a"] * 40 + ["b"] * 10, "reward": [0.25] * 40 + [1] * 10}))
    arms, level = experiment.status().arms, np.log(3 / 0.05) + np.log(4 * 50) / 2
    high = optimize.brentq(lambda q: 40 * stats.entropy([0.25, 0.75], [q, 1 - q]) - level, 0.25, 0.999)
    np.testing.assert_allclose(
        arms[["low", "high"]].to_numpy().ravel()[1:], [high, np.exp(-level / 10), 1, 0, 1], rtol=1e-5
    )


@pytest.mark.long
def test_a_run_cut_short_by_a_near_tie_has_ruled_out_the_clear_losers():
    rng, means = np.random.default_rng(0), np.array([0.744, 0.742, 0.5, 0.4, 0.3, 0.21])
    experiment = cx.Experiment(cx.Problem("bounded", arms=6), 4000, delta=0.05, seed=0)
    while trials := experiment.ask(50):
        rewards = rng.random(len(trials)) < means[[trial.arm for trial in trials]]
        experiment.tell_table(pd.DataFrame({"trial": [trial.number for trial in trials], "reward": rewards}))
    assert experiment.status().arms["state"].tolist() == ["in contention"] * 2 + ["decided"] * 4


def test_the_commands_run_a_pool(cli, tmp_path):
    file, arms, pilot = tmp_path / "e.db", tmp_path / "arms.csv", tmp_path / "pilot.csv"
    arms.write_text("name,cost\na,1\nb,1\nc,1\n")
    pilot.write_text("name,question,reward\na,0,PASS\na,1,PASS\nb,0,FAIL\nb,1,PASS\n")
    (tmp_path / "ids.csv").write_text("question\n0\n1\n")
    assert (
        cli(
            "experiment", "new", file, arms, "--budget", 1, "--scope", "pool", "--questions", tmp_path / "ids.csv"
        ).status
        == 0
    )
    assert cli("experiment", "record", file, pilot, "--json").json == {"recorded": 4, "verdict": "running"}
    assert cli("experiment", "set-budget", file, 5).status == 0
    assert sorted(trial["question"] for trial in cli("experiment", "ask", file, 9, "--json").json["trials"]) == [0, 1]
    assert cli("experiment", "ask", file, "--pending").out.startswith("trial,name,question,price,cost,reward")
    assert cli("experiment", "retire", file, "c", "--json").json == {"retired": "c", "verdict": "decided"}


def test_format_1_is_read_as_it_is_and_migrated_whole_by_the_first_change(tmp_path):
    file = shutil.copy(Path(__file__).parents[1] / "data" / "experiment-format-1.sqlite", tmp_path)

    def version():
        with contextlib.closing(sqlite3.connect(file)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]

    with cx.Experiment.open(file) as experiment:
        trials, status = experiment.export(), experiment.status().to_dict()
        assert version() == 1 and experiment._journal.database._one("PRAGMA synchronous") == 3  # EXTRA
        assert experiment._journal.database._one("PRAGMA fullfsync") == 1
        experiment.set_budget(200)
        assert version() == 4 and experiment.status().to_dict() == status | {"budget": 200}
        pd.testing.assert_frame_equal(experiment.export(), trials)
