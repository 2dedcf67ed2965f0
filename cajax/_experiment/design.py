"""An experiment's design, and what the learner does with its books."""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple, Self, cast

import numpy as np
from jaxtyping import Array

from cajax._base.checks import integer, number
from cajax._base.errors import InputError
from cajax._base.tracing import changed
from cajax._base.types import Record
from cajax._experiment import advice, backoff
from cajax._experiment.ledger import Row, Totals, money
from cajax._experiment.lineup import Lineup, as_lists, stored
from cajax._experiment.scorebook import Scorebook
from cajax._files.former import in_present_names
from cajax._files.parts import configure, table_of
from cajax._files.problems import parse_problem, problem_table
from cajax._learning.rules import RULES, Rule
from cajax._learning.stops import STOPS, Stop
from cajax._numerics.randomness import Dice, replicate_keys
from cajax._problem.problem import Problem, as_observed
from cajax._problem.queries import named
from cajax._problem.ranges import scores_to_unit
from cajax._problem.tally import Tally


class Books(NamedTuple):
    """Where an experiment stands, within one transaction. `memory` also holds any new budget, and the retired arms."""

    totals: list[Totals]
    memory: Record
    scorebook: Scorebook | None

    @property
    def trials(self) -> int:
        return sum(arm.trials for arm in self.totals)

    @property
    def results(self) -> int:
        return sum(arm.done for arm in self.totals)

    @property
    def committed(self) -> Fraction:
        """All that is spent or reserved. Whole numbers add much faster than fractions do."""
        parts = [part for arm in self.totals for part in (arm.reserved, arm.paid, arm.wasted) if part]
        unit = math.lcm(*(part.denominator for part in parts))
        return Fraction(sum(part.numerator * (unit // part.denominator) for part in parts), unit)


class Design:
    """Its methods read or change the books that they are given, and touch no file."""

    def __init__(self, problem: Problem, rule: Rule, stop: Stop, budget: float, seed: int) -> None:
        if problem.prices is None:
            raise InputError("costs must be numbers here, not a function; tell each trial's actual cost instead")
        self.problem, self.prices, self.rule, self.stop = problem, np.asarray(problem.prices), rule, stop
        self._budget, self.seed = number("budget", budget, 0), integer("seed", seed, 0, 2**64 - 1)
        self._key_data = cast(Array, replicate_keys(self.seed, np.zeros(1))[:, 0])
        self._everyone = Lineup(problem, rule, stop, retired=())
        self._lineups: dict[tuple[int, ...], Lineup] = {(): self._everyone}
        self._statistics = self._everyone.strategy.problem.model.statistics  # Equinox is slow to bind a method

    @classmethod
    def from_definition(cls, definition: Record) -> Self:
        rule = configure("rule", RULES, in_present_names(definition["rule"]))
        stop = configure("stop", STOPS, definition["stop"])
        return cls(parse_problem(definition["problem"]), rule, stop, definition["budget"], definition["seed"])

    def definition(self) -> Record:
        """The design as JSON data."""
        parts = {"problem": problem_table(self.problem), "rule": table_of(self.rule, RULES)}
        parts["stop"] = table_of(self.stop, STOPS)
        return json.loads(json.dumps(parts | {"budget": self._budget, "seed": self.seed}))

    def blank_books(self) -> Books:
        zero, memory = Fraction(0), stored(self._everyone.first_memory) | {"decision": None}
        sums = (zero,) * self._everyone.no_data.sums[0].size
        return Books([Totals(0, 0, 0, zero, zero, zero, sums) for _ in self.prices], memory, self.blank_scorebook())

    def blank_scorebook(self) -> Scorebook | None:
        return None if self.problem.questions is None else Scorebook(self.problem, self.seed)

    def budget(self, books: Books) -> Fraction:
        return money(books.memory.get("budget", self._budget))

    def lineup(self, books: Books) -> Lineup:
        if (retired := tuple(books.memory.get("retired", ()))) not in self._lineups:
            self._lineups[retired] = Lineup(self.problem, self.rule, self.stop, retired)
        return self._lineups[retired]

    # Keeping the books

    def enter(self, books: Books, row: Row, old: Row | None = None, begun: bool = True) -> None:
        """Count a new trial, or one that has changed from `old`. One that was never `begun` has not failed."""
        arm = books.totals[row.arm]
        for each, sign in ((old, -1), (row, 1)) if old else ((row, 1),):
            cost = sign * money(each.cost)
            if each.status == "pending":
                arm.pending, arm.reserved = arm.pending + sign, arm.reserved + cost
            elif each.status == "cancelled":
                arm.cancelled, arm.wasted = arm.cancelled + sign, arm.wasted + cost
            else:
                reward = scores_to_unit(np.asarray(each.reward), self.problem.reward_range)
                statistics = np.ravel(self._statistics(np.asarray(reward))).tolist()
                arm.sums = tuple(total + sign * Fraction(new) for total, new in zip(arm.sums, statistics, strict=True))
                arm.done, arm.paid, arm.recorded = arm.done + sign, arm.paid + cost, arm.recorded + sign * each.recorded
        if not begun:
            arm.unbegun += 1
        elif old and old.status == "pending":
            arm.failing = arm.failing + 1 if row.status == "cancelled" else 0
            arm.failed_at = books.trials if arm.failing else 0
        if books.scorebook is not None:
            books.scorebook.enter(row)

    # Asking

    def choose(self, books: Books, size: int) -> Iterator[Row]:
        """New trials, up to the first that the budget cannot cover. Each is to be entered before the next is taken."""
        left, lineup, scorebook = self.budget(books) - books.committed, self.lineup(books), books.scorebook
        while size and books.memory["decision"] is None:
            situation, wanted = self.situation(books), min(size, advice.MOST_AT_ONCE)
            arms, rule_state = advice.next_arms(situation, np.int32(wanted))
            first, size, questions = int(situation.dice.round) + 1, size - wanted, {}
            for taken, chosen in enumerate(arms[:wanted].tolist()):
                if not 0 <= chosen < len(lineup.arms) and not _is_full(situation, arms[:taken]):
                    raise InputError(f"rule {self.rule.name} could not choose an arm from these results")
                arm = int(lineup.arms[chosen])
                if chosen < 0 or money(price := self._price(books, arm)) > left:
                    size, rule_state = 0, advice.next_arms(situation, np.int32(taken))[1]
                    break
                if scorebook is not None and arm not in questions:
                    questions[arm] = iter(scorebook.open_questions(arm))
                left -= money(price)
                yield Row(first + taken, arm, "pending", None, price, int(next(questions[arm])) if questions else None)
            books.memory["rule"] = as_lists(rule_state)

    def _price(self, books: Books, arm: int) -> float:
        """What to reserve."""
        own = books.totals[arm]
        return max(float(self.prices[arm]), float(own.spent / max(own.done - own.recorded + own.cancelled, 1)))

    # Deciding

    def judge(self, books: Books, results_before: int) -> None:
        """Decide, if new results allow it. A proven bound holds at all times at once, so a decision stands."""
        memory, lineup = books.memory, self.lineup(books)
        if memory["decision"] is not None or books.results == results_before:
            return
        if books.scorebook is not None and books.scorebook.race(lineup).needed.any():
            return
        if lineup.first_memory.candidate is not None and books.results.bit_length() > results_before.bit_length():
            memory |= stored(advice.choose_candidate(self.situation(books)))
        evidence = advice.weigh(self.situation(books), np.True_)
        memory |= stored(evidence.memory)
        if evidence.verdict.ends:
            by_rule = {} if evidence.verdict.by_stop else {"by_rule": True}
            memory["decision"] = {"answer": named(evidence.answer, lineup.problem.item_names)} | by_rule

    def judge_afresh(self, books: Books) -> None:
        """Forget any decision and all that the rules remember, since the results have changed; and decide again."""
        books.memory.update(stored(self.lineup(books).first_memory), decision=None)
        self.judge(books, 0)

    def situation(self, books: Books) -> advice.Situation:
        lineup, trials = self.lineup(books), books.trials
        totals, memory = [books.totals[arm] for arm in lineup.arms], lineup.recalled(books.memory)
        columns = [(arm.done, arm.pending, arm.cancelled, arm.recorded) for arm in totals]
        done, pending, cancelled, recorded = np.array(columns, np.int32).T
        sums = np.array([arm.sums for arm in totals], float).reshape(lineup.no_data.sums.shape)
        # The rule plans with the actual costs, among which the listed price counts once.
        prices = (self.prices[lineup.arms] + np.array([arm.paid for arm in totals], float)) / (1 + done - recorded)

        most = np.full(len(totals), backoff.UNLIMITED)
        if (scorebook := books.scorebook) is not None:  # an arm is as far along as its first question not yet asked
            memory, asked = memory._replace(race=scorebook.race(lineup)), scorebook.asked[lineup.arms]
            most = len(scorebook.order) - done - pending
            if lineup.strategy.follows_race:
                most *= np.asarray(scorebook.race(lineup).needed)
            sums, done, pending = sums / np.maximum(done, 1) * asked, asked, 0 * pending
        others_can_go = any(room and not backoff.is_failing(arm) for arm, room in zip(totals, most, strict=True))
        return advice.Situation(
            changed(lineup.strategy, problem=as_observed(lineup.strategy.problem, prices)),
            Tally(done, cast(Array, sums), cast(Array, 0 * sums)),
            pending,
            cancelled,
            cast(
                Array, np.minimum(most, [backoff.room(arm, trials, others_can_go) for arm in totals]).astype(np.int32)
            ),
            lineup.opening,
            memory,
            Dice(self._key_data, cast(Array, np.int32(trials))),
        )


def _is_full(situation: advice.Situation, arms: Array) -> bool:
    """Whether these trials leave no arm room for another."""
    return bool((np.bincount(arms, minlength=len(situation.room)) >= situation.room).all())
