"""Running a job: choose an engine and compile, then a wave of replicates for each worker in turn."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree
from tqdm import tqdm

from cajax._base.types import Record
from cajax._numerics.randomness import replicate_keys
from cajax._simulation.engines.base import Engine
from cajax._simulation.engines.choice import engine_for
from cajax._simulation.job import Job
from cajax._simulation.replicate import Setting
from cajax._simulation.waves import Outcome, joined, run_wave


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run(job: Job, threads: int, bar: tqdm) -> tuple[Outcome, Record]:
    """The outcome; and on what it was run, and for how long."""
    size, (shared, own) = len(job.replicates), in_precision(job)
    began = time.perf_counter()
    with jax.enable_x64(job.precision == "float64"):
        engine = engine_for(job, shared, own, threads)
    compiled, interrupt = time.perf_counter(), ctypes.c_bool(False)

    def report(finished: int) -> None:
        if interrupt:
            raise KeyboardInterrupt
        bar.update(finished)

    def run_part(part: slice) -> Outcome:
        report(0)
        replicates = job.replicates[part]
        key_data = replicate_keys(job.seed, np.arange(replicates.start, replicates.stop))
        mine = jax.tree.map(lambda x: x[..., part], own)
        with engine.signature.settings.in_force():
            wave = engine.launch(mine, key_data, job.costs[:, part], job.max_budget, interrupt)
            return run_wave(wave, len(replicates), engine.signature.has_candidates, job, report)

    # Even a lone worker has a thread of its own, which leaves this one free to hear Ctrl-C.
    with ThreadPoolExecutor(engine.workers) as pool:
        try:
            outcomes = list(pool.map(run_part, _parts(size, engine)))
        finally:
            interrupt.value = True
    outcome = joined(outcomes, job.checkpoints, engine.signature.lane.progress.state.tally)
    how = {"engine": engine.name, "device": engine.hardware[0], "devices": engine.hardware[1]}
    return outcome, how | {"compile_seconds": compiled - began, "run_seconds": time.perf_counter() - compiled}


def in_precision(job: Job) -> tuple[Setting, Setting]:
    """The job's shared and own settings, with their arrays in the types of the run.

    They are copies, since JAX takes a NumPy array for float32 for as long as any trace has it so.
    """

    def cast(leaf: PyTree) -> PyTree:
        return np.array(leaf, {"f": job.precision, "i": "int32"}.get(leaf.dtype.kind)) if eqx.is_array(leaf) else leaf

    return jax.tree.map(cast, (job.shared, job.own))


def _parts(size: int, engine: Engine) -> list[slice]:
    """Waves of nearly one size, in whole groups of lanes, and as many for each worker."""
    groups = -(-size // engine.least_wave)
    most_groups = max(engine.most_wave() // engine.least_wave, 1)
    waves = min(-(-groups // (most_groups * engine.workers)) * engine.workers, groups)
    edges = [groups * i // waves * engine.least_wave for i in range(waves + 1)]
    return list(map(slice, edges[:-1], edges[1:]))
