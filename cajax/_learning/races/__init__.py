"""How a pool of questions is decided: the arms race along one random order of it, and bets drop them."""

from cajax._base.errors import InputError
from cajax._base.named import behaves_as
from cajax._base.types import Real
from cajax._learning.races.base import Race, RaceState
from cajax._learning.races.kinds import BestRace, EachRace, TopRace
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, BestArm, Query, Threshold, TopM

_BY_QUERY: dict[type[Query], type[Race]] = {
    BestArm: BestRace,
    TopM: TopRace,
    Threshold: EachRace,
    BeatsControl: EachRace,
}


def race_for(problem: Problem, delta: Real) -> Race:
    if (kind := next((race for query, race in _BY_QUERY.items() if behaves_as(problem.query, query)), None)) is None:
        names = ", ".join(query.name for query in _BY_QUERY)
        raise InputError(f"a pool of questions takes the queries {names}, and not {problem.query.name}")
    return kind(problem.query, problem.arms, len(problem.questions or ()), delta)
