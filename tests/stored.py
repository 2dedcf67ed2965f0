"""What the files in data/0.1 hold. Release 0.1 wrote them, by running this file and default-sweep.toml."""

import json
import shutil
from pathlib import Path

from problems import BERNOULLI, FEATURES, GAUSSIAN, WIDE
from scipy import stats

import cajax as cx

FOLDER = Path(__file__).parent / "data" / "0.1"
EXPERIMENTS = {
    "track-and-stop": (BERNOULLI, cx.TrackAndStop("c")),
    "game": (BERNOULLI, cx.Game()),
    "kl-lucb": (BERNOULLI | {"query": cx.TopM(2)}, cx.KLLUCB()),
    "halving": (BERNOULLI, cx.SequentialHalving()),
    "best-challenger": (BERNOULLI, cx.BestChallenger()),
    "epsilon": (WIDE["epsilon"], cx.PAN()),
    "linear": (GAUSSIAN | FEATURES, cx.LinGapE()),
}


def sweep():
    """Every kind of problem, rule and stop that 0.1 has."""
    problems = {name: cx.make_instance(**given) for name, given in WIDE.items()}
    problems["top-m"] = cx.make_instance(**BERNOULLI, query=cx.TopM(2))
    problems["threshold"] = cx.make_instance("poisson", means=[1, 3], query=cx.Threshold(2), costs=lambda x: 1 + x)
    problems["bounded"] = cx.make_instance("bounded", means=[0.1, 0.3])
    problems["flat"] = cx.make_instance(**GAUSSIAN, features=[[1, 0], [2, 0]], theta=[1, 1], ridge=2)
    problems["random"] = cx.RandomInstance(cx.Problem("exponential", arms=3), stats.uniform(1, 2), stats.uniform(1, 9))
    rules = [
        *(cx.Recommended(), cx.PAN(), cx.TrackAndStop(), cx.TrackAndStopPaper(), cx.BestChallenger(), cx.FrankWolfe()),
        *(cx.Game(), cx.MirrorAscent(), cx.TopTwo(), cx.TTTS(), cx.T3C(beta="ids"), cx.EBTCI(), cx.TSKKT()),
        *(cx.KLLUCB(), cx.LinGapE(cost_aware=True), cx.ODLinBAI(), cx.SequentialHalving(horizon=80), cx.Uniform()),
        *(cx.FixedShares(spend=[1, 2]), cx.Oracle(), cx.CostBlind(cx.PAN())),
    ]
    return cx.Sweep(problems, rules, [cx.GLR(), cx.GLRHeuristic(0.1), cx.PosteriorOracle(), cx.FixedBudget()])


def go_on(experiment, trials):
    """Ask and tell some trials, and give their arms."""
    arms = []
    for _ in range(trials):
        (trial,) = experiment.ask()
        experiment.tell(trial, float(trial.number * 7 % 10 < 7 - 2 * trial.arm))
        arms.append(trial.arm)
    return arms


if __name__ == "__main__":
    from cajax._sweep.store import Store

    Store.open(FOLDER / "sweep", sweep()._definition())
    following = {}
    for name, (given, rule) in EXPERIMENTS.items():
        with cx.Experiment(cx.make_instance(**given), 1e4, FOLDER / f"{name}.sqlite", rule=rule) as experiment:
            go_on(experiment, 25)
        with cx.Experiment.open(shutil.copy(FOLDER / f"{name}.sqlite", "copy.sqlite")) as experiment:
            following[name] = go_on(experiment, 15)
    (FOLDER / "next-arms.json").write_text(json.dumps(following) + "\n")
    cx.simulate(cx.instances.kanarios(), cx.PAN(), replicates=4, checkpoints=[3, 30]).save(FOLDER / "runs.parquet")
