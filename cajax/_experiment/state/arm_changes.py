"""A problem with some of its arms left out, or with one more."""

import dataclasses

import numpy as np

from cajax._base.checks import not_negative
from cajax._base.errors import InputError
from cajax._base.labels import finder
from cajax._base.types import Numbers
from cajax._files.problems import parse_problem, problem_table
from cajax._problem.models.independent import Independent
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, PricedQuery


def among(problem: Problem, arms: np.ndarray) -> Problem:
    """With fidelities, these are all the arms of some options."""
    table, query, each = problem_table(problem), problem.query, len(problem.fidelities or [None])
    named = arms[::each] // each
    has_own_variances = not problem.model.reward_shape or np.ndim(table.get("variances", 0)) == 2
    by_arm = {"features", "positions", "costs", "cost_variances", *["variances"] * has_own_variances}
    table |= {key: np.asarray(table[key])[arms] for key in by_arm & set(table)}
    table["names"] = [table["names"][i] for i in named]
    if "item_names" not in table:
        if isinstance(query, BeatsControl):
            if query.control not in named:
                raise InputError("every other arm is compared with the control")
            query = dataclasses.replace(query, control=named.tolist().index(query.control))
        elif isinstance(query, PricedQuery):
            query = dataclasses.replace(query, prices=np.asarray(query.prices)[named])
    return parse_problem(table | {"family": problem.model.family, "query": query})


def with_arm(problem: Problem, name: str, cost: float | None, variance: float | None, price: float | None) -> Problem:
    """A number that is None is the one that all the other arms share."""
    if not isinstance(problem.model, Independent) or problem.has_shape:
        raise InputError("an arm can be added only to independent arms with no shape")
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"the name must be some text, got {name!r:.60}")
    if finder(problem.names)(name) is not None:
        raise InputError("the experiment has had an arm of that name; choose another")
    table, query = problem_table(problem), problem.query
    table |= {"names": [*problem.names, name], "costs": _extended("cost", table["costs"], cost)}
    if "cost_variances" in table:  # the learner is not told them
        table["cost_variances"].append(0.0)
    if np.ndim(table.get("variances", 0)) > len(problem.model.reward_shape):
        table["variances"] = _extended("variance", table["variances"], variance)
    elif variance is not None:
        raise InputError("variance is for rewards whose variances are known")
    if isinstance(query, PricedQuery):
        are_costs = np.array_equal(np.asarray(query.prices), np.asarray(problem.prices))
        price = table["costs"][-1] if price is None and are_costs else price
        query = dataclasses.replace(query, prices=_extended("price", np.asarray(query.prices), price))
    elif price is not None:
        raise InputError(f"price is for a query with prices of its own, and not {query.name}; give cost")
    return parse_problem(table | {"family": problem.model.family, "query": query})


def _extended(field: str, given: list | Numbers, new: float | None) -> np.ndarray:
    others = np.asarray(given, float)
    if new is None and (others != others[0]).any():
        raise InputError(f"{field} is missing, and the other arms' differ")
    return np.concatenate([others, others[:1] if new is None else np.full_like(others[:1], not_negative(field, new))])
