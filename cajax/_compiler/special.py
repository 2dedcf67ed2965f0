"""Special functions. LLVM would call the C library for each lane in turn, so the common ones are spelled out.

A CPU is set to take numbers below the normal range for zero, as in XLA. A GPU cannot be. So there `exp` gives zero in
their place, and `log` takes them for about the least normal number.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cajax._compiler.values import INT64, Value, intrinsic, maximum, minimum, multiply_add, where
from cajax._numerics.special import atanh_remainder, mills_coefficients

_LOG_2_HIGH = 0.693359375  # it has few digits, so that its multiples are exact
_LOG_2_LOW = -2.1219444005469058e-4
# Giles (2010), "Approximating the erfinv function", lowest power first.
_ERF_INV_CENTRE = [1.50140941, 0.246640727, -4.17768164e-3, -1.25372503e-3, 2.1858087e-4]
_ERF_INV_CENTRE += [-4.39150654e-6, -3.5233877e-6, 3.43273939e-7, 2.81022636e-8]
_ERF_INV_TAILS = [2.83297682, 1.00167406, 9.43887047e-3, -7.6224613e-3, 5.73950773e-3]
_ERF_INV_TAILS += [-3.67342844e-3, 1.34934322e-3, 1.00950558e-4, -2.00214257e-4]
_DOUBLE = np.dtype("float64")
# Each constant as a sum of doubles, for more digits than one holds.
_LOG_2 = math.log(2), 2.3190468138462996e-17
_HALF_PI = math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33
_LARGEST_ANGLE = 1e15  # past it, those digits of pi are too few, and a wave is NaN
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156
_STIRLING_FROM = 10


def polynomial(coefficients: Sequence[float | Value], x: Value) -> Value:
    """Lowest power first. Estrin's scheme: its short chains of products keep the processor busy."""
    if len(coefficients) == 1:
        return x.like(coefficients[0])
    pairs = [multiply_add(x, high, low) for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
    return polynomial([*pairs, *coefficients[2 * len(pairs) :]], x * x)


def _integers(x: Value) -> np.dtype:
    return np.dtype(f"int{8 * x.dtype.itemsize}")


def log(x: Value) -> Value:
    """With x = 2^e (1 + s) / (1 - s) and |s| < 0.172, it is e log 2 + 2 atanh(s)."""
    info, integers = np.finfo(x.dtype), _integers(x)
    root_half = np.array(0.5**0.5, x.dtype).view(integers)[()]
    bits = x.view(integers) - root_half
    mantissa = ((bits & 2**info.nmant - 1) + root_half).view(x.dtype)
    # Written into the low bits of a float, the exponent needs no conversion, which AVX2 lacks for 64 bits.
    bias, unit = info.maxexp - 1, np.array(2.0**info.nmant, x.dtype)
    exponent = ((bits + (bias << info.nmant)) >> info.nmant | unit.view(integers)[()]).view(x.dtype) - (unit + bias)
    s = (mantissa - 1) / (mantissa + 1)
    series = polynomial([2, *atanh_remainder(0.172, 7 if info.bits == 64 else 3)], s * s)
    result = multiply_add(exponent, math.log(2), s * series)
    return where(x > 0, where(x < np.inf, result, x), where(x.eq(0), -np.inf, x.like(np.nan)))


def log1p(x: Value) -> Value:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + where((rounded > 0) & (rounded < np.inf), lost, 0)


def _exp_parts(x: Value) -> tuple[Value, Value, Value]:
    """Two powers of two and a small y, such that exp(x) is their product times 1 + y.

    One power alone would overflow a little before exp(x) does.
    """
    info, integers = np.finfo(x.dtype), _integers(x)
    reach = (info.maxexp + 2) * math.log(2)
    x = minimum(maximum(x, -reach), reach)
    rounder = 1.5 * 2.0**info.nmant  # adding it leaves the nearest integer in the low bits
    shifted = multiply_add(x, 1 / math.log(2), rounder)
    octaves = shifted - rounder
    rest = multiply_add(octaves, -_LOG_2_LOW, multiply_add(octaves, -_LOG_2_HIGH, x))
    series = polynomial([1 / math.factorial(k) for k in range(1, 14 if info.bits == 64 else 8)], rest)
    both = shifted.view(integers) - np.array(rounder, x.dtype).view(integers)[()] + 2 * (info.maxexp - 1)
    first, second = ((biased << info.nmant).view(x.dtype) for biased in (both >> 1, both - (both >> 1)))
    return first, second, rest * series


def exp(x: Value) -> Value:
    first, second, y = _exp_parts(x)
    return flushed(multiply_add(y, first, first) * second)


def flushed(x: Value) -> Value:
    """A number that is not negative, or 0 if it is below the normal range."""
    return x if x.code.target.hosted else where(x < np.finfo(x.dtype).tiny, 0, x)


def expm1(x: Value) -> Value:
    first, second, y = _exp_parts(x)
    scale = first * second
    return where(x > 1, exp(x) - 1, multiply_add(y, scale, scale - 1))


def tanh(x: Value) -> Value:
    """With exp(2 x) = 2^k (even + odd) / (even - odd), by a Pade approximant, it takes just one division."""
    info, integers = np.finfo(x.dtype), _integers(x)
    x = where(x > 20, 20, x)
    x = where(x < -20, -20, x)
    rounder = 1.5 * 2.0**info.nmant + info.maxexp - 1  # adding it leaves k, with its bias, in the low bits
    shifted = multiply_add(x, 2 / math.log(2), rounder)
    rest = multiply_add(shifted - rounder, -math.log(2) / 2, x)  # its error is large only where tanh is flat
    square, power = rest * rest, (shifted.view(integers) << info.nmant).view(x.dtype)
    even = multiply_add(multiply_add(square + 210, square, 4725), square, 10395)
    odd = rest * multiply_add(multiply_add(square, 21, 1260), square, 10395)
    less, more = -(1 - power), power + 1  # so that a zero keeps its sign
    return multiply_add(less, even, more * odd) / multiply_add(more, even, less * odd)


def erfc(x: Value) -> Value:
    """Twice the normal tail, from Mills' ratio."""
    size = minimum(abs(x), 30)
    square, t = size * size, 1 / multiply_add(size, math.sqrt(2), 4)
    mills = t * polynomial(mills_coefficients(20 if x.dtype == np.float64 else 9), 1 - 8 * t)
    tail = 2 * mills * (1 - multiply_add(size, size, -square)) * exp(-square)  # with what rounding took from the square
    return where(x < 0, 2 - tail, tail)


def erf(x: Value) -> Value:
    taylor = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(12)]
    return where(abs(x) < 0.5, x * polynomial(taylor, x * x), 1 - erfc(x))


