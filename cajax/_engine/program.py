"""Compiled chunks, in the widths and the code shape that suit the devices."""

import dataclasses
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cajax._engine.chunk import Progress, Tile, advance
from cajax._engine.rounds import Setting
from cajax._lanes import compiler_options
from cajax._tally import Tally

CPU_TILE_BYTES = int(os.environ.get("TB", 2**17))  # of the widest array, so that a round stays in one core's cache
CPU_WIDTHS = eval(
    os.environ.get("TW", "16,240")
)  # least and most; not a power of two, whose rows would share cache sets
ACCELERATOR_TILE_BYTES = 2**27
ACCELERATOR_WIDTHS = 256, 2**18


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def local_devices() -> tuple[Any, ...]:
    """The device that `jax.default_device` chose, or else all the local ones."""
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


@dataclasses.dataclass(frozen=True)
class Program:
    """`advance` for each tile width, widest first, with the shared setting filled in."""

    chunks: dict[int, Callable[[Tile, Any, Any], Any]]
    blank: Progress
    workers: int

    @classmethod
    def compile(cls, shared: Setting, own: Setting, replicates: int, threads: int) -> "Program":
        """Call it in the precision of the run. `own` holds the per-replicate leaves."""
        devices, x64 = local_devices(), bool(jax.config.jax_enable_x64)
        one = eqx.combine(jax.tree.map(lambda x: x[..., 0], own), shared)
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), eqx.filter_eval_shape(_blank, one))
        workers = threads if devices[0].platform == "cpu" and len(devices) == 1 else 1
        numbers, structure = eqx.partition(shared, eqx.is_array)
        numbers = jax.device_put(numbers, NamedSharding(_mesh(devices), PartitionSpec()))
        lane = Tile(blank, jax.tree.map(lambda x: x[..., 0], own), np.zeros(2, np.uint32), blank.tally.sums[0])

        def build(width: int) -> Callable[[Tile, Any, Any], Any]:
            with jax.enable_x64(x64):
                tile = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape, width), x.dtype), lane)
                shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), numbers)
                leaves, tree = jax.tree.flatten((structure, shapes, tile))
                return functools.partial(_compile(tuple(leaves), tree, devices, x64), numbers)

        widths = _widths(_footprint(one), -(-replicates // workers), devices)
        with ThreadPoolExecutor() as pool:
            return cls(dict(zip(widths, pool.map(build, widths), strict=True)), blank, workers)

    def width_for(self, live: int) -> int:
        """The narrowest tile that `live` replicates would fill no more than twice."""
        return min((width for width in self.chunks if live <= 2 * width), default=max(self.chunks))


def _blank(setting: Setting) -> Progress:
    arms = setting.problem.arms
    tally = Tally.of(jnp.zeros(arms, jnp.int32), jnp.zeros(arms))
    return Progress(tally, jax.tree.map(jnp.asarray, setting.rule.init(setting.problem)), jnp.int32(0))


def _footprint(setting: Setting) -> int:
    """The bytes of one replicate's widest array."""
    problem = setting.problem
    pitfalls = eqx.filter_eval_shape(problem.query.pitfalls, setting.truth.answer, problem.arms)
    belief = eqx.filter_eval_shape(lambda: problem.model.fit(_blank(setting).tally))
    return max(pitfalls.size, *(leaf.size for leaf in jax.tree.leaves(belief))) * belief.theta.dtype.itemsize


def _widths(footprint: int, replicates: int, devices: tuple[Any, ...]) -> list[int]:
    """A wide tile for the bulk, and narrower ones for the long tail. Each costs a compilation."""
    if devices[0].platform == "cpu":
        least, most = CPU_WIDTHS
        wide = min(most, max(least, CPU_TILE_BYTES // footprint // least * least))
        ladder = {wide, min(wide, 2 * least)} if footprint < 2**20 else {1}
    else:
        least, most = ACCELERATOR_WIDTHS
        wide = min(most, 1 << max(ACCELERATOR_TILE_BYTES // footprint, 1).bit_length() - 1)
        ladder = {wide, *(width for width in (wide // 8, wide // 64) if width >= least)}
    widths = sorted(width * len(devices) for width in ladder)
    return [width for i, width in enumerate(widths) if i == 0 or replicates > 2 * widths[i - 1]][::-1]


def _mesh(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(devices), ("replicates",))


@functools.lru_cache(maxsize=128)
def _compile(leaves: tuple[Any, ...], tree: Any, devices: tuple[Any, ...], x64: bool) -> Any:
    """Keyed on shapes and structure alone, so that new numbers find it compiled."""
    structure, numbers, tile = jax.tree.unflatten(tree, leaves)
    mesh, count = _mesh(devices), jax.ShapeDtypeStruct((), np.int32)
    options = compiler_options() if devices[0].platform == "cpu" else {}

    def chunk(numbers: Setting, tile: Tile, start: Any, end: Any) -> Any:
        return advance(eqx.combine(numbers, structure), tile, start, end, in_lanes=bool(options))

    def split(shapes: Any) -> Any:
        return jax.tree.map(lambda x: PartitionSpec(*[None] * (x.ndim - 1), "replicates"), shapes)

    whole = PartitionSpec()
    inputs = whole, split(tile), whole, whole
    if len(devices) > 1:
        outputs = split(jax.eval_shape(chunk, numbers, tile, count, count))
        chunk = jax.shard_map(chunk, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
    placed = jax.tree.map(lambda spec: NamedSharding(mesh, spec), inputs)
    jitted = jax.jit(chunk, in_shardings=placed, compiler_options=options)
    return jitted.lower(numbers, tile, count, count).compile()
