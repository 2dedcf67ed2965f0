"""Reading a jaxpr's equations, whose parameters differ between versions of JAX."""

from typing import Any

from jax.extend import core

_CALLS = {"jit", "closed_call", "core_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}


def called(equation: core.JaxprEqn) -> Any:
    """The jaxpr, closed or not, that an equation only calls; None for any other equation."""
    if equation.primitive.name not in _CALLS:
        return None
    return equation.params["jaxpr" if "jaxpr" in equation.params else "call_jaxpr"]


def scan_arity(equation: core.JaxprEqn) -> tuple[int, int]:
    """How many of a scan's operands are fixed, and how many are carried. The rest are scanned over."""
    if "ft_in" in equation.params:  # from JAX 0.12
        fixed, carried, _ = map(len, equation.params["ft_in"].unpack())
        return fixed, carried
    return equation.params["num_consts"], equation.params["num_carry"]
