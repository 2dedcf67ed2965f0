"""Pitfalls as data. Each is one way an answer could be wrong: a convex piece of the alternative set."""

from cajax._problem.pitfalls.base import Comparison, Pitfalls
from cajax._problem.pitfalls.comparisons import Cross, Overtake
from cajax._problem.pitfalls.compounds import Apart, Either, Together
