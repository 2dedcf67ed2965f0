"""Screening where even a few exact rates are expensive: arms with features, and compound pitfalls."""

from typing import NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cajax._base.tracing import changed
from cajax._base.types import Flag, Index, PerPitfall, Record, Scalar
from cajax._learning.procedures import Procedure, State
from cajax._numerics.randomness import RULE, Dice
from cajax._numerics.select import least_of_each_hand, positions, ranks, set_at, take
from cajax._problem.models.base import Belief, Projection, Support, never_quite_zero
from cajax._problem.models.generalised import Generalised
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._simulation.screening.stretches import Stretches, have_passed, nominating, stretch
from cajax._simulation.steps import Move, Turn


class _Shortlist(NamedTuple):
    """Some pitfalls, and what is kept of their hardest instances. Those that were not projected have zeros."""

    chosen: Int[Array, " followed"]
    turns: Int[Array, " followed"]  # the order in which the rule wants them
    shifts: Float[Array, "followed arms *objectives"]  # from each mean there to its estimate
    shares: Float[Array, "followed arms"]  # the portions of one pull

    @classmethod
    def of(cls, procedure: Procedure, view: Snapshot, followed: int) -> "_Shortlist":
        priorities = nominating(procedure)._priorities(view)
        chosen = least_of_each_hand(priorities, followed)
        blanks = (jnp.zeros((followed, *like.shape), like.dtype) for like in (view.means, view.weights))
        return cls(chosen, ranks(-priorities[chosen]), *blanks)

    def row_for(self, turn: Index) -> Index:
        return jnp.argmax(self.turns == turn)

    def knowing(self, row: Index, view: Snapshot, projection: Projection) -> "_Shortlist":
        shifts = view.means - view.problem.model.means(projection.theta)
        shares = projection.portions * (1 / (never_quite_zero(view.weights) * view.costs))
        return self._replace(shifts=set_at(self.shifts, row, shifts), shares=set_at(self.shares, row, shares))


class _Rated(Snapshot):
    """A view whose rates are given."""

    given: PerPitfall = eqx.field(kw_only=True)
    shortlist: _Shortlist | None = eqx.field(default=None, kw_only=True)

    @property
    def rates(self) -> PerPitfall:
        return self.given


class _Followed(_Rated):
    """A view of the shortlist alone."""

    given_slacks: PerPitfall = eqx.field(kw_only=True)

    @property
    def slacks(self) -> PerPitfall:
        return self.given_slacks

    def _support_at(self, position: Index) -> Support:
        shares = cast(_Shortlist, self.shortlist).shares
        portions = take(shares, position) * never_quite_zero(self.weights)
        return np.arange(len(portions), dtype=np.int32), jnp.where(position < len(shares), portions, jnp.nan)


