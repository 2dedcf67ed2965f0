"""The reference engine, which runs on any of JAX's devices: plain `jit(scan(vmap(round)))`."""

import ctypes
import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from cajax._learning.procedures.rule_and_stop import RuleAndStop
from cajax._simulation.engines.base import SPAN, remembered
from cajax._simulation.engines.tiles import TileRunner, Tiles, everywhere
from cajax._simulation.replicate import Loop, Progress, Replicate, Setting, Span, unfinished
from cajax._simulation.waves import STRIDE, Stage
from cajax._types import Flag

PATIENCE, MOST_STRIDES = 128, 8  # a lane waits for a test for one step in so many of its pulls, or so many strides


class XlaTiles(Tiles):
    engine = "xla"

    def programs(self, stage: Stage, width: int) -> list[jax.stages.Compiled]:
        return [remembered(_compile, self, stage, width)]

    def runner(self, shared: Setting, interrupt: ctypes.c_bool) -> TileRunner:
        numbers = jax.device_put(eqx.filter(shared, eqx.is_array), everywhere(self.devices))

        def run(stage: Stage, span: Span, tile: Replicate) -> Progress:
            (program,) = self.programs(stage, self.width_of(tile))
            span = jax.device_put(Span(*map(np.int32, span)), everywhere(self.devices))
            return program((numbers, span), *_apart(tile))

        return run


def _compile(tiles: Tiles, stage: Stage, width: int) -> jax.stages.Compiled:
    signature = tiles.signature

    def run(shared: tuple[Setting, Span], progress: Progress, rest: Replicate) -> Progress:
        tile = dataclasses.replace(rest, progress=progress)
        if stage is Replicate.advance:
            return _advance(signature.setting(shared[0]), tile, shared[1], tiles.on_accelerator)
        return jax.vmap(signature.function(stage), (None, -1), -1)(shared, tile)

    return tiles.compile(run, width, (signature.numbers, SPAN), *_apart(signature.lane), donate=(1,))


def _apart(lanes: Replicate) -> tuple[Progress, Replicate]:
    """The progress, whose buffers a program may reuse, and the rest."""
    return lanes.progress, eqx.tree_at(lambda lane: lane.progress, lanes, None)


def _advance(shared: Setting, tile: Replicate, span: Span, on_accelerator: bool) -> Progress:
    """As `advance` under `vmap`, but it asks whether to go on only after each stride of steps.

    The lanes share one count of pulls, unless the stop `tests_seldom`. In a tile as wide as an accelerator's some lane
    is always due for such a test, so there they wait for a step that makes it for all. Waiting changes no result.
    """
    tests_seldom = isinstance(shared.procedure, RuleAndStop) and shared.procedure.tests_seldom
    waits = on_accelerator and tests_seldom and shared.step.size is None
    axes = -1 if waits else None, -1

    def steps(count: int, may_test: bool, loop: Loop) -> Loop:
        def of_lane(lane: Replicate, *loop: PyTree) -> Loop:
            def step(loop: Loop, _: None) -> tuple[Loop, None]:
                return lane.sharing(shared).step(*loop, span, loop[0] < span.end, may_test), None

            return lax.scan(step, loop, length=count)[0]

        return jax.vmap(of_lane, (-1, *axes), axes)(tile, *loop)

    def some_unfinished(loop: Loop) -> Flag:
        return unfinished(loop, span.end).any()

    def test_and_go_on(loop: Loop) -> Loop:
        strides = jnp.clip(span.start // (PATIENCE * STRIDE), 1, MOST_STRIDES)
        return lax.fori_loop(0, strides, lambda _, loop: steps(STRIDE, False, loop), steps(1, True, loop))

    carries = jax.vmap(lambda lane: lane.sharing(shared).resume(), -1, -1)(tile)
    start = span.start + (jnp.zeros_like(tile.progress.status) if waits else 0), carries
    body = test_and_go_on if waits else functools.partial(steps, STRIDE, True)
    pulls, carries = lax.while_loop(some_unfinished, body, start)
    return jax.vmap(lambda lane, carry: lane.sharing(shared).suspend(pulls.max(), carry), -1, -1)(tile, carries)
