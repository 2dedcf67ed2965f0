"""Special functions in plain arithmetic, which vectorises and does not cancel."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cajax._types import Scalar


def floats(*values: object) -> list[Array]:
    """The values as arrays of one shape and one floating-point type."""
    arrays = [jnp.asarray(value) for value in values]
    dtype = jnp.result_type(float, *arrays)
    return jnp.broadcast_arrays(*(array.astype(dtype) for array in arrays))


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Lowest power first."""
    *lower, second, highest = coefficients
    return functools.reduce(lambda total, coefficient: total * x + coefficient, lower[::-1], highest * x + second)


@functools.cache
def atanh_remainder(reach: float, terms: int) -> list[float]:
    """A polynomial P with 2 atanh(s) = 2 s + s^3 P(s^2) for |s| up to `reach`. It needs fewer terms than Taylor's."""
    taylor = np.polynomial.Polynomial([2 / (2 * k + 3) for k in range(20)])
    economised = taylor.convert([0, reach**2], np.polynomial.Chebyshev).truncate(terms)
    return list(map(float, economised.convert(kind=np.polynomial.Polynomial).coef))


@jax.custom_jvp
def deviance(x: Array, m: Array, difference: Array) -> Array:
    """`x log(x / m) - x + m` for x, m >= 0, given `difference = x - m` as exactly as the caller knows it.

    Writing x / m = 2^e (1 + s) / (1 - s) with |s| <= 0.2 turns the logarithm into a short series in s.
    Near x = m the leading terms then cancel on paper and not in floating point.
    """
    info, integer = jnp.finfo(x.dtype), f"int{8 * x.dtype.itemsize}"
    m_bits = lax.bitcast_convert_type(m, integer)
    octaves = (lax.bitcast_convert_type(x, integer) - m_bits + (1 << info.nmant - 1)) & -(1 << info.nmant)
    near = lax.bitcast_convert_type(m_bits + octaves, x.dtype)
    exponent = lax.shift_right_logical(octaves, jnp.asarray(info.bits - 32, integer)).astype(jnp.int32)
    step = jnp.where(octaves == 0, difference, x - near)
    s = step / (x + near)
    series = _polynomial(atanh_remainder(0.2, 7 if info.bits == 64 else 3), s * s)
    whole = exponent.astype(x.dtype) * (math.log(2) / 2 ** (info.nmant + 32 - info.bits))
    value = s * step + (m - near) + x * (whole + s * s * s * series)
    return jnp.where(x == 0, m, jnp.where(m == 0, jnp.inf, value))


@deviance.defjvp
def _deviance_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    x, m, difference = primals
    safe = jnp.where(m > 0, m, 1)
    by_x = jnp.log(jnp.where(x > 0, x / safe, 1))  # 0 at the edge, where the true slope is infinite
    return deviance(*primals), by_x * tangents[0] - difference / safe * tangents[1]


@functools.cache
def mills_coefficients(degree: int) -> list[float]:
    """Q(z) exp(z^2 / 2) (z + 4) as a polynomial in (z - 4) / (z + 4), for z >= 0."""

    import scipy.special  # slow, and only normal tails need it

    def target(t: Any) -> Any:
        z = 4 * (1 + t) / (1 - t)
        return scipy.special.erfcx(z / math.sqrt(2)) / 2 * (z + 4)

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(target, degree)).tolist()


def normal_tails(z: Float[Array, " size"]) -> tuple[Float[Array, " size"], Scalar]:
    """Each P(N(0, 1) > z) as a multiple of exp(-shift), and the shift: no underflow however large z is."""
    size = jnp.minimum(jnp.abs(z), 1e15)
    nearest = lax.stop_gradient(jnp.clip(jnp.min(z), 0, 1e15))
    t = 1 / (size + 4)
    mills = t * _polynomial(mills_coefficients(16 if z.dtype == jnp.float64 else 9), 1 - 8 * t)
    tail = mills * jnp.exp(jnp.maximum((nearest - size) * (nearest + size) / 2, -60))
    return jnp.where(z < 0, 1 - tail, tail), nearest**2 / 2


def log_normal_tails(z: Float[Array, " size"]) -> Scalar:
    """log of the sum of P(N(0, 1) > z)."""
    tails, shift = normal_tails(z)
    return jnp.log(tails.sum()) - shift
