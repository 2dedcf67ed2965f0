"""What stored sweeps and experiments meant in earlier releases, so that they go on in the same way."""

from collections.abc import Sequence
from typing import TypeVar, cast

import jax

from cajax._base.describing import describe, label
from cajax._base.tracing import changed
from cajax._base.types import Record
from cajax._learning.rules import BestChallenger, GreedyChallenger, Rule
from cajax._learning.stops import GLR, Mixture, Stop
from cajax._problem.instance import Instance
from cajax._problem.models.independent import Independent
from cajax._problem.models.scores import Scores
from cajax._problem.random_instance import RandomInstance

T = TypeVar("T")

# Release 0.1 gave the name best-challenger to the greedy rule. Its records are told apart by having no settings.
_RENAMED = (
    ({"kind": "best-challenger"}, {"kind": GreedyChallenger.name}),  # in an experiment's file
    ({"class": "BestChallenger"}, {"class": GreedyChallenger.__name__}),  # in a sweep's folder
)


def in_present_names(stored: T) -> T:
    """Stored JSON data, with each rule under the name that it has now."""
    for former, present in _RENAMED:
        if stored == former:
            return cast(T, dict(present))
    if isinstance(stored, dict):
        return cast(T, {key: in_present_names(value) for key, value in stored.items()})
    return cast(T, [in_present_names(item) for item in stored]) if isinstance(stored, list) else stored


def as_formerly_meant(rule: Rule) -> Rule:
    """The rule that the same words built in release 0.1, also inside a wrapper."""

    def is_renamed(part: object) -> bool:
        return type(part) is BestChallenger and bool(part == BestChallenger())

    return jax.tree.map(lambda part: GreedyChallenger() if is_renamed(part) else part, rule, is_leaf=is_renamed)


class DefaultStops(tuple[Mixture, ...]):
    """Stopping rules that the user left to the default."""


def stops_as_begun(stops: Sequence[Stop], stored: object) -> Sequence[Stop]:
    """In 0.1 the default was `GLR`."""
    former = [GLR(stop.delta) for stop in stops] if isinstance(stops, DefaultStops) else stops
    return former if describe(former) == stored else stops


def name_as_begun(name: str, rule: Rule, begun: Record) -> str:
    """In 0.2 long settings were written out in a rule's name."""
    names, whole = dict(begun["rules"]), label(rule, whole=True)
    return whole if name not in names and whole in names and name == label(rule) else name


def as_coins(instance: Instance | RandomInstance) -> Instance | RandomInstance:
    """In 0.1 a table of pilot scores gave only their means."""
    if not isinstance(instance, Instance) or not isinstance(model := instance.problem.model, Scores):
        return instance
    return changed(instance, problem=changed(instance.problem, model=Independent(model.family, model.variances)))
