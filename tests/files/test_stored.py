"""Files that earlier releases wrote still open, and go on as they would have."""

import dataclasses
import filecmp
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import stored_0_2
import stored_0_3
from conftest import python
from stored import EXPERIMENTS, FOLDER, sweep

import cajax as cx
from cajax._experiment.log.trials import DONE
from cajax._former import sweeps as former
from cajax._sweep.store import Store


def test_no_part_of_a_sweep_is_taken_to_have_changed(tmp_path, monkeypatch):
    monkeypatch.setattr("cajax._sweep.grid.make_job", lambda *_, **__: None)  # not every rule takes every problem
    monkeypatch.setattr(Store, "has", lambda *_: 1 / 0)  # it is asked once the folder is known to hold this sweep
    folder, whole = shutil.copytree(FOLDER / "sweep", tmp_path / "old"), sweep()
    with pytest.warns(cx.Note, match="greedy-challenger"), pytest.raises(ZeroDivisionError):
        whole.run(folder)
    with pytest.warns(cx.Note), pytest.raises(cx.InputError, match="other problems"):
        dataclasses.replace(whole, problems=dict(list(whole.problems.items())[1:])).run(folder)


def test_a_sweep_goes_on_with_the_rule_that_best_challenger_then_named(tmp_path):
    def run(rule, folder, replicates):
        rules = {"best-challenger": cx.CostBlind(rule)}
        options = {"replicates": replicates, "shard": 4}
        return cx.Sweep({"gk": cx.instances.gk_mu2()}, rules, [cx.GLRHeuristic(0.1)], **options).run(tmp_path / folder)

    run(cx.GreedyChallenger(), "begun", 4)
    manifest = tmp_path / "begun" / "_sweep.json"
    definition = json.loads(manifest.read_text().replace("GreedyChallenger", "BestChallenger"))["definition"]
    definition["problems"] = [["gk", former.digest(cx.instances.gk_mu2())]]
    manifest.write_text(json.dumps({"format": 1, "definition": definition}))
    with pytest.warns(cx.Note, match="greedy-challenger"):
        resumed = run(cx.BestChallenger(), "begun", 8)
    assert resumed["pulls"].tolist() == run(cx.GreedyChallenger(), "greedy", 8)["pulls"].tolist()


@pytest.mark.filterwarnings("ignore::cajax.Note")
def test_a_sweep_that_named_no_stop_goes_on_under_glr_and_draws_pilot_scores_as_coins(tmp_path):
    longer = dataclasses.replace(cx.load_sweep(FOLDER / "default-sweep.toml"), replicates=8)
    resumed, fresh = (
        longer.run(shutil.copytree(FOLDER / "default-sweep", tmp_path / "old")),
        longer.run(tmp_path / "new"),
    )
    coins = cx.make_instance("bounded", means=[0.3, 0.8], costs=[1, 2])
    assert resumed["pulls"].tolist() == cx.simulate(coins, stop=cx.GLR(0.1), replicates=8).pulls.tolist()
    assert set(resumed["stop"]) == {"glr"} and set(fresh["stop"]) == {"mixture"}


def test_a_new_experiment_keeps_the_present_best_challenger(tmp_path):
    problem, path = cx.instances.kanarios(), tmp_path / "new.sqlite"
    cx.Experiment(problem, 100, path, rule=cx.BestChallenger(), stop=cx.GLR()).close()
    with cx.Experiment.open(path) as experiment:
        assert experiment._journal.design.rule == cx.BestChallenger()


def test_runs_are_as_they_would_be_now_and_can_be_saved_again(tmp_path):
    cx.load_runs(FOLDER / "runs.parquet").save(tmp_path / "again.parquet")
    old = cx.load_runs(tmp_path / "again.parquet")
    new = cx.simulate(cx.instances.kanarios(), cx.PAN(), cx.GLR(), replicates=4, checkpoints=[3, 30])
    np.testing.assert_array_equal(old.counts, new.counts)
    np.testing.assert_allclose(old.curves.log_posterior_error, new.curves.log_posterior_error, rtol=1e-5)
    assert (
        old.curves.correct is None
        and len(cx.plot.shares_over_time(old, cx.optimal_allocation(cx.instances.kanarios())).lines) == 6
    )


