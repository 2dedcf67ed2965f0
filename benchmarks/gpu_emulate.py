"""Run whole simulations through the `cuda` engine on an emulated card, beside the CPU, and count the instructions.

    python benchmarks/gpu_emulate.py [PROBLEM] [--rule RULE] [--json]

With no PROBLEM it runs every kind of model and query under the default rule, and every rule on one problem, with 64
replicates each. It fails if under 95% of the replicates have the CPU's counts, or a kernel has over 4 KB of stack.
Registers and stack need `ptxas`.
"""

import argparse
import json
import math
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from cards import CASES, MOST_STACK, instance_and_rule, ptxas, registers_and_stack
from tabulate import tabulate

import cajax as cx
from cajax._simulation.engines import choice, cuda

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from emulator import emulated_card, kernel_of

CAP = 30_000  # on each replicate's budget, in pulls at the mean price
# A warp that is part empty pays in full, which weighs far more among a few replicates than on a full card. So a case
# on its own gets as many as there are instructions for, which is about half a minute's work.
FEW, MANY, INSTRUCTIONS = 64, 4096, 6e10


def emulate(instance, rule, **options):
    """The runs, their kernels, and the instructions that all stages paid for and wanted."""
    kernels, rehearsed = [], choice.rehearsed

    def and_start_counting(tiles, *arguments):
        engine = rehearsed(tiles, *arguments)
        kernels.extend(tiles.kernels.values())
        for kernel in kernels:
            kernel_of(kernel.ptx).forget()
        return engine

    with (
        emulated_card(),
        mock.patch.object(cuda, "LAUNCH_SECONDS", math.inf),  # or else it would cut launches far more than a card does
        mock.patch.object(choice, "rehearsed", and_start_counting),
    ):
        runs = cx.simulate(instance, rule, engine="cuda", **options)
    emulated = [kernel_of(kernel.ptx) for kernel in kernels]
    return runs, kernels, sum(each.paid for each in emulated), sum(each.wanted for each in emulated)


def measure(problem, rule_name, replicates, max_budget, precision):
    instance, rule = instance_and_rule(problem, rule_name)
    options = {"max_budget": max_budget or CAP * float(np.mean(instance.truth.costs)), "precision": precision}
    if replicates is None:
        wanted = emulate(instance, rule, replicates=FEW, **options)[3]
        replicates = FEW * int(np.clip(INSTRUCTIONS / wanted, 1, MANY / FEW))
    runs, kernels, paid, wanted = emulate(instance, rule, replicates=replicates, **options)
    expected, pulls = cx.simulate(instance, rule, replicates=replicates, engine="compiled", **options), runs.pulls.sum()
    registers, stack = registers_and_stack(kernels) if ptxas() else (None, None)
    return {
        "problem": problem,
        "rule": rule_name,
        "replicates": replicates,
        "identical": int((runs.counts == expected.counts).all(1).sum()),
        "stopped": int((runs.status == "stopped").sum()),
        "instructions_per_pull": round(paid / pulls),
        "wanted_per_pull": round(wanted / pulls),
        "registers": registers,
        "stack_bytes": stack,
        "scratch_bytes": max(kernel.scratch_bytes for kernel in kernels),
    }


def faults(row):
    yield from ["differs from the CPU"] * (row["identical"] < 0.95 * row["replicates"])
    yield from ["has too much stack"] * ((row["stack_bytes"] or 0) > MOST_STACK)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problem", nargs="?", help="a name from problems.py, or a problem file")
    parser.add_argument("--rule", default="recommended", help="as for cajax simulate")
    parser.add_argument("--replicates", type=int, help="by default, as many as can be emulated in good time")
    parser.add_argument("--max-budget", type=float, help=f"by default, {CAP:,} pulls at the mean price")
    parser.add_argument("--precision", default="float64")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each case, and nothing else")
    given, rows = parser.parse_args(), []
    replicates = given.replicates or (None if given.problem else FEW)
    for case in [(given.problem, given.rule)] if given.problem else CASES:
        try:
            rows.append(measure(*case, replicates, given.max_budget, given.precision))
        except cx.InputError as error:
            parser.error(str(error))
        print(json.dumps(rows[-1]), file=sys.stdout if given.json else sys.stderr, flush=True)
    if not given.json:
        print(tabulate(rows, "keys", "pipe", intfmt=","))
    sys.exit("\n".join(f"{row['problem']}; {row['rule']} {fault}" for row in rows for fault in faults(row)) or None)
