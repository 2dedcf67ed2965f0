"""Queries, rules and stopping rules, to and from plain data."""

import dataclasses
import re
import tomllib
from collections.abc import Mapping
from typing import TypeVar, cast

from cajax._base.checks import known_keys
from cajax._base.describing import default_of, describe, settings_of
from cajax._base.errors import InputError
from cajax._base.named import Named, part_class
from cajax._base.types import Record

T = TypeVar("T", bound=Named)


def configure(what: str, options: Mapping[str, type[T]], table: object, **defaults: object) -> T:
    """The class that `table["kind"]` names, built from the other keys and the `defaults` that it takes.

    The text `name:key=value,key=[1,2]` stands for such a table.
    """
    if isinstance(table, Named):
        return cast(T, table)
    settings = dict(table) if isinstance(table, Mapping) else _settings(str(table))
    if "kind" not in settings:
        raise InputError(f"{what} needs a kind; choose from: {', '.join(options)}")
    name = settings.pop("kind")
    kind = part_class(what, name, options)
    fields = {field.name: field for field in dataclasses.fields(kind) if field.init}
    known_keys(f"key of {what} {name}:", settings, fields)
    settings = {key: value for key, value in defaults.items() if key in fields} | settings
    for key, field in fields.items():
        if key not in settings and default_of(field) is dataclasses.MISSING:
            raise InputError(f"{what} {name} needs the key {key!r}")
    if what in settings:  # a wrapper around another of its kind
        settings[what] = configure(what, options, settings[what], **defaults)
    return kind(**settings)


def _settings(text: str) -> Record:
    name, _, rest = text.partition(":")
    table: Record = {"kind": name}
    for setting in filter(None, re.split(r",(?![^\[]*\])", rest)):
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"{text}: write each setting as key=value")
        try:
            table[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            table[key] = value
    return table


def table_of(part: Named, options: Mapping[str, type]) -> Record:
    """What `configure` builds this part from."""
    kind = type(part)
    table: Record = {"kind": part.name if options.get(part.name) is kind else f"{kind.__module__}.{kind.__qualname__}"}
    for name, value in settings_of(part).items():
        table[name] = table_of(value, options) if isinstance(value, Named) else describe(value)
    return table
