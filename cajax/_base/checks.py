"""Checks of arguments. Every refusal names the field and the cause. Of a traced value, only the shape is checked."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from cajax._base.tracing import is_traced
from cajax._errors import InputError
from cajax._types import Numbers, T


def as_numbers(value: object) -> Numbers:
    """An array in NumPy, unless any of the value is traced."""
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)


def number_array(field: str, value: object, ndim: int) -> Numbers:
    """`value` as a finite array with `ndim` axes: in float64, or if it is traced, in the caller's precision."""
    shape = ("a number", "a list of numbers", "a list of rows of numbers, all of one length")[ndim]
    try:
        array = as_numbers(value)
    except (TypeError, ValueError):
        raise InputError(f"{field} is ragged: it must be {shape}") from None
    if array.dtype.kind not in "iuf" or array.ndim != ndim or array.size == 0:
        raise InputError(f"{field} must be {shape}, got {value!r:.60}")
    require(field, array, array.__array_namespace__().isfinite(array), "finite")
    return array.astype(float)


def has_rows(value: object) -> bool:
    """Whether it is meant as a table, though it may be ragged."""
    if isinstance(value, list | tuple):
        return any(isinstance(row, list | tuple) or np.ndim(row) for row in value)
    return getattr(value, "ndim", 1) == 2


def require(field: str, array: Numbers, holds: Numbers, what: str) -> None:
    """Refuse the first entry of `array` at which `holds` is false."""
    if not is_traced(holds) and not np.all(holds):
        index = tuple(np.argwhere(~holds)[0]) if array.ndim else ()
        raise InputError(f"{field}{''.join(f'[{i}]' for i in index)} must be {what}, got {array[index]:g}")


def positive_per_arm(field: str, value: object, arms: int, each: str = "arms", or_zero: bool = False) -> Numbers:
    """One positive number for each arm; a single number stands for all."""
    single = isinstance(value, numbers.Number) or getattr(value, "ndim", None) == 0
    array = number_array(field, value, 0 if single else 1)
    require(field, array, array >= 0 if or_zero else array > 0, "positive or 0" if or_zero else "positive")
    if not single and len(array) != arms:
        raise InputError(f"{field} has {len(array)} entries for {arms} {each}")
    return array * np.ones(arms, array.dtype)


def positive_per_cell(
    field: str, value: object, shape: tuple[int, int], columns: str, or_zero: bool = False
) -> Numbers:
    """A table of them, from one number, one for each column, or one for each cell; failing that, one for each row."""
    rows, across = shape
    if has_rows(value):
        given = number_array(field, value, 2)
        if given.shape not in (shape, (rows, 1)):
            raise InputError(f"{field} has the shape {given.shape}, for {rows} rows of {across} {columns}")
        numbers = positive_per_arm(field, given.ravel(), given.size, or_zero=or_zero)
        return numbers.reshape(rows, -1) * np.ones(shape, given.dtype)
    size = len(list(value)) if np.iterable(value) else across
    by_column = across > 1 and (size == across or size not in (rows * across, rows))
    lies = (1, across) if by_column else shape if size == rows * across else (rows, 1)
    given = positive_per_arm(field, value, math.prod(lies), columns if across > 1 else "arms", or_zero)
    return given.reshape(lies) * np.ones(shape, given.dtype)


def shares_of(field: str, given: object) -> Numbers:
    """Numbers that are proportional to shares."""
    shares = number_array(field, given, 1)
    require(field, shares, shares >= 0, "at least 0")
    if not is_traced(shares) and not shares.any():
        raise InputError(f"{field} must not be all zero")
    return shares


def number(field: str, value: object, above: float = -np.inf, below: float = np.inf) -> float:
    """A finite number strictly between two bounds."""
    array = number_array(field, value, 0)
    bounds = f"above {above:g}" if below == np.inf else f"strictly between {above:g} and {below:g}"
    require(field, array, (above < array) & (array < below), f"under {below:g}" if above == -np.inf else bounds)
    return cast(float, array) if is_traced(array) else float(array)


def not_negative(field: str, value: object) -> float:
    result = number(field, value)
    if not is_traced(result) and result < 0:
        raise InputError(f"{field} must not be negative, got {result:g}")
    return result


def integer(field: str, value: object, least: int, most: int) -> int:
    """A whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{field} must be a whole number from {least:,} to {most:,}, got {value!r:.60}")
    return int(value)


def flag(field: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{field} must be true or false, got {value!r:.60}")
    return value


def choice(field: str, name: object, options: Mapping[str, T]) -> T:
    """The option called `name`, in any letter case."""
    return options[one_of(field, name, options)]


def one_of(field: str, name: object, names: Collection[str]) -> str:
    """The one of `names` that `name` is, in any letter case."""
    known_keys(field, [str(name).lower()], names)
    return str(name).lower()


def known_keys(field: str, keys: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first of `keys` that is not `known`, and suggest the nearest."""
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"choose from: {', '.join(known) or 'none'}"
            raise InputError(f"unknown {field} {key!r}; {hint}")
