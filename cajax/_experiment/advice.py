"""What the learner makes of an experiment's totals: the next arms, and the evidence."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from cajax._base.types import Answer, Counts, Flag, Index, PerPitfall, Scalar
from cajax._compiler.host import on_host
from cajax._learning.learner import Learner
from cajax._learning.rules.batched import Batched
from cajax._learning.stops import Stop
from cajax._numerics.randomness import Dice
from cajax._numerics.select import one_hot, pad_axes, where_tree
from cajax._problem.pitfalls import Cross, Together, parts_of
from cajax._problem.problem import Problem
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot

MOST_AT_ONCE = 1024


class Position(eqx.Module):
    """Where an experiment stands. The dice are those of the next trial."""

    problem: Problem
    tally: Tally
    pending: Counts
    cancelled: Counts
    opening: Int[Array, " pulls"]
    state: Any
    favourite: Any
    dice: Dice

    def learner(self, tally: Tally) -> Learner:
        return Learner.of(self.problem, tally, self.state, self.favourite)

    def look(self, tally: Tally) -> Snapshot:
        return self.learner(tally).look(self.problem, tally.counts.sum(dtype=jnp.int32), self.tie_dice)

    @property
    def tie_dice(self) -> Dice:
        """They change with the results alone, so that asking for trials never changes the answer."""
        return Dice(self.dice.words, self.tally.counts.sum(dtype=jnp.int32)).fork(1)


class Evidence(NamedTuple):
    answer: Answer
    decided: Flag
    statistic: Scalar
    threshold: Scalar
    in_doubt: Bool[Array, " items"]


@on_host
def next_arms(position: Position, rule: Batched, size: Index) -> tuple[Int[Array, " most"], Any]:
    """The next `size` arms, at the start of a longer array, and the rule's state after them."""
    problem, dice, opening = position.problem, position.dice, position.opening
    view = position.look(_with_stand_ins(position))
    counted = view.counts - position.tally.counts

    def add(i: Index, carry: tuple[Array, Counts, Any]) -> tuple[Array, Counts, Any]:
        arms, pending, state = carry
        unasked = (position.tally.counts + pending)[opening] == 0
        least_failed = jnp.argmin(jnp.where(unasked, position.cancelled[opening], jnp.inf))
        arm, after = rule.select_after(view, pending - counted, state, dice.later(i))
        arm = jnp.where(unasked.any(), opening[least_failed], arm).astype(jnp.int32)
        state = where_tree(~unasked.any(), after, state)
        return arms.at[i].set(arm), pending + one_hot(arm, problem.arms), state

    start = jnp.zeros(MOST_AT_ONCE, jnp.int32), position.pending, position.state
    arms, _, state = lax.fori_loop(jnp.int32(0), size, add, start)
    return arms, state


def _with_stand_ins(position: Position) -> Tally:
    """Until its first result, an opening arm is allocated to as if it were average."""
    model, tally = position.problem.model, position.tally
    missing = jnp.zeros(model.arms, bool).at[position.opening].set(True) & (tally.counts == 0)
    low, high = model.family.means
    neutral = model.family.interior(jnp.clip(jnp.zeros(model.variances.shape[1:]), low, high), jnp.ones(()))
    results = tally.weights.sum()
    average = jnp.where(results > 0, tally.sums.sum(0) / jnp.maximum(results, 1), model.statistics(neutral))
    return tally.add(missing, jnp.where(pad_axes(missing, average.ndim), average, 0))


@on_host
def weigh(position: Position, stop: Stop) -> Evidence:
    """Only results count here, and nothing is decided before the opening has them all."""
    problem, view = position.problem, position.look(position.tally)
    ready = (view.counts[position.opening] > 0).all()
    threshold = stop.threshold(view, jnp.maximum(view.weights.sum(), 1))
    rates = jnp.where(ready, view.rates, jnp.where(view.slacks < jnp.inf, 0, jnp.inf))
    answer = position.learner(position.tally).answer(problem, position.tie_dice)
    in_doubt = _named_by(view, ~(rates > threshold) & (rates != jnp.inf)) | ~ready
    return Evidence(answer, rates.min() > threshold, rates.min(), threshold, in_doubt)


@on_host
def review(position: Position) -> Answer:
    pulls = position.tally.counts.sum(dtype=jnp.int32)
    return position.learner(position.tally).review(position.problem, pulls).favourite  # type: ignore[return-value]


def _named_by(view: Snapshot, chosen: PerPitfall) -> Bool[Array, " items"]:
    """The items that any of the chosen pitfalls is about."""
    named, start = jnp.zeros(view.values.size, bool), 0
    for kind in view.pitfalls.kinds:
        parts: Any = parts_of(kind)
        own = chosen[start : (start := start + math.prod(kind.shape))].reshape(kind.shape)
        own = pad_axes(own, 2) & parts.valid if isinstance(kind, Together) else own
        for means in [parts.arm] if isinstance(parts, Cross) else [parts.leader, parts.challenger]:
            where, whether = jnp.broadcast_arrays(means, own)
            named = named.at[where].max(whether)
    return named.reshape(len(view.values), -1).any(1)
