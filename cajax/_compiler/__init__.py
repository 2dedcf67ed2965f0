"""A compiler from a JAX function of one lane to vector machine code for many. It knows nothing of bandits.

XLA's CPU loops have one output each, so a step of many small operations passes through memory dozens of times.
Here the whole function becomes one piece of machine code, in which each scalar is a vector of lanes:

1. `graph` turns the jaxpr into `nodes`, and finds which of them all lanes share.
2. `schedule` chooses which nodes to store. The others are fused into the loops that read them.
3. `emitter` walks the schedule, and `lowerings` write each node as `arrays` of `values` in LLVM's `code`.
   `memory` says who may overwrite an array.
4. `kernel` adds the loop over the lanes, and `machine` has LLVM make the machine code.
"""

from cajax._compiler.elementwise import ELEMENTWISE
from cajax._compiler.kernel import MOST_LANES, Kernel
from cajax._compiler.machine import Machine
from cajax._compiler.nodes import UnsupportedError

__all__ = ["ELEMENTWISE", "MOST_LANES", "Kernel", "Machine", "UnsupportedError"]
