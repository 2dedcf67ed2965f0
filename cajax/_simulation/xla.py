"""The engine for accelerators, and the reference: plain `jit(scan(vmap(round)))`, with the state kept on the devices.

Each device holds its share of a wave from start to end. For a chunk it gathers its live replicates into tiles, runs
them, and puts them back. The host reads only a few totals from each device.
"""

import ctypes
import dataclasses
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

from cajax._simulation.devices import Devices, everywhere, free_bytes, on_each, split
from cajax._simulation.programs import Engine, Signature
from cajax._simulation.replicate import Progress, Replicate, RunStatus, Setting, Span
from cajax._simulation.tiles import FIRST_STEPS, MORE_STEPS, Needed, Tiles, apart
from cajax._simulation.waves import Stage, Wave, money_left

TILE_SHARE, WAVE_SHARE = 0.6, 0.15  # of a device's free memory. The rest is for copies between chunks
# Batched LAPACK calls share out their work and wait for it, which deadlocks if every thread is in one.
_one_at_a_time = threading.Lock()


class Xla(Engine):
    name = "xla"
    workers = 1

    def __init__(self, shared: Setting, own: Setting, replicates: int, devices: Devices) -> None:
        self.signature, self.devices, self._free = Signature.of(shared, own), devices, free_bytes(devices)
        self.tiles, self.hardware = Tiles(self.signature, devices), (devices[0].device_kind, len(devices))
        self.numbers = jax.device_put(eqx.filter(shared, eqx.is_array), everywhere(devices))
        self.widths = self.tiles.widths(replicates, int(TILE_SHARE * self._free))
        self.least_wave = self.widths[0] * len(devices)
        with ThreadPoolExecutor() as pool:
            list(pool.map(functools.partial(self.tiles.program, Replicate.advance), self.widths))

    def most_wave(self) -> int:
        return most_lanes(self.signature, self._free) * len(self.devices)

    def launch(
        self, own: Setting, key_data: np.ndarray, costs: np.ndarray, max_budget: float, interrupt: ctypes.c_bool
    ) -> Wave:
        return _Wave(self, own, key_data, costs, max_budget, interrupt)

    def width_for(self, stage: Stage, lanes: int) -> int:
        """The widest tile that would be over a quarter full, or else the narrowest. Rare stages have just one."""
        return next(
            (width for width in self.widths if 4 * lanes > width or stage is not Replicate.advance), self.widths[-1]
        )

    def narrow(self, width: int) -> None:
        """Do without tiles as wide as this."""
        self.widths = sorted({min(other, width // 2) for other in self.widths}, reverse=True)


def lane_bytes(signature: Signature) -> int:
    """What a wave holds for each replicate: its lane, and its costs in float64."""
    sizes = (leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(signature.lane))
    return sum(sizes) + 8 * signature.lane.progress.state.tally.counts.size


def most_lanes(signature: Signature, free: float) -> int:
    """The replicates that a device with these free bytes may hold."""
    return int(WAVE_SHARE * free / lane_bytes(signature))


class _Queue(NamedTuple):
    """The lanes that await a stage: which they are, and on each device their positions and then the wave's size."""

    waiting: Bool[Array, " lanes"]
    positions: Int[Array, " lanes"]


class _Wave(Wave):
    """Replicate r is on device r mod D, so that the devices have equal shares however the wave is padded."""

    def __init__(
        self,
        engine: Xla,
        own: Setting,
        key_data: np.ndarray,
        costs: np.ndarray,
        max_budget: float,
        interrupt: ctypes.c_bool,
    ) -> None:
        self.engine, self.max_budget, self.interrupt, self.size = engine, max_budget, interrupt, key_data.shape[-1]
        devices = len(engine.devices)
        each = 1 << (-(-self.size // devices) - 1).bit_length()  # few sizes, so that few programs are compiled
        self.dealt = np.arange(each * devices).reshape(each, devices).T.ravel()
        dealt = jax.tree.map(lambda x: x.take(self.dealt, -1, mode="clip"), (own, key_data, costs))
        with jax.enable_x64(True):
            own, key_data, self.costs, self.live = self._put((*dealt, self.dealt < self.size))
        self.lanes, self.needed = self._each(_blank, engine.signature)((), own, key_data)
        self.loop_steps = FIRST_STEPS

    def apply(self, stage: Stage, span: Span) -> int:
        shared = self.engine.numbers, jax.device_put(Span(*map(np.int32, span)), everywhere(self.engine.devices))
        loop_steps, (queue, counts) = self.loop_steps, self._each(_line_up)((), self.live)
        while most := int(jax.device_get(counts).max()):
            offset = 0
            while offset < most and not self.interrupt:
                width = self.engine.width_for(stage, most - offset)
                queue, ran = self._run_tile(stage, shared, queue, offset, width, loop_steps)
                offset += width if ran else 0
            if self.interrupt:
                raise KeyboardInterrupt
            loop_steps, (queue, counts) = loop_steps * MORE_STEPS, self._each(_line_up)((), queue.waiting)
        pulls, needed = jax.device_get(self._each(_totals)((), self.lanes.progress.pulls, self.needed, self.live))
        if stage is Replicate.advance:  # the next chunk starts with what this one mostly needed
            self.loop_steps = FIRST_STEPS
            while self.loop_steps < needed.max():
                self.loop_steps *= MORE_STEPS
        return int(pulls.max())

    def update_balances(self) -> None:
        with jax.enable_x64(True):
            budget = jax.device_put(np.float64(self.max_budget), everywhere(self.engine.devices))
            tally = self.lanes.progress.state.tally
            left = self._each(_balances)(budget, tally.counts, tally.paid, self.costs, self.lanes.left)
        self.lanes = dataclasses.replace(self.lanes, left=left)

    def pack(self) -> int:
        self.live, counts = self._each(_still_running)((), self.live, self.lanes.progress.status)
        return int(jax.device_get(counts).sum())

    def read(self, part: Callable[[Progress], PyTree]) -> PyTree:
        places = np.argsort(self.dealt)[: self.size]
        return jax.tree.map(lambda x: x[..., places], jax.device_get(part(self.lanes.progress)))

    def _run_tile(
        self, stage: Stage, shared: PyTree, queue: _Queue, offset: int, width: int, loop_steps: int
    ) -> tuple[_Queue, bool]:
        """The queue without the lanes that are now through the stage, and whether the tile fitted in memory."""
        numbers = jax.device_put((np.int32(offset), np.int32(loop_steps)), everywhere(self.engine.devices))
        try:
            program = self.engine.tiles.program(stage, width, loop_steps)
            with _one_at_a_time:
                tile = self._each(_gather, width)(numbers, self.lanes, queue)
                # A failure may surface late, and must do so before the wave's own buffers are given up.
                results = jax.block_until_ready(program(shared, *apart(tile)))
        except (jax.errors.JaxRuntimeError, ValueError) as error:  # the second, once `jit` has run before
            if "RESOURCE_EXHAUSTED" not in str(error) or width == 1:
                raise
            self.engine.narrow(width)
            return queue, False
        old = self.lanes.progress, self.needed
        (progress, self.needed), queue = self._each(_put_back, donate=(1, 2))(numbers, old, queue, results)
        self.lanes = dataclasses.replace(self.lanes, progress=progress)
        return queue, True

    def _put(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, split(self.engine.devices, tree))

    def _each(
        self, function: Callable[..., PyTree], *static: object, donate: tuple[int, ...] = ()
    ) -> Callable[..., PyTree]:
        return _jitted(self.engine.devices, function, static, donate)


@functools.lru_cache(maxsize=256)
def _jitted(
    devices: Devices, function: Callable[..., PyTree], static: tuple[object, ...], donate: tuple[int, ...]
) -> Callable[..., PyTree]:
    return jax.jit(on_each(devices, functools.partial(function, *static)), donate_argnums=donate)


# Each device runs these on its own lanes. A total has an axis of one entry, so that the host gets one from each.


def _blank(signature: Signature, _: object, own: Setting, key_data: Array) -> tuple[Replicate, Needed]:
    lanes = jax.tree.map(lambda x: jnp.zeros((*x.shape, key_data.shape[-1]), x.dtype), signature.lane)
    return dataclasses.replace(lanes, setting=own, key_data=key_data), lanes.progress.status


def _line_up(_: object, waiting: Array) -> tuple[_Queue, Array]:
    positions = jnp.flatnonzero(waiting, size=len(waiting), fill_value=len(waiting)).astype(jnp.int32)
    return _Queue(waiting, positions), waiting.sum(keepdims=True)


def _next(queue: _Queue, offset: Array, width: int) -> Array:
    return queue.positions.at[offset + lax.iota(jnp.int32, width)].get(mode="fill", fill_value=len(queue.positions))


def _gather(width: int, numbers: tuple[Array, Array], lanes: Replicate, queue: _Queue) -> Replicate:
    """A tile. Its spare lanes copy the first, and count as stopped."""
    positions = _next(queue, numbers[0], width)
    real = positions < len(queue.positions)
    tile = jax.tree.map(lambda x: x.take(jnp.where(real, positions, positions[0]), -1, mode="clip"), lanes)
    return eqx.tree_at(lambda t: t.progress.status, tile, jnp.where(real, tile.progress.status, int(RunStatus.STOPPED)))


def _put_back(
    numbers: tuple[Array, Array], old: PyTree, queue: _Queue, new: tuple[Progress, Needed]
) -> tuple[PyTree, _Queue]:
    """A lane that needed more steps stays as it was, and goes on waiting."""
    (offset, loop_steps), needed = numbers, new[1]
    positions = jnp.where(needed <= loop_steps, _next(queue, offset, len(needed)), len(queue.positions))
    merged = jax.tree.map(lambda whole, part: whole.at[..., positions].set(part, mode="drop"), old, new)
    return merged, _Queue(queue.waiting.at[positions].set(False, mode="drop"), queue.positions)


def _totals(_: object, pulls: Array, needed: Needed, live: Array) -> tuple[Array, Array]:
    """The most pulls reached, and the mean loop_steps needed."""
    mean = needed.sum(dtype=jnp.float32, where=live, keepdims=True) / jnp.maximum(live.sum(), 1)
    return pulls.max(where=live, initial=0, keepdims=True), mean


def _balances(max_budget: Array, counts: Array, paid: Array | None, costs: Array, left: Array) -> Array:
    return jnp.asarray(money_left(counts, paid, costs, max_budget, left.dtype))


def _still_running(_: object, live: Array, status: Array) -> tuple[Array, Array]:
    live &= status == RunStatus.RUNNING
    return live, live.sum(keepdims=True)
