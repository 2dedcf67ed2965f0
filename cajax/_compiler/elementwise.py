"""JAX's elementwise primitives, each as a function of one entry of each operand and of its parameters."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
from jax import lax

from cajax._compiler import special
from cajax._compiler.special import SPELLED, elementary
from cajax._compiler.values import Value, intrinsic, maximum, minimum, multiply_add, where
from cajax._numerics.randomness import threefry


def total_order(x: Value) -> Value:
    """An integer that orders floats as IEEE 754 does: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    if not x.is_float:
        return x
    size = 8 * x.dtype.itemsize
    bits = x.view(f"int{size}")
    return bits ^ (bits.shift_right_arithmetic(size - 1) >> 1)


def _select(which: Value, *cases: Value, **_: object) -> Value:
    if which.dtype == bool:
        return where(which, cases[-1], cases[0])
    chosen = cases[0]
    for i, case in enumerate(cases[1:], 1):
        chosen = where(which >= i, case, chosen)
    return chosen


def _sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, x))


def _round(x: Value, *, rounding_method: lax.RoundingMethod) -> Value:
    return intrinsic("roundeven" if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN else "round", x)


def _integer_pow(x: Value, *, y: int) -> Value:
    if y < 0:
        return 1 / _integer_pow(x, y=-y)
    if y < 2:
        return x if y else x.like(1)
    half = _integer_pow(x, y=y // 2)
    return half * half * x if y % 2 else half * half


def _next_after(x: Value, toward: Value) -> Value:
    bits = x.view(f"int{8 * x.dtype.itemsize}")
    stepped = where((toward > x).eq(x > 0), bits + 1, bits - 1).view(x.dtype)
    from_zero = intrinsic("copysign", x.like(np.finfo(x.dtype).smallest_subnormal), toward)
    return where(x.ne(x) | toward.ne(toward), np.nan, where(x.eq(toward), toward, where(x.eq(0), from_zero, stepped)))


def _leading_zeros(x: Value) -> Value:
    size = 8 * x.dtype.itemsize
    for step in range(size.bit_length() - 1):
        x |= x >> 2**step
    return size - intrinsic("ctpop", x)


def _multiply_add(x: Value, y: Value, z: Value, *, negated: str | None) -> Value:
    return multiply_add(-x if negated == "product" else x, y, -z if negated == "addend" else z)


def _horner(x: Value, *coefficients: Value) -> Value:
    """Lowest power first. JAX defines the primitive by this order, and Estrin's would round and overflow otherwise."""
    return functools.reduce(lambda total, coefficient: multiply_add(total, x, coefficient), reversed(coefficients))


def _plain(function: Callable[..., Value]) -> Callable[..., Value]:
    """For primitives whose parameters, such as how far to unroll, change nothing here."""
    return lambda *operands, **_: function(*operands)


_PLAIN: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(elementary, name) for name in SPELLED},
    **{name: functools.partial(intrinsic, name) for name in ("ceil", "floor", "sqrt")},
    **{name: getattr(operator, name) for name in ("abs", "add", "sub", "mul", "neg", "xor", "lt", "le", "gt", "ge")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "erf_inv", "exp", "expm1", "log", "log1p", "tanh")},
    "add_any": operator.add,
    "div": operator.truediv,
    "rem": lambda x, y: elementary("fmod", x, y) if x.is_float else x % y,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "eq": Value.eq,
    "ne": Value.ne,
    "eq_to": lambda x, y: total_order(x).eq(total_order(y)),
    "lt_to": lambda x, y: total_order(x) < total_order(y),
    "le_to": lambda x, y: total_order(x) <= total_order(y),
    "min": minimum,
    "max": maximum,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "sign": _sign,
    "is_finite": lambda x: abs(x) < np.inf,
    "nextafter": _next_after,
    "fmuladd": multiply_add,
    "polynomial": _horner,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "rsqrt": lambda x: 1 / intrinsic("sqrt", x),
    "exp2": lambda x: special.exp(x * math.log(2)),
    "log2": lambda x: special.log(x) * (1 / math.log(2)),
    "logistic": lambda x: 1 / (1 + special.exp(-x)),
    "shift_left": operator.lshift,
    "shift_right_logical": operator.rshift,
    "shift_right_arithmetic": Value.shift_right_arithmetic,
    "population_count": functools.partial(intrinsic, "ctpop"),
    "clz": _leading_zeros,
    # The graph holds a random key as one 64-bit word, so that keys move about like any other numbers.
    "join_words": lambda high, low: high.astype("uint64") << 32 | low.astype("uint64"),
}
ELEMENTWISE: dict[str, Callable[..., Value]] = {name: _plain(function) for name, function in _PLAIN.items()} | {
    "select_n": _select,
    "round": _round,
    "multiply_add": _multiply_add,
    "integer_pow": _integer_pow,
    "convert_element_type": lambda x, *, new_dtype, **_: x.astype(new_dtype),
    "bitcast_convert_type": lambda x, *, new_dtype: x.view(new_dtype),
    "threefry_word": lambda *words, word: threefry(*words)[word],
    "key_word": lambda key, word: where(word.eq(0), key >> 32, key).astype("uint32"),
}
