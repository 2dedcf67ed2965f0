"""Independent arms: theta is the means, with a row for each arm if rewards are vectors."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cajax._base.tracing import is_traced
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._numerics.randomness import Dice
from cajax._numerics.select import gather_back, pad_axes, positions, seldom, set_at, take, where_tree
from cajax._problem.families import Gaussian
from cajax._problem.models.base import Belief, Model, Projection, Support
from cajax._problem.models.mixtures.independent import independent_margins
from cajax._problem.models.transport import (
    Move,
    Shift,
    Transport,
    entangled_move,
    has_convex_kl,
    has_plain_groups,
    is_entangled,
    is_solvable,
)
from cajax._problem.pitfalls import Apart, Overtake, Pitfalls
from cajax._problem.tally import Tally
from cajax._types import Flag, Index, Numbers, PerArm, PerPitfall, Real, Record, Scalar, T, Theta, Values

if TYPE_CHECKING:
    from cajax._problem.view import Snapshot

Estimate = Belief[Array | None]
_CONVEX = "gaussian, bernoulli, bounded and poisson"
_is_entangled = on_host(is_entangled)


class _Priced(NamedTuple):
    """A move, with its KL at unit variance, and its cost, which is that times the precision."""

    move: Move
    kl: Array
    cost: Array


class Independent(Model[Array | None]):
    """A pitfall moves only the means that it names.

    A fitted belief's geometry is each arm's `Family.potential`, where that spares logarithms. Differences of those
    are off by the counts times the rounding error, which is under 1e-6 in float64 and too much in float32.
    """

    structured = False
    theta_key = "means"

    def standardised(self, values: Values) -> Values:
        return values if values.ndim == 1 else values * (1 / jnp.sqrt(self.variances[0]))

    def fit(self, tally: Tally) -> Estimate:
        means = tally.sums / self._for_means(jnp.maximum(tally.weights, 1))
        return Belief(means, self.family.potential(means) if means.dtype == jnp.float64 else None)

    def observe(self, belief: Estimate, tally: Tally, arm: Index, reward: Scalar) -> Estimate:
        own = jax.tree.map(lambda column: take(column, arm), tally)
        return jax.tree.map(lambda column, new: set_at(column, arm, new), belief, self.fit(own))

    def expect(self, belief: Estimate, counts: PerArm) -> Estimate:
        return belief

    def sample(self, belief: Estimate, weights: PerArm, dice: Dice) -> Theta:
        return self.family.posterior(belief.theta, self._for_means(weights) * self.pull_precisions(belief), dice)

    def pull_precisions(self, belief: Estimate) -> Numbers:
        """For each mean, the precision of one pull."""
        return 1 / self.variances

    def distances(self, belief: Estimate, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        transport = self._transport(belief, weights)
        if pitfalls.compares_pairs:
            costs = transport.pair_costs(cast(Overtake, pitfalls), self._potentials(belief))
            if costs is not None:
                return costs

        def apart() -> PerPitfall:
            total = jnp.zeros(pitfalls.shape, belief.theta.dtype)
            for moves in _priced_moves(transport, pitfalls):
                for priced in moves:
                    within = range(total.ndim, priced.cost.ndim) if pitfalls.half_space is not None else (-2, -1)
                    total += priced.cost.sum(tuple(within))
            return total

        def one_entangled(position: Index) -> Scalar:
            move, verdict = entangled_move(transport, pitfalls.pick(position))
            return _priced(transport, move).cost.sum() + verdict

        def entangled() -> PerPitfall:
            return lax.map(one_entangled, positions(math.prod(pitfalls.shape))).reshape(pitfalls.shape)

        return self._by_quickest_way(pitfalls, apart, entangled)

    def project(self, belief: Estimate, weights: PerArm, pitfall: Pitfalls) -> Projection:
        transport = self._transport(belief, weights)

        def projection(moved: list[list[_Priced]], verdict: Real = 0.0) -> Projection:
            means = theta = belief.theta.ravel()
            kls = portions = jnp.zeros_like(means)
            for (move, kl, _), portion in _with_portions(moved):
                theta += gather_back(move.target - take(means, move.arm), move.arm, len(means))
                kls += gather_back(kl, move.arm, len(means))
                portions += gather_back(portion, move.arm, len(means))
            divergences = kls.reshape(self.theta_shape) * self.pull_precisions(belief) + verdict
            by_arm = (x.reshape(self.arms, -1).sum(1) for x in (divergences, portions))
            return Projection(theta.reshape(self.theta_shape), *by_arm)

        def entangled() -> Projection:
            move, verdict = entangled_move(transport, pitfall)
            return projection([[_priced(transport, move)]], verdict)

        return self._by_quickest_way(pitfall, lambda: projection(_priced_moves(transport, pitfall)), entangled)

    def portions(self, belief: Estimate, weights: PerArm, pitfall: Pitfalls) -> Support:
        if pitfall.half_space is None:
            return super().portions(belief, weights, pitfall)
        moved = _with_portions(_priced_moves(self._transport(belief, weights), pitfall))
        arms = jnp.hstack([priced.move.arm for priced, _ in moved]) // math.prod(self.reward_shape)
        portions = jnp.hstack([portion for _, portion in moved])
        in_order = arms[0] <= arms[-1]  # there are at most two
        return jnp.where(in_order, arms, arms[::-1]), jnp.where(in_order, portions, portions[::-1])

    def shifts(self, belief: Estimate, weights: PerArm, costs: PerArm, pitfalls: Pitfalls) -> list[Shift]:
        """For an array of half-spaces, the one or two shifts of each."""
        by_arm = self._for_means(weights), self.pull_precisions(belief), self._for_means(costs)
        tables, shifts = jnp.broadcast_arrays(belief.theta, *by_arm), []
        for move in pitfalls.comparisons[0].moved_by(self._transport(belief, weights), False):
            mean, *others = (take(table.ravel(), move.arm) for table in tables)
            fields = jnp.broadcast_arrays(mean, move.target, *others)
            shifts.append(Shift(*(x[..., 0] if x.ndim > len(pitfalls.shape) else x for x in fields)))
        return shifts

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        objectives = math.prod(self.reward_shape)
        return self.family.deviation_bound(arms * objectives, pulls * objectives, log_odds)

    def mixture_margins(self, view: "Snapshot", delta: Real, costs: PerArm) -> PerPitfall:
        return independent_margins(view, delta, costs)

    def check_pitfalls(self, pitfalls: Pitfalls) -> None:
        for kind in pitfalls.kinds:
            unsolvable = _may_be_entangled(kind) and not is_solvable(self.family, kind) and not is_traced(kind)
            if unsolvable and _is_entangled(kind, self.variances.size).any():
                fault = "a Together that has a margin and shares means"
                raise InputError(f"{fault} is solved only for {_CONVEX} rewards, got {self.family.name}")

    def check_negative_margins(self, query: str) -> None:
        if not has_convex_kl(self.family):
            raise InputError(f"query {query} takes a margin only for {_CONVEX} rewards, got {self.family.name}")

    def arguments(self) -> Record:
        objectives = {"objectives": self.reward_shape[0]} if self.reward_shape else {}
        variances = self.variances[0] if objectives and (self.variances == self.variances[0]).all() else self.variances
        return objectives | ({"variances": variances.tolist()} if isinstance(self.family, Gaussian) else {})

    def _by_quickest_way(self, pitfalls: Pitfalls, apart: Callable[[], T], entangled: Callable[[], T]) -> T:
        """The second way is for any `Together`. The first is far quicker, and only for groups that share no mean."""
        if not _may_be_entangled(pitfalls):
            return apart()
        if not has_plain_groups(pitfalls):
            return entangled()
        needed = is_entangled(pitfalls, self.variances.size) & pitfalls.valid
        return seldom(needed.any(), lambda quick: where_tree(needed, entangled(), quick), apart())

    def _potentials(self, belief: Estimate) -> Array | None:
        return belief.geometry

    def _for_means(self, weights: PerArm) -> Array:
        return pad_axes(weights, len(self.reward_shape)) if weights.ndim < self.variances.ndim else weights

    def _transport(self, belief: Estimate, weights: PerArm) -> Transport:
        precisions = self._for_means(weights) * self.pull_precisions(belief)
        return Transport(self.family, belief.theta.ravel(), precisions.ravel())


def _may_be_entangled(pitfalls: Pitfalls) -> bool:
    return pitfalls.half_space is None and not isinstance(pitfalls, Apart)


def _priced(transport: Transport, move: Move) -> _Priced:
    kl = transport.family.kl(take(transport.means, move.arm), move.target)
    precision = take(transport.precisions, move.arm)
    # An unpulled arm moves for nothing, even to an edge of the family, where the KL is infinite.
    free = (precision == 0) & (kl == jnp.inf) if np.isfinite(transport.family.means).any() else False
    return _Priced(move, kl, precision * jnp.where(free, 0, kl))


def _priced_moves(transport: Transport, pitfalls: Pitfalls) -> list[list[_Priced]]:
    """For each of the pitfalls' arrays of comparisons, the moves that bring it about."""
    jointly = pitfalls.half_space is None
    return [[_priced(transport, move) for move in each.moved_by(transport, jointly)] for each in pitfalls.comparisons]


def _with_portions(moved: list[list[_Priced]]) -> list[tuple[_Priced, Array]]:
    """Each move with its cost. One lost in rounding says nothing, and an infinite one too much; the limit stands in."""

    def telling(priced: _Priced) -> Flag:
        cost, share = priced.cost.sum(), jnp.sum(priced.move.limit_share)
        return (cost > 0) & (cost < jnp.inf) & (share > jnp.finfo(cost.dtype).eps)

    usable = functools.reduce(jnp.logical_or, (functools.reduce(jnp.logical_and, map(telling, each)) for each in moved))
    return [(priced, jnp.where(usable, priced.cost, priced.move.limit_share)) for each in moved for priced in each]
