"""What a sweep's definition meant in earlier releases, so that a folder which they began goes on in the same way."""

from collections.abc import Sequence

from cajax._base.describing import describe, label
from cajax._base.tracing import changed
from cajax._base.types import Record
from cajax._learning.rules import Rule
from cajax._learning.stops import GLR, Mixture, Stop
from cajax._problem.instance import Instance
from cajax._problem.models.independent import Independent
from cajax._problem.models.scores import Scores
from cajax._problem.random_instance import RandomInstance


class DefaultStops(tuple[Mixture, ...]):
    """Stopping rules that the user left to the default."""


def stops_as_begun(stops: Sequence[Stop], stored: object) -> Sequence[Stop]:
    """The default was `GLR`."""
    former = [GLR(stop.delta) for stop in stops] if isinstance(stops, DefaultStops) else stops
    return former if describe(former) == stored else stops


def name_as_begun(name: str, rule: Rule, begun: Record) -> str:
    """Long settings were written out in a rule's name."""
    names, whole = dict(begun["rules"]), label(rule, whole=True)
    return whole if name not in names and whole in names and name == label(rule) else name


def as_coins(instance: Instance | RandomInstance) -> Instance | RandomInstance:
    """A table of pilot scores gave only their means."""
    if not isinstance(instance, Instance) or not isinstance(model := instance.problem.model, Scores):
        return instance
    return changed(instance, problem=changed(instance.problem, model=Independent(model.family, model.variances)))
