"""For anyone with an NVIDIA card: check that it agrees with the CPU, and time each engine.

    python benchmarks/devices.py

It prints the table for docs/performance.md, and takes a few minutes. It fails if there is no card, or if one disagrees.
"""

import argparse

import jax
import numpy as np
from problems import PROBLEMS
from tabulate import tabulate

import cajax as cx
from cajax._simulation.simulate import cores

ENGINES = "cuda", "xla", "compiled"
CHECKED = "paper-cost-trap", "10 Bernoulli arms, epsilon", "100 Gaussian arms", "linear, 50 arms, d = 10"
CHECKED += ("logistic, 4 arms",)
LONGEST = 20_000  # pulls in a replicate


def capped(problem, pulls, **options):
    """The default rule and stop, for at most about so many pulls."""
    instance = PROBLEMS[problem]()
    return cx.simulate(instance, max_budget=pulls * float(np.mean(instance.truth.costs)), progress=False, **options)


def check(problem, precision, replicates):
    options = {"replicates": replicates, "precision": precision}
    card, cpu = (capped(problem, LONGEST // 4, engine=engine, **options) for engine in ("cuda", "compiled"))
    same = (card.counts == cpu.counts).all(1).mean()
    print(f"{problem}, in {precision}: {same:.1%} of the replicates have the CPU's counts", flush=True)
    if same < 0.95:
        raise SystemExit("the card disagrees with the CPU")


def timed(replicates, total):
    """Every engine makes the same runs. A short one comes first, so that loading the programs is not timed."""
    row = {"replicates": replicates, "pulls in each": min(total // replicates, LONGEST)}
    for engine in ENGINES:
        options = {"replicates": replicates, "engine": engine}
        first, runs = (capped("paper-hard", pulls, **options) for pulls in (20, row["pulls in each"]))
        row[engine] = runs.pulls.sum() / runs.settings["run_seconds"] / 1e6
        row[f"{engine}: compile, s"] = first.settings["compile_seconds"]
    return row


def main(sizes=(10**3, 10**4, 10**5, 10**6), total=10**9, checked=CHECKED):
    for problem in checked:
        for precision in ("float64", "float32"):
            check(problem, precision, sizes[0])
    rows, cards = [timed(replicates, total) for replicates in sizes], jax.local_devices()
    print(f"\nMillions of pulls a second on paper-hard at the defaults, with jax {jax.__version__}:")
    print(f"cuda and xla on {len(cards)} x {cards[0].device_kind}, and compiled on {cores()} threads of the CPU.\n")
    print(tabulate(rows, "keys", "pipe", floatfmt=",.1f", intfmt=","))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    try:
        main()
    except cx.InputError as error:
        raise SystemExit(str(error)) from None
