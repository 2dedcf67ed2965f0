"""A new kernel's first use is a few rounds on the cards and on the CPU, which have to agree."""

import ctypes
import functools

import jax
import numpy as np

from cajax._compiler.cuda.kernel import BLOCK
from cajax._numerics.randomness import replicate_keys
from cajax._simulation.engines.base import Engine
from cajax._simulation.engines.compiled import Compiled
from cajax._simulation.engines.cuda import FIRST_PULLS, CudaTiles
from cajax._simulation.engines.tiled import Tiled
from cajax._simulation.job import Job
from cajax._simulation.replicate import Progress, Replicate, Setting, Span

LANES = BLOCK + 8  # on each card: more than one block of threads, and not a whole number of warps
PULLS = 3 * FIRST_PULLS  # so that the chunk is cut
AMPLE = 1e30  # money
# A card and a CPU round alike, but for subnormal numbers, a few rare functions and products that go to BLAS. That may
# send a replicate another way at a tie, which is no fault.
LEAST_ALIKE, TOLERANCE = 0.9, 1e-3

_faults: dict[CudaTiles, str | None] = {}  # of the kernels that have been tried


class CardError(Exception):
    """The cards did not run a kernel as they should. The message says how."""


def rehearsed(tiles: CudaTiles, job: Job, shared: Setting, own: Setting) -> Engine:
    """The engine for these tiles, or a `CardError`. No kernel is tried twice."""
    if tiles not in _faults:
        _faults[tiles] = _fault(tiles, job, shared, own)
    if _faults[tiles]:
        raise CardError(_faults[tiles])
    return Tiled(tiles, shared, len(job.replicates))


def _fault(tiles: CudaTiles, job: Job, shared: Setting, own: Setting) -> str | None:
    """Each replicate runs twice, in threads far apart. Rounding is no excuse if those two differ."""
    half = np.arange(LANES * len(tiles.devices) // 2)
    numbers = np.r_[half, half[::-1]]
    expected = _first_rounds(Compiled(shared, own, len(numbers), 1), job, own, numbers)
    try:
        found = _first_rounds(Tiled(tiles, shared, len(job.replicates)), job, own, numbers)
    except (RuntimeError, ValueError) as error:  # those of LLVM, XLA and the driver
        return f"failed on the card ({' '.join(str(error).split()):.300})"
    if not _alike(found, jax.tree.map(lambda x: x[..., ::-1], found), 0).all():
        return "gave one replicate different results in two threads of the card"
    if (share := _alike(found, expected, TOLERANCE).mean()) < LEAST_ALIKE:
        return f"disagreed with the CPU on {1 - share:.0%} of the replicates in its first rounds"
    return None


def _first_rounds(engine: Engine, job: Job, own: Setting, numbers: np.ndarray) -> Progress:
    """Some replicates, through every stage."""
    own, costs = jax.tree.map(lambda x: x[..., numbers % len(job.replicates)], (own, job.costs))
    wave = engine.launch(own, replicate_keys(job.seed, numbers), costs, AMPLE, ctypes.c_bool(False))
    wave.update_balances()
    opened = wave.apply(Replicate.begin, Span(0, 0))
    pulls = wave.apply(Replicate.advance, Span(opened, opened + PULLS))
    if engine.signature.has_candidates:
        wave.apply(Replicate.review, Span(pulls, pulls))
    return wave.read(lambda progress: progress)


def _alike(one: Progress, other: Progress, tolerance: float) -> np.ndarray:
    """For each replicate. Whole numbers have to be equal."""

    def same(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        close = np.isclose(x, y, tolerance, tolerance**2, equal_nan=True) if x.dtype.kind == "f" else x == y
        return close.all(tuple(range(x.ndim - 1)))

    return functools.reduce(np.logical_and, jax.tree.leaves(jax.tree.map(same, one, other)))