def erf_inv(x: Value) -> Value:
    """For float32."""
    w = -log((1 - x) * (1 + x))
    central = w < 5
    pairs = zip(_ERF_INV_CENTRE, _ERF_INV_TAILS, strict=True)
    coefficients = [where(central, x.like(centre), tails) for centre, tails in pairs]
    ratio = polynomial(coefficients, where(central, w - 2.5, intrinsic("sqrt", w) - 3))
    return where(abs(x).eq(1), np.inf, ratio) * x


def elementary(name: str, *arguments: Value) -> Value:
    """The rarer function that has this name in C. A CPU calls that; a GPU has none, so they are spelled out too.

    Either way they are computed in double precision, and are right to a few units in the last place.
    """
    wide = [argument.astype(_DOUBLE) for argument in arguments]
    result = _from_c(name, *wide) if wide[0].code.target.hosted else SPELLED[name](*wide)
    return result.astype(arguments[0].dtype)


def _from_c(name: str, *arguments: Value) -> Value:
    """For each lane in turn."""
    code = arguments[0].code
    code.declare(name, "double", ["double"] * len(arguments))

    def call(lane: int) -> Value:
        return code.pure(f"call double @{name}({', '.join(str(x.lane(lane)) for x in arguments)})", _DOUBLE, False)

    varying = any(argument.varying for argument in arguments)
    return code.gather_lanes([call(lane) for lane in range(code.width)]) if varying else call(0)


