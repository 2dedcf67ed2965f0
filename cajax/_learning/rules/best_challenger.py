"""Rules that find the nearest pitfall, and choose an arm against it without a draw."""

import jax.numpy as jnp

from cajax._base.types import Index
from cajax._learning.rules.ascent import Ascending, Ascent, ascend
from cajax._learning.rules.base import Rule
from cajax._learning.rules.forcing import starved_arm, unless_forced
from cajax._learning.rules.requirements import pairs_of
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, argmin, take
from cajax._problem.view import Snapshot


class BestChallenger(Ascending):
    """Pull the leader or its best challenger, whichever lags the optimal allocation (Garivier and Kaufmann 2016).

    The leader B and the challenger C are the pair of smallest rate. With p the estimate's optimal pull shares, it pulls
    B if

        count[B] / (count[B] + count[C]) < p[B] / (p[B] + p[C])

    and otherwise C. An arm with at most sqrt(n) - K / 2 pulls is forced. Where a pitfall is no pair of arms, as with a
    level or with items, it does as `GreedyChallenger` does.

    Args:
        steps: steps of projected ascent in each solve for p, as in `TrackAndStop`.
        period: solve once in this many rounds.
    """

    name = "best-challenger"

    def select(self, view: Snapshot, state: Ascent, dice: Dice) -> tuple[Index, Ascent]:
        if view.problem.model.has_items or not view.pitfalls.compares_pairs:
            return GreedyChallenger().select(view, None, dice)[0], state
        ascent = ascend(view, state, self.steps, self.period)
        pair = pairs_of(view).pick(argmin(view.rates, view.luck))
        progress = view.weights * view.costs / ascent.best  # proportional to count / p
        leader_lags = take(progress, pair.leader) < take(progress, pair.challenger)
        lagging = jnp.where(leader_lags, pair.leader, pair.challenger)
        return unless_forced(starved_arm(view), jnp.where(pair.valid, lagging, -1)), ascent


class GreedyChallenger(Rule[None]):
    """Detect the pitfall of smallest rate, and pull the arm that raises that rate most for its cost:

        the largest KL(arm k at the estimate, at the hardest instance) / cost[k]

    An arm with at most sqrt(n) - K / 2 pulls is forced. It is the form of `BestChallenger` in Kaufmann's later code,
    which solves for no allocation, and chooses between the leader and the challenger alone. It takes every problem, and
    is not asymptotically optimal in general.
    """

    name = "greedy-challenger"

    def select(self, view: Snapshot, state: None, dice: Dice) -> tuple[Index, None]:
        steepest = argmax(view.slopes(view.detect(view.luck)), view.luck)
        return unless_forced(starved_arm(view), steepest), state
