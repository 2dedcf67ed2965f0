"""Options at several fidelities, from a table to a decision; and the rivals for them and for a budget of money."""

import numpy as np
import pandas as pd
import pytest
from problems import RULES

import cajax as cx
from cajax.instances import poiani_4x5, poiani_5x2

TABLE = """name,fidelity,bias_bound,mean,cost
a,exact,0,0.8,10
a,judge,0.05,0.76,1
b,judge,0.05,0.44,1
b,exact,0,0.4,12
c,exact,0,0.3,10
c,judge,0.05,0.3,1
"""
MEANS = {(name, fidelity): float(mean) for name, fidelity, _, mean, _ in (x.split(",") for x in TABLE.split()[1:])}


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "judges.csv").write_text(TABLE)
    return path


def test_a_table_gives_fidelities_in_any_order(table):
    instance = cx.load_instance(table, family="bernoulli")
    problem = instance.problem
    assert problem.item_names == ("a", "b", "c") and problem.names[:3] == ("a @ judge", "a @ exact", "b @ judge")
    assert instance.theta.tolist() == [0.76, 0.8, 0.44, 0.4, 0.3, 0.3] and problem.prices[:4].tolist() == [1, 10, 1, 12]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("c,judge,0.05,0.3,1\n", "", "'c' has no row at fidelity 'judge'"),
        ("b,judge,0.05", "b,judge,0.06", "several bias bounds"),
        ("b,exact", "b,Exact", "differ only in letter case"),
        ("bias_bound", "bias", "add a column bias_bound"),
        ("0.44", "0.47", "b @ judge is above arm b @ exact"),
    ],
)
def test_a_faulty_table_of_fidelities_is_refused_with_the_cause(table, old, new, words):
    table.write_text(TABLE.replace(old, new))
    with pytest.raises(cx.InputError, match=words):
        cx.load_instance(table, family="bernoulli")


def test_a_table_gives_the_other_shapes():
    doses = pd.DataFrame({"name": list("abc"), "mean": [10, 20, 45], "cost": 1, "position": [0, 1, 3]})
    options = {"family": "bernoulli", "percent": True, "query": "threshold:level=0.3"}
    assert cx.load_instance(doses, shape="increasing", **options).answer == [2]
    with pytest.raises(cx.InputError, match=r"arm c is above arm b by 0.25, where lipschitz allows only 0.24"):
        cx.load_instance(doses, lipschitz=12, **options)


@pytest.mark.long
def test_live_trials_name_the_option_and_the_fidelity(table, tmp_path, cli):
    file, rng = tmp_path / "live.db", np.random.default_rng(0)
    cli("experiment", "new", file, table, "--budget", 5000, "--family", "bernoulli")
    sheet = cli("experiment", "ask", file, 3).out
    assert sheet.splitlines()[:2] == ["trial,name,fidelity,price,cost,reward", "1,a,judge,1.0,,"]
    (told := tmp_path / "told.csv").write_text(sheet.replace("a,judge", "a,exact").replace(",,", ",,1"))
    assert "is at fidelity 'judge', not at fidelity 'exact'" in cli("experiment", "tell", file, told).err
    with cx.Experiment.open(file) as experiment:
        assert experiment.record(pd.DataFrame({"name": ["b"], "fidelity": ["exact"], "reward": [0]})) == 1
        status = experiment.run(lambda name, fidelity: rng.random() < MEANS[name, fidelity], resume=True)
        assert (status.answer, status.proven, status.warnings) == ("a", True, [])
        trials = experiment.export()
        assert trials.loc[3, ["name", "fidelity"]].tolist() == ["b", "exact"]
        assert (trials["fidelity"] == "judge").mean() > 0.8
        experiment.retire("a")
        assert experiment.status().answer in ("b", "c") and (experiment.status().arms["state"] == "retired").sum() == 2


