"""Every rule on the paper's instances, classic ones and random ones with unequal costs, under two stops.

    python benchmarks/leaderboard.py --out leaderboard

It writes Markdown and LaTeX tables, a CSV of every cell and a plot. Run it again to resume, or to add a rule.
"""

import argparse
import itertools
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from ablations import ABLATIONS
from problems import at_fidelities, typical

import cajax as cx
from cajax import instances

DELTA = 0.01
STOPS = cx.Mixture(DELTA), cx.GLRHeuristic(DELTA)
RULES = {
    "recommended": cx.Recommended(DELTA),
    **{label: kind(DELTA) for label, kind in ABLATIONS.items()},
    "race": cx.Race(),
    "pan": cx.PAN(),
    "track-and-stop, lazy": cx.TrackAndStop(period=10),
    "ctas, lazy": cx.CTAS(period=10),
    "best-challenger, lazy": cx.BestChallenger(period=10),
    "greedy-challenger": cx.GreedyChallenger(),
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
    "chernoff-overlap": cx.ChernoffOverlap(DELTA),
    "rage": cx.RAGE(DELTA),
    "xy-adaptive": cx.XYAdaptive(DELTA),
    "od-linbai": cx.ODLinBAI(),
    "sequential-halving": cx.SequentialHalving(),
    "mf-grad": cx.MFGrad(),
    "iise": cx.IISE(DELTA),
    "pan, cost-blind": cx.CostBlind(cx.PAN()),
    "uniform": cx.Uniform(),
    "equal spend": cx.FixedShares(),
    "oracle": cx.Oracle(),
    # Your rule goes here.
}
FIRST_SEED = 1000  # `recommended` was developed on seeds below 30
MOST_PULLS = 5000  # random instances that need more are drawn again, to bound the time
RESAMPLES = 1000
PILOT_SHARE, CLOSE = 0.1, 1.35  # a rule gets all the replicates if, on a tenth of them, it is this close to the first


def gaussian(**truth):
    return {"family": "gaussian", "variances": 1} | truth


RANDOM = {
    "Gaussian": (10, lambda rng: gaussian(means=rng.normal(size=10))),
    "Bernoulli": (10, lambda rng: {"family": "bernoulli", "means": rng.uniform(0.1, 0.9, 10)}),
    "50 arms": (50, lambda rng: gaussian(means=rng.normal(size=50))),
    "linear": (10, lambda rng: gaussian(features=rng.normal(size=(10, 4)) / 2, theta=rng.normal(size=4))),
}


def random_instance(group, seed):
    """Its costs are log-uniform from 1 to 300."""
    rng, (arms, draw) = np.random.default_rng([seed, list(RANDOM).index(group)]), RANDOM[group]
    while True:
        instance = cx.make_instance(costs=300 ** rng.random(arms), **draw(rng))
        if typical(instance)[1] < MOST_PULLS:
            return instance


def groups(count):
    classic = {name: instances.BY_NAME[name]() for name in ("gk-mu1", "gk-mu2", "kanarios")}
    classic["one-ahead"] = cx.make_instance(**gaussian(means=[0.5] + [0] * 9))
    fixed = {
        "paper": {name: instances.BY_NAME[name]() for name in ("paper-hard", "paper-equal-costs", "paper-cost-trap")},
        "classic": classic,
        "top 2": {"top-2-of-5": cx.make_instance("bernoulli", means=[0.5, 0.4, 0.3, 0.2, 0.1], query=cx.TopM(2))},
    }
    fixed["fidelities"] = {name: instances.BY_NAME[name]() for name in ("poiani-4x5", "poiani-5x2")}
    rng = np.random.default_rng(FIRST_SEED)
    drawn = (at_fidelities(6, rng) for _ in itertools.count())
    short = (instance for instance in drawn if typical(instance)[1] < MOST_PULLS)
    fixed["fidelities"] |= {f"6 options at 3 fidelities, {number}": next(short) for number in range(4)}
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    return fixed | {group: {f"{group} {seed}": random_instance(group, seed) for seed in seeds} for group in RANDOM}


def run_cell(name, instance, stop, label, replicates, out):
    """A rule's runs on a problem, as a sweep of their own so that the list of rules may change."""
    budget, pulls = typical(instance)
    folder = out.joinpath("runs", *(re.sub(r"\W+", "-", part) for part in (stop.name, name, label)))
    patience = np.clip(2e5 / pulls, 10, 100)  # some rules all but never stop on a hard problem
    cap = float(f"{patience * (budget + instance.truth.costs.sum()):.2g}")
    sweep = cx.Sweep(
        {name: instance}, {label: RULES[label]}, [stop], replicates=replicates, shard=20_000, max_budget=cap
    )
    table, runs = sweep.run(folder, progress=False), cx.load_runs(next(folder.glob("*.parquet")))
    table["seconds"] = table["pulls"] * runs.settings["run_seconds"] / runs.pulls.sum()
    return table.assign(budget=table["budget"].where(table["status"] != "failed", cap))  # failing early is not cheap


def run_group(problems, stop, labels, pulls_each, out):
    """The cells of each rule that takes all the problems."""
    sizes = {name: np.clip(pulls_each / typical(each)[1], 160, 20_000) for name, each in problems.items()}

    def cells(label, share):
        return [run_cell(name, each, stop, label, int(share * sizes[name]), out) for name, each in problems.items()]

    def level(cells):
        return np.exp(np.mean([np.log(cell["budget"].mean()) for cell in cells]))

    first = cells(labels[0], 1)
    yield from first
    for label in labels[1:]:
        try:
            for instance in problems.values():
                cx.Learner(instance, RULES[label], stop)
        except cx.InputError:
            continue
        pilot = cells(label, PILOT_SHARE)
        yield from cells(label, 1) if level(pilot) < CLOSE * level(first) else pilot


