"""Problems to and from plain data, with the keys of a problem file."""

from collections.abc import Mapping
from typing import Any

from cajax._base.checks import InputError, known_keys
from cajax._files.parts import configure, table_of
from cajax._problem.families import FAMILIES
from cajax._problem.instance import Instance, make_instance, shape_of
from cajax._problem.models.links import LINKS
from cajax._problem.models.unknown_variance import UnknownVariance
from cajax._problem.problem import Problem
from cajax._problem.queries import QUERIES

PROBLEM_KEYS = (
    *("family", "means", "variances", "estimate_variances", "costs", "names", "query"),
    *("features", "theta", "link", "ridge", "items", "item_names"),
)


def _arguments(table: Mapping[str, Any], *extra: str) -> dict[str, Any]:
    known_keys("key", table, (*PROBLEM_KEYS, *extra))
    if "family" not in table:
        raise InputError("family is missing")
    family = table["family"]
    family = configure("family", FAMILIES, family) if isinstance(family, Mapping) else family
    return {**table, "family": family, "query": configure("query", QUERIES, table.get("query", "best-arm"))}


def parse_instance(table: Mapping[str, Any]) -> Instance:
    return make_instance(**_arguments(table))


def parse_problem(table: Mapping[str, Any]) -> Problem:
    """The problem alone: the truth may be left out, if `arms`, `names` or `features` gives the size."""
    arguments = _arguments(table, "arms", "objectives")
    means, _ = arguments.pop("means", None), arguments.pop("theta", None)
    if means is not None:
        arguments = shape_of(means) | arguments
    elif "features" not in arguments and isinstance(arguments.get("names"), list):
        arguments.setdefault("arms", len(arguments["names"]))
    return Problem(**arguments)


def problem_table(problem: Problem) -> dict[str, Any]:
    """What `parse_problem` builds this problem from, as JSON data."""
    model: Any = problem.model
    if problem.price_function is not None:
        raise InputError("costs must be numbers here, not a function; tell each trial's actual cost instead")
    table: dict[str, Any] = {"family": table_of(model.family, FAMILIES), "query": table_of(problem.query, QUERIES)}
    table |= {"names": list(problem.names), "costs": problem.prices.tolist()}
    if isinstance(model, UnknownVariance):
        table["estimate_variances"] = True
    elif model.family.name == "gaussian":
        table["variances"] = (model.variances[0] if model.variances.ndim == 2 else model.variances).tolist()
    if not hasattr(model, "features"):
        return table | ({"objectives": model.variances.shape[1]} if model.variances.ndim == 2 else {})
    table |= {"features": model.features.tolist(), "ridge": model.ridge}
    table["link"] = LINKS.get(type(model.family), ["identity"])[0]
    return table | ({} if model.items is None else {"items": model.items.tolist(), "item_names": problem.item_names})
