"""Live experiments."""

import contextlib
import io
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import margins
from scipy import stats

import cajax as cx

NAMES = ["=1+1", "$x_$", "a'); --"]
FIXTURE = Path(__file__).parents[1] / "data" / "experiment-format-1.sqlite"


def scores(costs=(0.2, 0.2, 0.2)):
    return cx.Problem("bounded", arms=3, names=NAMES, costs=list(costs))


def reward(trial):
    return (0.3 * trial.arm + 0.37 * np.sin(trial.number) ** 2) % 1


def step(experiment, trials):
    for _ in range(trials):
        (trial,) = experiment.ask()
        experiment.tell(trial, reward(trial))


@pytest.mark.parametrize("rule", [None, cx.Recommended()], ids=["race", "rule"])
def test_order_is_irrelevant_a_repeat_is_ignored_and_a_conflict_refused(rule):
    forwards, backwards = (cx.Experiment(scores(), 100, rule=rule, seed=1) for _ in range(2))
    trials = forwards.ask(6)
    assert trials == backwards.ask(2) + backwards.ask(4)
    assert all(forwards.tell(t, reward(t)) for t in trials) and all(backwards.tell(t, reward(t)) for t in trials[::-1])
    assert not backwards.tell(trials[0], reward(trials[0]))
    with pytest.raises(cx.InputError, match="conflicts"):
        backwards.tell(trials[0], 1)
    assert forwards.status().to_dict() == backwards.status().to_dict() and forwards.ask(9) == backwards.ask(9)


def test_the_cap_covers_what_is_reserved():
    experiment = cx.Experiment(scores(), 0.9)
    step(experiment, 3)
    (trial,) = experiment.ask(8)
    assert (experiment.ask(8), experiment.status().reserved, experiment.status().verdict) == ([], 0.2, "running")
    experiment.cancel(trial)
    assert (experiment.status().spent, experiment.status().verdict) == (0.8, "inconclusive")
    assert len(cx.Experiment(scores([0.1] * 3), 0.3).ask(8)) == 3


def test_actual_costs_are_charged_and_then_reserved():
    experiment = cx.Experiment(scores(), 1.5, seed=0)
    for trial in experiment.ask(3):
        experiment.tell(trial, 0.5, cost=0.35)
    assert [trial.cost for trial in experiment.ask(5)] == [0.35] and experiment.status().spent == 1.05


def test_pending_trials_steer_the_allocation_and_are_no_evidence():
    experiment = cx.Experiment(scores([1, 1, 100]), 1e6, seed=0)
    counts = np.bincount([trial.arm for trial in experiment.ask(2000)])
    status = experiment.status()
    assert 0 < counts[2] < counts[:2].min() / 3 and len(experiment.pending()) == 2000
    assert (status.verdict, status.answer, status.evidence, status.contenders) == ("running", None, 0, NAMES)


def test_an_arm_with_no_result_is_next_and_is_not_the_answer():
    experiment = cx.Experiment(cx.Problem("gaussian", arms=3, variances=0.01), 100, rule=cx.Uniform())
    for trial in experiment.ask(6):
        experiment.cancel(trial, 0) if trial.arm == 2 else experiment.tell(trial, -3 - trial.arm)
    assert (experiment.status().verdict, experiment.status().answer, experiment.ask()[0].arm) == ("running", "0", 2)


@pytest.mark.parametrize("rule", [None, cx.CostBlind(cx.Game())], ids=["race", "rule-with-state"])
def test_reopening_changes_nothing(tmp_path, rule):
    straight = cx.Experiment(scores([1, 2, 3]), 1000, rule=rule, seed=0)
    step(straight, 40)
    with cx.Experiment(scores([1, 2, 3]), 1000, tmp_path / "e.db", rule=rule, seed=0) as first:
        step(first, 17)
    with cx.Experiment.open(tmp_path / "e.db") as second:
        step(second, 23)
        pd.testing.assert_frame_equal(second.export(), straight.export())


