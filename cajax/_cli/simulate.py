import re
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from cajax import plot
from cajax._base.parts import configure, label
from cajax._base.writing import amount, atomically
from cajax._cli.options import (
    ENGINE_HELP,
    AsJson,
    Delta,
    ProblemName,
    Replicates,
    Seed,
    as_json,
    new_figure,
    prepare_folder,
    with_table_options,
)
from cajax._files.loading import load_instance
from cajax._learning.rules import RULES
from cajax._learning.stops import STOPS, Mixture
from cajax._optimum.allocation import optimal_allocation
from cajax._problem.instance import Instance
from cajax._results.runs import Runs
from cajax._results.summary import side_by_side
from cajax._simulation.job import make_job
from cajax._simulation.simulate import DEFAULT_REPLICATES, simulate as run_rule
from cajax._sweep.grid import refuse_repeats
from cajax._types import Record

RULE_HELP = f"Repeat it to compare: {', '.join(RULES)}. Settings follow a colon: track-and-stop:period=10,tracking=c."


@with_table_options
def simulate(
    problem: ProblemName,
    table: Record,
    rule: Annotated[list[str], Option(help=RULE_HELP)] = ["recommended"],  # noqa: B006
    stop: Annotated[str, Option(help=f"One of: {', '.join(STOPS)}.")] = "mixture",
    delta: Delta = 0.01,
    replicates: Replicates = DEFAULT_REPLICATES,
    max_budget: Annotated[
        float | None,
        Option(help="Each run's cap. Default: 1e6 pulls of the costliest arm; with --stop none, 1e4 at the mean cost."),
    ] = None,
    seed: Seed = 0,
    precision: Annotated[str, Option(help="float64 or float32.")] = "float64",
    batch: Annotated[int, Option(help="Ask for this many pulls before seeing their results.")] = 1,
    block_growth: Annotated[float | None, Option(help="Pull in blocks of this share of the pulls so far.")] = None,
    block_size: Annotated[int | None, Option(help="Pull in blocks of at least this many.")] = None,
    checkpoints: Annotated[int | None, Option(help="Record curves at this many points, for --out.")] = None,
    engine: Annotated[str, Option(help=ENGINE_HELP)] = "auto",
    out: Annotated[Path | None, Option(help="A folder for the replicates, the summary and plots.")] = None,
    json: AsJson = False,
) -> None:
    instance, delta = load_instance(problem, **table), Mixture(delta).delta
    title = problem if isinstance(problem, str) else " ".join(problem)
    rules = [configure("rule", RULES, text, delta=delta) for text in rule]
    refuse_repeats("--rule", [label(each) for each in rules])
    stopping = configure("stop", STOPS, stop, delta=delta)
    options: Record = {"replicates": replicates, "max_budget": max_budget, "seed": seed, "precision": precision}
    options |= {"block_growth": block_growth, "block_size": block_size, "checkpoints": checkpoints, "engine": engine}
    options["batch"] = batch
    for each in rules:
        make_job(instance, each, stopping, **options)
    if out is not None:
        prepare_folder(out)

    results = [run_rule(instance, each, stopping, **options) for each in rules]
    summaries = [runs.summary() for runs in results]
    ran = [
        text if runs.rule == label(each) else runs.rule for text, each, runs in zip(rule, rules, results, strict=True)
    ]
    rows = [summary.to_dict() | {"rule": text} for text, summary in zip(ran, summaries, strict=True)]
    report = {
        "problem": title,
        "stop": (decider := results[0].settings["stop"]["name"]),
        "delta": delta,
        "names": instance.problem.names,
        "results": rows,
    }
    heading = f"{title}, stopping by {decider}" + (f" at delta {delta:g}" if stopping.error_level else "")
    lines = [heading, side_by_side(summaries)]
    if instance.recorded is not None:
        report["full_cost"] = full = float(instance.recorded.costs.sum())
        lines.append(f"Every arm on every question costs {amount(full)}.")
        for row, runs in zip(rows, results, strict=True):
            row["share_of_full_cost"] = share = float(runs.budget.mean()) / full
            undecided = float((runs.status != "stopped").mean())
            but = f"; but {undecided:.0%} of its runs did not decide" if undecided else ""
            lines.append(f"{row['rule']} spends {amount(share * full)} on average, which is {share:.1%} of that{but}.")
    print(as_json(report) if json else "\n".join(lines))
    if out is not None:
        _write(out, instance, results, report)


def _write(out: Path, instance: Instance, results: list[Runs], report: Record) -> None:
    for runs in results:
        runs.save(out / (re.sub(r"[^\w.=-]+", "_", runs.rule).strip("_") + ".parquet"))
    with atomically(out / "summary.json") as file:
        file.write(as_json(report).encode())
    has_long_run = instance.recorded is None and np.all(instance.truth.costs)  # unlike a pool, or a free arm
    best = optimal_allocation(instance) if has_long_run else None
    plots = {
        "budgets": lambda ax: plot.budgets(results, ax),
        "allocation": lambda ax: plot.allocation(results, best, ax),
    }
    if results[0].curves is not None:
        if best is not None:
            plots["posterior-error"] = lambda ax: plot.posterior_error(results, best, ax)
        plots["error"] = lambda ax: plot.error_against_budget(results, ax)
    for name, draw in plots.items():
        with new_figure(out / f"{name}.png") as figure:
            draw(figure.subplots())
    if results[0].curves is not None and best is not None:
        with new_figure(out / "shares.png") as figure:
            figure.set_size_inches(7, 3.5 * len(results))
            plot.shares_over_time(results, best, figure.subplots(len(results)))
