"""cajax's speed on this machine, with every ratio measured in one run.

python benchmarks/speed.py [SECTION ...]
"""

import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from problems import PROBLEMS, at_fidelities, featured, field, gaussian
from timing import throughput

import cajax as cx
from cajax import instances

LOOPS = ["paper-hard", "kanarios", "gk-mu2", "51 Bernoulli arms", "100 Gaussian arms", "1,000 Gaussian arms"]
LOOPS += ["linear, 50 arms, d = 10", "top 10 of 100", "logistic, 100 arms, d = 10"]
OTHERS = ["logistic, 4 arms", "Pareto, 5 by 2", "all-good, 10 arms", "ranking, 10 arms", "10 Bernoulli arms"]
OTHERS += ["10 Bernoulli arms, epsilon"]
STOPPED = ["paper-cost-trap", "kanarios", "gk-mu2", "10 Gaussian arms", "10 Bernoulli arms", "10 bounded arms"]
STOPPED += ["10 Poisson arms", "top 3 of 10", "linear, 12 arms, d = 5", "logistic, 4 arms"]


def seconds_of(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


def whole_runs(instance, replicates, **options):
    runs = cx.simulate(instance, replicates=replicates, threads=1, **options)
    return runs, runs.pulls.sum() / runs.settings["run_seconds"]


def defaults():
    """Whole runs of the default rule and stop, on one core"""
    cases = {"paper-hard, 6 arms": (instances.paper_hard(), 128), "10 Gaussian arms": (field(10), 8000)}
    cases |= {f"{arms:,} Gaussian arms": (field(arms), max(100_000 // arms, 8)) for arms in (100, 1000, 10_000)}
    cases |= {name: (PROBLEMS[name](), 4000) for name in ("gk-mu2", "poiani-4x5", "poiani-5x2")}
    cases["100 Bernoulli arms"] = field(100, "bernoulli"), 512
    cases["top 10 of 100, epsilon"] = gaussian(100, cx.TopM(10, 0.1)), 16
    cases["linear, 100 by 10"] = featured(100, 10), 64
    cases["logistic, 20 by 5"] = featured(20, 5, "bernoulli"), 64
    cases["logistic, 100 by 10"] = featured(100, 10, "bernoulli"), 8
    for name, (instance, replicates) in cases.items():
        runs, speed = whole_runs(instance, replicates)
        row = {"problem": name, "pulls in a run": round(runs.pulls.mean()), "million pulls a second": speed / 1e6}
        yield row | {"compile, s": runs.settings["compile_seconds"]}


def screening():
    """Whole runs of the default rule and stop, with screening over without, on one core"""
    cases = {"100 Gaussian arms": (field(100), 2000), "100 Bernoulli arms": (field(100, "bernoulli"), 2000)}
    cases |= {"1,000 Gaussian arms": (field(1000), 64), "log link, 20 by 5": (featured(20, 5, "poisson"), 800)}
    cases |= {"linear, 100 by 10": (featured(100, 10), 2000), "Pareto, 5 by 2": (PROBLEMS["Pareto, 5 by 2"](), 2000)}
    for name, case in cases.items():
        (ours, fast), (exact, slow) = (whole_runs(*case, screening=flag) for flag in (True, False))
        ratio, noise = ours.budget.mean() / exact.budget.mean(), np.hypot(ours.budget.std(), exact.budget.std())
        budget = f"{ratio - 1:+.1%} +/- {1.96 * noise / case[1] ** 0.5 / exact.budget.mean():.1%}"
        yield {"problem": name, "times faster": fast / slow, "mean budget": budget}


def numba():
    """PAN in millions of pulls a second, against a tuned Numba loop: one core each, and then cajax on two"""
    import numba_loops

    for name in LOOPS:
        instance = PROBLEMS[name]()
        size = {"replicates": 2048 if instance.problem.arms < 10 else 256, "pulls": 20_000}
        if "logistic" in name:
            size["replicates"] = 8
        ours = throughput(instance, **size)
        rounds, replicates = int(ours.runs.pulls.mean()), size["replicates"] // 2
        numba_loops.run(instance, 1, 1)  # compiles
        (first, shares), (second, _) = (seconds_of(numba_loops.run, instance, replicates, rounds) for _ in range(2))
        loop = replicates * rounds / min(first, second)
        row = {"problem": name, "cajax": ours.speed / 1e6, "Numba": loop / 1e6, "cajax / Numba": ours.speed / loop}
        row["float32"] = throughput(instance, **size, precision="float32").speed / 1e6
        row["two cores / one"] = throughput(instance, **size, threads=2).speed / ours.speed
        row["compile, s"] = ours.compile_seconds
        yield row | {"difference in shares": round(np.abs(shares - ours.runs.summary().pull_shares).max(), 3)}


def models():
    """PAN on other models and queries, in millions of pulls a second on one core"""
    for name in OTHERS:
        one, two = (throughput(PROBLEMS[name](), replicates=1024, pulls=5000, threads=n) for n in (1, 2))
        row = {"problem": name, "cajax": one.speed / 1e6, "two cores / one": two.speed / one.speed}
        yield row | {"compile, s": one.compile_seconds}


def start():
    """The time to a first result: whole commands, each in a new process"""
    comparison = "simulate paper-cost-trap --rule recommended --rule pan --rule uniform --stop glr-heuristic"
    commands = {"--help": ["--help"] * 3, "the README's comparison": [comparison] * 3}
    commands["experiment ask"] = ["experiment ask live.db 5"] * 3
    commands["experiment tell"] = [f"experiment tell live.db {trial} 0.5" for trial in (1, 2, 3)]
    commands["experiment status"] = ["experiment status live.db"] * 3
    commands["plan, 24 models"] = ["plan models.csv --budget 4000 --delta 0.05"] * 3  # it has to find an epsilon
    commands["plan, a pool"] = ["plan made-up-pool --budget 20"] * 3
    models = {"name": range(24), "mean": [0.744, 0.742, *np.linspace(0.7, 0.2, 22)], "cost": np.linspace(0.7, 0.03, 24)}
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(models).to_csv(Path(folder) / "models.csv", index=False)
        cx.Experiment(cx.Problem("bounded", arms=3), 100, Path(folder) / "live.db").close()
        for name, lines in commands.items():
            runs = ([sys.executable, "-m", "cajax", *line.split()] for line in lines)
            times = [seconds_of(subprocess.run, run, cwd=folder, check=True, capture_output=True)[0] for run in runs]
            yield {"command": name, "median, s": np.median(times)}


def rules():
    """The time of a round on paper-hard, on one core"""
    chosen = {"pan": cx.PAN(), "recommended": cx.Recommended(), "track-and-stop": cx.TrackAndStop()}
    chosen |= {"track-and-stop:period=10": cx.TrackAndStop(period=10), "track-and-stop-paper": cx.TrackAndStopPaper()}
    speeds = {}
    for name, rule in chosen.items():
        pulls = 1000 if "paper" in name else 10_000
        speeds[name] = throughput(instances.paper_hard(), rule, replicates=960, pulls=pulls, repeats=3).speed
        yield {"rule": name, "ns": round(1e9 / speeds[name]), "over PAN's": speeds["pan"] / speeds[name]}


def stops():
    """The time of a pull under mixture over that under glr, on one core, with recommended at delta 0.05"""
    for name in STOPPED:
        instance, rule, both = PROBLEMS[name](), cx.Recommended(0.05), (cx.Mixture(0.05), cx.GLR(0.05))
        pilot = cx.simulate(instance, rule, both[0], replicates=32, block_growth=0.02)
        options = {"replicates": int(np.clip(6e6 / pilot.pulls.mean(), 64, 20_000)), "threads": 1}
        if "logistic" in name:
            options["replicates"] //= 8
        runs = [[cx.simulate(instance, rule, stop, **options) for stop in both] for _ in range(3)]
        ours, theirs = np.min([[1e9 * r.settings["run_seconds"] / r.pulls.sum() for r in pair] for pair in runs], 0)
        row = {"problem": name, "mixture, ns": ours, "glr, ns": theirs, "mixture / glr": ours / theirs}
        yield row | {"compile, s": " and ".join(f"{r.settings['compile_seconds']:.1f}" for r in runs[0])}


def blocks():
    """--block-growth 0.01 against pull by pull"""
    cases = [("paper-hard", cx.PAN(), cx.PosteriorOracle(1e-2), 8000)]
    cases += [("paper-hard", cx.PAN(), cx.PosteriorOracle(1e-6), 2000)]
    cases += [("paper-cost-trap", cx.Recommended(), cx.GLR(), 4000)]
    cases += [("100 Gaussian arms", cx.Recommended(), cx.GLR(), 64)]
    for name, rule, stop, replicates in cases:
        options = {"replicates": replicates, "max_budget": 1e7, "threads": 1}
        exact, fast = (
            cx.simulate(PROBLEMS[name](), rule, stop, block_growth=growth, **options).summary()
            for growth in (None, 0.01)
        )
        row = {"problem": name, "rule": rule.name, "stop": f"{stop.name}, {stop.delta:g}"}
        row["times faster"] = exact.run_seconds / fast.run_seconds
        noise = np.hypot(*(np.ptp(each.mean_interval) / 2 / each.mean_budget for each in (exact, fast)))
        yield row | {"mean budget": f"{fast.mean_budget / exact.mean_budget - 1:+.1%} +/- {noise:.1%}"}


def growth():
    """How much longer a run takes at ten times the size"""
    steps = [  # fidelities have one price here, or else the forced sweeps would take the whole budget
        ("replicates, 2,000 to 20,000", lambda n: (instances.paper_hard(), 2000 * n, 5000)),
        ("independent arms, 10 to 100", lambda n: (gaussian(10 * n), 960, 4000)),
        ("independent arms, 100 to 1,000", lambda n: (gaussian(100 * n), 256, 4000)),
        ("independent arms, 1,000 to 10,000", lambda n: (gaussian(1000 * n), 64, 2000)),
        ("options at 3 fidelities, 10 to 100", lambda n: (at_fidelities(10 * n, step=1), 64, 20_000)),
        ("options at 3 fidelities, 100 to 1,000", lambda n: (at_fidelities(100 * n, step=1), 8, 20_000)),
        ("linear arms, 20 to 200, d = 5", lambda n: (featured(20 * n, 5), 480, 2000)),
        ("d, 4 to 40, 50 arms", lambda n: (featured(50, 4 * n), 480, 1000)),
    ]
    for name, make in steps:
        seconds = []
        for instance, replicates, rounds in map(make, (1, 10)):
            pulls = rounds + 2 * instance.problem.arms  # the opening and a forced sweep, which take next to no time
            speed = throughput(instance, replicates=replicates, pulls=pulls).speed
            seconds.append(pulls / rounds / speed * (replicates if "replicates" in name else 1))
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
    cases = [(None, 1000), (None, 100_000), (10_000, 1000), (10_000, 100_000)]  # questions, and trials so far
    experiments, times = {}, {case: [] for case in cases}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as files:
        for number, (questions, trials) in enumerate(cases):
            problem = cx.Problem("bounded", arms=50, costs=rng.uniform(0.1, 3, 50), questions=questions)
            experiment = files.enter_context(cx.Experiment(problem, 1e9, Path(folder) / f"{number}.db"))
            numbers = [trial.number for trial in experiment.ask(trials)]
            experiment.tell_table(pd.DataFrame({"trial": numbers, "reward": 0.5}))  # all tie, so none drops out
            experiments[questions, trials] = experiment
        for _ in range(300):
            for case, experiment in experiments.items():  # in turns, so that a slow spell of the disk hits all
                began = time.perf_counter()
                experiment.tell(experiment.ask()[0], rng.random())
                times[case].append(1e3 * (time.perf_counter() - began))
    for (questions, trials), taken in times.items():
        row = {"pool": f"{questions:,} questions" if questions else "none", "trials": f"{trials:,}"}
        yield row | {"median, ms": np.median(taken), "95th percentile": np.quantile(taken, 0.95)}


ALL = defaults, screening, numba, models, start, rules, stops, blocks, growth, memory, live
SECTIONS = {section.__name__: section for section in ALL}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"any of: {', '.join(SECTIONS)}; by default, all"
    )
    for name in parser.parse_args().sections or SECTIONS:
        table = pd.DataFrame(SECTIONS[name]()).to_markdown(index=False, floatfmt=".3g", intfmt=",")
        print(f"{name}: {SECTIONS[name].__doc__}\n\n{table}\n", flush=True)
