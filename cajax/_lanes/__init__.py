"""A `vmap` for the CPU, over the last axis.

XLA's CPU back end vectorises elementwise loops along the last axis and little else, and it recomputes a
shared value in every loop that reads it. So `lanewise` traces code for one replicate, spells its small
reductions and lookups as elementwise steps, keeps the replicates last, and stores shared values once.
Whatever it has no rule for goes to `jax.vmap`. Results are those of `jax.vmap`, up to rounding.
"""

from cajax._lanes.batching import lanewise
from cajax._lanes.xla import COMPILER_OPTIONS, as_one_kernel

__all__ = ["COMPILER_OPTIONS", "as_one_kernel", "lanewise"]
