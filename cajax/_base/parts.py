"""Families, queries, rules and stops, which users choose by name: what they override, and their settings as data."""

import dataclasses
import hashlib
import itertools
import pkgutil
import re
import sys
import tomllib
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar, cast

import equinox as eqx

from cajax._base.checks import choice, known_keys
from cajax._base.sources import digest_of_code
from cajax._errors import InputError
from cajax._types import Record

Part = TypeVar("Part", bound="Named")
LONGEST_SETTING = 80  # characters
_LIBRARIES = {"cajax", "equinox", *sys.stdlib_module_names}


class Named(eqx.Module):
    """A part that messages and results refer to by `name`: its class's, unless it sets one."""

    name: ClassVar[str]

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def defines(self, *methods: str) -> bool:
        """Whether the part has its own version of any of these methods, and not that of `Rule`, `Stop` or the like."""
        own, base = type(self), _base_of(type(self))
        return any(getattr(own, method) is not getattr(base, method) for method in methods)


def overridden(part: object) -> set[str]:
    """The members of cajax's own class that a user's subclass has defined anew. A name or a field's default is none."""
    kinds = type(part).__mro__
    users = list(itertools.takewhile(lambda kind: kind.__module__.partition(".")[0] != "cajax", kinds))
    members = {name for kind in users for name in vars(kind) if not name.startswith(("__", "_abc"))}
    fields = {field.name for field in dataclasses.fields(kinds[len(users)])}
    return {name for name in members - fields - {"name"} if hasattr(kinds[len(users)], name)}


def behaves_as(part: object, *kinds: type) -> bool:
    """Whether a part is of one of these classes of cajax's, or of a subclass that changes nothing."""
    return isinstance(part, kinds) and not overridden(part)


def part_class(field: str, name: object, options: Mapping[str, type[Part]]) -> type[Part]:
    """The built-in class called `name`, or the user's own of that kind at the dotted path `module.Class`."""
    if not isinstance(name, str) or "." not in name:
        return choice(field, name, options)
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the {field} {name!r}: {error}; is its folder on PYTHONPATH?") from None
    base = _base_of(next(iter(options.values())))
    if not isinstance(found, type) or not issubclass(found, base):
        raise InputError(f"the {field} {name!r} must be a subclass of {base.__name__}")
    return cast(type[Part], found)


def _base_of(kind: type) -> type:
    """The abstract class of a part's kind, such as `Rule`."""
    return next(ancestor for ancestor in kind.__mro__ if Named in ancestor.__bases__)


def settings_of(part: Any) -> Record:
    """The values that a dataclass is built from, but for any that are left at None."""
    values = ((field, getattr(part, field.name)) for field in dataclasses.fields(part) if field.init)
    return {field.name: value for field, value in values if value is not None or default_of(field) is not None}


def settings_and_code_of(part: Any) -> Record:
    """For a class of the user's, also a digest of its code."""
    own = [kind for kind in type(part).__mro__ if kind.__module__.partition(".")[0] not in _LIBRARIES]
    return settings_of(part) | ({"code": digest_of_code(own)} if own else {})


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


def configure(what: str, options: Mapping[str, type[Part]], table: object, **defaults: object) -> Part:
    """The class that `table["kind"]` names, built from the other keys and the `defaults` that it takes.

    The text `name:key=value,key=[1,2]` stands for such a table.
    """
    if isinstance(table, Named):
        return cast(Part, table)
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
