"""The part of a traced function that differs between replicates, as a flat graph."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from cajax._lanes.spelling import SPELLINGS

CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
VIEWS = {"broadcast_in_dim", "reshape", "rev", "slice", "squeeze", "transpose"}
CHEAP = {"convert_element_type", "eq", "ne", "lt", "le", "gt", "ge", "not", "neg", "stop_gradient"}
ELEMENTWISE = CHEAP | {
    *("abs", "add", "add_any", "and", "ceil", "clamp", "div", "erf", "erf_inv", "erfc", "exp", "expm1", "floor"),
    *("integer_pow", "is_finite", "log", "log1p", "logistic", "max", "min", "mul", "or", "pow", "rem", "round"),
    *("rsqrt", "select_n", "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "sqrt"),
    *("bitcast_convert_type", "square", "sub", "tanh", "xor"),
}


@dataclasses.dataclass(eq=False)
class Lane:
    """A value that each replicate has its own of. `aval` describes one replicate's."""

    aval: Any


@dataclasses.dataclass(eq=False)
class Step:
    """One primitive. Each operand is a `Lane`, or an array that the replicates share."""

    equation: core.JaxprEqn
    operands: list[Any]
    results: list[Lane] = dataclasses.field(default_factory=list)

    @property
    def name(self) -> str:
        return self.equation.primitive.name


def bind(equation: core.JaxprEqn, *operands: Any) -> list[Any]:
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


class Graph:
    """Steps in order, with calls inlined, spellings applied, and equal steps merged."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._known: dict[Any, tuple[list[Any], list[Any]]] = {}
        self._broadcasts: dict[int, tuple[core.JaxprEqn, Any]] = {}

    def afresh(self, shared: Any) -> Any:
        """A shared value, broadcast anew if it is a broadcast, so that a loop reads it at its true size."""
        if id(shared) not in self._broadcasts:
            return shared
        equation, operand = self._broadcasts[id(shared)]
        return bind(equation, self.afresh(operand))[0]

    def add(self, closed: Any, arguments: Sequence[Any]) -> list[Any]:
        """Run a closed jaxpr: shared values are computed at once, and the rest become steps."""
        jaxpr = closed.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

        def read(atom: Any) -> Any:
            return np.asarray(atom.val, example(atom.aval).dtype) if isinstance(atom, core.Literal) else values[atom]

        for equation in jaxpr.eqns:
            operands = [read(atom) for atom in equation.invars]
            key = equation.primitive, tuple(equation.params.items()), *map(_identity, operands)
            if key not in self._known:
                self._known[key] = operands, self._apply(equation, operands)  # holding them keeps the ids valid
            values.update(zip(equation.outvars, self._known[key][1], strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: core.JaxprEqn, operands: list[Any]) -> list[Any]:
        name = equation.primitive.name
        if name in CALLS:
            return self.add(equation.params[CALLS[name]], operands)
        if not any(isinstance(operand, Lane) for operand in operands):
            results = bind(equation, *operands)
            if name == "broadcast_in_dim":
                self._broadcasts[id(results[0])] = equation, operands[0]
            return results
        if name in SPELLINGS:
            spelling = functools.partial(SPELLINGS[name], **equation.params)
            spelled = jax.make_jaxpr(spelling)(*(example(atom.aval) for atom in equation.invars))
            if spelled.out_avals:
                return self.add(spelled, operands)
        step = Step(equation, operands)
        step.results = [Lane(var.aval) for var in equation.outvars]
        self.steps.append(step)
        return step.results

    def loops(self, outputs: Sequence[Any]) -> list[list[Step]]:
        """The steps that `outputs` need, in groups that each end with a value to store.

        A value is stored if it would otherwise be computed more than once, unless that is cheap.
        """
        kept = {output for output in outputs if isinstance(output, Lane)}
        loops: dict[Step, list[Step]] = {}
        readers: dict[Lane, set[Step]] = defaultdict(set)  # by the last steps of their loops
        repeated: set[Lane] = set()
        for step in reversed(self.steps):
            if not any(result in readers or result in kept for result in step.results):
                continue
            result, fusible = step.results[0], step.name in VIEWS | ELEMENTWISE
            shared = len(readers[result]) > 1 or result in repeated
            stored = not fusible or result in kept or (shared and step.name not in VIEWS | CHEAP)
            for last in (ends := {step} if stored else readers[result]):
                loops.setdefault(last, []).append(step)
            for operand in (operand for operand in step.operands if isinstance(operand, Lane)):
                readers[operand] |= ends
                if (fusible and operand.aval.size < result.aval.size) or (result in repeated and not stored):
                    repeated.add(operand)
        return [steps[::-1] for steps in reversed(loops.values())]


def example(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype)


def _identity(operand: Any) -> Any:
    constant = isinstance(operand, np.ndarray) and operand.size <= 4096
    return (operand.dtype, operand.shape, operand.tobytes()) if constant else id(operand)
