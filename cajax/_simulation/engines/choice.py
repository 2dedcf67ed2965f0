"""Which engine runs a job."""

from cajax._base.errors import InputError, note
from cajax._compiler import UnsupportedError
from cajax._compiler.cuda import Card
from cajax._simulation.engines.base import Engine, Signature
from cajax._simulation.engines.compiled import Compiled
from cajax._simulation.engines.cuda import CudaTiles
from cajax._simulation.engines.devices import capability, local_devices, on_cpu
from cajax._simulation.engines.rehearsal import CardError, rehearsed
from cajax._simulation.engines.tiled import Tiled
from cajax._simulation.engines.xla import XlaTiles
from cajax._simulation.job import Job
from cajax._simulation.replicate import Setting

# A card's thread is far slower than a CPU's, so with fewer replicates than either of these the CPU is quicker.
LEAST_FOR_A_CARD, LEAST_FOR_EACH_THREAD = 1000, 64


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