def test_three_equal_rewards_prove_nothing_when_the_variance_is_unknown():
    experiment = cx.Experiment(
        cx.Problem("gaussian", arms=2, estimate_variances=True), 6, delta=0.001, rule=cx.Uniform()
    )
    status = experiment.run(lambda name: 1 - int(name))
    assert status.verdict == "inconclusive" and status.arms["done"].tolist() == [3, 3]


def test_run_decides_where_the_glr_passes_the_threshold():
    experiment = cx.Experiment(scores(), 1000, stop=cx.GLR())
    status = experiment.run(lambda name: {"reward": [0.1, 0.9, 0.4][NAMES.index(name)], "cost": 0.25})
    (_, lead, rival), (_, high, low) = status.arms["done"], status.arms["mean"]
    middle = (lead * high + rival * low) / (lead + rival)
    glr = sum(n * stats.entropy([p, 1 - p], [middle, 1 - middle]) for n, p in [(lead, high), (rival, low)])
    assert (status.verdict, status.answer, status.contenders, experiment.ask()) == ("decided", NAMES[1], [], [])
    assert status.threshold == pytest.approx(np.log(2 * status.arms["done"].sum() * 2 / 0.01))
    assert status.threshold < status.evidence <= glr * (1 + 1e-9) and status.evidence < status.threshold + 1


def test_a_failing_measurement_leaves_nothing_pending():
    experiment = cx.Experiment(scores(), 10, rule=cx.Recommended())
    with pytest.raises(ZeroDivisionError):
        experiment.run(lambda name: 1 / (name != NAMES[1]), batch=3)
    assert experiment.export()["status"].tolist() == ["done", "cancelled", "withdrawn"]
    assert (experiment.pending(), experiment.status().spent) == ([], 0.4)


@pytest.mark.parametrize("rule", [None, cx.Recommended()], ids=["race", "rule"])
def test_an_arm_that_always_fails_neither_starves_the_others_nor_takes_the_budget(rule):
    experiment = cx.Experiment(scores(), 1000, rule=rule, seed=0)
    with pytest.raises(cx.InputError, match="20 times"):
        experiment.run(lambda name: {"reward": None, "cost": 3} if name == NAMES[0] else 0.5)
    arms = experiment.status().arms
    assert arms["cancelled"].tolist() == [20, 0, 0] and arms["done"].iloc[1:].min() > 100
    assert {trial.cost for trial in experiment.ask(200) + experiment.ask(1) if trial.arm == 0} == {3}


def test_a_refused_reward_is_still_charged_its_actual_cost():
    experiment = cx.Experiment(scores(), 1000)
    with pytest.raises(cx.InputError, match="from 0 to 1"):
        experiment.run(lambda name: {"reward": 1.2, "cost": 7})
    assert experiment.status().spent == 7


