"""The steps of a round. `Learner`, the simulator and `Experiment` each put these same steps in their own loop."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from cajax._base.errors import InputError
from cajax._base.named import behaves_as, overridden
from cajax._base.tracing import changed
from cajax._base.types import Answer, Counts, Flag, Index, Luck, PerArm, Scalar, Sums, Values
from cajax._learning.races import Race, RaceState, race_for
from cajax._learning.rules import Recommended, Rule
from cajax._learning.rules.base import check_pairing
from cajax._learning.stops import FixedBudget, Mixture, Stop
from cajax._learning.stops.base import DEFAULT_DELTA, NO_TRUTH
from cajax._numerics.randomness import Dice
from cajax._numerics.select import one_hot, pad_axes, positions, where_tree
from cajax._optimum.allocation import best_answer
from cajax._problem.costs import observed_prices
from cajax._problem.families import FAMILIES
from cajax._problem.instance import Truth
from cajax._problem.models.base import Belief
from cajax._problem.problem import Problem, as_observed, priced, unnamed
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot, View

Allowed = Bool[Array, " arms"] | None
CANDIDATE_STEPS = 10, 300  # the least and the most, in the search for each candidate's optimal rate
CANDIDATE_TOLERANCE = 0.01


class Memory(NamedTuple):
    """What a learner remembers, beyond the data.

    Where several answers may be right, `candidate` is the one last found cheapest to certify; otherwise None.
    Only a pool of questions has a `race`, which then decides in place of the stopping rule's own test.
    """

    rule: PyTree
    stop: PyTree
    candidate: Answer | None
    race: RaceState | None = None


class Knowledge(NamedTuple):
    """The data, the belief that they give, and the memory."""

    tally: Tally
    belief: Belief
    memory: Memory


class Verdict(NamedTuple):
    by_stop: Flag
    by_rule: Flag

    @property
    def ends(self) -> Flag:
        return self.by_stop | self.by_rule


def with_defaults(rule: Rule | None, stop: Stop | None, delta: float = DEFAULT_DELTA) -> tuple[Rule, Stop]:
    """The default stop is at `delta`, and the default rule at the stop's."""
    stop = Mixture(delta) if stop is None else stop
    if not isinstance(stop, Stop):
        raise InputError(f"stop must be a stopping rule such as cajax.GLR(0.01), got {stop!r:.60}")
    return Recommended(delta if stop.error_level is None else stop.error_level) if rule is None else rule, stop


def _race(problem: Problem, stop: Stop, blocks: bool) -> Race:
    if not behaves_as(stop, Mixture, FixedBudget):
        raise InputError(
            f"a pool of questions is drawn without replacement, so its stop is mixture or none, not {stop.name}"
        )
    if blocks:
        raise InputError("a pool of questions is asked one pull at a time, so it cannot work in blocks")
    return race_for(problem, DEFAULT_DELTA if stop.error_level is None else stop.error_level)


