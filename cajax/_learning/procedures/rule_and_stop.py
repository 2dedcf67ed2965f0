"""The usual procedure: a sampling rule chooses each pull, and a stopping rule tests the answer."""

from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from cajax._base.errors import InputError
from cajax._base.named import behaves_as, overridden
from cajax._base.types import Answer, Flag, Index, Luck, PerPitfall, Values
from cajax._learning.procedures.base import Evidence, State, Verdict
from cajax._learning.procedures.with_rule import WithRule
from cajax._learning.rules import PAN, Recommended
from cajax._learning.stops import Mixture
from cajax._learning.stops.base import NO_TRUTH
from cajax._numerics.select import pad_axes
from cajax._optimum.allocation import best_answer
from cajax._problem.families import FAMILIES
from cajax._problem.view import Snapshot, View

REVIEW_STEPS = 10, 300  # the least and the most, in the search for each candidate's optimal rate
REVIEW_TOLERANCE = 0.01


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

    def hurdles(self, state: State) -> PerPitfall | None:
        return self.stop.hurdles(state.stop)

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
        """It takes no more work than the rounds so far have."""
        problem = self._as_observed(state.tally)
        view = View(problem, state.belief, state.tally.weights, problem.answer(state.belief.theta))
        steps = jnp.clip(pulls // (4 * problem.arms), *REVIEW_STEPS)
        return state._replace(candidate=best_answer(view, REVIEW_TOLERANCE, steps)[0])

    @property
    def tests_seldom(self) -> bool:
        return behaves_as(self.rule, Recommended, PAN) and behaves_as(self.stop, Mixture)

    def test_is_due(self, state: State, view: Snapshot) -> Flag:
        return cast(Mixture, self.stop)._is_due(view, state.stop)

    def evidence(self, state: State, view: Snapshot) -> Evidence:
        """That against the pitfall which is furthest from being refuted."""
        model, tested, opened = self.problem.model, self._tested(view, state.rule), state.opened
        margins = self.stop.margins(tested, state.stop)
        if (hurdles := self.hurdles(state)) is not None:  # the stop may put its test off until these are passed
            margins = jnp.where((margins > 0).all(), tested.rates - hurdles, margins)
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
