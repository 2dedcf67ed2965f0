"""Sweeps whose folder has a manifest of format 1, so that they go on as they were meant when they began."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from cajax._base.parts import describe, label
from cajax._base.tracing import changed
from cajax._errors import note
from cajax._former import in_present_names
from cajax._learning.rules import BestChallenger, GreedyChallenger, Rule
from cajax._learning.rules.base import Race
from cajax._learning.stops import GLR, Mixture, Stop
from cajax._problem.instance import Instance
from cajax._problem.models.independent import Independent
from cajax._problem.models.variances import Scores
from cajax._problem.random_instance import RandomInstance
from cajax._types import Record

AnyInstance = Instance | RandomInstance
MakeRule = Callable[[Stop], Rule | Race]

# Format 1 described every field, private ones too, but for those that came after 0.1 and were not set.
_LATER_FIELDS = {"recorded", "cost_variances", "questions", "reward_range", "fidelities", "unimodal", "population"}
_LATER_FIELDS |= {"weights", "cap", "_listed", "padding", "_every_cell"}
_LATER_EPSILONS = "TopM", "Pareto"


class DefaultStops(tuple[Mixture, ...]):
    """Stopping rules that the user left to the default, which in 0.1 was `GLR`."""


class Grid(NamedTuple):
    problems: Mapping[str, AnyInstance]
    rules: Mapping[str, MakeRule]
    stops: Sequence[Stop]


def as_begun(grid: Grid, begun: Record) -> Grid:
    """With the meanings that its words had when the folder was begun, so that no cell mixes two."""
    digests, names, rules = dict(begun["problems"]), dict(begun["rules"]), {}
    problems = {
        name: next((each for each in _readings(instance) if digest(each) == digests.get(str(name))), instance)
        for name, instance in grid.problems.items()
    }
    if is_first_release := in_present_names(begun) != begun:
        note("release 0.1 began this folder, so best-challenger there is the rule that is now greedy-challenger")
    for name, make in grid.rules.items():
        short, whole = (label(make(grid.stops[0]), whole=whole) for whole in (False, True))
        name = whole if name == short and name not in names and whole in names else name  # 0.2 wrote settings out
        rules[name] = functools.partial(_with_greedy_challengers, make) if is_first_release else make
    former_stops = [GLR(stop.delta) for stop in grid.stops] if isinstance(grid.stops, DefaultStops) else grid.stops
    return Grid(problems, rules, former_stops if described(former_stops) == begun["stops"] else grid.stops)


def described(thing: Any) -> Any:
    return describe(thing, _every_field)


def digest(instance: AnyInstance) -> str:
    example = instance if isinstance(instance, Instance) else instance.instance(0, 0)
    costs = example.problem.price_function and [f"{cost:.12g}" for cost in example.truth.costs]
    parts = [described(instance), costs]
    if isinstance(instance, RandomInstance) and instance.has_samplers:
        parts.append([f"{x:.12g}" for x in (*example.theta.ravel(), *example.truth.costs)])
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _every_field(part: Any) -> Record:
    def came_later(name: str) -> bool:
        owner = next(kind for kind in type(part).__mro__ if name in vars(kind).get("__annotations__", ()))
        is_later = name in _LATER_FIELDS or (name == "epsilon" and owner.__name__ in _LATER_EPSILONS)
        return is_later and owner.__module__.startswith("cajax.")

    values = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    unset = [name for name, value in values.items() if (value is None or value is False) and came_later(name)]
    return {name: value for name, value in values.items() if name not in unset}


def _readings(instance: AnyInstance) -> list[Instance]:
    """What the same words once built: in 0.1 pilot scores were coins, and until 0.3 the scope was the pool."""
    if not isinstance(instance, Instance):
        return []
    problem, model = instance.problem, instance.problem.model
    former = [changed(problem, population=False)] if problem.population else []
    former += [changed(problem, model=Independent(model.family, model.variances))] if isinstance(model, Scores) else []
    return [changed(instance, problem=each) for each in former]


def _with_greedy_challengers(make: MakeRule, stop: Stop) -> Rule | Race:
    def is_renamed(part: object) -> bool:
        return type(part) is BestChallenger and bool(part == BestChallenger())

    return jax.tree.map(lambda part: GreedyChallenger() if is_renamed(part) else part, make(stop), is_leaf=is_renamed)
