"""On a large problem, a replicate looks at every pitfall only now and then, and follows a few in between.

The stopping rule is asked at each full look, and never on a shortlist.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from cajax._base.parts import behaves_as
from cajax._base.tracing import changed
from cajax._learning.procedures import Procedure, State
from cajax._learning.procedures.rule_and_stop import RuleAndStop, WithRule
from cajax._learning.rules import PAN, Recommended
from cajax._learning.rules.pan import Nominating
from cajax._learning.stops import GLR, FixedBudget, GLRHeuristic, Mixture
from cajax._numerics.randomness import RULE, Dice
from cajax._numerics.select import either, least_of_each_hand, positions, ranks, set_at, take
from cajax._problem.models.base import Belief, Projection, Support, never_quite_zero
from cajax._problem.models.generalised import Generalised
from cajax._problem.models.independent import Independent
from cajax._problem.models.linear import Linear
from cajax._problem.pitfalls import Comparison
from cajax._problem.queries import Pareto
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._simulation.steps import Move, Turn, one_by_one
from cajax._types import Flag, Index, PerPitfall, Record, Scalar

LONGEST = 1024  # pulls in a stretch
MANY_ARMS = 48  # with fewer independent arms, screening does not pay
FOLLOWED = 8  # pitfalls, by their tangents. Few ever hold up a run at once
MOST_FEATURES = 24  # with more, fitting a linear model afresh at each look costs more than the stretch saves


class Stretches(eqx.Module):
    """A move whose pulls defend one answer against a shortlist, whose rates stay exact.

    To find the shortlist in one pass, the pitfalls are dealt into as many hands as are `followed`, and the rule's first
    choice is taken from each hand. A stretch ends early when the last of them passes its threshold.

    Attributes:
        patience: the pulls so far for each one in a stretch.
        crowd: how many pitfalls may all need pulls at once. A stretch has only the shortlist's share of those.
    """

    followed: int = eqx.field(static=True)
    patience: int = eqx.field(static=True)
    crowd: int = eqx.field(static=True)

    def size(self, pulls: Index, chunk_end: Index) -> Index:
        most = jnp.clip(pulls // (self.patience * self.crowd // self.followed), self.followed, LONGEST)
        return jnp.minimum(jnp.minimum(pulls // self.patience + 1, most), chunk_end - pulls)

    def look(self, procedure: Procedure, state: State, dice: Dice, size: Index) -> Snapshot:
        return procedure.look(state, dice.round, dice)

    def __call__(self, turn: Turn) -> Move:
        procedure, view = turn.procedure, changed(turn.view, thresholds=turn.procedure.thresholds(turn.state))
        chosen = least_of_each_hand(nominating(procedure)._priorities(view), self.followed)
        shortlist = cast(Comparison, view.pitfalls).among(chosen)
        thresholds = None if view.thresholds is None else view.thresholds[chosen]

        def follow(state: State, _: None, dice: Dice) -> Snapshot:
            later = procedure.look(state, dice.round, dice)
            return changed(later, answer=view.answer, thresholds=thresholds, _shortlist=shortlist)

        def tell(state: State, _: None, arm: Index, reward: Array, cost: Scalar) -> tuple[State, None]:
            return procedure.tell(state, arm, reward, cost), None

        return stretch(turn, follow, tell, None, have_passed(view.rates[chosen], thresholds))


def have_passed(rates: PerPitfall, thresholds: PerPitfall | None) -> Flag:
    return jnp.bool_(False) if thresholds is None else (rates.astype(thresholds.dtype) > thresholds).all()


def stretch(
    turn: Turn,
    follow: Callable[[State, PyTree, Dice], Snapshot],
    tell: Callable[[State, PyTree, Index, Array, Scalar], tuple[State, PyTree]],
    notes: PyTree,
    passed_at_start: Flag,
) -> Move:
    """A turn's pulls, each chosen on the view that `follow` gives. It may read `notes`, which `tell` keeps up."""
    rule = nominating(turn.procedure)

    def forced_at(view: Snapshot, dice: Dice) -> Index:
        return either(*rule._forced(view, dice.fork(RULE)), jnp.int32(-1))

    # Reading every arm is slow. So only the pulls that begin a stretch are forced; on independent arms, only the first.
    is_slow = rule._forcing_reads_every_arm
    first = forced_at(turn.view, turn.dice) if is_slow and not turn.procedure.problem.model.structured else None
    pick: Callable = jnp.where if is_slow else either  # a branch pays only where whole sweeps are forced

    def choose(i: Index, state: State, kept: tuple[PyTree, Flag], dice: Dice) -> tuple[Index, Flag, PyTree]:
        (notes, is_forcing), short = kept, follow(state, kept[0], dice)
        is_wanted = (i == 0) | passed_at_start | ~have_passed(short.rates, short.thresholds)
        forced = either(is_forcing, forced_at(short, dice) if first is None else first, jnp.int32(-1))
        arm = pick(forced >= 0, forced, rule._nominated(short, dice.fork(RULE))).astype(jnp.int32)
        return arm, is_wanted, (notes, (first is None) & ((forced >= 0) | (not is_slow)))

    def told(state: State, kept: tuple[PyTree, Flag], arm: Index, reward: Array, cost: Scalar) -> tuple[State, PyTree]:
        state, notes = tell(state, kept[0], arm, reward, cost)
        return state, (notes, kept[1])

    return one_by_one(turn, choose, told, (notes, jnp.bool_(True)))


def nominating(procedure: Procedure) -> Nominating:
    return cast(Nominating, cast(WithRule, procedure).rule)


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
    """For arms with features and for compound pitfalls, where even a few exact rates are expensive.

    A stretch fits nothing and projects nothing. Each rate follows its tangent, which the look has found.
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


def screening_for(procedure: Procedure) -> Stretches | None:
    """None if every round is to look at every pitfall. Other rules may need them all, and other stops every round."""
    stop, problem = procedure.stop, procedure.problem
    if not (
        isinstance(procedure, RuleAndStop)
        and behaves_as(procedure.rule, Recommended, PAN)
        and behaves_as(stop, Mixture, GLR, GLRHeuristic, FixedBudget)
    ):
        return None
    model, pitfalls = problem.model, problem.some_pitfalls()
    count, simple = math.prod(pitfalls.shape), isinstance(pitfalls, Comparison)
    # A stop asked only between stretches costs about the root of their length, unless they end at its thresholds.
    patience = 32 if stop.defines("thresholds") else 128
    if behaves_as(model, Independent) and simple and model.arms >= MANY_ARMS:
        # One pull may be all that a pitfall needs, so it follows one for each. That balances the two kinds of work.
        return Stretches(min(round(1.5 * count**0.5), model.arms // 4), patience, model.arms)
    if count < 2 * FOLLOWED:
        return None
    if behaves_as(model, Generalised) and simple:
        return LinkTangents(FOLLOWED, 128 if stop.ends_at_cap else 512, FOLLOWED)
    if behaves_as(model, Linear) and simple and model.rank <= MOST_FEATURES:
        return Tangents(FOLLOWED, max(patience, 48), FOLLOWED)  # which arms to pull changes sooner than the rates do
    if type(model) is Independent and behaves_as(problem.query, Pareto):
        return Tangents(FOLLOWED, patience, max(model.arms, FOLLOWED))
    return None