class Tangents(Stretches):
    """A stretch fits nothing and projects nothing. Each rate follows its tangent, which the look has found.

    To first order, a reward raises a rate by its log-likelihood ratio between the estimate and the hardest instance.
    The mean of that is the arm's KL, as in Lemma 1.
    """

    def __call__(self, turn: Turn) -> Move:
        procedure, view = turn.procedure, changed(turn.view, thresholds=turn.procedure.thresholds(turn.state))
        model, shortlist = procedure.problem.model, self._projected(procedure, view, turn.size)
        chosen, means = shortlist.chosen, view.means
        thresholds = None if view.thresholds is None else view.thresholds[chosen]
        start = jnp.where(shortlist.turns < turn.size, view.rates[chosen], jnp.inf)
        fields: Record = vars(view) | {"shortlist": shortlist, "given": start, "given_slacks": view.slacks[chosen]}
        followed = _Followed(**fields)

        def follow(state: State, rates: PerPitfall, dice: Dice) -> Snapshot:
            weights, luck = state.tally.weights, dice.fork(RULE).bits()
            return changed(followed, given=rates, thresholds=thresholds, weights=weights, pulls=dice.round, luck=luck)

        def tell(state: State, rates: PerPitfall, arm: Index, reward: Array, cost: Scalar) -> tuple[State, PerPitfall]:
            shifts = lax.dynamic_index_in_dim(shortlist.shifts, arm, 1, keepdims=False, allow_negative_indices=False)
            middles = take(means, arm) - shifts / 2
            ratios = shifts * (reward - middles) / (model.family.variance(middles) * take(model.variances, arm))
            gains = jnp.where(jnp.isfinite(ratios), ratios, 0).reshape(len(rates), -1).sum(1)
            return procedure.record(state, arm, reward, cost), jnp.maximum(rates + gains, 0)

        move = stretch(turn, follow, tell, start, have_passed(start, thresholds))
        return move._replace(state=move.state._replace(belief=self._refitted(view, move.state.tally)))

    def _projected(self, procedure: Procedure, view: Snapshot, size: Index) -> _Shortlist:
        """A stretch needs no more pitfalls than it has pulls."""

        def project(turn: Index, shortlist: _Shortlist) -> _Shortlist:
            row = shortlist.row_for(turn)
            return shortlist.knowing(row, view, view.project(view.pitfalls.pick(take(shortlist.chosen, row))))

        wanted = jnp.minimum(size, self.followed)
        return lax.fori_loop(jnp.int32(0), wanted, project, _Shortlist.of(procedure, view, self.followed))

    def _refitted(self, view: Snapshot, tally: Tally) -> Belief:
        return view.problem.model.fit(tally)


class _Search(NamedTuple):
    turn: Index
    rates: PerPitfall
    solved: Bool[Array, " pitfalls"]
    shortlist: _Shortlist


class LinkTangents(Tangents):
    """Under a link the fit and each pitfall take a solver, so even a look solves only the pitfalls that matter."""

    def look(self, procedure: Procedure, state: State, dice: Dice, size: Index) -> Snapshot:
        """Its least rate is exact, and each of the others is exact or a proven lower bound.

        It solves the shortlist, which quadratic approximations choose, and then whatever could still be the nearest.
        """
        view, model = super().look(procedure, state, dice, size), cast(Generalised, procedure.problem.model)
        guesses, bounds = model.rough_rates(view.belief, view.pitfalls)
        wanted = jnp.minimum(size, self.followed)

        def unfinished(search: _Search) -> Flag:
            exact, others = (jnp.where(side, search.rates, jnp.inf).min() for side in (search.solved, ~search.solved))
            return (search.turn < wanted) | (others < exact)

        def solve(search: _Search) -> _Search:
            turn, rates, solved, shortlist = search
            row, nearest = jnp.where(turn < wanted, shortlist.row_for(turn), -1), jnp.where(solved, jnp.inf, rates)
            position = jnp.where(turn < wanted, take(shortlist.chosen, row), jnp.argmin(nearest)).astype(jnp.int32)
            pitfall, real = view.pitfalls.pick(position), take(bounds, position) != jnp.inf
            distance, projection = model.solve(view.belief, view.weights, changed(pitfall, valid=real))
            rates = set_at(rates, position, jnp.where(real, pitfall.rates(distance, view.values), jnp.inf))
            return _Search(turn + 1, rates, set_at(solved, position, True), shortlist.knowing(row, view, projection))

        shortlist = _Shortlist.of(procedure, _Rated(**vars(view), given=guesses), self.followed)
        start = _Search(jnp.int32(0), bounds, positions(len(bounds)) < 0, shortlist)
        _, rates, _, shortlist = lax.while_loop(unfinished, solve, start)
        return _Rated(**vars(view), given=rates, shortlist=shortlist)

    def _projected(self, procedure: Procedure, view: Snapshot, size: Index) -> _Shortlist:
        return cast(_Shortlist, cast(_Rated, view).shortlist)

    def _refitted(self, view: Snapshot, tally: Tally) -> Belief:
        """From the last estimate, which is near."""
        return view.problem.model.observe(view.belief, tally, jnp.int32(-1), jnp.zeros(()))
