"""Compile the `xla` engine's programs for H100s, with no GPU present, and check what they would do there.

    pip install '.[gpu-compile]' && python benchmarks/gpu_compile.py [--quick] [WORD ...]

Nothing is run, so there are no times. It fails if a program does not compile or does not fit, if a loop within a
round asks the host whether to go on, or if the devices exchange anything.
"""

import argparse
import dataclasses
import os

os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_cub_radix_sort=false"  # both need a real card
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"

import jax
from jax.experimental import topologies
from launches import Program
from problems import PROBLEMS
from tabulate import tabulate

import cajax as cx
from cajax._learning.rules import RULES
from cajax._simulation.job import make_job
from cajax._simulation.programs import Signature
from cajax._simulation.replicate import Replicate
from cajax._simulation.run import in_precision
from cajax._simulation.stretches import Stretches
from cajax._simulation.tiles import MOST_STRIDES, Tiles
from cajax._simulation.waves import STRIDE
from cajax._simulation.xla import TILE_SHARE, lane_bytes, most_lanes

PREALLOCATED = 0.75  # of a card's memory, by JAX's default
# NVIDIA's published figures for the H100 SXM, in the form that XLA reads.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  shared_memory_per_core: 233472  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""


@dataclasses.dataclass(frozen=True)
class Case:
    """`limits` are the most kernels, and bytes a lane, that a round may take."""

    problem: str
    rule: str = "pan"
    precision: str = "float64"
    blocks: bool = False
    cards: int = 1
    gigabytes: int = 80
    stop: str = "glr"
    limits: tuple[int, int] | None = None

    def __str__(self):
        notes = [self.problem, self.rule] + ["float32"] * (self.precision == "float32") + ["blocks"] * self.blocks
        notes += [self.stop] * (self.stop != "glr")
        return "; ".join(
            notes + [f"{self.cards} cards"] * (self.cards > 1) + [f"{self.gigabytes} GB"] * (self.gigabytes != 80)
        )


INDEPENDENT_ONLY = "kl-lucb", "chernoff-overlap", "sequential-halving", "sequential-halving-fixed", "successive-rejects"
REQUIRED = dict.fromkeys(["sequential-halving-fixed", "successive-rejects", "od-linbai-fixed"], (1000,))
REQUIRED |= {"cost-blind": (cx.PAN(),), "sh-rr": (1e5,)}
NEEDS = dict.fromkeys([*INDEPENDENT_ONLY, "sh-rr", "race"], "10 Bernoulli arms") | dict.fromkeys(
    ["mf-grad", "iise"], "poiani-5x2"
)
QUICK = [
    Case("paper-hard", precision="float32", limits=(14, 1200)),
    Case("paper-hard", "recommended", stop="mixture", limits=(14, 3000)),
    Case("logistic, 4 arms", cards=8),
    Case("threshold, 3 Poisson arms", "recommended", blocks=True),
]


def every_case():
    yield from QUICK
    yield Case("logistic, 100 arms, d = 10", gigabytes=16)
    for problem in ["paper-hard", *(name for name in PROBLEMS if name not in cx.instances.BY_NAME)]:
        yield Case(problem)
        yield Case(problem, "recommended", "float32", cards=8)
    for rule in RULES:
        if rule not in ("pan", "cost-blind"):
            yield Case(NEEDS.get(rule, "paper-hard"), rule)
    yield Case("paper-hard", "cost-blind")
    yield Case("paper-hard", "recommended")
    for problem in ("10 Bernoulli arms", "logistic, 4 arms"):
        yield Case(problem, "recommended", stop="mixture")
    for problem in ("paper-hard", "51 Bernoulli arms", "3 exponential arms", "unknown variances, 10 arms"):
        yield Case(problem, "recommended", blocks=True, cards=8)


def check(case, replicates=100_000):
    """A row of the table, and what is wrong."""
    rule = RULES[case.rule](*REQUIRED.get(case.rule, ()))
    options = {"replicates": replicates, "precision": case.precision, "block_growth": 0.01 if case.blocks else None}
    job = make_job(PROBLEMS[case.problem](), rule, cx.GLR() if case.stop == "glr" else cx.Mixture(), **options)
    with jax.enable_x64(job.precision == "float64"):
        signature = Signature.of(*in_precision(job))
    cluster = topologies.get_topology_desc(platform="cuda", target_config=H100, topology=f"1x1x{case.cards}")
    tiles, free = Tiles(signature, tuple(cluster.devices)), PREALLOCATED * case.gigabytes * 1e9
    width = tiles.widths(replicates, int(TILE_SHARE * free))[0]
    programs = {stage: Program(tiles.program(stage, width).as_text()) for stage in signature.stages}
    round_ = programs[Replicate.advance].round(STRIDE, MOST_STRIDES)
    exchanges = sum(program.collectives for program in programs.values())
    wave = min(-(-replicates // case.cards), most_lanes(signature, free)) * lane_bytes(signature)
    memory = max(tiles.bytes(stage, width) for stage in signature.stages) + wave
    kernels, traffic = round_.kernels, round(round_.bytes / width)
    screened = 2 * isinstance(job.shared.pace, Stretches)  # over its pulls, and under a link its solves
    faults = ["does not fit"] * (memory > free) + ["asks the host"] * (round_.asking > screened)
    faults += ["devices exchange data"] * bool(exchanges)
    faults += ["past its limits"] * bool(case.limits and (kernels > case.limits[0] or traffic > case.limits[1]))
    row = {"case": str(case), "tile": width, "kernels": kernels, "bytes a lane": traffic, "asking loops": round_.asking}
    return row | {"branches": round_.branches, "exchanges": exchanges, "GB": round(memory / 1e9, 2)}, faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the cases that have all these words")
    parser.add_argument("--quick", action="store_true", help="four cases, as in CI")
    arguments = parser.parse_args()
    jax.devices()  # loads the CUDA plug-in
    rows, failures = [], []
    for case in QUICK if arguments.quick else every_case():
        if all(word in str(case) for word in arguments.words):
            row, faults = check(case)
            print(*row.values(), *faults, sep="  ", flush=True)
            rows.append(row)
            failures += [f"{case}: {fault}" for fault in faults]
    print(f"\n{tabulate(rows, 'keys', 'pipe', intfmt=',')}")
    raise SystemExit("\n".join(failures) or None)
