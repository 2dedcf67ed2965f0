"""Stopping rules."""

from cajax._learning.stops.base import Stop
from cajax._learning.stops.builtin import GLR, FixedBudget, GLRHeuristic, MFHeuristic, PosteriorOracle
from cajax._learning.stops.mixture import Mixture

_ALL: tuple[type[Stop], ...] = Mixture, GLR, GLRHeuristic, MFHeuristic, PosteriorOracle, FixedBudget
STOPS = {stop.name: stop for stop in _ALL}