@pytest.mark.parametrize(
    ("known", "words"), [({"shape": "unimodal"}, "worse than both"), ({"shape": "increasing"}, "arm 0 is above arm 1")]
)
def test_an_experiment_warns_when_its_results_contradict_the_shape(known, words):
    experiment = cx.Experiment(cx.Problem("bernoulli", arms=3, **known), 1000, rule=cx.Uniform(), stop=cx.FixedBudget())
    for pulls, expected in ((6, 0), (90, 1)):
        for trial in experiment.ask(pulls):
            experiment.tell(trial, trial.arm != 1)
        assert sum(words in warning for warning in experiment.status().warnings) == expected


@pytest.mark.long
def test_an_experiment_keeps_the_prices_of_the_arms_that_are_left():
    problem = cx.Problem("bounded", arms=3, costs=[1, 2, 3], query=cx.CheapestGood(0.3))
    experiment = cx.Experiment(problem, 1e4)
    assert experiment.run(lambda name: [0.8, 0.85, 0.9][int(name)]).answer == "0"
    experiment.retire("0")
    assert experiment.run(lambda name: [0.8, 0.85, 0.9][int(name)]).answer == "1"


@pytest.mark.long
def test_a_plan_moves_each_options_fidelities_together(table):
    plan = cx.plan(cx.load_instance(table, family="bernoulli"), replicates=40)
    costs = [np.median(plan.scenarios[f"gaps {factor} as wide"].budget) for factor in ("half", "1.5 times")]
    assert not plan.skipped and costs[0] > np.median(plan.guessed.budget) > costs[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "stop", "theirs", "errors"),
    [
        (cx.MFGrad(), cx.MFHeuristic(), (99, 752), (5, 74)),
        (cx.IISE(ends_run=True), cx.FixedBudget(), (223, 2290), (4, 48)),
    ],
    ids=["mf-grad", "iise"],
)
def test_the_rivals_spend_what_runs_of_their_authors_code_do(rule, stop, theirs, errors):
    for instance, mean, error in zip((poiani_4x5(), poiani_5x2()), theirs, errors, strict=True):
        runs = cx.simulate(instance, rule, stop, replicates=400)
        assert (
            abs(runs.budget.mean() - mean) < 3 * np.hypot(error, runs.budget.std() / 20) and runs.correct.mean() > 0.99
        )


@pytest.mark.slow
def test_the_defaults_spend_less_with_a_proof_than_mf_grad_does_without():
    for instance, most in ((poiani_4x5(), 92), (poiani_5x2(), 560)):
        runs = cx.simulate(instance, replicates=200)
        assert runs.budget.mean() < most and runs.correct.all()


@pytest.mark.long
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_every_rule_decides_at_several_fidelities_or_refuses_by_name(rule):
    instance = cx.make_instance("bernoulli", means=[[0.76, 0.8], [0.44, 0.4]], bias_bounds=[0.05, 0], costs=[1, 10])
    try:
        runs = cx.simulate(instance, rule, replicates=16, block_growth=0.05 if rule.name == "recommended" else None)
    except cx.InputError as refusal:
        assert rule.name in str(refusal)
    else:
        assert (runs.status == "stopped").all() and runs.correct.all()


class Exact(cx.World):
    def reward(self, means, arm, pulls, dice):
        return means[arm]


def test_sh_rr_shares_each_ration_evenly_among_the_survivors():
    costs = np.array([1, 2, 3, 1.5, 2.5])
    instance = cx.make_instance("gaussian", means=[5, 4, 3, 2, 1], variances=1, costs=costs)
    runs = cx.simulate(instance, cx.SHRR(900), cx.FixedBudget(), replicates=8, world=Exact())
    # The rations are 300 each, and a round of five, three and two arms costs 10, 6 and 3.
    np.testing.assert_allclose(runs.counts, [[30 + 50 + 100] * 2 + [30 + 50] + [30] * 2] * 8, atol=3)
    assert runs.correct.all() and ((runs.budget >= 897) & (runs.budget <= 900)).all()
