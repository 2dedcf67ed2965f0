"""Queries, rules and stopping rules, to and from plain data."""

import dataclasses
import re
import tomllib
from collections.abc import Mapping
from typing import Any, TypeVar

from cajax._base.checks import InputError, known_keys
from cajax._base.named import Named, part_class
from cajax._base.tracing import describe

T = TypeVar("T")


def configure(what: str, options: Mapping[str, type[T]], table: Any, **defaults: Any) -> T:
    """The class that `table["kind"]` names, built from the other keys and the `defaults` that it takes.

    The text `name:key=value,key=[1,2]` stands for such a table.
    """
    if isinstance(table, Named):
        return table  # type: ignore[return-value]
    settings = dict(table) if isinstance(table, Mapping) else _settings(str(table))
    if "kind" not in settings:
        raise InputError(f"{what} needs a kind; choose from: {', '.join(options)}")
    name = settings.pop("kind")
    kind: Any = part_class(what, name, options)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    known_keys(f"key of {what} {name}:", settings, fields)
    settings = {key: value for key, value in defaults.items() if key in fields} | settings
    for key, field in fields.items():
        if key not in settings and field.default is dataclasses.MISSING:
            raise InputError(f"{what} {name} needs the key {key!r}")
    if what in settings:  # a wrapper around another of its kind
        settings[what] = configure(what, options, settings[what], **defaults)
    return kind(**settings)


def _settings(text: str) -> dict[str, Any]:
    name, _, rest = text.partition(":")
    table: dict[str, Any] = {"kind": name}
    for setting in filter(None, re.split(r",(?![^\[]*\])", rest)):
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"{text}: write each setting as key=value")
        try:
            table[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            table[key] = value
    return table


def table_of(part: Named, options: Mapping[str, type]) -> dict[str, Any]:
    """What `configure` builds this part from."""
    fields = ((field.name, getattr(part, field.name)) for field in dataclasses.fields(part))
    settings = {name: table_of(x, options) if isinstance(x, Named) else describe(x) for name, x in fields}
    kind = type(part)
    return {
        "kind": part.name if options.get(part.name) is kind else f"{kind.__module__}.{kind.__qualname__}"
    } | settings
