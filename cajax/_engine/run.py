"""Running a job: compile, then a wave of replicates for each worker in turn."""

import dataclasses
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import numpy as np
from tqdm import tqdm

from cajax._engine.job import Job
from cajax._engine.program import Program
from cajax._engine.waves import Outcome, Wave
from cajax._randomness import replicate_keys

WAVE_ENTRIES = 2**22  # replicates times arms that one worker keeps in flight


@dataclasses.dataclass(frozen=True)
class Timing:
    compile_seconds: float
    run_seconds: float


def run(job: Job, threads: int, bar: tqdm) -> tuple[Outcome, Timing]:
    x64, size = job.precision == "float64", len(job.replicates)
    shared, own = jax.tree.map(lambda x: _cast(x, job.precision), (job.shared, job.own))
    began = time.perf_counter()
    with jax.enable_x64(x64):
        program = Program.compile(shared, own, size, threads)
    compiled = time.perf_counter()
    answer = np.asarray(job.setting.truth.answer)
    answer = answer if job.own.truth.answer is None else answer[..., 0]
    abandoned = threading.Event()

    def report(finished: int) -> None:
        if abandoned.is_set():
            raise KeyboardInterrupt
        bar.update(finished)

    def run_wave(part: slice) -> Outcome:
        words = replicate_keys(job.seed, np.asarray(job.replicates[part]))
        mine = jax.tree.map(lambda x: x[..., part], own)
        wave = Wave(program, mine, words, job.costs[:, part], job.max_budget, shared.blocks, job.checkpoints)
        with jax.enable_x64(x64):
            return wave.run(answer, report)

    largest = max(WAVE_ENTRIES // job.shared.problem.arms, max(program.chunks))
    waves = min(-(-size // (largest * program.workers)) * program.workers, -(-size // min(program.chunks)))
    edges = np.linspace(0, size, waves + 1).astype(int)
    with ThreadPoolExecutor(program.workers) as pool:
        try:
            outcomes = list(pool.map(run_wave, map(slice, edges[:-1], edges[1:])))
        finally:
            abandoned.set()  # after Ctrl-C or an error, the other workers end at their next chunk
    outcome = Outcome(*(np.concatenate(parts, -1) for parts in zip(*outcomes, strict=True)))
    return outcome, Timing(compiled - began, time.perf_counter() - compiled)


def _cast(leaf: Any, precision: str) -> Any:
    if not eqx.is_array(leaf):
        return leaf
    return np.asarray(leaf, {"f": precision, "i": "int32"}.get(leaf.dtype.kind))
