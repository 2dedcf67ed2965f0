"""Stopping rules."""

from cajax._learning.stops.base import Stop
from cajax._learning.stops.builtin import GLR, FixedBudget, GLRHeuristic, PosteriorOracle
from cajax._learning.stops.mixture import Mixture

_ALL: tuple[type[Stop], ...] = Mixture, GLR, GLRHeuristic, PosteriorOracle, FixedBudget
STOPS = {stop.name: stop for stop in _ALL}