WITH_FORMER_TIES = """
import dataclasses, json, sys
import cajax as cx
from cajax._learning.procedures import Procedure
from stored import go_on

def look(procedure, state, pulls, dice, present=Procedure.look):
    answer = procedure.defended(state, cx.Dice(dice.key_data, pulls).fork(1).bits())
    return dataclasses.replace(present(procedure, state, pulls, dice), answer=answer, luck=dice.bits())

Procedure.look = look
print(json.dumps([go_on(cx.Experiment.open(file), 15) for file in sys.argv[1:]]))
"""


@pytest.mark.slow
def test_experiments_ask_for_the_same_trials_but_for_the_word_that_breaks_ties(tmp_path):
    files = [shutil.copy(FOLDER / f"{name}.sqlite", tmp_path) for name in EXPERIMENTS]
    now = json.loads(python(WITH_FORMER_TIES, *files, PYTHONPATH=str(FOLDER.parents[1])))
    assert dict(zip(EXPERIMENTS, now, strict=True)) == json.loads((FOLDER / "next-arms.json").read_text())


def test_a_pool_that_was_killed_under_0_2_goes_on_in_its_order(tmp_path):
    answer, trials = stored_0_2.finish(shutil.copy(stored_0_2.FOLDER / "killed-pool.sqlite", tmp_path))
    assert [answer, len(trials), trials[140:170]] == json.loads((stored_0_2.FOLDER / "finished-pool.json").read_text())


def test_a_sweep_that_0_2_began_goes_on(tmp_path):
    longer = stored_0_2.sweep(tmp_path, 8)
    with pytest.warns(cx.Note, match="cajax 0.2.0 began this folder"):
        resumed = longer.run(shutil.copytree(stored_0_2.FOLDER / "sweep", tmp_path / "old"))
    old, new = pd.read_parquet(stored_0_2.FOLDER / "sweep"), longer.run(tmp_path / "new")
    added = resumed["replicate"] >= 4
    assert resumed["pulls"][~added].tolist() == old["pulls"].tolist()
    assert resumed["pulls"][added].tolist() == new["pulls"][added].tolist()


@pytest.mark.parametrize("name", stored_0_3.EXPERIMENTS)
def test_an_experiment_of_0_3_opens_whole_and_goes_on(name, tmp_path):
    original = stored_0_3.FOLDER / f"{name}.sqlite"
    expected, file = (
        json.loads((stored_0_3.FOLDER / "experiments.json").read_text())[name],
        shutil.copy(original, tmp_path),
    )
    answer, trials = expected.pop("finished")
    with cx.Experiment.open(file) as experiment:
        assert stored_0_3.contents(experiment) == expected and filecmp.cmp(original, file, shallow=False)
        assert ("failures are random" in experiment.status().claim) == any(arm[2] for arm in expected["arms"])
        experiment.set_budget(expected["budget"])
        assert stored_0_3.contents(experiment) | {"changes": expected["changes"]} == expected
    if name == "rounds":  # the race is another, so only its evidence carries over
        assert stored_0_3.finished(file)[0] == answer
        with cx.Experiment.open(file) as experiment, experiment._journal.begin(writes=False) as state:
            assert (state.trials.rows["place"][state.trials.rows["status"] == DONE] >= 0).all()
    else:
        assert stored_0_3.finished(file) == [answer, trials]


def test_a_sweep_and_runs_of_0_3_keep_the_scope_that_they_began_with(tmp_path):
    with pytest.warns(cx.Note) as notes:
        resumed = stored_0_3.sweep(8).run(shutil.copytree(stored_0_3.FOLDER / "sweep", tmp_path / "old"))
    assert any("cajax 0.3.0 began" in str(note.message) for note in notes) and set(resumed["status"]) == {"stopped"}
    old = cx.load_runs(stored_0_3.FOLDER / "runs.parquet")
    np.testing.assert_array_equal(old.counts, cx.simulate(stored_0_3.POOL, replicates=4).counts)
