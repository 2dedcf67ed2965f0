import contextlib
import dataclasses
import importlib
import json
import os
import random
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cajax as cx
from cajax._base.parts import label
from cajax._former import sweeps as former
from cajax._simulation.engines.base import compilations

SWEEP = """
rules = ["pan"]
deltas = [0.1, 0.001]
replicates = 400
shard = 25
max_budget = 1e5
seed = 3

[[problems]]
label = "three"
family = "gaussian"
means = [1.0, 0.97, 0.0]
variances = 1
costs = [1, 1, 1]
vary = { "costs.1" = [1, 9] }
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "sweep.toml"
    path.write_text(SWEEP)
    return path


@pytest.fixture(scope="module")
def undisturbed(path):
    return cx.load_sweep(path).run(path.parent / "undisturbed")


def shards(folder):
    return sorted(folder.glob("*.parquet"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_cell_is_a_simulation_and_its_files_say_how_it_was_made(path, undisturbed):
    compiled = compilations()
    instance = cx.make_instance("gaussian", means=[1.0, 0.97, 0.0], variances=1, costs=[1, 9, 1])
    runs = cx.simulate(instance, cx.PAN(), cx.Mixture(0.1), replicates=25, max_budget=1e5, seed=3)
    cell = undisturbed.query("problem == 'three(costs.1=9)' and delta == 0.1")
    np.testing.assert_array_equal(cell["budget"][:25], runs.budget)
    assert compilations() == compiled
    settings = cx.load_runs(shards(path.parent / "undisturbed")[0]).settings
    assert (
        (settings["seed"], settings["precision"]) == (3, "float64")
        and settings["versions"]["jax"]
        and settings["device"]
    )
    pd.testing.assert_frame_equal(pd.read_parquet(path.parent / "undisturbed")[undisturbed.columns], undisturbed)


def test_more_replicates_extend_it_and_other_changes_are_refused(path, undisturbed, tmp_path):
    sweep = cx.load_sweep(path)
    dataclasses.replace(sweep, replicates=30).run(tmp_path)
    kept, damaged = shards(tmp_path)[0], shards(tmp_path)[2]
    written = kept.stat().st_mtime_ns
    damaged.write_bytes(damaged.read_bytes()[:100])
    extended = dataclasses.replace(sweep, replicates=60).run(tmp_path)
    pd.testing.assert_frame_equal(extended, undisturbed.query("replicate < 60").reset_index(drop=True))
    assert kept.stat().st_mtime_ns == written
    (tmp_path / "edited.toml").write_text(SWEEP.replace("0.97", "0.8"))
    for changed, word in [
        (dataclasses.replace(sweep, seed=4), "seed"),
        (cx.load_sweep(tmp_path / "edited.toml"), "problems"),
    ]:
        with pytest.raises(cx.InputError, match=f"other {word}"):
            changed.run(tmp_path)


@pytest.mark.slow
@pytest.mark.long
def test_a_killed_sweep_resumes_to_the_same_table(cli, path, undisturbed, tmp_path):
    for blow in (signal.SIGKILL, signal.SIGINT):
        done = len(shards(tmp_path))
        process = subprocess.Popen([sys.executable, "-m", "cajax", "sweep", path, "--out", tmp_path])
        wait_for(lambda done=done: len(shards(tmp_path)) > done + 2)
        time.sleep(random.Random(int(blow)).uniform(0, 0.2))
        process.send_signal(blow)
        assert process.wait() != 0 and len(shards(tmp_path)) < 64
    assert len(cli("sweep", path, "--out", tmp_path, "--json").json["results"]) == 4
    pd.testing.assert_frame_equal(cx.load_sweep(path).run(tmp_path), undisturbed)


@pytest.mark.slow
@pytest.mark.long
def test_dask_gives_the_same_table_though_a_worker_dies(path, undisturbed, tmp_path):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        victim = next(iter(client.run(os.getpid).values()))
        command = [
            sys.executable,
            "-m",
            "cajax",
            "sweep",
            path,
            "--out",
            tmp_path,
            "--scheduler",
            cluster.scheduler_address,
        ]
        with subprocess.Popen(command) as process:
            wait_for(lambda: len(shards(tmp_path)) > 2)
            os.kill(victim, signal.SIGKILL)
            assert len(shards(tmp_path)) < 64
        assert process.returncode == 0 and len(shards(tmp_path)) == 64
    pd.testing.assert_frame_equal(cx.load_sweep(path).run(tmp_path), undisturbed)


def test_a_half_done_sweep_of_format_1_resumes_to_the_same_table(tmp_path):
    data = Path(__file__).parents[1] / "data"
    shutil.copytree(data / "sweep-format-1", tmp_path, dirs_exist_ok=True)
    assert cx.load_runs(shards(tmp_path)[0]).summary().engine == "xla"
    for shard in shards(tmp_path)[1::2]:
        shard.unlink()
    resumed = cx.load_sweep(data / "sweep.toml").run(tmp_path)
    pd.testing.assert_frame_equal(resumed, pd.read_parquet(data / "sweep-format-1")[resumed.columns])


def test_differences_are_paired():
    first = np.random.default_rng(0).exponential(100, 30)
    second = first + np.random.default_rng(1).normal(5, 1, 30)
    common = {
        "problem": "p",
        "stop": "none",
        "delta": np.nan,
        "replicate": range(30),
        "status": "stopped",
        "correct": True,
    }
    table = pd.concat([pd.DataFrame(common | {"rule": rule, "budget": x}) for rule, x in [("a", first), ("b", second)]])
    row = cx.compare(table).iloc[1]
    assert (row["low"], row["high"]) == pytest.approx(tuple(stats.ttest_rel(second, first).confidence_interval()))


def test_a_file_can_hold_rule_grids_and_random_problems(tmp_path):
    (tmp_path / "sweep.toml").write_text("""
