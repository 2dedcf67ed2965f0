"""Timing whole runs of the simulator."""

from typing import NamedTuple

import numpy as np

import cajax as cx


class Timing(NamedTuple):
    speed: float  # pulls a second, in the quickest run
    compile_seconds: float
    runs: cx.Runs


def throughput(instance, rule=None, *, replicates, pulls, repeats=2, threads=1, **options):
    """A few runs of about `pulls` for each replicate, with no stopping rule. It uses one core unless told otherwise."""
    costs = instance.truth.costs
    price = costs[0] if np.ptp(costs) == 0 else cx.optimal_allocation(instance, 0.01).pull_shares @ costs
    options |= {"replicates": replicates, "max_budget": float(pulls * price), "threads": threads, "progress": False}
    runs = [cx.simulate(instance, rule or cx.PAN(), cx.FixedBudget(), **options) for _ in range(repeats)]
    speed = max(each.pulls.sum() / each.settings["run_seconds"] for each in runs)
    return Timing(speed, runs[0].settings["compile_seconds"], runs[-1])
