"""A configuration as data, to record with results and to tell when it has changed."""

import dataclasses
from typing import Any

import equinox as eqx

from cajax._base.named import Named

# A stored sweep is known by its description. So a field that a later release adds is marked, and is left out at None.
ADDED = {"added": True}


def describe(thing: Any) -> Any:
    """JSON data."""
    if dataclasses.is_dataclass(thing):
        return {"class": type(thing).__name__} | {name: describe(value) for name, value in fields_of(thing).items()}
    if eqx.is_array(thing):
        return thing.tolist()
    if isinstance(thing, list | tuple | range):
        return [describe(item) for item in thing]
    if isinstance(thing, dict):
        return {str(key): describe(value) for key, value in thing.items()}
    if hasattr(thing, "ppf"):  # a frozen SciPy distribution
        return [thing.dist.name, describe(thing.args), describe(thing.kwds)]
    return thing if isinstance(thing, str | int | float | None) else getattr(thing, "__qualname__", repr(thing))


def fields_of(part: Any) -> dict[str, object]:
    """A dataclass's values by name."""
    values = ((field, getattr(part, field.name)) for field in dataclasses.fields(part))
    return {field.name: value for field, value in values if value is not None or not field.metadata.get("added")}


def default_of(field: dataclasses.Field) -> object:
    """`dataclasses.MISSING` if it has none."""
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def label(part: Named, without: str | None = None) -> str:
    """A part's name, with the settings that are not its defaults: `track-and-stop(period=10)`."""
    settings = []
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if field.init and field.name != without and describe(value) != describe(default_of(field)):
            settings.append(label(value) if isinstance(value, Named) else f"{field.name}={describe(value)}")
    return f"{part.name}({', '.join(settings)})" if settings else part.name
