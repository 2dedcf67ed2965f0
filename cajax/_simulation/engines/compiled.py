"""The engine for CPUs: each stage is one piece of vector machine code, and each core runs its own waves."""

import ctypes
import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from cajax._compiler import MOST_LANES, Function, Kernel
from cajax._simulation.engines.base import SPAN, Engine, Signature, remembered_even_if_refused
from cajax._simulation.replicate import Progress, Replicate, RunStatus, Setting, Span
from cajax._simulation.waves import Stage, Wave, money_left

SMALL_PROBLEM = 2**14  # numbers in its setting
WAVE_ENTRIES = 2**20  # replicates times arms that one worker keeps in flight


class Compiled(Engine):
    """It raises `UnsupportedError` if the setting needs something that the compiler lacks."""

    name = "compiled"
    hardware = "cpu", 1

    def __init__(self, shared: Setting, own: Setting, replicates: int, threads: int) -> None:
        self.signature = Signature.of(shared, own)
        lanes = _most_lanes(self.signature, -(-replicates // threads))
        self.kernels = remembered_even_if_refused(_compile, self.signature, lanes)
        self.numbers = jax.tree.map(lambda x: np.asarray(x, order="C"), eqx.filter(shared, eqx.is_array))
        self.workers, self.least_wave = threads, self.kernels[Replicate.advance].width

    def most_wave(self) -> int:
        tally = self.signature.lane.progress.state.tally
        return WAVE_ENTRIES // (tally.counts.size if tally.scores is None else max(tally.scores.size // 8, 1))

    def launch(
        self, own: Setting, key_data: np.ndarray, costs: np.ndarray, max_budget: float, interrupt: ctypes.c_bool
    ) -> Wave:
        lanes = jax.tree.map(lambda x: np.zeros((*x.shape, key_data.shape[-1]), x.dtype), self.signature.lane)
        lanes = dataclasses.replace(lanes, setting=jax.tree.map(np.ascontiguousarray, own), key_data=key_data)
        return _Wave(self, lanes, costs, max_budget, interrupt)


def _most_lanes(signature: Signature, replicates: int) -> int:
    """Idle lanes cost nothing while a round fits the cache, so a small problem is compiled just once."""
    small = sum(leaf.size for leaf in jax.tree.leaves(signature.numbers)) <= SMALL_PROBLEM
    return MOST_LANES if small else min(max(1 << (replicates - 1).bit_length(), 2), MOST_LANES)


def _compile(signature: Signature, most_lanes: int) -> dict[Stage, Kernel]:
    kernels, loads = {}, []
    with ThreadPoolExecutor(1) as pool:  # LLVM works on one stage while Python writes the next
        for stage in signature.stages:
            function = Function.of(signature.function(stage), (signature.numbers, SPAN), signature.lane)
            kernels[stage] = Kernel(function, stage is Replicate.advance, most_lanes)
            loads.append(pool.submit(kernels[stage].load))
    for load in loads:
        load.result()
    return kernels


class _Wave(Wave):
    """The kernels read and write the `live` columns of `lanes` in place."""

    def __init__(
        self, engine: Compiled, lanes: PyTree, costs: np.ndarray, max_budget: float, interrupt: ctypes.c_bool
    ) -> None:
        self.lanes, self.costs, self.max_budget = lanes, costs, max_budget
        self.live, self.span = np.arange(len(lanes.left)), Span(np.zeros((), np.int32), np.zeros((), np.int32))
        arguments = (engine.numbers, self.span), lanes, lanes.progress, interrupt
        self.kernels = {stage: kernel.bind(*arguments) for stage, kernel in engine.kernels.items()}

    def apply(self, stage: Stage, span: Span) -> int:
        self.span.start[()], self.span.end[()] = span
        self.kernels[stage](self.live)
        return int(self.lanes.progress.pulls[self.live].max())

    def update_balances(self) -> None:
        tally = self.lanes.progress.state.tally
        counts, paid, costs = jax.tree.map(lambda x: x[:, self.live], (tally.counts, tally.paid, self.costs))
        self.lanes.left[self.live] = money_left(counts, paid, costs, self.max_budget, self.lanes.left.dtype)

    def pack(self) -> int:
        self.live = self.live[self.lanes.progress.status[self.live] == RunStatus.RUNNING]
        return len(self.live)

    def read(self, part: Callable[[Progress], PyTree]) -> PyTree:
        return part(self.lanes.progress)
