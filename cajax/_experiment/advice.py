"""What the learner makes of an experiment's totals: the next arms, and the evidence."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

from cajax._base.tracing import changed
from cajax._base.types import Answer, Counts, Index, Scalar
from cajax._compiler.host import on_host
from cajax._learning.strategy import Knowledge, Memory, Strategy, Verdict
from cajax._numerics.randomness import Dice
from cajax._numerics.select import one_hot, where_tree
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot

MOST_AT_ONCE = 1024
CLEAR = 2.5


class Situation(eqx.Module):
    """Where an experiment stands. The dice are those of the next trial."""

    strategy: Strategy
    tally: Tally
    pending: Counts
    cancelled: Counts
    room: Counts  # how many more trials each arm may have for now
    opening: Int[Array, " pulls"]
    memory: Memory
    dice: Dice

    @property
    def known(self) -> Knowledge:
        return self.strategy.fit(self.tally, self.memory)

    def look(self, known: Knowledge) -> Snapshot:
        """Ties are broken by the number of results alone, so that asking for trials never changes the answer."""
        luck = Dice(self.dice.key_data, self.tally.pulls).fork(1).bits()
        return self.strategy.look(known, known.tally.pulls, luck)


class Evidence(NamedTuple):
    """`memory` has taken in the results, and is to be kept only if they are new."""

    answer: Answer
    verdict: Verdict
    memory: Memory
    statistic: Scalar
    threshold: Scalar
    in_doubt: Bool[Array, " items"]


class _Batch(NamedTuple):
    arms: Int[Array, " most"]
    asked: Counts  # done or pending
    rule_state: PyTree


@on_host
def next_arms(situation: Situation, size: Index) -> tuple[Int[Array, " most"], PyTree]:
    """The next `size` arms at the start of a longer array, with -1 once none has room; and the rule's next state."""
    strategy, opening = situation.strategy, situation.opening
    view = situation.look(strategy.with_stand_ins(situation.known, opening))

    def add(i: Index, batch: _Batch) -> _Batch:
        dice = situation.dice.later(i)
        expected = _tidying(view.expecting(batch.asked - view.counts, dice.bits()))
        memory, allowed = situation.memory._replace(rule=batch.rule_state), batch.asked - start.asked < situation.room
        turns = jnp.where(batch.asked[opening] == 0, situation.cancelled[opening], jnp.inf)  # the least failed first
        arm, rule_state = strategy.next_arm(expected, memory, dice.fork(0), opening, turns, allowed)
        return _Batch(batch.arms.at[i].set(arm), batch.asked + one_hot(arm, len(batch.asked)), rule_state)

    start = _Batch(
        jnp.zeros(MOST_AT_ONCE, jnp.int32), situation.tally.counts + situation.pending, situation.memory.rule
    )
    batch = lax.fori_loop(jnp.int32(0), size, add, start)
    return batch.arms, batch.rule_state


def _tidying(view: Snapshot) -> Snapshot:
    """A rule brings all pitfalls to their hurdles together, so a run cut short would have ruled nothing out.

    Once a pitfall's gap is many times the error of the best measured one, its last few pulls come first.
    """
    if view.hurdles is None:
        return view
    radii = jnp.where(
        (view.rates > 0) & (view.rates < jnp.inf), view.slacks * jnp.sqrt(view.hurdles / view.rates), jnp.inf
    )
    overdue = (view.slacks > CLEAR * radii.min()) & (view.rates <= view.hurdles)
    return changed(view, hurdles=jnp.where(overdue, 2 * view.hurdles, view.hurdles))


@on_host
def weigh(situation: Situation, fresh: Array) -> Evidence:
    """Only results count here, and nothing is decided before the opening has them all.

    Unless the results are `fresh`, the rules have taken them in already.
    """
    strategy, view = situation.strategy, situation.look(situation.known)
    if (race := situation.memory.race) is not None:
        return Evidence(
            view.answer, *strategy.assess(view, situation.memory), jnp.zeros(()), jnp.full((), jnp.inf), race.needed
        )
    ready = (view.counts[situation.opening] > 0).all()
    undecided = Verdict(jnp.bool_(False), jnp.bool_(False)), situation.memory
    verdict, memory = where_tree(ready & fresh, strategy.assess(view, situation.memory), undecided)

    tested = strategy.tested(view, memory.rule)
    margins = strategy.stop.margins(tested, memory.stop)
    if strategy.stop.proven:  # a simulation may put a test off to save time, but here it has been made anyway
        verdict = verdict._replace(by_stop=ready & fresh & (margins > 0).all())
    means_in_doubt = tested.pitfalls.involved(~(margins > 0) & (tested.rates != jnp.inf), view.values.size)
    unknown = ~ready if strategy.problem.model.structured else view.counts == 0
    in_doubt = means_in_doubt.reshape(len(view.values), -1).any(1) | unknown
    weakest = jnp.argmin(jnp.where(jnp.isfinite(margins.min()), margins, tested.rates))
    statistic = jnp.where(ready, tested.rates[weakest], 0)
    threshold = jnp.where(ready, jnp.maximum(statistic - margins[weakest], 0), jnp.inf)
    return Evidence(strategy.answer(view, memory), verdict, memory, statistic, threshold, in_doubt)


@on_host
def choose_candidate(situation: Situation) -> Memory:
    return situation.strategy.choose_candidate(situation.known, situation.tally.pulls)
