"""Parts that users choose by name: families, queries, rules and stops."""

import dataclasses
import itertools
import pkgutil
from collections.abc import Mapping
from typing import ClassVar, TypeVar, cast

import equinox as eqx

from cajax._base.checks import choice
from cajax._base.errors import InputError

T = TypeVar("T")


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


def part_class(field: str, name: object, options: Mapping[str, type[T]]) -> type[T]:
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
    return cast(type[T], found)


def _base_of(kind: type) -> type:
    """The abstract class of a part's kind, such as `Rule`."""
    return next(ancestor for ancestor in kind.__mro__ if Named in ancestor.__bases__)
