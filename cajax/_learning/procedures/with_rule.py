"""Procedures in which a sampling rule chooses the pulls."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from cajax._base.tracing import changed
from cajax._base.types import Counts, Index
from cajax._learning.procedures.base import Arms, Procedure, State
from cajax._learning.rules import Rule
from cajax._numerics.randomness import RULE, Dice
from cajax._numerics.select import one_hot, pad_axes, seldom, where_tree
from cajax._problem.problem import priced
from cajax._problem.view import Snapshot


class WithRule(Procedure):
    rule: Rule

    @property
    def rule_name(self) -> str:
        return self.rule.name

    def init(self) -> State:
        problem, rule_state = self.problem, jax.tree.map(jnp.asarray, self.rule.init(self.problem))
        if self.truth is not None:
            told = problem if problem.cost_variances is None else priced(problem, self.truth.costs)
            rule_state = where_tree(True, self.rule.start(told, self.truth.theta), rule_state)  # in those types
        return super().init()._replace(rule=rule_state, opening=self.rule.opening(problem))

    def informed(self, state: State, view: Snapshot) -> State:
        return state._replace(rule=self.rule.on_data(view, state.rule))

    def choose(self, state: State, view: Snapshot, dice: Dice, allowed: Arms | None = None) -> tuple[Index, PyTree]:
        """The rule's arm and its next state. In place of an arm that is not allowed, the one with the least spend."""
        arm, rule_state = self.rule.select(self._after_verdict(state, view), state.rule, dice.fork(RULE))
        if allowed is not None:
            least = jnp.where(allowed.any(), jnp.argmin(jnp.where(allowed, view.weights * view.costs, jnp.inf)), -1)
            arm = jnp.where((one_hot(arm, len(allowed)) & ~allowed).any(), least, arm)
        return jnp.asarray(arm, jnp.int32), rule_state

    def choose_block(self, state: State, view: Snapshot, dice: Dice, size: Index) -> tuple[Counts, PyTree]:
        return self.rule.select_block(self._after_verdict(state, view), state.rule, dice.fork(RULE), size)

    def ask(
        self, state: State, dice: Dice, pending: Counts, allowed: Arms | None = None, failures: Counts | None = None
    ) -> tuple[Index, State]:
        """The opening comes first, beginning with the arms that have had fewest `failures`."""
        asked, opening = state.tally.counts + pending, state.opening

        def ahead(_: Snapshot) -> Snapshot:
            filled = state if opening is None else seldom(~state.opened, self._with_stand_ins, state)
            view = self.look(filled, filled.tally.pulls, dice)
            return eqx.filter(view.expecting(asked - view.counts, view.luck), eqx.is_array)

        numbers, structure = eqx.partition(self.look(state, state.tally.pulls, dice), eqx.is_array)
        view = eqx.combine(seldom(pending.any() | ~state.opened, ahead, numbers), structure)
        arm, rule_state = self.choose(state, view, dice, allowed)
        if opening is None:
            return arm, state._replace(rule=rule_state)

        unasked = (asked == 0) & (True if allowed is None else allowed)
        turns = jnp.where(unasked, 0 if failures is None else failures, jnp.inf)[opening]
        opens = turns.min() < jnp.inf
        arm = jnp.where(opens, opening[jnp.argmin(turns)], arm).astype(jnp.int32)
        return arm, state._replace(rule=where_tree(~opens, rule_state, state.rule))

    def _after_verdict(self, state: State, view: Snapshot) -> Snapshot:
        """The stop's test may have moved its hurdles since the view was taken."""
        return changed(view, hurdles=self.hurdles(state))

    def _with_stand_ins(self, state: State) -> State:
        """Until its first result, an opening arm is allocated to as if it had had one, of average size."""
        model, tally = self.problem.model, state.tally
        missing = jnp.zeros(model.arms, bool).at[state.opening].set(True) & (tally.counts == 0)
        neutral = model.family.interior(jnp.clip(jnp.zeros(model.reward_shape), *model.family.means), jnp.ones(()))
        results = tally.weights.sum()
        average = jnp.where(results > 0, tally.sums.sum(0) / jnp.maximum(results, 1), model.statistics(neutral))
        sums = jnp.where(pad_axes(missing, average.ndim), average, 0)
        tally = tally.add(missing, sums).pay(missing * self._as_observed(tally).costs(state.belief.theta))
        return state._replace(tally=tally, belief=model.fit(tally))