def resampled(budgets, rng):
    """The log of the mean and of the 95th percentile: as measured, and then in resamples of the replicates."""
    samples = np.vstack([budgets, rng.choice(budgets, (RESAMPLES, len(budgets)))])
    return np.log([samples.mean(1), np.quantile(samples, 0.95, axis=1)])


def summarise(runs, keys):
    """For each value of `keys`, each rule's budget over the first rule's, as a geometric mean over problems.

    The 95% intervals resample the replicates, and in a random group the instances too.
    """
    rows, rng = {}, np.random.default_rng(0)
    for key, part in runs.groupby(keys, sort=False):
        by_rule = dict(list(part.groupby("rule", sort=False)))
        logs = {  # problems by measures by resamples
            rule: np.array([resampled(one["budget"].to_numpy(), rng) for _, one in own.groupby("problem")])
            for rule, own in by_rule.items()
        }
        first = next(iter(logs.values()))
        weights = np.full((RESAMPLES + 1, len(first)), 1 / len(first))
        if part["group"].iloc[0] in RANDOM:
            weights[1:] = rng.multinomial(len(first), weights[0], RESAMPLES) / len(first)
        for rule, own in by_rule.items():
            row = rows[*key, rule] = {status: (own["status"] == status).mean() for status in ("censored", "failed")}
            row["wrong"] = ((own["status"] == "stopped") & ~own["correct"]).mean()
            row["ns per pull"] = 1e9 * own["seconds"].sum() / own["pulls"].sum()
            for measure, ratios in zip(
                ("mean", "p95"), np.exp(np.einsum("pmr,rp->mr", logs[rule] - first, weights)), strict=True
            ):
                low, high = np.quantile(ratios[1:], [0.025, 0.975])
                row |= {measure: ratios[0], f"{measure} low": low, f"{measure} high": high}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis([*keys, "rule"])


def display(summary, measure):
    def cell(row):
        bound = "*" if row["censored"] or row["failed"] else ""
        return f"{row[measure]:.2f}{bound} ({row[f'{measure} low']:.2f}, {row[f'{measure} high']:.2f})"

    table = summary.apply(cell, axis=1).unstack("group", sort=False).fillna("")
    if measure == "mean":
        table["most wrong"] = summary.groupby("rule")["wrong"].max().map("{:.2%}".format)
    return table.loc[[rule for rule in RULES if rule in table.index]].rename_axis(columns=None)


def draw(summary, path):
    names = list(summary.index.unique("group"))
    figure, axes = plt.subplots(1, len(names), figsize=(15, 8), sharey=True, sharex=True, layout="constrained")
    rules = [rule for rule in RULES if rule in summary.index.unique("rule")]
    for ax, group in zip(axes, names, strict=True):
        for shift, stop in zip((-0.15, 0.15), STOPS, strict=True):
            rows, y = summary.loc[stop.name].loc[group].reindex(rules), np.arange(len(rules)) + shift
            (points,) = ax.plot(rows["mean"], y, "o", markersize=4, label=stop.name)
            ax.hlines(y, rows["mean low"], rows["mean high"], color=points.get_color())
        ax.set(xscale="log", title=group, ylim=(len(rules) - 0.5, -0.5))
        ax.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
        ax.minorticks_off()
        ax.grid(color="0.9")
    axes[0].set_yticks(range(len(rules)), rules)
    axes[0].legend(fontsize="small")
    figure.supxlabel(f"mean budget over {rules[0]}'s, as a geometric mean over the group's problems")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("leaderboard"))
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES), metavar="RULE")
    parser.add_argument("--random", type=int, default=8, help="random instances of each kind")
    parser.add_argument("--pulls", type=float, default=5e5, help="about how many pulls to simulate for each cell")
    options, cells = parser.parse_args(), []
    labels = [label for label in RULES if label in options.rules]
    for group, problems in groups(options.random).items():
        pulls = options.pulls * (1 if group in RANDOM else options.random / len(problems))  # as many for each group
        for stop in STOPS:
            print(group, stop.name, flush=True)
            cells += [cell.assign(group=group) for cell in run_group(problems, stop, labels, pulls, options.out)]
    runs = pd.concat(cells, ignore_index=True)
    summarise(runs, ["stop", "group", "problem"]).to_csv(options.out / "problems.csv")
    summary = summarise(runs, ["stop", "group"])
    for stop, measure in itertools.product(STOPS, ("mean", "p95")):
        table = display(summary.loc[stop.name], measure)
        table.to_markdown(options.out / f"{stop.name}-{measure}.md", disable_numparse=True)
        table.to_latex(options.out / f"{stop.name}-{measure}.tex", escape=True)
        print(f"\n{measure} budget over {labels[0]}'s under {stop.name}; * is a lower bound, as some runs did not stop")
        print(table.to_string())
    drawn = summary[["mean", "mean low", "mean high"]].round(2)
    drawn["lower bound"] = summary["censored"] + summary["failed"] > 0
    drawn.to_csv(options.out / "leaderboard.csv")
    draw(drawn, options.out / "leaderboard.png")


if __name__ == "__main__":
    main()
