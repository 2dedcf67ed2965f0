"""Problems to and from plain data, with the keys of a problem file."""

from collections.abc import Mapping

import jax
import numpy as np

from cajax._base.checks import known_keys
from cajax._base.parts import configure, describe, settings_and_code_of, table_of
from cajax._base.tracing import changed
from cajax._errors import InputError
from cajax._problem.families import FAMILIES
from cajax._problem.instance import Instance, make_instance, shape_of
from cajax._problem.models.independent import Independent
from cajax._problem.problem import Problem, priced
from cajax._problem.queries import QUERIES
from cajax._problem.random_instance import RandomInstance
from cajax._types import Record

MOST_RECORDED = 100_000  # numbers of an instance that is kept with its results
PROBLEM_KEYS = (
    *("family", "means", "variances", "estimate_variances", "costs", "cost_variances", "names", "query"),
    *("features", "theta", "link", "ridge", "items", "item_names", "reward_range", "questions", "scores"),
    *("bias_bounds", "fidelities", "positions", "lipschitz", "shape", "scope", "weights", "cap"),
)


def _arguments(table: Record, *extra: str) -> Record:
    known_keys("key", table, (*PROBLEM_KEYS, *extra))
    if "family" not in table:
        raise InputError("family is missing")
    family = table["family"]
    family = configure("family", FAMILIES, family) if isinstance(family, Mapping) else family
    return {**table, "family": family, "query": configure("query", QUERIES, table.get("query", "best-arm"))}


def parse_instance(table: Record) -> Instance:
    return make_instance(**_arguments(table))


def parse_problem(table: Record) -> Problem:
    """The problem alone: the truth may be left out, if `arms`, `names` or `features` gives the size."""
    arguments = _arguments(table, "arms", "objectives")
    means, _ = arguments.pop("means", None), arguments.pop("theta", None)
    if (scores := arguments.pop("scores", None)) is not None:
        return make_instance(**arguments, scores=scores).problem
    if means is not None:
        arguments = shape_of(means, arguments) | arguments
    elif "features" not in arguments and isinstance(arguments.get("names"), list):
        arguments.setdefault("arms", len(arguments["names"]))
    return Problem(**arguments)


def problem_table(problem: Problem) -> Record:
    """What `parse_problem` builds this problem from, as JSON data."""
    model = problem.model
    table: Record = {"family": table_of(model.family, FAMILIES), "query": table_of(problem.query, QUERIES)}
    names: Record = {"names": list(problem.names)}
    names |= {"item_names": list(problem.item_names)} if model.has_items else {}
    if problem.fidelities is not None:
        names = {"names": names["item_names"]}
        names |= {"fidelities": list(problem.fidelities)} if isinstance(problem.fidelities[0], str) else {}
    costs = {"costs": problem.prices, "cost_variances": problem.cost_variances}
    costs = {key: np.asarray(value).tolist() for key, value in costs.items() if value is not None}
    if problem.questions is not None:
        table["questions"] = len(problem.questions) if isinstance(problem.questions, range) else list(problem.questions)
        table["scope"] = problem.scope
        table |= {} if problem.weights is None else {"weights": np.asarray(problem.weights).tolist()}
    scale: Record = {} if problem.reward_range is None else {"reward_range": list(problem.reward_range)}
    scale |= {"cap": True} if problem.cap else {}
    return table | names | costs | scale | ({"shape": "unimodal"} if problem.unimodal else {}) | model.arguments()


def instance_table(instance: Instance) -> Record | None:
    """What `parse_instance` builds this instance from, at its true costs; None if it is large or cannot be written."""
    problem = instance.problem
    if instance.recorded is not None or sum(np.size(leaf) for leaf in jax.tree.leaves(instance)) > MOST_RECORDED:
        return None
    try:
        table = problem_table(priced(problem, instance.truth.costs))
    except InputError:
        return None
    table.pop("objectives", None)  # the means show it
    if table.get("estimate_variances"):
        table["variances"] = problem.model.variances.tolist()
    theta = instance.theta if problem.fidelities is None else instance.theta.reshape(-1, len(problem.fidelities))
    return table | {problem.model.theta_key: theta.tolist()}


def described_instance(instance: Instance | RandomInstance) -> Record:
    """All that tells it from another, in a user's own terms. A function's values stand in for it."""
    example = instance if isinstance(instance, Instance) else instance.instance(0, 0)
    problem, model = instance.problem, instance.problem.model
    is_own = not type(model).__module__.startswith("cajax.")
    table = problem_table(changed(problem, model=Independent(model.family, model.variances)) if is_own else problem)
    table |= {"family": model.family, "query": problem.query, "variances": model.variances}
    table |= {"theta": instance.theta, "truth_costs": getattr(instance, "costs", None), "scores": example.recorded}
    if problem.price_function or (isinstance(instance, RandomInstance) and instance.has_samplers):
        table["values"] = [f"{x:.12g}" for x in (*example.theta.ravel(), *example.truth.costs)]
    return describe(table | ({"model": model} if is_own else {}), settings_and_code_of)
