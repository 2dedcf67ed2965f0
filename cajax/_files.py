"""Problem files."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from cajax._checks import InputError, choice, known_keys, part_class
from cajax._instance import Instance, make_instance
from cajax._queries import QUERIES
from cajax.instances import BY_NAME

T = TypeVar("T")

PROBLEM_KEYS = (
    *("family", "means", "variances", "estimate_variances", "costs", "names", "query"),
    *("features", "theta", "link", "ridge", "items", "item_names"),
)
MAX_BYTES = 50_000_000


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8, as TOML requires") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def configure(what: str, options: Mapping[str, type[T]], table: Any, **defaults: Any) -> T:
    """The class that `table["kind"]` names, built from the other keys and the `defaults` that it takes.

    A bare name stands for a table with no other key.
    """
    settings = dict(table) if isinstance(table, Mapping) else {"kind": table}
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


def settings_of(text: str) -> dict[str, Any]:
    """`name:key=value,key=[1,2]` as a table for `configure`."""
    name, _, rest = text.partition(":")
    table: dict[str, Any] = {"kind": name}
    for setting in filter(None, re.split(r",(?![^\[]*\])", rest)):
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"{text}: write each setting as key=value")
        try:
            table[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            table[key] = settings_of(value) if ":" in value else value
    return table


def parse_instance(table: Mapping[str, Any]) -> Instance:
    known_keys("key", table, PROBLEM_KEYS)
    if "family" not in table:
        raise InputError("family is missing")
    return make_instance(**{**table, "query": configure("query", QUERIES, table.get("query", "best-arm"))})


def load_instance(path: str | os.PathLike[str]) -> Instance:
    """The instance in a TOML problem file."""
    table = read_toml(path)
    try:
        return parse_instance(table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def find_instance(name: str, folder: Path = Path()) -> Instance:
    """The instance in the file `name`, or else the built-in one of that name."""
    if os.path.isfile(folder / name) or Path(name).suffix or len(Path(name).parts) > 1:
        return load_instance(folder / name)
    return choice("problem (neither a file nor a built-in name)", name, BY_NAME)()
