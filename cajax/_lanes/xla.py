"""Hints to XLA's CPU compiler. They are not stable interfaces, and only speed depends on them."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from cajax._lanes.graph import CALLS, ELEMENTWISE, VIEWS

try:
    from jax.experimental.xla_metadata import xla_metadata_call  # type: ignore[attr-defined]
except ImportError:  # where JAX 0.10 has it
    from jax.experimental.scheduling_groups import xla_metadata_call

# The engine gives each core its own tiles, so XLA should not split a loop between cores.
COMPILER_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}

# What XLA can emit inside a kernel. Library calls, sorts and scatters need its runtime.
_EMITTABLE = {
    *(*CALLS, *ELEMENTWISE, *VIEWS, "xla_metadata_call", "scan", "while", "cond", "iota", "pad", "concatenate"),
    *("dynamic_slice", "gather", "clz", "lgamma", "reduce_or", "reduce_and", "reduce_sum", "reduce_max", "reduce_min"),
}


def as_one_loop(function: Callable[[], Any]) -> Any:
    """The function's results, stored: XLA fuses within the function, and not into what reads them."""
    return xla_metadata_call(function, inlineable="false")()


def as_one_kernel(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The function as a single piece of machine code, if it can be.

    Otherwise XLA's runtime dispatches each small loop on its own and hands them between threads,
    which costs as much as the arithmetic.
    """

    def run(argument: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(argument)

        def kernel(constants: list[Any], leaves: list[Any]) -> Any:
            # XLA aborts on a kernel with an input that nothing reads, so each is also an output.
            return jax.core.eval_jaxpr(closed.jaxpr, constants, *leaves), constants, leaves

        if _emittable(closed.jaxpr):
            kernel = xla_metadata_call(kernel, inlineable="false", xla_cpu_small_call="true")
        return jax.tree.unflatten(jax.tree.structure(shapes), kernel(closed.consts, jax.tree.leaves(argument))[0])

    return run


def _emittable(jaxpr: core.Jaxpr) -> bool:
    known = all(equation.primitive.name in _EMITTABLE for equation in jaxpr.eqns)
    return known and all(map(_emittable, core.subjaxprs(jaxpr)))
