"""Reading a jaxpr's equations, whose parameters differ between JAX 0.10 and 0.12.

A later JAX may give a primitive another parameter, which may change its meaning. Such an equation is left to XLA.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import jax
from jax import lax
from jax.core import ShapedArray
from jax.extend import core

from cajax._base.tracing import Settings
from cajax._types import Record

HINTS = {"accuracy", "out_sharding", "sharding"}  # they never change what a primitive means
_KNOWN = {
    # Calls and control
    "jit": "jaxpr name inline keep_unused donated_invars ctx_mesh compiler_options_kvs "
    "in_shardings out_shardings in_layouts out_layouts",
    "closed_call core_call eval_jaxpr": "call_jaxpr jaxpr",
    "call_hi_primitive": "_prim",
    "custom_jvp_call": "call_jaxpr jvp_jaxpr_fun num_consts symbolic_zeros",
    "custom_vjp_call": "call_jaxpr fwd_jaxpr_thunk num_consts bwd out_trees symbolic_zeros",
    "custom_vmap_call": "call rule in_tree out_tree",
    "remat2 checkpoint": "jaxpr prevent_cse differentiated policy",
    "cond": "branches branches_platforms",
    "scan": "jaxpr length reverse unroll num_consts num_carry ft_in ft_out",
    "while": "cond_jaxpr body_jaxpr cond_nconsts body_nconsts",
    "platform_index": "platforms",
    "device_put": "devices srcs copy_semantics",
    "name": "name",
    # Entry by entry
    "bitcast_convert_type": "new_dtype",
    "convert_element_type": "new_dtype weak_type",
    "integer_pow": "y",
    "mul": "out_dtype",
    "polynomial": "unroll",
    "round": "rounding_method",
    # Shapes
    "broadcast_in_dim": "shape broadcast_dimensions",
    "concatenate": "dimension",
    "empty empty2": "shape dtype memory_space",
    "iota": "dtype shape dimension",
    "pad": "padding_config",
    "reshape": "new_sizes dimensions",
    "rev squeeze": "dimensions",
    "slice": "start_indices limit_indices strides",
    "split": "sizes axis",
    "stack unstack": "axis",
    "tile": "reps",
    "transpose": "permutation",
    # Indexing
    "dynamic_slice": "slice_sizes",
    "gather": "dimension_numbers slice_sizes mode fill_value unique_indices indices_are_sorted",
    "scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max": "dimension_numbers mode update_jaxpr "
    "update_consts unique_indices indices_are_sorted",
    # Reductions and orders
    "argmax argmin": "axes index_dtype",
    "cumsum cumprod cummax cummin cumlogsumexp": "axis reverse",
    "dot_general": "dimension_numbers precision preferred_element_type",
    "reduce": "computation jaxpr dimensions",
    "reduce_sum reduce_prod reduce_max reduce_min reduce_and reduce_or reduce_xor": "axes",
    "sort": "dimension num_keys is_stable",
    "top_k": "k axis is_stable",
    # Draws
    "iota_2x32_shape random_split": "shape",
    "random_bits": "bit_width shape num_streams",
    "random_gamma": "log_space",
    "random_seed random_wrap": "impl",
}
PARAMETERS = {name: set(known.split()) for names, known in _KNOWN.items() for name in names.split()}
# Of some parameters, only these values are understood.
_VALUES = {
    "num_streams": lambda streams: streams == 1,
    "precision": lambda pair: (
        pair is None or (isinstance(pair, tuple) and all(isinstance(x, lax.Precision) for x in pair))
    ),
    "update_consts": lambda consts: not consts,
}
Program: TypeAlias = Any  # a jaxpr, closed or not: two classes in JAX 0.10, and one in 0.12
_CALLS = {"jit", "closed_call", "core_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}


def parameters(equation: core.JaxprEqn) -> Record:
    """Those that may bear on its results."""
    return {name: value for name, value in equation.params.items() if name not in HINTS}


def unknown_parameter(equation: core.JaxprEqn) -> str | None:
    """The name of one that is not understood, if any is."""
    known = PARAMETERS.get(equation.primitive.name, ())
    for name, value in parameters(equation).items():
        if name not in known or (name in _VALUES and not _VALUES[name](value)):
            return name
    return None


def called(equation: core.JaxprEqn) -> Program | None:
    """The jaxpr that an equation only calls; None for any other equation."""
    if unknown_parameter(equation):
        return None
    if equation.primitive.name == "call_hi_primitive":  # from JAX 0.12, as for einsum and custom_root
        return traced(equation.primitive.to_lojax, equation)
    if equation.primitive.name not in _CALLS:
        return None
    return equation.params["jaxpr" if "jaxpr" in equation.params else "call_jaxpr"]


def opened(program: Program) -> core.Jaxpr:
    """The jaxpr without its constants."""
    return cast(core.Jaxpr, getattr(program, "jaxpr", program))


def traced(function: Callable[..., object], equation: core.JaxprEqn) -> Program:
    """The closed jaxpr of `function` on an equation's operands and parameters."""
    avals = tuple(atom.aval for atom in equation.invars)
    return _traced(function, avals, tuple(parameters(equation).items()), Settings.now())


@functools.lru_cache(maxsize=1024)
def _traced(
    function: Callable[..., object], avals: tuple[ShapedArray, ...], params: tuple[tuple[str, object], ...], _: Settings
) -> Program:
    examples = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
    return jax.make_jaxpr(functools.partial(function, **dict(params)))(*examples)


def scan_arity(equation: core.JaxprEqn) -> tuple[int, int]:
    """How many of a scan's operands are fixed, and how many are carried. The rest are scanned over."""
    if "ft_in" in equation.params:  # from JAX 0.12
        fixed, carried, _ = map(len, equation.params["ft_in"].unpack())
        return fixed, carried
    return equation.params["num_consts"], equation.params["num_carry"]
