"""An engine on JAX's devices, which keep the state.

Each device holds its share of a wave from start to end. For a chunk it gathers its live replicates into tiles, runs
them, and puts them back. The host reads only a few totals from each device.
"""

import ctypes
import dataclasses
import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PyTree

from cajax._simulation.engines.base import Engine, Signature
from cajax._simulation.engines.tiles import SPARE, Devices, Tiles, everywhere, free_bytes, on_each, split
from cajax._simulation.replicate import Progress, Replicate, RunStatus, Setting, Span
from cajax._simulation.waves import Stage, Wave, money_left

Queue = Int[Array, " lanes"]  # on each device, the positions of its live lanes, and then its share of the wave's size
RARE_WIDTH = 2**15  # enough to fill a card. A launch of a rare stage cannot be cut short, so it has no more
TILE_SHARE, WAVE_SHARE = 0.6, 0.15  # of a device's free memory. The rest is for copies between chunks
# Batched LAPACK calls share out their work and wait for it, which deadlocks if every thread is in one.
_one_at_a_time = threading.Lock()


class Tiled(Engine):
    """The `tiles` say which engine it is."""

    workers = 1

    def __init__(self, tiles: Tiles, shared: Setting, replicates: int) -> None:
        self.name, self.signature, self.devices = tiles.engine, tiles.signature, tiles.devices
        self.tiles, self.shared, self._free = tiles, shared, free_bytes(self.devices)
        self.hardware = self.devices[0].device_kind, len(self.devices)
        self.widths = tiles.widths(replicates, int(TILE_SHARE * self._free))
        self.least_wave = self.widths[0] * len(self.devices)
        with ThreadPoolExecutor() as pool:
            list(pool.map(functools.partial(tiles.programs, Replicate.advance), self.widths))

    def most_wave(self) -> int:
        return most_lanes(self.signature, self._free) * len(self.devices)

    def launch(
        self, own: Setting, key_data: np.ndarray, costs: np.ndarray, max_budget: float, interrupt: ctypes.c_bool
    ) -> Wave:
        return _Wave(self, own, key_data, costs, max_budget, interrupt)

    def width_for(self, stage: Stage, lanes: int) -> int:
        """The widest tile that would be over a quarter full, or else the narrowest. Rare stages have just one."""
        most = 4 * lanes - 1 if stage is Replicate.advance else RARE_WIDTH
        return next((width for width in self.widths if width <= most), self.widths[-1])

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


class _Wave(Wave):
    """Replicate r is on device r mod D, so that the devices have equal shares however the wave is padded."""

    def __init__(
        self,
        engine: Tiled,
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
        self.lanes = self._each(_blank, engine.signature)((), own, key_data)
        self.run = engine.tiles.runner(engine.shared, interrupt)

    def apply(self, stage: Stage, span: Span) -> int:
        queue, counts = self._each(_line_up)((), self.live)
        offset, most = 0, int(jax.device_get(counts).max())
        while offset < most and not self.interrupt:
            width = self.engine.width_for(stage, most - offset)
            offset += width if self._run_tile(stage, span, queue, offset, width) else 0
        if self.interrupt:
            raise KeyboardInterrupt
        return int(jax.device_get(self._each(_most_pulls)((), self.lanes.progress.pulls, self.live)).max())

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

    def _run_tile(self, stage: Stage, span: Span, queue: Queue, offset: int, width: int) -> bool:
        """Take some lanes through a stage, and say whether their tile fitted in memory."""
        start = jax.device_put(np.int32(offset), everywhere(self.engine.devices))
        try:
            with _one_at_a_time:
                tile = self._each(_gather, width)(start, self.lanes, queue)
                # A failure may surface late, and must do so before the wave's own buffers are given up.
                results = jax.block_until_ready(self.run(stage, span, tile))
        except (jax.errors.JaxRuntimeError, ValueError) as error:  # the second, once `jit` has run before
            if "RESOURCE_EXHAUSTED" not in str(error) or width == 1:
                raise
            self.engine.narrow(width)
            return False
        progress = self._each(_put_back, donate=(1,))(start, self.lanes.progress, queue, results)
        self.lanes = dataclasses.replace(self.lanes, progress=progress)
        return True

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


def _blank(signature: Signature, _: object, own: Setting, key_data: Array) -> Replicate:
    lanes = jax.tree.map(lambda x: jnp.zeros((*x.shape, key_data.shape[-1]), x.dtype), signature.lane)
    return dataclasses.replace(lanes, setting=own, key_data=key_data)


def _line_up(_: object, live: Array) -> tuple[Queue, Array]:
    return jnp.flatnonzero(live, size=len(live), fill_value=len(live)).astype(jnp.int32), live.sum(keepdims=True)


def _next(queue: Queue, offset: Array, width: int) -> Array:
    return queue.at[offset + lax.iota(jnp.int32, width)].get(mode="fill", fill_value=len(queue))


def _gather(width: int, offset: Array, lanes: Replicate, queue: Queue) -> Replicate:
    """A tile. Its spare lanes copy the first."""
    positions = _next(queue, offset, width)
    real = positions < len(queue)
    tile = jax.tree.map(lambda x: x.take(jnp.where(real, positions, positions[0]), -1, mode="clip"), lanes)
    return eqx.tree_at(lambda t: t.progress.status, tile, jnp.where(real, tile.progress.status, SPARE))


def _put_back(offset: Array, old: Progress, queue: Queue, new: Progress) -> Progress:
    positions = _next(queue, offset, len(new.status))
    return jax.tree.map(lambda whole, part: whole.at[..., positions].set(part, mode="drop"), old, new)


def _most_pulls(_: object, pulls: Array, live: Array) -> Array:
    return pulls.max(where=live, initial=0, keepdims=True)


def _balances(max_budget: Array, counts: Array, paid: Array | None, costs: Array, left: Array) -> Array:
    return jnp.asarray(money_left(counts, paid, costs, max_budget, left.dtype))


def _still_running(_: object, live: Array, status: Array) -> tuple[Array, Array]:
    live &= status == RunStatus.RUNNING
    return live, live.sum(keepdims=True)