rules = [{ kind = "track-and-stop", period = [1, 10] }]
[[problems]]
label = "random"
family = "bernoulli"
arms = 4
means = { kind = "uniform", low = 0.2, high = 0.3 }
costs = { kind = "log-uniform", low = 10, high = 300 }
""")
    sweep = cx.load_sweep(tmp_path / "sweep.toml")
    assert list(sweep.rules) == ["track-and-stop", "track-and-stop(period=10)"]
    truths = sweep.problems["random"].truths(0, np.arange(100))
    assert 0.2 < truths.means.min() < 0.21 and 0.29 < truths.means.max() < 0.3 and truths.costs.min() > 10


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seed", "sead", "'seed'"),
        ('["pan"]', '["pan", "lingape"]', "linear gaussian"),
        ('["pan"]', '["pan", "pan"]', "2 times"),
        ("costs.1", "costs.7", "vary"),
        ("shard = 25", "shard = 0", "shard"),
        ("[1.0, 0.97, 0.0]", '{ kind = "normal", mean = 0, sd = -1 }\narms = 3', "no distribution"),
    ],
)
def test_a_bad_sweep_is_refused_and_writes_nothing(cli, tmp_path, old, new, cause):
    (tmp_path / "sweep.toml").write_text(SWEEP.replace(old, new))
    finished = cli("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out")
    assert finished.status == 2 and cause in finished.err and not (tmp_path / "out").exists()


MIXING = np.sqrt([[0.8, 0.8], [0.2, 0], [0, 0.2]])


@pytest.mark.parametrize(
    "law",
    [stats.multivariate_normal([0, 1], [[1, 0.8], [0.8, 1]]), lambda rng: [0, 1] + rng.normal(size=3) @ MIXING],
    ids=["multivariate", "function"],
)
def test_a_truth_may_be_drawn_as_a_whole(law):
    random = cx.RandomInstance(cx.Problem("gaussian", arms=2, variances=1), law)
    means = random.truths(3, np.arange(3000)).theta
    np.testing.assert_allclose([*means.mean(1), *np.cov(means).ravel()], [0, 1, 1, 0.8, 0.8, 1], atol=0.08)
    np.testing.assert_array_equal(random.instance(3, 17).theta, means[:, 17])
    with pytest.raises(cx.InputError, match="2 entries, and needs 3"):
        cx.RandomInstance(cx.Problem("gaussian", arms=3, variances=1), law)


def test_a_sweep_tells_one_sampler_from_another(tmp_path):
    def run(spread):
        random = cx.RandomInstance(
            cx.Problem("gaussian", arms=2, variances=1), stats.multivariate_normal([0, 9], spread)
        )
        return cx.Sweep({"random": random}, [cx.Uniform()], [cx.GLR()], replicates=2, max_budget=9).run(tmp_path)

    assert run(1).equals(run(1))
    with pytest.raises(cx.InputError, match="other problems"):
        run(2)


def test_a_sweep_goes_on_under_a_rules_name_written_out_in_full(tmp_path):
    rule, pair = cx.FixedShares(spend=np.arange(1, 9) / 7), cx.make_instance("bernoulli", means=np.arange(1, 9) / 9)
    whole, options = label(rule, whole=True), {"stops": [cx.FixedBudget()], "max_budget": 20, "shard": 2}
    cx.Sweep({"pair": pair}, {whole: rule}, **options, replicates=2).run(tmp_path)
    manifest = tmp_path / "_sweep.json"  # as 0.2 wrote it
    definition = json.loads(manifest.read_text())["definition"] | {"problems": [["pair", former.digest(pair)]]}
    definition["rules"] = former.described([[whole, [rule]]])
    manifest.write_text(json.dumps({"format": 1, "definition": definition}))
    resumed = cx.Sweep({"pair": pair}, [rule], **options, replicates=4).run(tmp_path)
    assert resumed["rule"].tolist() == [whole] * 4 and len(label(rule)) < 40 < len(whole)


def test_a_report_sets_the_budgets_beside_the_bound_of_each_replicate(tmp_path):
    """For two unit Gaussians at equal prices, the optimal rate is the squared gap over 8."""
    problem = cx.Problem("gaussian", arms=2, variances=1)
    random = cx.RandomInstance(problem, lambda rng: [0, rng.uniform(0.5, 2)])
    problems = {"a_1 & $5%": cx.Instance(problem, [0, 1]), "random": random}
    sweep = cx.Sweep(problems, [cx.Uniform()], [cx.GLR(0.1), cx.GLR(0.001)], replicates=40, max_budget=300)
    table = sweep.report(sweep.run(tmp_path / "runs"), tmp_path / "paper")
    mean_inverses = np.array([8, np.mean(8 / random.truths(0, np.arange(40)).theta[1] ** 2)])
    kls = [stats.entropy([delta, 1 - delta], [1 - delta, delta]) for delta in (0.1, 0.001)]
    np.testing.assert_allclose(table["lower_bound"], np.outer(mean_inverses, kls).ravel(), rtol=2e-3)
    latex = (tmp_path / "paper" / "table.tex").read_text()
    assert r"a\_1 \& \$5\%" in latex and f"{table['over_bound'][0]:.3g}" in latex and r"\ensuremath{>}" in latex
    assert (tmp_path / "paper" / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_a_sweep_does_not_go_on_with_an_edited_rule(tmp_path):
    def run(version, body):
        source = f"import cajax as cx\nclass Mine(cx.Rule):\n    def propensities(self, view, dice):\n        {body}\n"
        (path := tmp_path / f"version_{version}.py").write_text(source)
        rule = runpy.run_path(str(path))["Mine"]()
        sweep = cx.Sweep({"pair": cx.make_instance("bernoulli", means=[0.1, 0.9])}, [rule], replicates=2)
        return sweep.run(tmp_path / "out", progress=False)

    first = run(1, "return 1 / view.costs")
    assert run(2, "return 1/view.costs  # the same").equals(first)
    with pytest.raises(cx.InputError, match="other rules"):
        run(3, "return view.costs")


RULE_WITH_HELPERS = """
import jax
import cajax as cx
import helpers_of_a_rule as helpers