@pytest.mark.long
def test_a_linear_pareto_or_epsilon_problem_survives_its_file(tmp_path):
    instances = [
        cx.make_instance("gaussian", means=[[3, 0], [0, 3], [-3, -3]], variances=[1, 2], query=cx.Pareto()),
        cx.make_instance("poisson", means=[9, 8.9, 8.8], costs=[20, 1, 20], query=cx.BestArm(4)),
        cx.make_instance("gaussian", features=np.eye(2), theta=[2, -2], variances=1, items=[[1, 1], [1, -1]]),
    ]
    for i, (instance, answer) in enumerate(zip(instances, [["0", "1"], "1", "1"], strict=True)):
        cx.Experiment(instance, 1e5, tmp_path / f"{i}.db").close()
        means = np.round(instance.truth.means)
        with cx.Experiment.open(tmp_path / f"{i}.db") as experiment:
            status = experiment.run(lambda name, means=means: means[int(name)], batch=4)
        assert (status.verdict, status.answer) == ("decided", answer)


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        {"family": "gaussian", "means": [0.05, 0], "variances": 1},
        {"family": "gaussian", "means": [0.01, 0], "variances": [4, 0.01], "estimate_variances": True},
        {"family": "bounded", "means": [0.101, 0.1]},
    ],
    ids=["gaussian", "unknown-variance", "bounded"],
)
def test_wrong_stops_stay_under_delta_in_batches(given):
    instance = cx.make_instance(**given, costs=[1, 1])
    options = {"replicates": 600, "threads": 10, "max_budget": 2000, "batch": 7}
    summary = cx.simulate(instance, cx.Recommended(0.05), cx.GLR(0.05), **options).summary()
    assert summary.error_share_upper < 0.05 and summary.censored_share > 0.8 and summary.failed_share == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "draw"),
    [
        (cx.Problem("bounded", arms=2), lambda rng, lead: rng.beta(0.2 + lead, 0.2)),
        (cx.Problem("gaussian", arms=2, estimate_variances=True), lambda rng, lead: rng.normal(1000 + 30 * lead, 30)),
        (cx.Problem("poisson", arms=2), lambda rng, lead: rng.poisson(2 + lead)),
        (cx.Problem("exponential", arms=2), lambda rng, lead: rng.exponential(5 + 10 * lead)),
    ],
    ids=["bounded", "unknown-variance", "poisson", "exponential"],
)
def test_with_delays_it_decides_just_when_the_results_in_order_pass_the_test_at_its_delta(problem, draw):
    rng, proven, verdicts = np.random.default_rng(0), cx.Mixture(0.05), []
    statistics = proven.prepare(problem).model.statistics
    for seed, lead in enumerate([0, 0, 1.5, 1.5, 1.5]):
        experiment, waiting = cx.Experiment(problem, 200, delta=0.05, seed=seed, rule=cx.Recommended(0.05)), []
        counts, sums, passed = np.zeros(2), np.zeros((2, *statistics(np.zeros(())).shape)), False
        while not passed and (waiting := waiting + experiment.ask(10)):
            for first, *others in (waiting[:4], waiting[4:7]) if len(waiting) > 4 else [waiting]:
                for trial in (*others, first):  # none of them counts until the first is told
                    assert (experiment.verdict == "decided") == passed
                    experiment.tell(trial, value := draw(rng, lead * trial.arm))
                    counts[trial.arm] += 1
                    sums[trial.arm] += statistics(np.array(value, float))
                passed |= counts.all() and (margins(problem, proven, counts, sums) > 0).all()
                assert (experiment.verdict == "decided") == passed
            waiting = waiting[7:]
        verdicts.append(passed)
    assert verdicts == [False, False, True, True, True]


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda e: e.tell(1, 1.5), "from 0 to 1"),
        (lambda e: e.tell(1, float("nan")), "finite"),
        (lambda e: e.tell(1, 0.5, cost=-1), "negative"),
        (lambda e: e.tell(9, 0.5), "never asked"),
        (lambda e: e.tell_table(pd.DataFrame({"trial": [1, 1], "reward": [0, 1]})), "conflicts"),
        (lambda e: e.tell_table(pd.DataFrame({"trial": [1, 2], "name": NAMES[0], "reward": 0})), "trial 2 is of"),
        (lambda e: e.tell_table(pd.DataFrame({"trial": [1], "reward": 0, "status": "failed"})), "yet it has a reward"),
        (lambda e: e.set_failures("often"), "unknown or random, or the reward"),
        (lambda e: e.set_failures(2), "from 0 to 1"),
        (lambda e: e.ask(0), "n must be"),
        (lambda e: cx.Experiment(scores(), 1, rule=cx.CostBlind(cx.Oracle())), "truth"),
        (lambda e: cx.Experiment(scores(), 1, stop=cx.PosteriorOracle()), "truth"),
    ],
)
def test_bad_input_records_nothing(act, words):
    experiment = cx.Experiment(scores(), 10, rule=cx.Recommended())
    experiment.ask(2)
    with pytest.raises(cx.InputError, match=words):
        act(experiment)
    assert len(experiment.pending()) == len(experiment.export()) == 2


