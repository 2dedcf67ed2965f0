"""The best arm among those that keep within limits."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from cajax._base.checks import as_numbers, number_array
from cajax._errors import InputError
from cajax._numerics.select import argmax, one_hot
from cajax._problem.pitfalls import Apart, Cross, Either, Overtake, Pitfalls
from cajax._problem.queries.base import Query, every
from cajax._types import Answer, Luck, Numbers, Shape, Values


def _limits(given: object) -> Numbers:
    return number_array("limits", given if np.iterable(given) else as_numbers(given)[None], 1)


class BestFeasible(Query):
    """Which arm is best in the first objective, among those that keep the others within limits?

    It takes vector rewards. The answer is a mask, which holds that one arm, or none if none qualifies. It is wrong if
    its arm breaks a limit, or if another keeps them all and is better.

    Args:
        limits: the most that the second objective may be; or a list, with one for each objective after the first.
        direction: that of the first objective. A list has one for every objective, and then "max" makes a limit the
            least that its objective may be.

    Examples:
        >>> from cajax import make_instance
        >>> accuracy_and_latency = [[0.7, 0.2], [0.9, 0.6], [0.5, 0.1]]
        >>> make_instance("bounded", means=accuracy_and_latency, query=BestFeasible(limits=0.4)).answer
        [0]
    """

    name = "best-feasible"
    vector = True
    tie_advice = "move a limit or one of the means"

    limits: Numbers = eqx.field(converter=_limits)

    @property
    def sign(self) -> np.ndarray:
        given = super().sign
        return np.array([given] + [-1] * len(self.limits), np.int32) if isinstance(given, int) else given

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        scores = means * self.sign
        feasible = (scores[:, 1:] >= self.sign[1:] * self.limits).all(1)
        return feasible & one_hot(argmax(jnp.where(feasible, scores[:, 0], -jnp.inf), luck), len(means))

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        arms, objectives = means.shape
        firsts, own = every(arms)[:, None, None] * objectives, jnp.argmax(answer).astype(jnp.int32) * objectives
        is_floor = self.sign[1:] > 0
        limited = every(objectives)[1:]
        breaks = Cross(own + limited, self.limits, is_floor, valid=answer.any())
        better = Overtake(firsts, own, None, int(self.sign[0]), valid=answer.any())
        keeps = Cross(firsts + limited[:, None], self.limits[:, None], ~is_floor[:, None])
        return Either((breaks, Apart((better, keeps), valid=~answer)))

    def check(self, shape: Shape) -> None:
        if len(self.limits) != shape[1] - 1:
            raise InputError(f"limits has {len(self.limits)} entries for {shape[1] - 1} objectives after the first")
        if len(self.sign) != shape[1]:
            raise InputError(f"direction has {len(self.sign)} entries for {shape[1]} objectives")

    def gap_origin(self, means: np.ndarray) -> np.ndarray:
        return np.r_[np.asarray(super().gap_origin(means))[0], self.limits]
