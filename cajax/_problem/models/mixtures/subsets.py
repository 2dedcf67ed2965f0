"""The mixture over the sets of means to bet on, which serves any convex pitfall. docs/proofs.md derives it.

Any set gives a valid test. Each mean in it has a price, so a short search drops those that add less than they cost.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from cajax._base.tracing import changed
from cajax._numerics.select import gather_back, pad_axes, positions, take, where_tree
from cajax._problem.families import Bernoulli, Gaussian, Poisson
from cajax._problem.models.mixtures import directed_log_odds
from cajax._problem.models.mixtures.tilts import kl_price, single_prices
from cajax._problem.pitfalls import Pitfalls
from cajax._types import Flag, Index, PerPitfall, Real, Scalar

if TYPE_CHECKING:
    from cajax._problem.models.shaped import Shaped
    from cajax._problem.view import Snapshot

Means = Bool[Array, "arms *objectives"]
Naming = Callable[[Pitfalls, Array], Scalar]  # minus the log prior of betting on each mean one way: 1, -1, or 0 for not
SINGLES = 0.2  # the prior's weight on sets of one mean, where any set may be needed
OWN = 0.4  # and in a large group, on just the item that is compared
MOST_TRIES = 32
LEAST_PRICE = 3.0  # about that of one more mean
NEGLIGIBLE = 1e-6  # of a rate


def subset_margins(view: Snapshot, averages: Array, kind: Pitfalls, log_odds: Scalar, naming: Naming) -> PerPitfall:
    """For an array of one kind, flat."""
    weights, rates = pad_axes(view.weights, averages.ndim - 1), changed(view, _shortlist=kind).rates
    cover = kind._cover(view.values, jnp.ravel(weights / view.problem.model.variances))
    pulled, fewest = jnp.broadcast_to(weights > 0, averages.shape), min(len(x.compared) for x in kind.comparisons)

    def evidence(position: Index, rate: Scalar) -> Scalar:
        bets_on = functools.partial(_bets, view, averages, cover.pick(position), naming)
        return _best_set(bets_on, pulled, fewest, (rate > 0) & (rate < jnp.inf))

    each = lax.map(lambda one: evidence(*one), (positions(len(rates)), rates))
    return jnp.where(rates == jnp.inf, jnp.inf, each - log_odds)


class _Bets(NamedTuple):
    """Those on a set of means. They count only if the hardest instance under that set alone has `moved` all of it."""

    evidence: Scalar  # a lower bound on the log of the martingale, at any truth in the pitfall
    gains: Array  # what each mean adds to that, before its price
    moved: Means


def _bets(view: Snapshot, averages: Array, pitfall: Pitfalls, naming: Naming, chosen: Means) -> _Bets:
    model, family = view.problem.model, view.problem.model.family
    pulls = jnp.broadcast_to(pad_axes(view.weights, averages.ndim - 1), averages.shape)
    # One pull's objectives may be correlated in any way, so they share the stake.
    stakes = chosen / jnp.maximum(chosen.sum(1, keepdims=True), 1) if averages.ndim > 1 else chosen * 1.0
    has_tilts = isinstance(family, Gaussian | Bernoulli | Poisson)
    aims = family.interior(averages, jnp.maximum(pulls, 1)) if has_tilts else averages  # an edge has no tilt
    hardest = model.project(model.belief(aims, pulls), stakes * pulls, pitfall)
    ways = jnp.where(chosen, jnp.sign(hardest.theta - aims), 0)
    gains = jnp.where(chosen, stakes * pulls * family.kl(averages, hardest.theta) / model.variances, 0)
    if has_tilts:
        prices = single_prices(family, averages, aims, hardest.theta, pulls, 1 / model.variances)
    else:
        prices = kl_price(gains.sum(), pulls)
    evidence = gains.sum() - jnp.where(chosen, stakes * prices, 0).sum() - naming(pitfall, ways)
    sound = (gains.sum() > NEGLIGIBLE) & ~jnp.isnan(evidence) & ~jnp.isnan(hardest.divergences).any()
    sound &= model.structured or pitfall.slack(aims) > 0  # from inside, an independent pair goes to the boundary
    return _Bets(jnp.where(sound, evidence, -jnp.inf), gains, ways != 0)


class _Search(NamedTuple):
    tries: Index
    best: _Bets
    trial: Means
    dropped: Means  # from the best set, to make the trial
    needed: Means  # those whose dropping did harm
    going: Flag


def _best_set(bets_on: Callable[[Means], _Bets], start: Means, fewest: int, wanted: Flag) -> Scalar:
    """It drops by turns many means that gain little, and the one that gains least, and keeps what helps."""

    def step(search: _Search) -> _Search:
        tries, best, trial, dropped, needed, _ = search
        new = bets_on(trial)
        counts = (new.moved == trial).all()
        better = ~dropped.any() | (new.evidence > best.evidence)
        best = where_tree(counts & better, new, best)
        needed |= dropped & counts & ~better & (dropped.sum() == 1)

        spare = best.moved & ~needed
        gains = jnp.where(spare, best.gains, jnp.inf)
        least = positions(gains.size).reshape(gains.shape) == jnp.argmin(gains)
        lesser = (dropped.sum() < 2) & (gains < jnp.minimum(best.gains.mean(where=spare), LEAST_PRICE))
        dropped = jnp.where(counts, spare & (least | lesser), dropped)
        going = (~counts | spare.any() & (best.moved.sum() > fewest)) & (tries < MOST_TRIES)
        return _Search(tries + 1, best, jnp.where(counts, best.moved & ~dropped, new.moved), dropped, needed, going)

    none = jnp.zeros_like(start)
    first = _Search(jnp.int32(0), _Bets(jnp.full((), -jnp.inf, float), none * 0.0, none), start, none, none, wanted)
    return lax.while_loop(lambda search: search.going, step, first).best.evidence


def any_set(pitfall: Pitfalls, ways: Array) -> Scalar:
    """A size, then any set of that size, then a way for each mean. Pairs are the likeliest."""
    sizes = np.arange(ways.size + 1)
    chances = np.where(sizes == 1, SINGLES, (1 - SINGLES) * _falling(np.maximum(sizes - 1, 1)))
    prices = _log_choices(ways.size) + sizes * math.log(2) - np.log(chances / chances[1:].sum())
    return take(prices, (ways != 0).sum())


def shaped_margins(model: Shaped, view: Snapshot, delta: Real) -> PerPitfall:
    """For a pair or a level, the event already says which groups are pushed, and which way."""

    def within_groups(pitfall: Pitfalls, ways: Array) -> Scalar:
        sizes, own = np.arange(model.group + 1), max(OWN - 1 / model.group, 0)
        chances = _falling(np.maximum(sizes, 1))
        prices = np.where(sizes, _log_choices(model.group) - np.log((1 - own) * chances / chances[1:].sum()), 0)
        own_price = -math.log(own + math.exp(-prices[1]))
        own_ways = gather_back(-jax.grad(pitfall.slack)(view.values), model.item_arms, model.arms)

        def side(way: int) -> Scalar:
            size = (ways == way).sum()
            return jnp.where((size == 1) & ((ways == way) & (own_ways == way)).any(), own_price, take(prices, size))

        return side(1) + side(-1)

    of_pairs, of_sets = directed_log_odds(view, delta)

    def margins(kind: Pitfalls) -> PerPitfall:
        test = (of_sets, any_set) if kind.half_space is None else (of_pairs, within_groups)
        return subset_margins(view, view.belief.geometry, kind, *test)

    return jnp.concatenate(list(map(margins, view.pitfalls.kinds)))


def _falling(sizes: np.ndarray) -> np.ndarray:
    """Chances for 1, 2, 3, ... that sum to 1."""
    return 4 / (sizes * (sizes + 1.0) * (sizes + 2))


def _log_choices(total: int) -> np.ndarray:
    """The log of the number of sets of each size, from 0."""
    steps = np.arange(1, total + 1)
    return np.r_[0, np.cumsum(np.log((total + 1 - steps) / steps))]
