"""Stopping rules."""

from cajax._learning.stops.base import Stop
from cajax._learning.stops.builtin import GLR, FixedBudget, GLRHeuristic, PosteriorOracle

_ALL: tuple[type[Stop], ...] = GLR, GLRHeuristic, PosteriorOracle, FixedBudget
STOPS = {stop.name: stop for stop in _ALL}
