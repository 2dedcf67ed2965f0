"""Host-side validation: every refusal is an `InputError` that names the field and the cause."""

import contextlib
import difflib
import numbers
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class InputError(ValueError):
    """Bad input. The command line prints the message and exits with status 2."""


@contextlib.contextmanager
def blaming(source: Any) -> Iterator[None]:
    """Say in any refusal which file or problem it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


class Note(UserWarning):
    """Something that was assumed or left out, and that the user should know."""


def note(text: str) -> None:
    warnings.warn(text, Note, stacklevel=2)


def number_array(field: str, value: Any, ndim: int) -> np.ndarray:
    """`value` as a finite float64 array with `ndim` axes."""
    shape = ("a number", "a list of numbers", "a list of rows of numbers, all of one length")[ndim]
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{field} is ragged: it must be {shape}") from None
    if array.dtype.kind not in "iuf" or array.ndim != ndim or array.size == 0:
        raise InputError(f"{field} must be {shape}, got {value!r:.60}")
    require(field, array, np.isfinite(array), "finite")
    return array.astype(np.float64)


def require(field: str, array: np.ndarray, holds: np.ndarray, what: str) -> None:
    """Refuse the first entry of `array` at which `holds` is false."""
    if not np.all(holds):
        index = tuple(np.argwhere(~holds)[0]) if array.ndim else ()
        raise InputError(f"{field}{''.join(f'[{i}]' for i in index)} must be {what}, got {array[index]:g}")


def positive_per_arm(field: str, value: Any, arms: int, each: str = "arms") -> np.ndarray:
    """One positive number for each arm; a single number stands for all."""
    single = isinstance(value, numbers.Number) or getattr(value, "ndim", None) == 0
    array = number_array(field, value, 0 if single else 1)
    require(field, array, array > 0, "positive")
    if not single and len(array) != arms:
        raise InputError(f"{field} has {len(array)} entries for {arms} {each}")
    return np.full(arms, array)


def shares_of(field: str, given: Any) -> np.ndarray:
    shares = number_array(field, given, 1)
    require(field, shares, shares >= 0, "at least 0")
    if not shares.any():
        raise InputError(f"{field} must not be all zero")
    return shares


def number(field: str, value: Any, above: float = -np.inf, below: float = np.inf) -> float:
    """A finite number strictly between two bounds."""
    result = float(number_array(field, value, 0))
    if not above < result < below:
        bounds = f"above {above:g}" if below == np.inf else f"strictly between {above:g} and {below:g}"
        bounds = f"under {below:g}" if above == -np.inf else bounds
        raise InputError(f"{field} must be {bounds}, got {result:g}")
    return result


def integer(field: str, value: Any, least: int, most: int) -> int:
    """A whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{field} must be a whole number from {least:,} to {most:,}, got {value!r:.60}")
    return int(value)


def flag(field: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{field} must be true or false, got {value!r:.60}")
    return value


def choice(field: str, name: Any, options: Mapping[str, T]) -> T:
    """The option called `name`, in any letter case."""
    known_keys(field, [str(name).lower()], options)
    return options[str(name).lower()]


def known_keys(field: str, keys: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first of `keys` that is not `known`, and suggest the nearest."""
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"choose from: {', '.join(known) or 'none'}"
            raise InputError(f"unknown {field} {key!r}; {hint}")