POWER, costs, view = 1, "the name of an attribute", "the name of an argument"
KEY = jax.random.key(0)

@jax.jit
def cheapness(prices):
    return helpers.inverse(prices) ** POWER

class Mine(cx.Rule):
    def propensities(self, view, dice):
        return cheapness(view.costs) + jax.random.uniform(KEY)
"""


@pytest.mark.parametrize(
    ("old", "new", "goes_on"),
    [("= 1,", "= 2,", False), ("**", "*", False), ("1 /", "0.5 /", False), ("the name of", "still", True)],
)
def test_a_sweep_notices_an_edit_to_what_a_rule_uses(tmp_path, monkeypatch, old, new, goes_on):
    def run(version, edit):
        (helpers := tmp_path / f"helpers_{version}.py").write_text(edit("def inverse(x):\n    return 1 / x\n"))
        (path := tmp_path / f"rule_{version}.py").write_text(edit(RULE_WITH_HELPERS))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setitem(sys.modules, "helpers_of_a_rule", importlib.import_module(helpers.stem))
        del sys.modules[helpers.stem]
        rule = runpy.run_path(str(path))["Mine"]()
        sweep = cx.Sweep({"pair": cx.make_instance("bernoulli", means=[0.1, 0.9])}, [rule], replicates=2)
        return sweep.run(tmp_path / "out", progress=False)

    first = run(1, lambda source: source)
    with contextlib.nullcontext() if goes_on else pytest.raises(cx.InputError, match="other rules"):
        assert run(2, lambda source: source.replace(old, new)).equals(first)
