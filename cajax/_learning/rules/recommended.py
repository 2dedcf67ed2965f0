"""The default rule."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from cajax._learning.rules.pan import Nominating
from cajax._learning.stops import delta_field, heuristic_threshold
from cajax._numerics.randomness import Dice
from cajax._numerics.select import apportion, argmin, draw, draw_among, either, gather_back, take
from cajax._problem.models.base import Support, never_quite_zero
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot
from cajax._types import Counts, Flag, Index, PerArm, PerPitfall, Scalar

SETTLED = 0.2  # of the level: with this much evidence the answer rarely changes again
CLEAR = 4  # a pitfall whose slack is this many times the least error is clearly false. With less, runs cost more
FINISHING = 7  # those need few pulls, so looking for them in one round of so many is enough
SECOND_LOOK = 0.1  # nats that a true fidelity is credited with, since after an unlucky start it seems of no use
TIE = 1e-6  # slopes are often equal, and then the dice should choose and not the rounding
MANY_ARMS = 24  # past this, a branch that spares passes over them is worth its cost
SMALL_BLOCK = 0.1  # of the pulls so far: a larger block is too much to stake on one arm
USUAL_PARTS = 16  # a block is dealt in parts, since with many arms one pitfall cannot use it all
LARGEST_PART = 1 / 8  # of the mean count: an arm may be overshot by a part, so more arms need more parts


class Recommended(Nominating):
    """PAN, changed wherever the start of a run is expensive. The level is log((1 + log n) / delta).

    - It opens with cheap arms that identify theta, and forces by spend rather than by count.
    - It detects the pitfall that would be deepest if the estimate were off by the level. That finds an
      underrated arm, and leaves alone what is already ruled out. Where the stopping rule gives each pitfall a threshold
      of its own, as `Mixture` does, that takes the place of a lower level.
    - Under such thresholds, a pitfall that is clearly false gets its last few pulls first. Otherwise all would reach
      their thresholds together, and a run that was cut short would have ruled nothing out.
    - While the answer is in doubt it pulls the arm with most KL for its cost, and after that draws by (6).
    - With fidelities, a small and shrinking share goes to the true ones of the options that it compares.

    Once every rate is past the level and the thresholds, only the forcing and that share differ from PAN.

    Args:
        delta: it sets the level. Give it the stopping rule's.
    """

    name = "recommended"
    _forcing_reads_every_arm = True

    delta: float = delta_field()

    def opening(self, problem: Problem) -> Int[Array, " pulls"]:
        if problem.prices is None:
            return super().opening(problem)
        return problem.model.cheap_span(jnp.asarray(problem.prices))

    def select_block(self, view: Snapshot, state: None, dice: Dice, size: Index) -> tuple[Counts, None]:
        parts = _parts(view, size)

        def add(i: Index, pending: Counts) -> Counts:
            own, share = dice.later(i).fork(0), size // parts + (i < size % parts)
            split = self._split(view.expecting(pending, own.bits()), own.fork(0), share)
            return jnp.where(jnp.minimum(pending, split).min() < 0, -1, pending + split)

        return lax.fori_loop(jnp.int32(0), parts, add, jnp.zeros_like(view.counts)), state

    def _nominated(self, view: Snapshot, dice: Dice) -> Index:
        return draw_among(*self._chances(view, True), dice.uniform())

    def _forced(self, view: Snapshot, dice: Dice) -> tuple[Flag, Index]:
        starved = _shortfall(view) >= 1
        return starved.any(), draw(starved.astype(view.weights.dtype), dice.uniform())

    def _split(self, view: Snapshot, dice: Dice, size: Index) -> Counts:
        owed = jnp.floor(jnp.maximum(_shortfall(view), 0))
        forced = jnp.minimum(owed.sum(), size).astype(size.dtype)
        arms, chances = self._chances(view, size <= jnp.maximum(SMALL_BLOCK * view.pulls, 1))
        free = gather_back(apportion(size - forced, chances, dice.uniform()), arms, view.problem.arms)
        return either(forced > 0, free + apportion(forced, owed, dice.fork(0).uniform()), free)

    def _chances(self, view: Snapshot, may_be_greedy: Flag | bool) -> Support:
        """Some arms, and numbers proportional to their chances. No other arm has any."""
        deepest = argmin(self._priorities(view, view.pulls % FINISHING == 0), view.luck)
        arms, weights = view._support_at(deepest)
        slopes, chances = weights * (1 / never_quite_zero(take(view.weights, arms))), weights
        if (truths := view.problem.model._true_fidelities(view.pitfalls.pick(deepest))) is not None:
            chances += take(SECOND_LOOK * truths / view.costs, arms)
        in_doubt = view.rates.astype(jnp.float32).min() < SETTLED * self._level(view)
        choose = either if len(arms) > MANY_ARMS else jnp.where
        return arms, choose(may_be_greedy & in_doubt, slopes >= (1 - TIE) * slopes.max(), chances)

    def _priorities(self, view: Snapshot, finishing: Flag | bool = True) -> PerPitfall:
        """How deep each pitfall may be: its slack less its confidence radius."""
        rates, slacks = view.rates.astype(jnp.float32), view.slacks.astype(jnp.float32)  # they only rank
        level = jnp.maximum(self._level(view), rates.min())

        def depths(thresholds: PerPitfall | Scalar) -> PerPitfall:
            """A rate is half the squared slack in standard deviations."""
            depths = slacks * (1 - jnp.sqrt(thresholds / rates))
            return jnp.where(rates == 0, -jnp.inf, jnp.where(rates == jnp.inf, jnp.inf, depths))

        if view.thresholds is None:
            return depths(level)
        thresholds = view.thresholds.astype(jnp.float32)
        thresholds = jnp.where(thresholds > level, thresholds, level)

        def with_clear_ones_first() -> PerPitfall:
            """The error of the closest comparison is about its slack times sqrt(threshold / rate)."""
            clear = slacks**2 * rates.min() > thresholds * (CLEAR * slacks.min()) ** 2
            return depths(jnp.where(clear & (rates <= thresholds), 2 * thresholds, thresholds))

        return lax.cond(finishing, with_clear_ones_first, lambda: depths(thresholds))

    def _level(self, view: Snapshot) -> Scalar:
        return heuristic_threshold(view.pulls.astype(jnp.float32), self.delta).astype(jnp.float32)


def _parts(view: Snapshot, size: Index) -> Index:
    most = max(view.problem.arms // 3, 1)
    if most <= USUAL_PARTS:
        return jnp.int32(most)
    wanted = size / (LARGEST_PART * view.pulls / view.problem.arms)
    return jnp.minimum(jnp.clip(wanted, USUAL_PARTS, most).astype(jnp.int32), size)


def _shortfall(view: Snapshot) -> PerArm:
    """The pulls that each arm lacks of a spend of sqrt(budget / K), counted in the cheapest price."""
    costs = view.costs
    floor = jnp.sqrt((view.weights * costs).sum() * (costs.min() / view.problem.arms))
    return floor * (1 / costs) - view.weights
