"""What the files in data/0.3 hold. Release 0.3 wrote them, by running this file."""

import json
import os
import random
import shutil
import tempfile
import time
from pathlib import Path

import pandas as pd

import cajax as cx

FOLDER = Path(__file__).parent / "data" / "0.3"
MEANS = {"a": 0.3, "b": 0.45, "c": 0.7, "d": 0.2}
POOL = cx.instances.made_up_pool()
SCORES = POOL.recorded.scores


def coins():
    return cx.Problem("bernoulli", arms=3, names=list("abc"), costs=[1, 2, 0.1])


def pool(**options):
    return cx.Problem("bounded", arms=8, names=POOL.problem.names, costs=POOL.problem.prices, questions=400, **options)


def score(name, question):
    return 0.0 if name == "new" else SCORES[POOL.problem.names.index(name), question]


def reward(trial):
    if trial.question is not None:
        return score(trial.name, trial.question)
    return float(random.Random(trial.number).random() < MEANS[trial.name])


def go_on(experiment, batches, size=10):
    """Every 13th trial fails."""
    for _ in range(batches):
        for trial in experiment.ask(size):
            experiment.tell(trial, reward(trial)) if trial.number % 13 else experiment.cancel(trial)


def contents(experiment):
    status = experiment.status()
    return {
        "trials": json.loads(experiment.export().to_json(orient="split", index=False)),
        "changes": experiment.changes(),
        "arms": status.arms[["done", "pending", "cancelled", "spent"]].to_numpy().tolist(),
        **{key: getattr(status, key) for key in ("verdict", "scope", "budget", "spent", "reserved", "delta")},
        "answer": status.answer if status.verdict == "decided" else None,
    }


def sweep(replicates):
    table = pd.DataFrame(SCORES[:3, :60], POOL.problem.names[:3]).rename_axis("name").reset_index()
    problems = {"pool": cx.load_instance(table, pool=True), "coins": cx.make_instance("bernoulli", means=[0.2, 0.7])}
    return cx.Sweep(problems, [cx.Recommended(), cx.Race()], replicates=replicates, shard=4)


def changed(path):
    with cx.Experiment(coins(), 500, path, delta=1e-6) as experiment:
        go_on(experiment, 2)
        experiment.record(pd.DataFrame({"name": list("abc") * 4, "reward": [0, 1, 1, 1] * 3}))
        experiment.add("d", 0.5)
        experiment.amend(2, None, 0.25)
        experiment.retire("a")
        experiment.set_budget(5000)
        go_on(experiment, 2)
        experiment.ask(3)


def killed(path):
    def measure(name, calls=iter(range(1000))):  # noqa: B008
        if (call := next(calls)) == 30:
            os._exit(0)
        time.sleep(60 * (call == 20))
        return float(random.Random(call).random() < MEANS[name])

    if not os.fork():
        cx.Experiment(coins(), 5000, path, delta=1e-6).run(measure, concurrency=2)
    os.wait()


def rounds(path, batches=12):
    with cx.Experiment(coins(), 5000, path, delta=1e-4, rule=cx.Race()) as experiment:
        go_on(experiment, batches)
        experiment.ask(4)


def pool_with_an_arm_added(path):
    with cx.Experiment(pool(), 5000, path, delta=0.1, seed=1) as experiment:
        go_on(experiment, 12, 40)
        experiment.add("new", 0.01)
        go_on(experiment, 1, 40)


def population(path):
    with cx.Experiment(pool(scope="population"), 5000, path, delta=0.1, seed=2) as experiment:
        go_on(experiment, 4, 40)


EXPERIMENTS = {each.__name__: each for each in (killed, changed, rounds, pool_with_an_arm_added, population)}
EXPERIMENTS["rounds_decided"] = lambda path: rounds(path, 200)


def finished(path):
    """The answer and the number of trials, once it has run on with no failures."""
    with cx.Experiment.open(path) as experiment:
        while trials := experiment.pending() or experiment.ask(10):
            for trial in trials:
                experiment.tell(trial, reward(trial))
        return [experiment.status().answer, len(experiment.export())]


if __name__ == "__main__":
    FOLDER.mkdir()
    expected = {}
    for name, make in EXPERIMENTS.items():
        make(file := FOLDER / f"{name}.sqlite")
        with cx.Experiment.open(file) as opened, tempfile.TemporaryDirectory() as spare:
            expected[name] = contents(opened) | {"finished": finished(shutil.copy(file, spare))}
    (FOLDER / "experiments.json").write_text(json.dumps(expected) + "\n")
    for lock in FOLDER.glob("*.lock"):
        lock.unlink()
    sweep(4).run(FOLDER / "sweep")
    cx.simulate(POOL, replicates=4).save(FOLDER / "runs.parquet")
