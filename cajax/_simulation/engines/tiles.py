"""JAX's devices, and the programs for a tile, which is as many replicates as one of them advances at once."""

import abc
import ctypes
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from cajax._errors import note
from cajax._simulation.engines.base import Signature
from cajax._simulation.replicate import Progress, Replicate, Setting, Span
from cajax._simulation.waves import Stage

Devices: TypeAlias = tuple[jax.Device, ...]
AXIS = "replicates"
CPU_BYTES = 2**26  # a CPU reports no limit, and gains nothing from more
GUESSED_BYTES = 2**32  # which almost any GPU has. A tile that does not fit is halved
TileRunner: TypeAlias = Callable[[Stage, Span, Replicate], Progress]  # it takes one tile through a stage
SPARE = -1  # the status of a lane that only fills up its tile
CPU_WIDTHS = 16, 2**10  # least and most
ACCELERATOR_WIDTHS = 2**9, 2**18
LADDER = 8  # each tile is this many times as wide as the next. Each costs a compilation


def local_devices() -> Devices:
    """The device that `jax.default_device` chose, or else all the local ones."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def on_cpu() -> bool:
    """Whether the local devices are CPUs. If `jax.default_device` says so, no back end is started to find out."""
    return jax.default_device.value == "cpu" or local_devices()[0].platform == "cpu"


def capability(devices: Devices) -> tuple[int, int] | None:
    """The least compute capability among NVIDIA cards, such as (8, 6); None for other devices."""
    if devices[0].platform != "gpu" or "cuda" not in devices[0].client.platform_version.lower():
        return None
    major, minor = min(tuple(map(int, re.findall(r"\d+", device.compute_capability))) for device in devices)
    return major, minor


def free_bytes(devices: Devices) -> int:
    """What JAX may still allocate on the fullest of them."""
    reports = [device.memory_stats() or {} for device in devices]
    if all(report.get("bytes_limit") for report in reports):
        return min(report["bytes_limit"] - report.get("bytes_in_use", 0) for report in reports)
    if devices[0].platform == "cpu":
        return CPU_BYTES
    note(f"the device's allocator does not say how much memory is free, so {GUESSED_BYTES // 2**30} GiB is assumed")
    return GUESSED_BYTES


def everywhere(devices: Devices) -> NamedSharding:
    """A whole copy on each device."""
    return NamedSharding(Mesh(np.array(devices), (AXIS,)), PartitionSpec())


def split(devices: Devices, tree: PyTree) -> PyTree:
    """For each leaf, an equal part of its last axis on each device."""
    mesh = everywhere(devices).mesh
    return jax.tree.map(lambda leaf: NamedSharding(mesh, _last_axis(leaf)), tree)


def on_each(devices: Devices, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function(shared, *parts)`, run by each device on its own parts, so that nothing passes between devices."""
    if len(devices) == 1:
        return function

    def run(shared: PyTree, *parts: PyTree) -> PyTree:
        inputs = PartitionSpec(), *jax.tree.map(_last_axis, parts)
        outputs = jax.tree.map(_last_axis, jax.eval_shape(function, shared, *parts))
        mesh = everywhere(devices).mesh
        return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)(shared, *parts)

    return run


def _last_axis(leaf: PyTree) -> PartitionSpec:
    return PartitionSpec(*[None] * (leaf.ndim - 1), AXIS)


@dataclasses.dataclass(frozen=True)
class Tiles(abc.ABC):
    """One engine's programs for one signature on some devices, which need not be present."""

    engine: ClassVar[str]

    signature: Signature
    devices: Devices

    @abc.abstractmethod
    def programs(self, stage: Stage, width: int) -> Sequence[jax.stages.Compiled]:
        """Those that take `width` lanes on each device through a stage."""

    @abc.abstractmethod
    def runner(self, shared: Setting, interrupt: ctypes.c_bool) -> TileRunner:
        """For one wave. Once `interrupt` is set, its results no longer matter."""

    @property
    def on_accelerator(self) -> bool:
        return self.devices[0].platform != "cpu"

    def bytes(self, stage: Stage, width: int) -> int:
        """The memory that a stage takes on each device, by XLA's own account."""
        return max(map(_bytes, self.programs(stage, width)))

    def widths(self, replicates: int, room: int) -> list[int]:
        """Widest first: a tile for the bulk that fits in `room` bytes, and narrower ones for the long tail."""
        least, most = ACCELERATOR_WIDTHS if self.on_accelerator else CPU_WIDTHS
        wanted, lane_bytes = least, self.bytes(Replicate.advance, least) / least
        while wanted < most and 4 * replicates > LADDER * wanted * len(self.devices):
            wanted *= LADDER
        widest = min(wanted, _power_of_two_below(room / lane_bytes))
        # Memory is only roughly in proportion to the width, so the last word is that of the programs themselves.
        while widest > 1 and (most_bytes := max(self.bytes(stage, widest) for stage in self.signature.stages)) > room:
            widest = _power_of_two_below(widest * room / most_bytes)
        narrower = [least * LADDER**i for i in range(most.bit_length()) if 2 * least * LADDER**i < widest]
        return [widest, *reversed(narrower)]

    def compile(
        self, function: Callable[..., PyTree], width: int, shared: PyTree, *lanes: PyTree, donate: tuple[int, ...] = ()
    ) -> jax.stages.Compiled:
        """`function(shared, *tiles)` on each device, from the shapes of what is shared and of one lane."""
        total = width * len(self.devices)
        tiles = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape, total), x.dtype), lanes)
        with self.signature.settings.in_force():
            placed = everywhere(self.devices), *split(self.devices, tiles)
            jitted = jax.jit(on_each(self.devices, function), in_shardings=placed, donate_argnums=donate)
            return jitted.lower(shared, *tiles).compile()

    def width_of(self, tile: Replicate) -> int:
        return len(tile.left) // len(self.devices)


def _bytes(program: jax.stages.Compiled) -> int:
    use = program.memory_analysis()
    assert use is not None
    return use.temp_size_in_bytes + use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes


def _power_of_two_below(limit: float) -> int:
    return 1 << max(int(limit), 1).bit_length() - 1
