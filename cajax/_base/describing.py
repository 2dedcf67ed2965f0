"""A configuration as data, to record with results and to tell when it has changed."""

import ast
import contextlib
import dataclasses
import hashlib
import inspect
import sys
import textwrap
from collections.abc import Callable
from typing import Any

import equinox as eqx

from cajax._base.named import Named
from cajax._base.types import Record

LONGEST_SETTING = 80  # characters
_LIBRARIES = {"cajax", "equinox", *sys.stdlib_module_names}


def settings_of(part: Any) -> Record:
    """The values that a dataclass is built from, but for any that are left at None."""
    values = ((field, getattr(part, field.name)) for field in dataclasses.fields(part) if field.init)
    return {field.name: value for field, value in values if value is not None or default_of(field) is not None}


def settings_and_code_of(part: Any) -> Record:
    """For a class of the user's, also a digest of those methods whose source can be found, without its comments."""
    own = [kind for kind in type(part).__mro__ if kind.__module__.partition(".")[0] not in _LIBRARIES]
    sources = []
    for method in (each for kind in own for each in vars(kind).values() if inspect.isfunction(each)):
        with contextlib.suppress(OSError, SyntaxError):
            if method.__module__ in {kind.__module__ for kind in own}:
                sources.append(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(method)))))
    return settings_of(part) | ({"code": hashlib.sha256("".join(sorted(sources)).encode()).hexdigest()} if own else {})


def describe(thing: Any, fields_of: Callable[[Any], Record] = settings_of) -> Any:
    """JSON data."""
    if dataclasses.is_dataclass(thing):
        return {"class": type(thing).__name__} | describe(fields_of(thing), fields_of)
    if eqx.is_array(thing):
        return thing.tolist()
    if isinstance(thing, list | tuple | range):
        return [describe(item, fields_of) for item in thing]
    if isinstance(thing, dict):
        return {str(key): describe(value, fields_of) for key, value in thing.items()}
    if hasattr(thing, "ppf"):  # a frozen SciPy distribution
        return [thing.dist.name, describe(thing.args), describe(thing.kwds)]
    if hasattr(thing, "rvs"):  # a multivariate one, whose text would have its address
        return type(thing).__name__
    return thing if isinstance(thing, str | int | float | None) else getattr(thing, "__qualname__", repr(thing))


def default_of(field: dataclasses.Field) -> object:
    """`dataclasses.MISSING` if it has none."""
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def label(part: Named, without: str | None = None, whole: bool = False) -> str:
    """A part's name, with the settings that are not its defaults: `track-and-stop(period=10)`.

    Unless it is to be `whole`, a long setting such as a network is given by its class and a few digits of its hash.
    """

    def setting(name: str, value: object) -> str:
        if isinstance(value, Named):
            return label(value, whole=whole)
        if len(text := str(describe(value))) > LONGEST_SETTING and not whole:
            text = f"{type(value).__name__}#{hashlib.sha256(text.encode()).hexdigest()[:6]}"
        return f"{name}={text}"

    values = ((field, getattr(part, field.name)) for field in dataclasses.fields(part) if field.init)
    settings = [setting(f.name, x) for f, x in values if f.name != without and describe(x) != describe(default_of(f))]
    return f"{part.name}({', '.join(settings)})" if settings else part.name
