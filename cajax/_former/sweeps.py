"""What stored sweeps meant in earlier releases, so that they go on in the same way."""

from collections.abc import Sequence

import jax

from cajax._base.describing import describe, label
from cajax._base.tracing import changed
from cajax._base.types import Record
from cajax._learning.race import Race
from cajax._learning.rules import BestChallenger, GreedyChallenger, Rule
from cajax._learning.stops import GLR, Mixture, Stop
from cajax._problem.instance import Instance
from cajax._problem.models.independent import Independent
from cajax._problem.models.scores import Scores
from cajax._problem.random_instance import RandomInstance


def as_formerly_meant(rule: Rule | Race) -> Rule | Race:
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


def name_as_begun(name: str, rule: Rule | Race, begun: Record) -> str:
    """In 0.2 long settings were written out in a rule's name."""
    names, whole = dict(begun["rules"]), label(rule, whole=True)
    return whole if name not in names and whole in names and name == label(rule) else name


def former_readings(instance: Instance | RandomInstance) -> list[Instance]:
    """What the same words once built: in 0.1 pilot scores were coins, and until 0.3 the scope was the pool."""
    if not isinstance(instance, Instance):
        return []
    problem, model = instance.problem, instance.problem.model
    former = [changed(problem, population=None)] if problem.population else []
    former += [changed(problem, model=Independent(model.family, model.variances))] if isinstance(model, Scores) else []
    return [changed(instance, problem=each) for each in former]
