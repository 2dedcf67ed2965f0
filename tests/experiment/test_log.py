"""An experiment's state follows from its log, whatever the history."""

import contextlib
import shutil
import sqlite3

import chex
import numpy as np
import pandas as pd
import pytest

import cajax as cx
from cajax._experiment.log.database import Database
from cajax._experiment.reporting.summary import status_of
from cajax._experiment.state import by_race

KINDS = {
    "race": ({}, None),
    "pool": ({"questions": 40}, None),
    "rule": ({}, cx.Recommended(1e-4)),
    "race-with-epsilon": ({"query": cx.BestArm(0.05)}, None),
    "rule-with-memory": ({}, cx.TrackAndStop()),
    "pool-with-a-rule": ({"questions": 40, "scope": "pool"}, cx.Game()),
}


class Killed(BaseException):
    pass


def act(experiment, rng):
    """One command, at random."""
    trials, names = experiment.export(), experiment.problem.names
    pending, settled = (
        rng.permutation(trials["trial"][mask].tolist())
        for mask in (trials["status"] == "pending", trials["status"] != "pending")
    )
    rows = pd.DataFrame({"name": rng.choice(names, 6), "reward": rng.random(6).round(2)})
    rows = (
        rows.assign(question=rng.choice(40, 6, replace=False))
        if experiment.problem.questions
        else rows.assign(period=[1, 2] * 3)
    )
    commands = [
        (6, lambda: experiment.ask(int(rng.integers(1, 25)))),
        (
            6,
            lambda: experiment.tell_table(
                pd.DataFrame({"trial": pending[:15], "reward": rng.random(len(pending[:15])).round(2)})
            ),
        ),
        (2, lambda: experiment.tell(pending[0], 0.5, rng.random())),
        (2, lambda: experiment.cancel(pending[0])),
        (2, lambda: experiment.withdraw(pending[0])),
        (1, lambda: experiment.run(lambda *_: 1 / (rng.random() < 0.8) / 2, batch=4)),
        (1, lambda: experiment.record(rows, new=True)),
        (0.5, lambda: experiment.amend(settled[0], [None, 0.3][rng.integers(2)])),
        (0.5, lambda: experiment.set_budget(rng.uniform(300, 900))),
        (0.5, lambda: experiment.set_failures(["unknown", "random", 0][rng.integers(3)])),
        (0.3, lambda: len(names) < 4 and experiment.add("new", 1.5)),
        (0.3, lambda: experiment.retire(names[0])),
    ]
    weights = np.array([weight for weight, _ in commands])
    with contextlib.suppress(cx.InputError, IndexError, ZeroDivisionError):
        commands[rng.choice(len(commands), p=weights / weights.sum())][1]()


def whole_state(experiment):
    with experiment._journal.begin(writes=False) as state:
        return state.method.situation().unfitted, state._proposal(5).rows.tobytes(), status_of(state).to_dict()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cajax.Note")
@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, seed, marks=pytest.mark.long if seed or "-" in kind else ())
        for kind in KINDS
        for seed in range(4)
    ],
)
def test_after_any_history_the_state_is_that_of_the_log_replayed(kind, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(by_race, "CACHED_EVERY", 10)
    (options, rule), rng, file, write = KINDS[kind], np.random.default_rng(seed), tmp_path / "e.db", Database.write
    cx.Experiment(cx.Problem("bounded", arms=3, costs=[1, 2, 0.3], **options), 400, file, rule=rule, seed=seed).close()
    processes = [cx.Experiment.open(file) for _ in range(2)]

    def killed(*arguments):
        write(*arguments)
        raise Killed

    for step in range(80):
        which, before = rng.integers(2), processes[0].export()
        if rng.random() < 0.1:
            with monkeypatch.context() as patch, contextlib.suppress(Killed):
                patch.setattr(Database, "write", killed)
                act(processes[which], rng)
            pd.testing.assert_frame_equal(processes[which].export(), before)
        else:
            act(processes[which], rng)
        if step % 5 == 4:
            with (
                contextlib.closing(sqlite3.connect(copy := shutil.copy(file, tmp_path / "copy.db"))) as database,
                database,
            ):
                database.execute("DELETE FROM cache")
            with cx.Experiment.open(copy) as replayed, cx.Experiment.open(file) as cached:
                expected = whole_state(replayed)
                for experiment in (*processes, cached):
                    found = whole_state(experiment)
                    chex.assert_trees_all_equal(found[0], expected[0])
                    assert found[1:] == expected[1:]
            counts = processes[0].export().groupby("status").size()
            assert all(
                sum(arm[key] for arm in expected[2]["arms"]) == counts.get(key, 0)
                for key in ("done", "pending", "cancelled")
            )
