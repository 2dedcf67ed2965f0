"""What the files in data/0.2 hold. Release 0.2 wrote them, by running this file."""

import json
import os
import shutil
from pathlib import Path

import cajax as cx

FOLDER = Path(__file__).parent / "data" / "0.2"
POOL = cx.instances.made_up_pool()
ACCENTED = "name,mean,cost\nCafe\N{COMBINING ACUTE ACCENT},0.3,1\ntea,0.7,2\n"


def score(name, question):
    return POOL.recorded.scores[POOL.problem.names.index(name), question]


def sweep(folder, replicates):
    (folder / "arms.csv").write_text(ACCENTED, encoding="utf-8")
    problems = {"table": cx.load_instance(folder / "arms.csv", family="bernoulli"), "pool": POOL}
    return cx.Sweep(problems, [cx.Recommended()], replicates=replicates, shard=4)


def finish(file):
    """Each trial's arm and question, once the experiment has run to its end."""
    with cx.Experiment.open(file) as experiment:
        answer = experiment.run(score).answer
        return [answer, experiment.export()[["name", "question"]].to_numpy().tolist()]


if __name__ == "__main__":
    FOLDER.mkdir()
    sweep(Path(), 4).run(FOLDER / "sweep")
    calls = iter(range(150))

    def until_killed(name, question):
        if next(calls, None) is None:
            os._exit(0)
        return score(name, question)

    if not os.fork():
        cx.Experiment(POOL.problem, 1000, FOLDER / "killed-pool.sqlite", delta=0.2).run(until_killed, batch=8)
    os.wait()
    answer, trials = finish(shutil.copy(FOLDER / "killed-pool.sqlite", "copy.sqlite"))
    (FOLDER / "finished-pool.json").write_text(json.dumps([answer, len(trials), trials[140:170]]) + "\n")
