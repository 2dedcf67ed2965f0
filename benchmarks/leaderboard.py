"""Every rule on the paper's instances, classic ones and random ones with unequal costs.

    python benchmarks/leaderboard.py --out leaderboard

It writes Markdown and LaTeX tables, a CSV of every cell and a plot. Run it again to resume, or to add a rule.
"""

import argparse
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cajax as cx
from cajax import instances

DELTA = 0.01
RULES = {
    "recommended": cx.Recommended(DELTA),
    "pan": cx.PAN(),
    "track-and-stop, lazy": cx.TrackAndStop(period=10),
    "best-challenger": cx.BestChallenger(),
    "frank-wolfe": cx.FrankWolfe(),
    "game": cx.Game(),
    "mirror-ascent": cx.MirrorAscent(),
    "ts-kkt": cx.TSKKT(),
    "t3c": cx.T3C(),
    "t3c with IDS": cx.T3C(beta="ids"),
    "eb-tci": cx.EBTCI(),
    "eb-tci with IDS": cx.EBTCI(beta="ids"),
    "ttts": cx.TTTS(),
    "lingape": cx.LinGapE(DELTA),
    "lingape, cost-aware": cx.LinGapE(DELTA, cost_aware=True),
    "kl-lucb": cx.KLLUCB(DELTA),
    "kl-lucb, cost-aware": cx.KLLUCB(DELTA, cost_aware=True),
    "od-linbai": cx.ODLinBAI(),
    "sequential-halving": cx.SequentialHalving(),
    "pan, cost-blind": cx.CostBlind(cx.PAN()),
    "uniform": cx.Uniform(),
    "equal spend": cx.FixedShares(),
    "oracle": cx.Oracle(),
    # Your rule goes here.
}
FIRST_SEED = 1000  # `recommended` was developed on seeds below 12
MOST_PULLS = 15_000  # random instances that need more are drawn again, to bound the time
RESAMPLES = 400


def typical(instance):
    """The budget and the pulls that an optimal rule needs, roughly."""
    best = cx.optimal_allocation(instance, 0.01)
    return 8 / best.rate, 8 / best.rate / (best.pull_shares @ instance.truth.costs)


def random_instance(seed, linear):
    """Ten Gaussian arms of unit variance, with costs log-uniform from 1 to 300."""
    rng = np.random.default_rng([seed, linear])
    while True:
        costs = 300 ** rng.random(10)
        truth = {"features": rng.normal(size=(10, 4)) / 2, "theta": rng.normal(size=4)}
        truth = truth if linear else {"means": rng.normal(size=10)}
        instance = cx.make_instance("gaussian", variances=1, costs=costs, **truth)
        if typical(instance)[1] < MOST_PULLS:
            return instance


def groups(count):
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    classic = {name: instances.BY_NAME[name]() for name in ("gk-mu1", "gk-mu2", "kanarios")}
    classic["one-ahead"] = cx.make_instance("gaussian", means=[0.5] + [0] * 9, variances=1)
    top_two = cx.make_instance("bernoulli", means=[0.5, 0.4, 0.3, 0.2, 0.1], query=cx.TopM(2))
    return {
        "paper": {name: instances.BY_NAME[name]() for name in ("paper-hard", "paper-equal-costs", "paper-cost-trap")},
        "classic": classic,
        "top 2": {"top-2-of-5": top_two},
        "random independent": {f"independent-{seed}": random_instance(seed, False) for seed in seeds},
        "random linear": {f"linear-{seed}": random_instance(seed, True) for seed in seeds},
    }


def run_cell(name, instance, label, pulls_each, out):
    """A rule's runs on a problem, as a sweep of their own so that the list of rules may change; None if refused."""
    try:
        RULES[label].check(instance.problem)
    except cx.InputError:
        return None
    budget, pulls = typical(instance)
    folder = out / "runs" / name / re.sub(r"\W+", "-", label)
    options = {"replicates": int(np.clip(pulls_each / pulls, 240, 20_000)), "shard": 20_000}
    patience = np.clip(3e5 / pulls, 8, 100)  # some rules all but never stop on a hard problem
    options["max_budget"] = float(f"{patience * (budget + instance.truth.costs.sum()):.2g}")
    sweep = cx.Sweep({name: instance}, {label: RULES[label]}, [cx.GLRHeuristic(DELTA)], **options)
    table, runs = sweep.run(folder, progress=False), cx.load_runs(next(folder.glob("*.parquet")))
    return table.assign(seconds=table["pulls"] * runs.settings["run_seconds"] / runs.pulls.sum())


