"""What a sweep's definition meant in release 0.1, so that a folder which it began goes on in the same way."""

from collections.abc import Sequence

from cajax._base.describing import describe
from cajax._base.tracing import changed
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


def as_coins(instance: Instance | RandomInstance) -> Instance | RandomInstance:
    """A table of pilot scores gave only their means."""
    if not isinstance(instance, Instance) or not isinstance(model := instance.problem.model, Scores):
        return instance
    return changed(instance, problem=changed(instance.problem, model=Independent(model.family, model.variances)))
