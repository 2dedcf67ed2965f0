"""The simulator's entry point: choose an engine and compile, and then run a wave of replicates on each worker."""

import ctypes
import dataclasses
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jaxlib
import numpy as np
from jaxtyping import PyTree
from tqdm import tqdm

from cajax._base.checks import integer
from cajax._base.parts import describe, label
from cajax._files.problems import instance_table
from cajax._learning.procedures import with_defaults
from cajax._learning.rules import Rule
from cajax._learning.rules.base import Race
from cajax._learning.stops import Stop
from cajax._numerics.randomness import replicate_keys
from cajax._problem.instance import Instance
from cajax._problem.random_instance import RandomInstance
from cajax._results.runs import Runs
from cajax._simulation import steps
from cajax._simulation.checkpoints import curves
from cajax._simulation.engines.base import Engine
from cajax._simulation.engines.choice import engine_for
from cajax._simulation.job import Job, make_job
from cajax._simulation.replicate import RunStatus, Setting
from cajax._simulation.screening import Stretches
from cajax._simulation.waves import Outcome, joined, run_wave
from cajax._simulation.worlds import World
from cajax._types import Record
from cajax._version import __version__

DEFAULT_REPLICATES = 200


def simulate(
    instance: Instance | RandomInstance,
    rule: Rule | Race | None = None,
    stop: Stop | None = None,
    *,
    replicates: int | range = DEFAULT_REPLICATES,
    max_budget: float | None = None,
    seed: int = 0,
    precision: str = "float64",
    block_growth: float | None = None,
    block_size: int | None = None,
    checkpoints: int | Sequence[int] | None = None,
    threads: int | None = None,
    progress: bool = True,
    engine: str = "auto",
    world: World | None = None,
    batch: int = 1,
    screening: bool = True,
) -> Runs:
    """Run a sampling rule on an instance many times.

    Args:
        instance: the problem and its truth, or a law from which each replicate draws its own.
        rule: `Recommended`, at the stopping rule's delta, if left out.
        stop: `Mixture(delta=0.01)` if left out.
        replicates: how many, or a range of their numbers. Replicate r is the same in any company.
        max_budget: the cap on each replicate's spending. By default, a million pulls of the costliest arm;
            under `FixedBudget`, ten thousand at the mean cost.
        seed: with a replicate's number, it decides every draw.
        precision: "float64" or "float32". Blocks, links, estimated variances and random costs always compute in
            float64. So, with a note, do means that are too far from zero for float32 to tell them apart.
        block_growth: commit blocks of this share of the pulls so far. It is far faster, and spends more.
        block_size: commit blocks of this many pulls; with `block_growth`, of at least this many.
        checkpoints: numbers of pulls at which to record `Runs.curves`; or how many to record, evenly in log from
            the opening to the end of the longest run.
        threads: CPU threads; by default one for each core.
        progress: show a bar, if standard error is a terminal.
        engine: "compiled" or "cuda", cajax's own machine code for CPUs or NVIDIA cards; "xla", for any device and as
            the reference; or "auto", which [chooses](../engines.md#how-auto-chooses).
        world: where the rewards come from, if not from the instance's own model.
        batch: ask for this many pulls before seeing their results, as an `Experiment` may. Any rule can work so.
        screening: on large problems, let `Recommended` and `PAN` look at every pitfall only now and then. That is far
            faster, and spends about the same. Without it, the pulls are just those that an `Experiment` would make.

    Returns:
        Each replicate's pulls, answer and status, in NumPy.

    Examples:
        >>> import cajax as cx
        >>> runs = simulate(cx.instances.kanarios(), cx.PAN(), cx.GLR(0.01), replicates=20)
        >>> runs.counts.shape, bool(runs.correct.all())
        ((20, 3), True)
    """
    rule, stop = with_defaults(rule, stop)
    job = make_job(
        instance,
        rule,
        stop,
        replicates=replicates,
        max_budget=max_budget,
        seed=seed,
        precision=precision,
        block_growth=block_growth,
        block_size=block_size,
        batch=batch,
        screening=screening,
        checkpoints=checkpoints,
        engine=engine,
        world=world,
    )
    runs = run_job(job, rule, stop, instance.problem.names, threads, progress)
    return dataclasses.replace(runs, definition=instance_table(instance) if isinstance(instance, Instance) else None)


def run_job(
    job: Job, rule: Rule | Race, stop: Stop, names: tuple[str, ...], threads: int | None = None, progress: bool = True
) -> Runs:
    threads = cores() if threads is None else integer("threads", threads, 1, 4096)
    procedure, step = job.shared.procedure, job.shared.step
    name = label(rule) if procedure.rule_name == rule.name else procedure.rule_name
    with tqdm(total=len(job.replicates), desc=name, unit="run", leave=False, disable=not progress or None) as bar:
        outcome, how = run(job, threads, bar)

    settings = {"rule": describe(rule), "stop": {"name": procedure.stop_name} | describe(stop), "seed": job.seed}
    kind = "Blocks" if step.move is steps.block else "Batches" if step.move is steps.batch else None
    blocks = kind and describe(step.size) | {"class": kind}
    settings |= {"max_budget": job.max_budget, "precision": job.precision, "blocks": blocks}
    settings |= {} if job.shared.world is None else {"world": describe(job.shared.world)}
    settings |= {"screening": describe(step.move)} if isinstance(step.move, Stretches) else {}
    settings["versions"] = {"cajax": __version__, "jax": jax.__version__, "jaxlib": jaxlib.__version__}
    statuses = np.array([status.name.lower() for status in RunStatus])
    if stop.ends_at_cap:
        statuses[RunStatus.CENSORED] = "stopped"
    marks, readings = list(outcome.readings), list(outcome.readings.values())
    costs = job.costs
    if outcome.paid is not None:
        costs = np.where(outcome.counts > 0, outcome.paid / np.maximum(outcome.counts, 1), costs)
    return Runs(
        rule=name,
        names=names,
        replicate=np.asarray(job.replicates),
        status=statuses[outcome.status],
        counts=outcome.counts.T,
        costs=costs.T,
        answers=np.moveaxis(outcome.answers, -1, 0),
        correct=outcome.correct,
        settings=settings | how,
        curves=curves(job.shared, job.own, job.costs, marks, readings) if marks else None,
    )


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