class Strategy(eqx.Module):
    """A problem, with how to sample and when to stop. Only oracles are shown the `truth`, where there is one."""

    problem: Problem
    rule: Rule
    stop: Stop
    truth: Truth | None
    race: Race | None

    @property
    def follows_race(self) -> bool:
        """In a pool, the default rule asks for what the race waits for. Any other rule chooses as it would."""
        return self.race is not None and behaves_as(self.rule, Recommended)

    @property
    def proven(self) -> bool:
        """A built-in family's closed forms and bounds say nothing about a subclass that has another law."""
        family = self.problem.model.family
        changes_law = overridden(family) & {"kl", "variance", "potential", "deviation_bound"}
        return self.stop.proven and not (changes_law and isinstance(family, tuple(FAMILIES.values())))

    @classmethod
    def checked(cls, problem: Problem, rule: Rule, stop: Stop, truth: Truth | None, blocks: bool = False) -> "Strategy":
        problem = unnamed(stop.prepare(problem))
        check_pairing(rule, problem, blocks)
        if truth is None and (rule.defines("start") or stop.needs_truth):
            raise InputError(f"{stop.name if stop.needs_truth else rule.name} needs the truth: simulations only")
        if problem.cost_variances is not None:  # the learner is not told the prices
            problem = priced(problem, np.ones(problem.arms))
        return cls(problem, rule, stop, truth, None if problem.questions is None else _race(problem, stop, blocks))

    # Learning

    def no_data(self) -> Tally:
        blank = self.problem.model.no_data()
        if self.race is not None:  # each question has a cost of its own
            return changed(blank, paid=blank.weights, scores=jnp.zeros((self.race.arms, self.race.questions)))
        return blank if self.problem.cost_variances is None else changed(blank, paid=blank.weights)

    def first_memory(self) -> Memory:
        problem = self.problem
        rule_state = jax.tree.map(jnp.asarray, self.rule.init(problem))
        if self.truth is not None:
            told = problem if problem.cost_variances is None else priced(problem, self.truth.costs)
            rule_state = where_tree(True, self.rule.start(told, self.truth.theta), rule_state)  # in those types
        if self.race is not None:
            return Memory(rule_state, None, None, self.race.init())
        return Memory(rule_state, jax.tree.map(jnp.asarray, self.stop.init(problem)), self._no_candidate())

    def fit(self, tally: Tally, memory: Memory) -> Knowledge:
        """Fit afresh, which also clears the rounding error of running updates."""
        return Knowledge(tally.settle(), self.problem.model.fit(tally), self._raced(tally, memory))

    def observe(self, known: Knowledge, arm: Index, reward: Scalar, cost: Scalar) -> Knowledge:
        """The knowledge after one pull. Arm -1 is no pull."""
        model = self.problem.model
        tally = known.tally.add_one(arm, jnp.asarray(model.statistics(reward))).pay(cost * one_hot(arm, model.arms))
        return Knowledge(tally, model.observe(known.belief, tally, arm, reward), self._raced(tally, known.memory))

    def observe_block(self, known: Knowledge, counts: Counts, sums: Sums, costs: PerArm) -> Knowledge:
        return self.fit(known.tally.add(counts, sums).pay(costs), known.memory)

    def observe_each(self, known: Knowledge, pulled: Bool[Array, " arms"], rewards: PerArm, costs: PerArm) -> Knowledge:
        """The knowledge after one pull of each of some arms, in a pool."""
        arms, tally = jnp.where(pulled, positions(len(pulled)), -1), known.tally
        known = known._replace(tally=tally.with_scores(arms, rewards))
        return self.observe_block(known, pulled, jnp.where(pulled, rewards, 0), costs)

    def choose_candidate(self, known: Knowledge, pulls: Index) -> Memory:
        """Choose again which right answer to defend, with no more effort than the rounds so far have taken."""
        problem = self._as_observed(known.tally)
        view = View(problem, known.belief, known.tally.weights, problem.answer(known.belief.theta))
        steps = jnp.clip(pulls // (4 * self.problem.arms), *CANDIDATE_STEPS)
        return known.memory._replace(candidate=best_answer(view, CANDIDATE_TOLERANCE, steps)[0])

    # Deciding

    def look(self, known: Knowledge, pulls: Index, luck: Luck) -> Snapshot:
        """What the sampling and stopping rules are asked about."""
        answer = self._defended(known.memory, self.problem.model.values(known.belief.theta), luck)
        problem, hurdles = self._as_observed(known.tally), None if self.race else self.stop.hurdles(known.memory.stop)
        tally = changed(known.tally, paid=None, scores=None)  # a rule may keep it beside `Model.no_data`
        return Snapshot(problem, known.belief, tally.weights, answer, tally, pulls, luck, hurdles)

    def assess(self, view: Snapshot, memory: Memory, running: Flag | bool = True) -> tuple[Verdict, Memory]:
        """Show new data to both rules. The stopping rule tests the answer that the sampling rule gives."""
        rule_state = self.rule.on_data(view, memory.rule)
        if memory.race is not None:
            over = ~memory.race.needed.any()
            return Verdict(over & self.stop.proven, over), memory._replace(rule=rule_state)
        tested = self.tested(view, rule_state)
        if self.stop.defines("decide"):
            reached, stop_state = self.stop.decide(tested, memory.stop)
        else:
            truth = NO_TRUTH if self.truth is None else self.truth
            reached, stop_state = self.stop.reached(tested, truth, running), memory.stop
        verdict = Verdict(jnp.asarray(reached, bool), jnp.asarray(self.rule.is_finished(view, rule_state), bool))
        return verdict, memory._replace(rule=rule_state, stop=stop_state)

    def tested(self, view: Snapshot, rule_state: PyTree) -> Snapshot:
        """The view that defends what the sampling rule recommends."""
        answer = jnp.asarray(self.rule.recommend(view, rule_state), view.answer.dtype)
        if answer.shape != view.answer.shape:
            shapes = f"the shape {answer.shape}, and the query's answers {view.answer.shape}"
            raise InputError(f"what rule {self.rule.name} recommends has {shapes}")
        return view.defending(answer)

    def answer(self, view: Snapshot, memory: Memory) -> Answer:
        """The sampling rule's own, or else the estimate's. An arm of which nothing is known does not win by default."""
        if memory.race is not None:
            return view.answer
        values = view.values
        estimated = pad_axes(self.problem.model.estimated(view.counts), values.ndim - 1)
        answer = self._defended(memory, jnp.where(estimated, values, self.problem.query.unpulled), view.luck)
        return self.tested(view.defending(answer), memory.rule).answer

    # Choosing while results are outstanding

    def with_stand_ins(self, known: Knowledge, opening: Int[Array, " pulls"]) -> Knowledge:
        """Until its first result, an opening arm is allocated to as if it had had one, of average size."""
        model, tally = self.problem.model, known.tally
        missing = jnp.zeros(model.arms, bool).at[opening].set(True) & (tally.counts == 0)
        neutral = model.family.interior(jnp.clip(jnp.zeros(model.reward_shape), *model.family.means), jnp.ones(()))
        results = tally.weights.sum()
        average = jnp.where(results > 0, tally.sums.sum(0) / jnp.maximum(results, 1), model.statistics(neutral))
        sums = jnp.where(pad_axes(missing, average.ndim), average, 0)
        return self.observe_block(known, missing, sums, missing * self._as_observed(tally).costs(known.belief.theta))

    def next_arm(
        self,
        view: Snapshot,
        memory: Memory,
        dice: Dice,
        opening: Int[Array, " pulls"],
        turns: Array,
        allowed: Allowed = None,
    ) -> tuple[Index, PyTree]:
        """The opening arm with the least of `turns`, which is infinite once it is asked for; and then as `select`."""
        turns = turns if allowed is None else jnp.where(allowed[opening], turns, jnp.inf)
        opening_left = (turns < jnp.inf).any()
        arm, after = self.select(view, memory, dice, allowed)
        arm = jnp.where(opening_left, opening[jnp.argmin(turns)], arm).astype(jnp.int32)
        return arm, where_tree(~opening_left, after, memory.rule)

    def select(self, view: Snapshot, memory: Memory, dice: Dice, allowed: Allowed = None) -> tuple[Index, PyTree]:
        """The rule's arm and its next state. In place of one that is not `allowed`, the one with the least spend.

        By default all are allowed that have a question left. If none is, the arm is -1.
        """
        if self.race is not None and memory.race is not None:
            allowed = view.weights < self.race.questions if allowed is None else allowed
            if self.follows_race:
                return self.race.next_arm(memory.race, view.weights, view.costs, allowed), memory.rule
        arm, rule_state = self.rule.select(view, memory.rule, dice)
        if allowed is not None:
            least = jnp.where(allowed.any(), jnp.argmin(jnp.where(allowed, view.weights * view.costs, jnp.inf)), -1)
            arm = jnp.where((one_hot(arm, len(allowed)) & ~allowed).any(), least, arm)
        return arm, rule_state

    def _raced(self, tally: Tally, memory: Memory) -> Memory:
        if self.race is None or memory.race is None or tally.scores is None:
            return memory
        return memory._replace(race=self.race.advance(memory.race, tally.scores, tally.counts))

    def _as_observed(self, tally: Tally) -> Problem:
        if tally.paid is None:
            return self.problem
        return as_observed(self.problem, observed_prices(tally.paid, tally.weights))

    def _defended(self, memory: Memory, values: Values, luck: Luck) -> Answer:
        if self.race is not None and memory.race is not None:
            return self.race.answer(memory.race)
        answer = self.problem.query.answer(values, luck)
        if memory.candidate is None:
            return answer
        return jnp.where(self.problem.query.is_right(memory.candidate, values), memory.candidate, answer)

    def _no_candidate(self) -> Answer | None:
        """An answer that is never right: index -1, or the empty set."""
        query, values = self.problem.query, jnp.zeros(self.problem.model.values_shape)
        if not query.count_candidates(values):
            return None
        answer = jax.eval_shape(lambda: query.answer(values, None))
        return jnp.full(answer.shape, False if answer.dtype == bool else -1, answer.dtype)
