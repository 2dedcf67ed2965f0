"""Which engine runs a job. A new kernel is used on the cards only if its first few rounds agree with the CPU's."""

import ctypes
import functools

import jax
import numpy as np

from cajax._compiler import UnsupportedError
from cajax._compiler.cuda import Card
from cajax._compiler.cuda.kernel import BLOCK
from cajax._errors import InputError, note
from cajax._numerics.randomness import replicate_keys
from cajax._simulation.engines.base import Engine, Signature
from cajax._simulation.engines.compiled import Compiled
from cajax._simulation.engines.cuda import FIRST_PULLS, CudaTiles
from cajax._simulation.engines.tiled import Tiled
from cajax._simulation.engines.tiles import capability, local_devices, on_cpu
from cajax._simulation.engines.xla import XlaTiles
from cajax._simulation.job import Job
from cajax._simulation.replicate import Progress, Replicate, Setting, Span

# A card's thread is far slower than a CPU's, so with fewer replicates than either of these the CPU is quicker.
LEAST_FOR_A_CARD, LEAST_FOR_EACH_THREAD = 1000, 64

# A rehearsal.
LANES = BLOCK + 8  # on each card: more than one block of threads, and not a whole number of warps
PULLS = 3 * FIRST_PULLS  # so that the chunk is cut
AMPLE = 1e30  # money
# A card and a CPU round alike, but for subnormal numbers, a few rare functions and products that go to BLAS. That may
# send a replicate another way at a tie, which is no fault.
LEAST_ALIKE, TOLERANCE = 0.9, 1e-3

_faults: dict[CudaTiles, str | None] = {}  # of the kernels that have been tried


def engine_for(job: Job, shared: Setting, own: Setting, threads: int) -> Engine:
    """The one that was asked for. Under "auto" it is the preferred one, or if that cannot run the job, `xla`."""
    replicates = len(job.replicates)
    name = _preferred(replicates, threads) if job.engine == "auto" else job.engine
    try:
        if name == "compiled":
            return Compiled(shared, own, replicates, threads)
        if name == "cuda":
            return _cuda(job, shared, own)
    except (UnsupportedError, CardError) as error:
        fault = f"cannot take {error}" if isinstance(error, UnsupportedError) else str(error)
        if job.engine == name:
            raise InputError(f"engine {name} {fault}; use engine auto or xla") from None
        note(f"the {name} engine {fault}, so this runs on xla")
    return Tiled(XlaTiles(Signature.of(shared, own), local_devices()), shared, replicates)


def _preferred(replicates: int, threads: int) -> str:
    if on_cpu():
        return "compiled"
    if capability(local_devices()) is None:
        return "xla"
    return "cuda" if replicates >= max(LEAST_FOR_A_CARD, LEAST_FOR_EACH_THREAD * threads) else "compiled"


def _cuda(job: Job, shared: Setting, own: Setting) -> Engine:
    devices = local_devices()
    if (least := capability(devices)) is None:
        advice = "if there is one, install JAX's build for it, such as jax[cuda13]"
        raise InputError(f"engine cuda needs an NVIDIA card, and JAX's device is {devices[0].device_kind}; {advice}")
    return rehearsed(CudaTiles(Signature.of(shared, own), devices, Card.of(least)), job, shared, own)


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
