"""Compiled chunks, in the widths and the code shape that suit the devices."""

import dataclasses
import functools
import math
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cajax._engine.chunk import Progress, Span, Tile, advance
from cajax._engine.rounds import Setting
from cajax._lanes import COMPILER_OPTIONS
from cajax._learner import no_favourite
from cajax._pitfalls import parts_of

CPU_TILE_BYTES = 2**16  # of the widest array, so that a round stays in one core's cache
CPU_WIDTHS = 48, 240  # least and most; odd multiples of 16, since powers of two share cache sets
CPU_TAIL_WIDTH = 32  # narrower loops are unrolled and not vectorised, so they take as long
CPU_LEAST_WIDTH, CPU_MOST_BYTES = 16, 2**23
ACCELERATOR_TILE_BYTES = 2**27
ACCELERATOR_WIDTHS = 256, 2**18


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def local_devices() -> tuple[Any, ...]:
    """The device that `jax.default_device` chose, or else all the local ones."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


@dataclasses.dataclass(frozen=True)
class Program:
    """`advance` for each tile width, widest first, with the shared setting filled in."""

    chunks: dict[int, Callable[[Tile, Span], Any]]
    blank: Progress
    workers: int

    @classmethod
    def compile(cls, shared: Setting, own: Setting, replicates: int, threads: int) -> "Program":
        """Call it in the precision of the run. `own` holds the per-replicate leaves."""
        devices, x64 = local_devices(), jax.enable_x64.value
        one = eqx.combine(jax.tree.map(lambda x: x[..., 0], own), shared)
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), eqx.filter_eval_shape(_blank, one))
        workers = threads if devices[0].platform == "cpu" and len(devices) == 1 else 1
        numbers, structure = eqx.partition(shared, eqx.is_array)
        numbers = jax.device_put(numbers, NamedSharding(_mesh(devices), PartitionSpec()))
        lane = Tile(blank, jax.tree.map(lambda x: x[..., 0], own), np.zeros(2, np.uint32), blank.tally.weights[0])

        def build(width: int) -> Callable[[Tile, Span], Any]:
            with jax.enable_x64(x64):
                tile = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape, width), x.dtype), lane)
                shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), numbers)
                leaves, tree = jax.tree.flatten((structure, shapes, tile))
                return functools.partial(_compile(tuple(leaves), tree, devices, x64), numbers)

        widths = _widths(_footprint(one), -(-replicates // workers), devices)
        with ThreadPoolExecutor() as pool:
            return cls(dict(zip(widths, pool.map(build, widths), strict=True)), blank, workers)

    def width_for(self, live: int) -> int:
        """The widest tile that would be over a quarter full, or else the narrowest."""
        return next((width for width in self.chunks if 4 * live > width), min(self.chunks))


def _blank(setting: Setting) -> Progress:
    problem = setting.problem
    state = jax.tree.map(jnp.asarray, setting.rule.init(problem))
    return Progress(problem.model.no_data(), state, no_favourite(problem), jnp.int32(0))


def _footprint(setting: Setting) -> int:
    """The bytes of one replicate's widest array."""
    problem = setting.problem
    pitfalls = eqx.filter_eval_shape(lambda: problem.pitfalls(setting.truth.answer, setting.truth.theta))
    belief = eqx.filter_eval_shape(lambda: problem.model.fit(problem.model.no_data()))
    sizes = [math.prod(parts_of(kind).shape) for kind in pitfalls.kinds]
    return max(*sizes, *(leaf.size for leaf in jax.tree.leaves(belief))) * belief.theta.dtype.itemsize


def _widths(footprint: int, replicates: int, devices: tuple[Any, ...]) -> list[int]:
    """A wide tile for the bulk, and narrower ones for the long tail. Each costs a compilation."""
    if devices[0].platform != "cpu":
        least, most = ACCELERATOR_WIDTHS
        wide = min(most, 1 << max(ACCELERATOR_TILE_BYTES // footprint, 1).bit_length() - 1)
        ladder = [width for width in (wide >> 3 * i for i in range(6)) if width >= min(least, wide)]
    elif footprint > CPU_TILE_BYTES // 2:
        ladder = [CPU_TAIL_WIDTH if footprint * CPU_TAIL_WIDTH <= CPU_MOST_BYTES else CPU_LEAST_WIDTH]
    else:
        ladder = [int(np.clip((CPU_TILE_BYTES // footprint // 16 | 1) * 16, *CPU_WIDTHS)), CPU_TAIL_WIDTH]
    widths = [width * len(devices) for width in ladder]
    return [width for width in widths[:-1] if 4 * replicates > width] + widths[-1:]


def _mesh(devices: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(devices), ("replicates",))


@functools.lru_cache(maxsize=128)
def _compile(leaves: tuple[Any, ...], tree: Any, devices: tuple[Any, ...], x64: bool) -> Any:
    """Keyed on shapes and structure alone, so that new numbers find it compiled."""
    structure, numbers, tile = jax.tree.unflatten(tree, leaves)
    if devices[0].platform == "cpu":
        try:
            return _lower(structure, numbers, tile, devices, cpu=True).compile(COMPILER_OPTIONS)
        except jax.errors.JaxRuntimeError as error:
            warnings.warn(f"this XLA refused cajax's CPU tuning, so the run is slower: {error}", stacklevel=1)
    return _lower(structure, numbers, tile, devices, cpu=False).compile()


def compilations() -> int:
    return _compile.cache_info().misses


def _lower(structure: Setting, numbers: Setting, tile: Tile, devices: tuple[Any, ...], cpu: bool) -> Any:
    mesh, span = _mesh(devices), Span(np.int32(0), np.int32(0), np.False_)

    def chunk(numbers: Setting, tile: Tile, span: Span) -> Any:
        return advance(eqx.combine(numbers, structure), tile, span, cpu)

    def split(shapes: Any) -> Any:
        return jax.tree.map(lambda x: PartitionSpec(*[None] * (x.ndim - 1), "replicates"), shapes)

    whole = PartitionSpec()
    inputs = whole, split(tile), whole
    if len(devices) > 1:
        outputs = split(jax.eval_shape(chunk, numbers, tile, span))
        chunk = jax.shard_map(chunk, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
    placed = jax.tree.map(lambda spec: NamedSharding(mesh, spec), inputs)
    return jax.jit(chunk, in_shardings=placed).lower(numbers, tile, span)
