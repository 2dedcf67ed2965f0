"""Queries: what is asked of the means, and the ways in which an answer could be wrong."""

from cajax._problem.queries.base import Query, in_words, named, plain
from cajax._problem.queries.feasible import BestFeasible
from cajax._problem.queries.levels import AnyBelow, BeatsControl, Threshold
from cajax._problem.queries.orders import AllGood, BestArm, Ranking, TopM
from cajax._problem.queries.pareto import Pareto
from cajax._problem.queries.prices import CheapestGood, PricedQuery, PriceFront

_ALL: tuple[type[Query], ...] = (
    *(BestArm, TopM, Threshold, BeatsControl, AllGood, AnyBelow, Ranking),
    *(CheapestGood, PriceFront, Pareto, BestFeasible),
)
QUERIES = {query.name: query for query in _ALL}
