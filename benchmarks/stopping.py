"""What a proven answer costs: the mean budget under mixture, beside those under glr, the heuristic and the race.

    python benchmarks/stopping.py [KIND ...]

The problems are random, with 12 arms and costs log-uniform from 1 to 100. The rule is recommended, and delta is 0.05.
"""

import argparse

import numpy as np
import pandas as pd
from problems import typical

import cajax as cx

DELTA, ARMS = 0.05, 12
FIRST_SEED = 1000  # the priors of the mixture and the race were fitted on seeds below 30
QUERIES = {
    "epsilon 0.05": cx.BestArm(0.05),
    "top 3": cx.TopM(3),
    "top 3, epsilon 0.05": cx.TopM(3, 0.05),
    "threshold 0.5": cx.Threshold(0.5),
    "control, margin 0.02": cx.BeatsControl(0, 0.02),
    "cheapest within 0.1": cx.CheapestGood(0.1),
    "price front": cx.PriceFront(),
}
KINDS = {
    "Gaussian, means N(0, 1)": lambda rng: {"family": "gaussian", "variances": 1, "means": rng.normal(size=ARMS)},
    "Gaussian, means U(0, 1)": lambda rng: {"family": "gaussian", "variances": 1, "means": rng.random(ARMS)},
    "Gaussian, top 3": lambda rng: KINDS["Gaussian, means N(0, 1)"](rng) | {"query": cx.TopM(3)},
    "Bernoulli, U(0.1, 0.9)": lambda rng: {"family": "bernoulli", "means": rng.uniform(0.1, 0.9, ARMS)},
    "Bernoulli, U(0.01, 0.2)": lambda rng: {"family": "bernoulli", "means": rng.uniform(0.01, 0.2, ARMS)},
    "scores, U(0.1, 0.9), as coins": lambda rng: {"family": "bounded", "means": rng.uniform(0.1, 0.9, ARMS)},
    "scores, U(0.1, 0.9), sd 0.1": lambda rng: KINDS["scores, U(0.1, 0.9), as coins"](rng) | {"variances": 0.01},
    **{
        f"Bernoulli, {name}": lambda rng, query=query: KINDS["Bernoulli, U(0.1, 0.9)"](rng) | {"query": query}
        for name, query in QUERIES.items()
    },
    "Poisson, U(1, 10)": lambda rng: {"family": "poisson", "means": rng.uniform(1, 10, ARMS)},
    "exponential, U(1, 10)": lambda rng: {"family": "exponential", "means": rng.uniform(1, 10, ARMS)},
    "linear, d = 5": lambda rng: {"family": "gaussian", "variances": 1} | featured(rng),
    "logistic, d = 5": lambda rng: {"family": "bernoulli", "link": "logit"} | featured(rng),
}


def featured(rng):
    return {"features": rng.normal(size=(ARMS, 5)) / 5**0.5, "theta": rng.normal(size=5)}


def random_instance(kind, seed):
    """One that needs too many pulls is drawn again, to bound the time. The mixture saves most on those."""
    rng = np.random.default_rng(seed)
    while True:
        instance = cx.make_instance(**KINDS[kind](rng), costs=100 ** rng.random(ARMS))
        if typical(instance)[1] < (2000 if "logistic" in kind else 20_000):
            return instance


def row(kind, instances, replicates):
    stops, options = (cx.Mixture(DELTA), cx.GLR(DELTA), cx.GLRHeuristic(DELTA)), {"replicates": replicates}
    runs = [[cx.simulate(each, stop=stop, progress=False, **options) for stop in stops] for each in instances]
    ours, glr, heuristic = np.array([[each.budget.mean() for each in three] for three in runs]).T
    wrong = np.mean([~three[0].correct for three in runs])
    ratios = {"over glr": np.mean(ours / glr), "at worst": np.max(ours / glr), "of the totals": ours.sum() / glr.sum()}
    ratios |= {"over the heuristic": np.mean(ours / heuristic), "wrong": f"{wrong:.2%}"}
    return {"problems": kind} | ratios | against_the_race(instances, ours, options)


def against_the_race(instances, ours, options):
    try:
        runs = [cx.simulate(each, cx.Race(), cx.Mixture(DELTA), progress=False, **options) for each in instances]
    except cx.InputError:  # it does not take this kind
        return {}
    ratios, wrong = [each.budget.mean() for each in runs] / ours, np.mean([~each.correct for each in runs])
    return {"race over mixture": np.mean(ratios), "race at worst": np.max(ratios), "race wrong": f"{wrong:.2%}"}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="KIND", help="only the kinds that have one of these words")
    parser.add_argument("--problems", type=int, default=30)
    options, rows = parser.parse_args(), []
    for kind in KINDS:
        if any(word in kind for word in options.words or [""]):
            seeds = range(FIRST_SEED, FIRST_SEED + options.problems)
            rows.append(row(kind, [random_instance(kind, seed) for seed in seeds], 32))
    pair = cx.make_instance("bounded", means=[0.65, 0.7], variances=0.01)
    named = {"two scores, 0.65 and 0.70, sd 0.1": pair, "paper-cost-trap": cx.instances.paper_cost_trap()}
    rows += [row(name, [instance], 400) for name, instance in named.items()]
    print(pd.DataFrame(rows).astype(object).replace(np.nan, None).to_markdown(index=False, floatfmt=".2f"))
