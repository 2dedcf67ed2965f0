"""The rule that stands for a race."""

from cajax._base.errors import InputError
from cajax._base.types import PerArm
from cajax._learning.rules.base import Rule
from cajax._learning.rules.requirements import require_independent, require_query
from cajax._numerics.randomness import Dice
from cajax._problem.families import Bernoulli, Gaussian
from cajax._problem.models.unknown_variance import UnknownVariance
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, BestArm
from cajax._problem.view import Snapshot


class Race(Rule[None]):
    """Pull the arms in planned rounds, and drop each once bets on its differences prove that it is behind.

    It decides by its own proven test, at the stopping rule's delta, and stays right if all the arms drift together.
    It takes `BestArm`, with or without an epsilon, and `BeatsControl`. The arms are independent, with Bernoulli or
    bounded rewards, or Gaussian ones of known variance. See [The race](../race.md).

    Examples:
        >>> import cajax as cx
        >>> offers = cx.make_instance("bernoulli", means=[0.1, 0.3, 0.6], costs=[1, 2, 5])
        >>> int(cx.simulate(offers, Race(), cx.Mixture(0.001), replicates=20).correct.sum())
        20
    """

    name = "race"

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        raise InputError(f"rule {Race.name} both chooses and decides, so it cannot be wrapped or changed in part")

    def check(self, problem: Problem) -> None:
        model = require_independent(self, problem)
        if problem.questions is None:
            require_query(self, problem, BestArm, BeatsControl)
        if not isinstance(model.family, Gaussian | Bernoulli):
            raise InputError(f"rule {self.name} needs gaussian, bernoulli or bounded rewards, not {model.family.name}")
        if isinstance(model, UnknownVariance):
            raise InputError(f"rule {self.name} needs known variances; give them, or the range of the rewards")
