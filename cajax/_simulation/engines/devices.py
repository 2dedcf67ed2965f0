"""The devices that the `cuda` and `xla` engines run on, and how arrays are shared out among them."""

import re
from collections.abc import Callable
from typing import TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from cajax._base.errors import note

Devices: TypeAlias = tuple[jax.Device, ...]
AXIS = "replicates"
CPU_BYTES = 2**26  # a CPU reports no limit, and gains nothing from more
GUESSED_BYTES = 2**32  # which almost any GPU has. A tile that does not fit is halved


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
