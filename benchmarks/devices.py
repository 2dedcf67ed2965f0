"""Pulls a second on JAX's default devices, a GPU if there is one, and their agreement with the CPU.

    python benchmarks/devices.py

Each run is sized from the last one's speed, so the script takes under five minutes on any machine.
"""

import jax
import numpy as np
from timing import throughput

import cajax as cx

SECONDS = 5  # for each measurement, compiling apart

hard = cx.instances.paper_hard()
print(f"jax {jax.__version__} on {len(jax.local_devices())} x {jax.local_devices()[0].device_kind}")
for precision in ("float64", "float32"):
    speed = 2e6
    for replicates in (10**3, 10**4, 10**5, 10**6):
        pulls = int(np.clip(SECONDS * speed / replicates, 64, 20_000))
        options = {"replicates": replicates, "pulls": pulls, "precision": precision}
        speed, compiling, _ = throughput(hard, repeats=1, threads=None, **options)
        run = f"{precision} {replicates:>9,} replicates x {pulls:>6,} pulls"
        print(f"{run}: {speed:.3g} pulls a second, after {compiling:.0f} s compiling", flush=True)


def budgets(precision):
    instance, stop = cx.instances.paper_equal_costs(), cx.PosteriorOracle(0.01)
    return cx.simulate(instance, cx.PAN(), stop, replicates=2000, precision=precision, progress=False).budget


with jax.default_device(jax.devices("cpu")[0]):
    reference = budgets("float64")
for precision in ("float64", "float32"):
    own = budgets(precision)
    same, means = (own == reference).mean(), f"{own.mean():.1f} against {reference.mean():.1f}"
    print(f"{precision}: {same:.1%} of replicates stop exactly where they do on the CPU in float64; mean {means}")
    if abs(own.mean() - reference.mean()) > 4 * np.sqrt((own.var() + reference.var()) / len(own)):
        raise SystemExit("the device disagrees with the CPU")
