"""The usual procedure: a sampling rule chooses each pull, and a stopping rule tests the answer."""

from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from cajax._base.parts import behaves_as, overridden
from cajax._base.tracing import changed
from cajax._errors import InputError
from cajax._learning.procedures.base import Arms, Evidence, Procedure, State, Verdict
from cajax._learning.rules import PAN, Recommended, Rule
from cajax._learning.stops import NO_TRUTH, Mixture
from cajax._numerics.randomness import RULE, Dice
from cajax._numerics.select import one_hot, pad_axes, seldom, where_tree
from cajax._optimum.allocation import best_answer
from cajax._problem.families import FAMILIES
from cajax._problem.problem import priced
from cajax._problem.view import Snapshot, View
from cajax._types import Answer, Counts, Flag, Index, Luck, PerPitfall, Values

REVIEW_STEPS = 10, 300  # the least and the most, in the search for each candidate's optimal rate
REVIEW_TOLERANCE = 0.01


class WithRule(Procedure):
    """A sampling rule chooses the pulls."""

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
        chosen = self.rule.select(self._after_verdict(state, view), state.rule, dice.fork(RULE))
        if not isinstance(chosen, tuple | list) or len(chosen) != 2:
            raise InputError(f"select of rule {self.rule.name} must return the arm and the next state")
        arm, rule_state = chosen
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
        """The stop's test may have moved its thresholds since the view was taken."""
        return changed(view, thresholds=self.thresholds(state))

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


class RuleAndStop(WithRule):
    @property
    def proven(self) -> bool:
        """A built-in family's closed forms and bounds say nothing about a subclass that has another law."""
        family = self.problem.model.family
        changes_law = overridden(family) & {"kl", "variance", "potential", "deviation_bound"}
        return self.stop.proven and not (changes_law and isinstance(family, tuple(FAMILIES.values())))

    def init(self) -> State:
        stop_state = jax.tree.map(jnp.asarray, self.stop.init(self.problem))
        return super().init()._replace(stop=stop_state, candidate=self._no_candidate())

    def thresholds(self, state: State) -> PerPitfall | None:
        return self.stop.thresholds(state.stop)

    def verdict(self, state: State, view: Snapshot, running: Flag | bool = True) -> tuple[Verdict, State]:
        rule_state = self.rule.on_data(view, state.rule)
        truth = NO_TRUTH if self.truth is None else self.truth
        reached, stop_state = self.stop._verdict(self._tested(view, rule_state), state.stop, truth, running)
        verdict = Verdict(jnp.asarray(reached, bool), jnp.asarray(self.rule.is_finished(view, rule_state), bool))
        return verdict, state._replace(rule=rule_state, stop=stop_state)

    def answer(self, state: State, view: Snapshot) -> Answer:
        """The sampling rule's own, or else the estimate's. An arm of which nothing is known does not win by default."""
        estimated = pad_axes(self.problem.model.estimated(view.counts), view.values.ndim - 1)
        values = jnp.where(estimated, view.values, self.problem.query.unpulled)
        return self._tested(view.defending(self._right_at(values, state, view.luck)), state.rule).answer

    def defended(self, state: State, luck: Luck) -> Answer:
        return self._right_at(self.problem.model.values(state.belief.theta), state, luck)

    def review(self, state: State, pulls: Index) -> State:
        """Choose the `candidate` again, when `review_due`. It takes no more work than the rounds so far have."""
        problem = self._as_observed(state.tally)
        view = View(problem, state.belief, state.tally.weights, problem.answer(state.belief.theta))
        steps = jnp.clip(pulls // (4 * problem.arms), *REVIEW_STEPS)
        return state._replace(candidate=best_answer(view, REVIEW_TOLERANCE, steps)[0])

    @property
    def tests_seldom(self) -> bool:
        """Whether its slow test is made only when `test_is_due`, and it gains little from sharing a count of pulls."""
        return behaves_as(self.rule, Recommended, PAN) and behaves_as(self.stop, Mixture)

    def test_is_due(self, state: State, view: Snapshot) -> Flag:
        return cast(Mixture, self.stop)._is_due(view, state.stop)

    def evidence(self, state: State, view: Snapshot) -> Evidence:
        """That against the pitfall which is furthest from being refuted."""
        model, tested, opened = self.problem.model, self._tested(view, state.rule), state.opened
        margins = self.stop.margins(tested, state.stop)
        if (thresholds := self.thresholds(state)) is not None:  # the stop may put its test off until these are passed
            margins = jnp.where((margins > 0).all(), tested.rates - thresholds, margins)
        means_in_doubt = tested.pitfalls.involved(~(margins > 0) & (tested.rates != jnp.inf), view.values.size)
        unknown = ~opened if model.structured else view.counts == 0
        weakest = jnp.argmin(jnp.where(jnp.isfinite(margins.min()), margins, tested.rates))
        statistic = jnp.where(opened, tested.rates[weakest], 0)
        return Evidence(
            statistic,
            threshold=jnp.where(opened, jnp.maximum(statistic - margins[weakest], 0), jnp.inf),
            in_doubt=means_in_doubt.reshape(len(view.values), -1).any(1) | unknown,
            intervals=model.mean_intervals(view.tally, jnp.log(model.variances.size / self.delta)),
        )

    def _tested(self, view: Snapshot, rule_state: PyTree) -> Snapshot:
        """The view that defends what the sampling rule recommends."""
        answer = jnp.asarray(self.rule.recommend(view, rule_state), view.answer.dtype)
        if answer.shape != view.answer.shape:
            shapes = f"the shape {answer.shape}, and the query's answers {view.answer.shape}"
            raise InputError(f"what rule {self.rule.name} recommends has {shapes}")
        return view.defending(answer)

    def _right_at(self, values: Values, state: State, luck: Luck) -> Answer:
        """An answer that is right at these values: the candidate, if that is."""
        answer = self.problem.query.answer(values, luck)
        if state.candidate is None:
            return answer
        return jnp.where(self.problem.query.is_right(state.candidate, values), state.candidate, answer)

    def _no_candidate(self) -> Answer | None:
        """An answer that is never right: index -1, or the empty set. None if only one answer can be right."""
        query, values = self.problem.query, jnp.zeros(self.problem.model.values_shape)
        if not query.count_candidates(values):
            return None
        answer = jax.eval_shape(lambda: query.answer(values, None))
        return jnp.full(answer.shape, False if answer.dtype == bool else -1, answer.dtype)
