"""What the benchmarks share."""

import numpy as np

import cajax as cx


def priced_bernoulli(arms):
    """Means spread from 0.1 to 0.8 below a best of 0.85, at prices that differ 500-fold."""
    costs = 500 ** np.random.default_rng(0).random(arms)
    return cx.make_instance("bernoulli", means=[0.85, *np.linspace(0.8, 0.1, arms - 1)], costs=costs)


def gaussian(arms, query=None):
    return cx.make_instance("gaussian", means=np.linspace(1, 0, arms), variances=1, query=query)


def linear(arms, dimension):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(arms, dimension)) / dimension**0.5
    return cx.make_instance("gaussian", features=features, theta=rng.normal(size=dimension), variances=1)


def throughput(instance, rule=None, *, replicates, pulls, repeats=2, **options):
    """The best pulls a second of a few runs of about `pulls` each, the seconds of compiling, and the last runs."""
    costs = instance.truth.costs
    price = costs[0] if np.ptp(costs) == 0 else cx.optimal_allocation(instance, 0.01).pull_shares @ costs
    options |= {"replicates": replicates, "max_budget": float(pulls * price), "progress": False}
    runs = [cx.simulate(instance, rule or cx.PAN(), cx.FixedBudget(), **options) for _ in range(repeats)]
    speed = max(each.pulls.sum() / each.settings["run_seconds"] for each in runs)
    return speed, runs[0].settings["compile_seconds"], runs[-1]
