"""The engine for NVIDIA cards: a thread for each replicate, which makes all the rounds of a chunk in one kernel.

A chunk that would take long is cut into several launches. All that the rounds carry passes from one to the next, so
where the cuts fall changes no result.
"""

import ctypes
import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from cajax._compiler import Function
from cajax._compiler.cuda import Card, CudaKernel
from cajax._simulation.engines.base import SPAN, Signature, remembered, remembered_even_if_refused
from cajax._simulation.engines.tiles import SPARE, TileRunner, Tiles, everywhere
from cajax._simulation.replicate import Loop, Progress, Replicate, Setting, Span, unfinished
from cajax._simulation.waves import Stage

LAUNCH_SECONDS = 0.1  # short enough for Ctrl-C, and for the watchdog of a card that drives a screen
FIRST_PULLS = 16  # in a launch, until one has been timed


class Launch(NamedTuple):
    """A chunk, and the pulls at which this part of it ends."""

    span: Span
    until: PyTree


LAUNCH = Launch(SPAN, SPAN.end)
Part = Callable[[Replicate, Launch, Loop | None], PyTree]  # what one kernel does


def begin(replicate: Replicate, launch: Launch, _: Loop | None) -> Progress:
    return replicate.begin(launch.span)


def review(replicate: Replicate, launch: Launch, _: Loop | None) -> Progress:
    return replicate.review(launch.span)


def resume(replicate: Replicate, launch: Launch, _: Loop | None) -> Loop:
    return launch.span.start, replicate.resume()


def rounds(replicate: Replicate, launch: Launch, loop: Loop | None) -> Loop:
    assert loop is not None
    return replicate.steps(loop, *launch)


def suspend(replicate: Replicate, launch: Launch, loop: Loop | None) -> Progress:
    assert loop is not None
    return replicate.suspend(*loop)


PARTS: dict[Stage, list[Part]] = {
    Replicate.begin: [begin],
    Replicate.review: [review],
    Replicate.advance: [resume, rounds, suspend],
}


@dataclasses.dataclass(frozen=True)
class CudaTiles(Tiles):
    """Its methods raise `UnsupportedError` if the setting needs something that the compiler lacks."""

    engine = "cuda"

    card: Card

    @property
    def kernels(self) -> dict[Part, CudaKernel]:
        """The same for tiles of every width."""
        return remembered_even_if_refused(_kernels, self.signature, self.card)

    def programs(self, stage: Stage, width: int) -> list[jax.stages.Compiled]:
        return [remembered(_compile, self, part, width) for part in PARTS[stage]]

    def runner(self, shared: Setting, interrupt: ctypes.c_bool) -> TileRunner:
        return _Runner(self, shared, interrupt)


def _loop_for(part: Part, signature: Signature) -> Loop | None:
    return signature.loop if part in (rounds, suspend) else None


def _kernels(signature: Signature, card: Card) -> dict[Part, CudaKernel]:
    def traced(part: Part) -> Function:
        def function(numbers: Setting, own: tuple[Replicate, Launch, Loop | None]) -> PyTree:
            return part(own[0].sharing(signature.setting(numbers)), *own[1:])

        with signature.settings.in_force():
            return Function.of(function, signature.numbers, (signature.lane, LAUNCH, _loop_for(part, signature)))

    with ThreadPoolExecutor() as pool:  # LLVM works on one while Python traces the next
        parts = (part for stage in signature.stages for part in PARTS[stage])
        kernels = {part: pool.submit(CudaKernel, traced(part), card) for part in parts}
    return {part: kernel.result() for part, kernel in kernels.items()}


def _compile(tiles: CudaTiles, part: Part, width: int) -> jax.stages.Compiled:
    kernel = tiles.kernels[part]

    def run(shared: tuple[Array, Launch], tile: Replicate, loop: Loop | None) -> tuple[PyTree, Array | None]:
        """The kernel's results; and after `rounds`, whether the chunk has more of them to make."""
        (constants, launch), wanted = shared, tile.progress.status != SPARE
        in_each_lane = jax.tree.map(lambda number: jnp.broadcast_to(number, wanted.shape), launch)
        results = kernel(constants, wanted, (tile, in_each_lane, loop))
        return results, (wanted & unfinished(results, launch.span.end)).any(keepdims=True) if part is rounds else None

    shared = kernel.constants_shape, LAUNCH
    return tiles.compile(run, width, shared, tiles.signature.lane, _loop_for(part, tiles.signature))


class _Runner:
    """It learns, for each width of tile, how many pulls fit in a launch."""

    def __init__(self, tiles: CudaTiles, shared: Setting, interrupt: ctypes.c_bool) -> None:
        numbers = jax.tree.map(lambda x: np.asarray(x, order="C"), eqx.filter(shared, eqx.is_array))
        self.tiles, self.interrupt, self.pulls = tiles, interrupt, dict[int, int]()
        self.constants = {part: self._put(kernel.constants(numbers)) for part, kernel in tiles.kernels.items()}

    def __call__(self, stage: Stage, span: Span, tile: Replicate) -> Progress:
        width, until = self.tiles.width_of(tile), span.start
        programs = dict(zip(PARTS[stage], self.tiles.programs(stage, width), strict=True))

        def launch(part: Part, loop: Loop | None = None) -> PyTree:
            numbers = self._put(jax.tree.map(np.int32, Launch(span, until)))
            return jax.block_until_ready(programs[part]((self.constants[part], numbers), tile, loop))

        if stage is not Replicate.advance:
            return launch(PARTS[stage][0])[0]
        loop, more = launch(resume)[0], True
        while more and not self.interrupt:
            pulls, began = self.pulls.get(width, FIRST_PULLS), time.perf_counter()
            until = min(until + pulls, span.end)
            loop, flags = launch(rounds, loop)
            more, seconds = jax.device_get(flags).any(), time.perf_counter() - began
            if seconds > LAUNCH_SECONDS:
                self.pulls[width] = max(int(pulls * LAUNCH_SECONDS / seconds), 1)
            elif more and 2 * seconds < LAUNCH_SECONDS:  # a launch that finished the chunk may have been mostly idle
                self.pulls[width] = 2 * pulls
        return launch(suspend, loop)[0]

    def _put(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, everywhere(self.tiles.devices))
