"""Compile the programs for H100s, with no GPU present: each kernel by `ptxas`, and the call around it by XLA.

    pip install '.[gpu-compile]' && python benchmarks/gpu_compile.py [--quick] [WORD ...]

It covers every kind of model and query, and every rule, in both precisions. Nothing is run, so there are no times. It
fails if a program does not compile or does not fit, if a kernel has over 4 KB of stack, if XLA would hand a kernel
other arrays than it expects, or if the cards exchange anything.
"""

import argparse
import os
import re
from typing import NamedTuple

os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_cub_radix_sort=false"  # both need a real card
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"

import jax
from cards import CASES, MOST_STACK, instance_and_rule, registers_and_stack
from jax.experimental import topologies

import cajax as cx
from cajax._compiler.cuda import Card
from cajax._simulation.engines.base import Signature
from cajax._simulation.engines.cuda import PARTS, CudaTiles
from cajax._simulation.engines.tiled import TILE_SHARE
from cajax._simulation.engines.xla import XlaTiles
from cajax._simulation.job import make_job
from cajax._simulation.simulate import in_precision

REPLICATES = 100_000
FREE = 0.75 * 80e9  # JAX takes three quarters of a card's memory
EXCHANGES = r" (all-reduce|all-gather|all-to-all|collective-permute|collective-broadcast|reduce-scatter|send)[-(]"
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


class Case(NamedTuple):
    problem: str
    rule: str = "recommended"
    precision: str = "float64"
    cards: int = 1
    architecture: int = 90
    engine: str = "cuda"
    blocks: bool = False

    def __str__(self):
        notes = [f"{name} {x}" for name, x in self._asdict().items() if x != self._field_defaults.get(name, x)]
        return "; ".join([self.problem, *notes])


QUICK = [
    Case("paper-hard"),
    Case("paper-hard", precision="float32", cards=8, architecture=75),
    Case("10 Bernoulli arms, epsilon", architecture=86),
    Case("threshold, 3 Poisson arms", blocks=True),
    Case("paper-hard", cards=8, engine="xla"),
]
EVERY = [*QUICK[1:], *(Case(*case, precision) for case in CASES for precision in ("float64", "float32"))]


def faults_in_the_call(kernel, program):
    """XLA is to launch the kernel once, with an array in row-major order for each parameter, and no alias."""
    (call,) = re.findall(
        r'= (.*?) custom-call\((.*?)\), custom_call_target="__gpu\$xla.gpu.ptx"(.*?)backend_c', program
    )
    results, operands, notes = call
    layouts = re.findall(r"\w+\[[\d,]*\]\{([\d,]*)", results + notes)
    if not len(layouts) == results.count("[") + operands.count("%") == kernel.ptx.count(".param .u64"):
        yield "passes the wrong number of arrays"
    if any((axes := list(map(int, layout.split(",")))) != sorted(axes, reverse=True) for layout in layouts):
        yield "passes an array in another order"
    if "aliasing" in notes:
        yield "passes an alias"


def check(case):
    """What it takes, and what is wrong."""
    instance, rule = instance_and_rule(case.problem, case.rule)
    options = {"precision": case.precision, "block_growth": 0.01 if case.blocks else None}
    job = make_job(instance, rule, cx.Mixture(), replicates=REPLICATES, **options)
    if job.precision != case.precision:
        return "it always runs in float64", []
    with jax.enable_x64(job.precision == "float64"):
        signature = Signature.of(*in_precision(job))
    cards = tuple(
        topologies.get_topology_desc(platform="cuda", target_config=H100, topology=f"1x1x{case.cards}").devices
    )
    tiles = (
        CudaTiles(signature, cards, Card(case.architecture)) if case.engine == "cuda" else XlaTiles(signature, cards)
    )
    width = tiles.widths(REPLICATES, int(TILE_SHARE * FREE))[0]
    programs = [program.as_text() for stage in signature.stages for program in tiles.programs(stage, width)]
    memory = max(tiles.bytes(stage, width) for stage in signature.stages)
    takes = f"a tile of {width:,} in {memory / 1e9:.2f} GB"
    faults = ["does not fit"] * (memory > FREE) + ["exchanges data"] * bool(re.search(EXCHANGES, "".join(programs)))
    if case.engine == "cuda":
        kernels = [tiles.kernels[part] for stage in signature.stages for part in PARTS[stage]]
        registers, stack = registers_and_stack(kernels)
        takes += f", {registers} registers, {stack:,} bytes of stack"
        faults += ["has too much stack"] * (stack > MOST_STACK)
        faults += [fault for pair in zip(kernels, programs, strict=True) for fault in faults_in_the_call(*pair)]
    return takes, faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the cases that have all these words")
    parser.add_argument("--quick", action="store_true", help="five cases, as in CI")
    arguments = parser.parse_args()
    jax.devices()  # loads the CUDA plug-in
    failures = []
    for case in QUICK if arguments.quick else EVERY:
        if all(word in str(case) for word in arguments.words):
            takes, faults = check(case)
            print(f"{case}: {takes}", *faults, sep="; ", flush=True)
            failures += [f"{case} {fault}" for fault in faults]
    raise SystemExit("\n".join(failures) or None)