def test_the_command_line_keeps_names_as_text(cli, tmp_path):
    file, arms, results = tmp_path / "e.db", tmp_path / "arms.csv", tmp_path / "results.csv"
    pd.DataFrame({"name": NAMES, "cost": 2}).to_csv(arms, index=False)
    new = "experiment", "new", file, arms, "--budget", 20, "--family", "gaussian"
    assert "has to estimate" in cli(*new).err and "already holds" in cli(*new).err
    sheet = pd.read_csv(io.StringIO(cli("experiment", "ask", file, 4).out))
    assert sheet["name"].tolist()[:3] == ["'=1+1", *NAMES[1:]]
    sheet.assign(reward=["0.5", "failed", "", "7"], cost=[3, None, None, None]).to_csv(results, sep=";", index=False)
    assert cli("experiment", "tell", file, results, "--json").json == {"recorded": 3, "verdict": "running"}
    assert cli("experiment", "tell", file, 3, -1.5, "--json").json["recorded"] == 1
    status = cli("experiment", "status", file, "--json").json
    assert (status["spent"], [arm["name"] for arm in status["arms"]]) == (9, NAMES)
    assert "1,'=1+1,done,0.5,3.0" in cli("experiment", "export", file).out
    assert cli("experiment", "export", file, "--out", file).status == 2
    with contextlib.closing(sqlite3.connect(file)) as database:
        assert [name for (name,) in database.execute("SELECT name FROM arms")] == NAMES
    assert "not a database" in cli("experiment", "status", arms).err
    assert "no experiment" in cli("experiment", "status", tmp_path / "nothing.db").err


def test_format_1_opens_whole(tmp_path):
    with cx.Experiment.open(shutil.copy(FIXTURE, tmp_path)) as experiment:
        assert experiment.export()["status"].tolist() == ["done"] * 17 + ["cancelled", "pending", "pending"]
        assert experiment.export()["reward"][0] == reward(cx.Trial(1, NAMES[0], 0, 0.2))
        assert experiment.status().budget == 100 and experiment.tell(20, 0.5) and experiment.ask()[0].number == 21
    with contextlib.closing(sqlite3.connect(tmp_path / FIXTURE.name)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(cx.InputError, match="upgrade"):
        cx.Experiment.open(tmp_path / FIXTURE.name)


WORKER = """
import sys, cajax as cx
experiment = cx.Experiment.open(sys.argv[1])
while trials := experiment.ask(2):
    for trial in trials:
        experiment.tell(trial, trial.number % 7 / 7)
        print(trial.number, flush=True)
"""


@pytest.mark.slow
@pytest.mark.long
def test_processes_killed_at_random_lose_nothing_and_keep_the_cap(tmp_path):
    cx.Experiment(scores([0.1, 0.2, 0.3]), 200, tmp_path / "e.db", delta=1e-9).close()
    command, rng = [sys.executable, "-c", WORKER, tmp_path / "e.db"], np.random.default_rng(0)
    workers, told = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)], []
    for worker in workers[:3]:
        told.append(worker.stdout.readline())
        time.sleep(rng.uniform(0, 0.2))
        worker.kill()
    told = [int(line) for line in [*told, *(x for worker in workers for x in worker.communicate()[0].split())] if line]
    with cx.Experiment.open(tmp_path / "e.db") as experiment:
        trials, status = experiment.export().set_index("trial"), experiment.status()
    assert workers[3].returncode == 0 and len(set(told)) == len(told) > 500
    np.testing.assert_array_equal(trials["reward"][told], np.array(told) % 7 / 7)
    assert 199.7 <= status.spent + status.reserved <= 200 + 1e-12 and trials["cost"].sum() <= 200 + 1e-9
    done = trials[trials["status"] == "done"].groupby("name")["reward"].agg(["size", "mean"]).loc[NAMES]
    np.testing.assert_allclose(status.arms[["done", "mean"]], done)
