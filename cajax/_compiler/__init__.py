"""A compiler from a JAX function of one lane to machine code for many. It knows nothing of bandits.

XLA's loops have one output each, so a step of many small operations passes through memory dozens of times. Here the
whole function becomes one piece of code. On a CPU each scalar is a vector of lanes, and on a GPU each lane is a thread.

1. `graph` turns the jaxpr into `nodes`, and `function` finds which of them all lanes share.
2. `schedule` chooses which nodes to store. The others are fused into the loops that read them.
3. `emitter` walks the schedule, and `lowerings` write each node as `arrays` of `values` in LLVM's `code`.
   `memory` says who may overwrite an array.
4. `kernel` adds the loop over the lanes, and `machine` has LLVM make the machine code. `cuda` does both for a GPU.
"""

from cajax._compiler.function import Function
from cajax._compiler.kernel import MOST_LANES, Kernel
from cajax._compiler.machine import Machine
from cajax._compiler.nodes import UnsupportedError

__all__ = ["MOST_LANES", "Function", "Kernel", "Machine", "UnsupportedError"]
