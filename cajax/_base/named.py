"""Parts that users choose by name: families, queries, rules and stops."""

import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar, cast

import equinox as eqx

from cajax._base.checks import InputError, choice

T = TypeVar("T")


class Named(eqx.Module):
    """A part that messages and results refer to by `name`: its class's, unless it sets one."""

    name: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__


def part_class(field: str, name: Any, options: Mapping[str, type[T]]) -> type[T]:
    """The built-in class called `name`, or the user's own of that kind at the dotted path `module.Class`."""
    if not isinstance(name, str) or "." not in name:
        return choice(field, name, options)
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the {field} {name!r}: {error}; is its folder on PYTHONPATH?") from None
    base = next(kind for kind in next(iter(options.values())).__mro__ if Named in kind.__bases__)
    if not isinstance(found, type) or not issubclass(found, base):
        raise InputError(f"the {field} {name!r} must be a subclass of {base.__name__}")
    return cast(type[T], found)
