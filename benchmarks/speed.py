"""cajax's speed on this machine, with every ratio measured in one run.

python benchmarks/speed.py [SECTION ...]
"""

import argparse
import contextlib
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from common import gaussian, linear, priced_bernoulli, throughput

import cajax as cx
from cajax import instances


def numba():
    """PAN, in millions of pulls a second: cajax on all cores, and a tuned Numba loop on one"""
    import numba_loops

    problems = {"paper-hard": instances.paper_hard(), "kanarios": instances.kanarios(), "gk-mu2": instances.gk_mu2()}
    for name, instance in (problems | {"51 priced Bernoulli arms": priced_bernoulli(51)}).items():
        replicates = 4000 if instance.problem.arms < 10 else 480
        double, compiling, runs = throughput(instance, replicates=replicates, pulls=20_000)
        single, _, _ = throughput(instance, replicates=replicates, pulls=20_000, precision="float32")
        rounds, times = int(runs.pulls.mean()), []
        for _ in range(3):  # the first compiles
            began = time.perf_counter()
            shares = numba_loops.run(instance, 300, rounds)
            times.append(time.perf_counter() - began)
        loop = 300 * rounds / min(times)
        row = {"problem": name, "float64": double / 1e6, "float32": single / 1e6, "Numba": loop / 1e6}
        row |= {"float64 / Numba": double / loop, "compile, s": compiling}
        yield row | {"largest difference in shares": np.abs(shares - runs.summary().pull_shares).max()}


def models():
    """PAN on the other models and queries"""
    features = {"features": [[1, 0], [0, 1], [0.9, 0.4], [-1, 1]], "theta": [1, -0.2]}
    front = [[1, 0.2], [0.6, 0.7], [0.1, 1.1], [0.4, 0.4], [0, 0]]
    problems = {
        "logistic, 4 arms": cx.make_instance("bernoulli", link="logit", **features),
        "Pareto, 5 arms by 2": cx.make_instance("gaussian", means=front, variances=1, query=cx.Pareto()),
        "all-good, 10 arms": gaussian(10, cx.AllGood(0.3)),
        "top 10 of 100": gaussian(100, cx.TopM(10)),
    }
    for name, instance in problems.items():
        speed, compiling, _ = throughput(instance, replicates=480, pulls=2000)
        yield {"problem": name, "million pulls a second": speed / 1e6, "compile, s": compiling}


def rules():
    """The time of a round on paper-hard"""
    chosen = {"pan": cx.PAN(), "recommended": cx.Recommended(), "track-and-stop": cx.TrackAndStop()}
    chosen |= {"track-and-stop:period=10": cx.TrackAndStop(period=10), "track-and-stop-paper": cx.TrackAndStopPaper()}
    speeds = {}
    for name, rule in chosen.items():
        pulls = 1000 if "paper" in name else 10_000
        speeds[name], _, _ = throughput(instances.paper_hard(), rule, replicates=960, pulls=pulls, repeats=3)
        yield {"rule": name, "ns": 1e9 / speeds[name], "over PAN's": speeds["pan"] / speeds[name]}


def blocks():
    """PAN on paper-hard under posterior-oracle: --block-growth 0.01 against pull by pull"""
    for delta, replicates in ((1e-2, 8000), (1e-6, 2000)):
        exact, fast = (
            cx.simulate(
                instances.paper_hard(),
                cx.PAN(),
                cx.PosteriorOracle(delta),
                replicates=replicates,
                max_budget=1e7,
                block_growth=growth,
            ).summary()
            for growth in (None, 0.01)
        )
        row = {"delta": f"{delta:g}", "times faster": exact.run_seconds / fast.run_seconds}
        row["million pulls a second, pull by pull"] = exact.total_pulls / exact.run_seconds / 1e6
        noise = np.hypot(*(np.ptp(each.mean_interval) / 2 / each.mean_budget for each in (exact, fast)))
        yield row | {"mean budget": f"{fast.mean_budget / exact.mean_budget - 1:+.1%} +/- {noise:.1%}"}


def growth():
    """How much longer a run takes at ten times the size"""
    steps = [
        ("replicates, 2,000 to 20,000", lambda n: (instances.paper_hard(), 2000 * n, 5000)),
        ("independent arms, 10 to 100", lambda n: (gaussian(10 * n), 960, 4000)),
        ("independent arms, 100 to 1,000", lambda n: (gaussian(100 * n), 480, 4000)),
        ("independent arms, 1,000 to 10,000", lambda n: (gaussian(1000 * n), 64, 1000 * n + 2000)),
        ("linear arms, 20 to 200, d = 5", lambda n: (linear(20 * n, 5), 480, 2000)),
        ("d, 4 to 40, 50 arms", lambda n: (linear(50, 4 * n), 480, 1000)),
    ]
    for name, make in steps:
        seconds = []
        for instance, replicates, pulls in map(make, (1, 10)):
            speed, _, _ = throughput(instance, replicates=replicates, pulls=pulls)
            # The opening pulls are drawn all at once, and are no rounds.
            seconds.append(
                pulls / (pulls - instance.problem.arms) / speed * (replicates if "replicates" in name else 1)
            )
        yield {"size": name, "times as long": seconds[1] / seconds[0]}


def _peak(name, replicates, budget):
    cx.simulate(
        instances.BY_NAME[name](), cx.PAN(), cx.FixedBudget(), replicates=replicates, max_budget=budget
    ).summary()
    # getrusage would count the parent's peak too.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def memory():
    """The peak memory of a whole process, on Linux"""
    for run in (("paper-hard", 2000, 2e4), ("paper-hard", 2000, 2e5), ("kanarios", 1_000_000, 50)):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            peak = pool.submit(_peak, *run).result()
        yield {"problem": run[0], "replicates": f"{run[1]:,}", "budget": f"{run[2]:,.0f}", "MB": round(peak)}


def live():
    """An ask and a tell on 50 arms, in a file"""
    rng = np.random.default_rng(0)
    problem = cx.Problem("bounded", arms=50, costs=rng.uniform(0.1, 3, 50))
    times = {1000: [], 100_000: []}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as files:
        experiments = {n: files.enter_context(cx.Experiment(problem, 1e9, Path(folder) / f"{n}.db")) for n in times}
        for trials, experiment in experiments.items():
            numbers = [trial.number for trial in experiment.ask(trials)]
            experiment.tell_table(pd.DataFrame({"trial": numbers, "reward": rng.random(trials)}))
        for _ in range(300):
            for trials, experiment in experiments.items():  # in turns, so that a slow spell of the disk hits both
                began = time.perf_counter()
                experiment.tell(experiment.ask()[0], rng.random())
                times[trials].append(1e3 * (time.perf_counter() - began))
    for trials, taken in times.items():
        yield {"trials": f"{trials:,}", "median, ms": np.median(taken), "95th percentile": np.quantile(taken, 0.95)}


SECTIONS = {section.__name__: section for section in (numba, models, rules, blocks, growth, memory, live)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(SECTIONS)}; by default, all"
    )
    for name in parser.parse_args().sections or SECTIONS:
        table = pd.DataFrame(SECTIONS[name]()).to_markdown(index=False, floatfmt=".3g")
        print(f"{name}: {SECTIONS[name].__doc__}\n\n{table}\n", flush=True)
