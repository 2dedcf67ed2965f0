"""The Track-and-Stop baseline of the paper's section 6."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from cajax._base.errors import InputError
from cajax._base.types import Index, PerArm
from cajax._learning.rules.base import Rule, count_field
from cajax._learning.rules.forcing import forced_arm
from cajax._learning.rules.tracking import Tracking, repay, track, tracking_field
from cajax._numerics.randomness import Dice
from cajax._numerics.select import normalise, one_hot
from cajax._problem.models.base import Belief
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, View


class _Rehearsal(NamedTuple):
    belief: Belief
    counts: PerArm
    owed: PerArm


class TrackAndStopPaper(Rule[PerArm]):
    """Track the shares that `iterations` rounds of Algorithm 1 reach, afresh each round, on the estimate.

    Those rounds see no rewards, keep their forced pulls, and follow the summed probabilities of (6) in
    place of drawing from them. So few rounds fall well short of the optimum; `TrackAndStop` does not.

    Args:
        tracking: "d" or "c", as for `TrackAndStop`.
        iterations: the rounds of Algorithm 1 in each solve.
    """

    name = "track-and-stop-paper"

    tracking: Tracking = tracking_field()
    iterations: int = count_field("iterations", 100, 2, 10**5)

    def check(self, problem: Problem) -> None:
        if self.iterations <= 2 * problem.arms:
            raise InputError(
                f"rule {self.name} needs more than {2 * problem.arms} iterations for {problem.arms} arms, "
                f"or all of them are forced; it has {self.iterations}"
            )

    def init(self, problem: Problem) -> PerArm:
        return jnp.zeros(problem.arms)

    def select(self, view: Snapshot, state: PerArm, dice: Dice) -> tuple[Index, PerArm]:
        problem = view.problem

        def iterate(rehearsal: _Rehearsal, pulls: Index) -> tuple[_Rehearsal, None]:
            belief, counts, owed = rehearsal
            trial = View(problem, belief, counts, view.answer)
            forced = forced_arm(pulls, problem.arms)
            chances = normalise(trial.ids_weights(trial.detect(view.luck)))
            arm, after = repay(owed + chances, forced, view.luck)
            counts += one_hot(arm, problem.arms)
            belief = problem.model.reweigh(belief, counts, arm)
            return _Rehearsal(belief, counts, jnp.where(forced < 0, after, owed)), None

        once = jnp.ones_like(view.weights)
        start = _Rehearsal(problem.model.reweigh(view.belief, once), once, jnp.zeros(problem.arms))
        end, _ = lax.scan(iterate, start, jnp.arange(problem.arms, self.iterations, dtype=jnp.int32))
        return track(self.tracking, view, end.counts / self.iterations, state)