def _with_sign(x: Value, of: Value) -> Value:
    return intrinsic("copysign", x, of)


def _is_odd(x: Value) -> Value:
    return abs(x - 2 * intrinsic("floor", x * 0.5)).eq(1)


def _exponent(x: Value) -> Value:
    """With its bias, of a number that is not negative."""
    return x.view(INT64) >> 52


def _fmod(x: Value, y: Value) -> Value:
    """Long division, with digits of 50 bits. The remainder of each step is exact."""
    divisor = abs(y)

    def step(_: Value, carry: list[Value]) -> list[Value]:
        (rest,) = carry
        excess = maximum(_exponent(rest) - _exponent(divisor) - 50, 0)
        multiple = (divisor.view(INT64) + (excess << 52)).view(_DOUBLE)
        rest = multiply_add(-intrinsic("floor", rest / multiple), multiple, rest)
        return [where(rest < 0, rest + multiple, rest)]  # the quotient may have been rounded up

    steps = maximum(_exponent(abs(x)) - _exponent(divisor), 0) / 50 + 1
    (rest,) = x.code.loop(steps, [abs(x)], step)
    return where(abs(x) < divisor, x, _with_sign(rest, x))


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a positive normal number, and what rounding took from it. The series is that of `log`."""
    octaves = (x.view(INT64) - np.float64(0.5**0.5).view(INT64)).shift_right_arithmetic(52)
    mantissa, exponent = (x.view(INT64) - (octaves << 52)).view(_DOUBLE), octaves.astype(_DOUBLE)
    above, total = mantissa - 1, mantissa + 1
    s = above / total
    s_error = multiply_add(-s, above, above - 2 * s) / total
    tail = s * s * s * polynomial([2 / (2 * k + 3) for k in range(11)], s * s)
    whole = exponent * _LOG_2[0]
    head = whole + 2 * s
    small = (whole - head + 2 * s) + multiply_add(exponent, _LOG_2[0], -whole) + exponent * _LOG_2[1]
    rest = small + (2 * s_error * (1 + s * s) + tail)
    return head + rest, head - (head + rest) + rest


def _long_exp(x: Value, error: Value) -> Value:
    """exp(x + error), with less than half a unit of error before it is rounded, so that 10^2 is exactly 100."""
    inside = minimum(maximum(x, -750), 750)
    octaves = intrinsic("roundeven", inside * (1 / _LOG_2[0]))
    rest = multiply_add(octaves, -_LOG_2[0], inside)
    error = multiply_add(octaves, -_LOG_2[1], where(inside.eq(x), error, 0))
    curve = rest * rest * polynomial([1 / math.factorial(k) for k in range(2, 15)], rest)
    result = 1 + (rest + multiply_add(error, 1 + rest + curve, curve))
    both = octaves.astype(INT64) + 2 * 1023  # one power of two alone would overflow too soon
    return flushed(result * (both >> 1 << 52).view(_DOUBLE) * (both - (both >> 1) << 52).view(_DOUBLE))


def _pow(x: Value, y: Value) -> Value:
    size = abs(x)
    ordinary = (size >= np.finfo(_DOUBLE).tiny) & (size < np.inf)
    logarithm, error = _long_log(size)
    logarithm = where(ordinary, logarithm, where(size < 1, -np.inf, size))
    product = y * logarithm
    result = _long_exp(product, multiply_add(y, error, multiply_add(y, logarithm, -product)))
    result = where(size.eq(1) & y.eq(y), 1, result)
    result = where((x < 0) & ordinary & intrinsic("floor", y).ne(y), np.nan, result)
    return where(y.eq(0) | x.eq(1), 1, where(_is_odd(y), _with_sign(result, x), result))


def _cbrt(x: Value) -> Value:
    guess = exp(log(abs(x)) * (1 / 3))
    root = guess + (abs(x) / (guess * guess) - guess) * (1 / 3)
    return _with_sign(where(root.eq(root), root, guess), x)  # Newton's step fails at 0 and at infinity


def _wave(x: Value, quarter_turns: int) -> Value:
    """The sine of x and some quarter turns."""
    turns, rest = intrinsic("roundeven", x * (2 / math.pi)), x
    for part in _HALF_PI:
        rest = multiply_add(turns, -part, rest)
    even, odd = ([(-1) ** k / math.factorial(2 * k + first) for k in range(10)] for first in (0, 1))
    quadrant = turns.astype(INT64) + quarter_turns
    wave = where((quadrant & 1).eq(0), rest * polynomial(odd, rest * rest), polynomial(even, rest * rest))
    return where(abs(x) < _LARGEST_ANGLE, where((quadrant & 2).eq(0), wave, -wave), np.nan)


def _sin(x: Value) -> Value:
    return where(x.eq(0), x, _wave(x, 0))


def _atan2(y: Value, x: Value) -> Value:
    """Taylor's series, once the angle is reflected and turned to within pi / 8 of zero."""
    low, high = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    slope = where(high.eq(0), 0, where(low.eq(high), 1, low / high))
    steep = slope > math.tan(math.pi / 8)
    t = where(steep, (slope - 1) / (slope + 1), slope)
    angle = t * polynomial([(-1) ** k / (2 * k + 1) for k in range(21)], t * t)
    angle = where(steep, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return _with_sign(where(x.view(INT64) < 0, math.pi - angle, angle), y)


def _other_side(x: Value) -> Value:
    """Of a right triangle whose hypotenuse is 1."""
    return intrinsic("sqrt", (1 - x) * (1 + x))


def _half_exp(x: Value) -> Value:
    """exp(|x|) / 2, which overflows a little later than exp(|x|)."""
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root


def _sinh(x: Value) -> Value:
    grown = expm1(abs(x))
    return _with_sign(where(abs(x) > 20, _half_exp(x), (grown + grown / (grown + 1)) * 0.5), x)


def _asinh(x: Value) -> Value:
    near = log1p(abs(x) + x * x / (1 + intrinsic("sqrt", multiply_add(x, x, 1))))
    return _with_sign(where(abs(x) > 1e9, log(abs(x)) + math.log(2), near), x)


def _acosh(x: Value) -> Value:
    near = log1p(x - 1 + intrinsic("sqrt", (x - 1) * (x + 1)))
    return where(x > 1e9, log(x) + math.log(2), where(x < 1, np.nan, near))


def _lgamma(x: Value) -> Value:
    """Stirling's series, at an argument that is raised if it is small, and reflected if it is negative.

    Near its zeros only the absolute error is small: about 1e-14.
    """
    z = where(x < 0, 1 - x, x)
    small, product = z < _STIRLING_FROM, z
    for k in range(1, _STIRLING_FROM):
        product *= z + k
    z = where(small, z + _STIRLING_FROM, z)
    series = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + polynomial(_STIRLING, 1 / (z * z)) / z
    sine = abs(_sin(math.pi * (x - intrinsic("roundeven", x))))
    logarithm = log(where(small, product, 1) * where(x < 0, math.pi / sine, 1))
    result = where(x < 0, logarithm - series, series - logarithm)
    return where(abs(x).eq(np.inf), np.inf, where(x.eq(1) | x.eq(2), 0, result))


SPELLED: dict[str, Callable[..., Value]] = {
    "acos": lambda x: _atan2(_other_side(x), x),
    "acosh": _acosh,
    "asin": lambda x: _atan2(x, _other_side(x)),
    "asinh": _asinh,
    "atan": lambda x: _atan2(x, x.like(1)),
    "atan2": _atan2,
    "atanh": lambda x: _with_sign(log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x),
    "cbrt": _cbrt,
    "cos": lambda x: _wave(x, 1),
    "cosh": lambda x: _half_exp(x) + 0.25 / _half_exp(x),
    "fmod": _fmod,
    "lgamma": _lgamma,
    "pow": _pow,
    "sin": _sin,
    "sinh": _sinh,
    "tan": lambda x: _sin(x) / _wave(x, 1),
}