def relative(runs):
    """Each rule's mean and 95th percentile over the best rule's: as measured, then in paired resamples."""
    budgets = runs.pivot(index="replicate", columns="rule", values="budget")
    size, rng = len(budgets), np.random.default_rng(0)
    samples = [budgets.to_numpy()[rows] for rows in [np.arange(size), *rng.integers(size, size=(RESAMPLES, size))]]
    for measure, values in (("mean", np.mean(samples, 1)), ("p95", np.quantile(samples, 0.95, axis=1))):
        yield measure, pd.DataFrame(values / values[:, [values[0].argmin()]], columns=budgets.columns)


def summarise(runs, keys):
    """A row for each value of `keys` and each rule, with geometric means over problems and 95% intervals."""
    rows = {}
    for key, part in runs.groupby(keys, sort=False):
        ratios = [dict(relative(one)) for _, one in part.groupby("problem")]
        for rule, own in part.groupby("rule", sort=False):
            row = rows[*key, rule] = {"censored": (own["status"] != "stopped").mean()}
            row["wrong"] = ((own["status"] == "stopped") & ~own["correct"]).groupby(own["problem"]).mean().max()
            row["ns per pull"] = 1e9 * own["seconds"].sum() / own["pulls"].sum()
            for measure in ("mean", "p95"):
                draws = np.exp(np.mean([np.log(one[measure][rule]) for one in ratios if rule in one[measure]], 0))
                row[measure], row[f"{measure} low"], row[f"{measure} high"] = (
                    draws[0],
                    *np.quantile(draws, [0.025, 0.975]),
                )
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis([*keys, "rule"])


def display(summary, measure):
    def cell(row):
        bound = "*" if row["censored"] else ""
        return f"{row[measure]:.2f}{bound} ({row[f'{measure} low']:.2f}, {row[f'{measure} high']:.2f})"

    table = summary.apply(cell, axis=1).unstack("group", sort=False).fillna("")
    by_rule = summary.groupby("rule")
    if measure == "mean":
        table["most wrong"] = by_rule["wrong"].max().map("{:.2%}".format)
        table["ns per pull"] = by_rule["ns per pull"].median().map("{:,.0f}".format)
    return table.loc[[rule for rule in RULES if rule in table.index]].rename_axis(columns=None)


def draw(summary, path):
    names = list(summary.index.unique("group"))
    figure, axes = plt.subplots(1, len(names), figsize=(13, 6), sharey=True, sharex=True, layout="constrained")
    rules = [rule for rule in RULES if rule in summary.index.unique("rule")]
    for ax, group in zip(axes, names, strict=True):
        rows = summary.loc[group].reindex(rules)
        for shift, measure, label in ((-0.15, "mean", "mean"), (0.15, "p95", "95th percentile")):
            y = np.arange(len(rules)) + shift
            (points,) = ax.plot(rows[measure], y, "o", markersize=4, label=label)
            ax.hlines(y, rows[f"{measure} low"], rows[f"{measure} high"], color=points.get_color())
        ax.set(xscale="log", title=group, ylim=(len(rules) - 0.5, -0.5))
        ax.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
        ax.minorticks_off()
        ax.grid(color="0.9")
    axes[0].set_yticks(range(len(rules)), rules)
    axes[-1].legend(fontsize="small")
    figure.supxlabel("budget over the best rule's, as a geometric mean over the group's problems")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("leaderboard"))
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES), metavar="RULE")
    parser.add_argument("--random", type=int, default=6, help="random instances of each kind")
    parser.add_argument("--pulls", type=float, default=4e6, help="about how many pulls to simulate for each cell")
    options = parser.parse_args()
    cells = []
    for group, problems in groups(options.random).items():
        for name, instance in problems.items():
            print(name, flush=True)
            found = (run_cell(name, instance, label, options.pulls, options.out) for label in options.rules)
            cells += [cell.assign(group=group) for cell in found if cell is not None]
    runs = pd.concat(cells, ignore_index=True)
    summarise(runs, ["group", "problem"]).to_csv(options.out / "problems.csv")
    summary = summarise(runs, ["group"])
    for measure in ("mean", "p95"):
        table = display(summary, measure)
        table.to_markdown(options.out / f"{measure}.md", disable_numparse=True)
        table.to_latex(options.out / f"{measure}.tex", escape=True)
        print(f"\n{measure} budget over the best rule's; * is a lower bound, as some runs hit the cap")
        print(table.to_string())
    draw(summary, options.out / "leaderboard.png")


if __name__ == "__main__":
    main()
