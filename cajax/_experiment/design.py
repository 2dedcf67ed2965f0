"""An experiment's design, and what its procedure makes of the accounts."""

import functools
import json
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple, Self, cast

import numpy as np
from jaxtyping import Array

from cajax._base.checks import integer, number
from cajax._base.errors import InputError
from cajax._base.tracing import changed
from cajax._base.types import Record
from cajax._experiment import advice, backoff
from cajax._experiment.active_arms import ActiveArms, as_lists, stored
from cajax._experiment.ledger import Row, Totals, money
from cajax._experiment.lineup import with_arm
from cajax._experiment.questions import Questions
from cajax._experiment.round_log import RoundLog
from cajax._experiment.score_table import ScoreTable
from cajax._files.former import in_present_names
from cajax._files.parts import configure, table_of
from cajax._files.problems import parse_problem, problem_table
from cajax._learning.procedures import review_due
from cajax._learning.procedures.round_race import RoundRace
from cajax._learning.rules import RULES, Rule
from cajax._learning.stops import STOPS, Stop
from cajax._numerics.randomness import Dice, replicate_keys
from cajax._problem.pool import question_orders
from cajax._problem.problem import Problem
from cajax._problem.queries import named
from cajax._problem.ranges import scores_to_unit


class Accounts(NamedTuple):
    """Where an experiment stands, within one transaction. `touched` has the arms whose totals it has changed.

    `memory` also holds any new budget, and the arms that were added or retired.
    """

    totals: list[Totals]
    memory: Record
    questions: Questions
    touched: set[int]

    @property
    def trials(self) -> int:
        return sum(arm.trials for arm in self.totals)

    @property
    def results(self) -> int:
        """Those that count yet."""
        return sum(arm.done - arm.early for arm in self.totals)

    @property
    def committed(self) -> Fraction:
        """All that is spent or reserved. Whole numbers add much faster than fractions do."""
        parts = [part for arm in self.totals for part in (arm.reserved, arm.paid, arm.wasted) if part]
        unit = math.lcm(*(part.denominator for part in parts))
        return Fraction(sum(part.numerator * (unit // part.denominator) for part in parts), unit)


class Design:
    """Its methods read or change the accounts that they are given, and touch no file."""

    def __init__(
        self, problem: Problem, rule: Rule, stop: Stop, budget: float, seed: int, added: Sequence[Record] = ()
    ) -> None:
        if problem.prices is None:
            raise InputError("costs must be numbers here, not a function; tell each trial's actual cost instead")
        self.problem, self.prices, self.rule, self.stop = problem, np.asarray(problem.prices), rule, stop
        self._budget, self.seed = number("budget", budget, 0), integer("seed", seed, 0, 2**64 - 1)
        self._key_data = cast(Array, replicate_keys(self.seed, np.zeros(1))[:, 0])
        self._everyone = ActiveArms(problem, rule, stop, retired=())
        self._active: dict[tuple[tuple[int, ...], ...], ActiveArms] = {((), ()): self._everyone}
        self.added = list(added)
        self._statistics = self._everyone.procedure.problem.model.statistics  # Equinox is slow to bind a method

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

    def with_arms(self, added: Sequence[Record]) -> "Design":
        problem = functools.reduce(lambda problem, arm: with_arm(problem, **arm), added, self.problem)
        return Design(problem, self.rule, self.stop, self._budget, self.seed, added)

    def blank_accounts(self) -> Accounts:
        zero, memory = Fraction(0), stored(self._everyone.first_state) | {"decision": None}
        sums = (zero,) * self._everyone.first_state.tally.sums[0].size
        totals = [Totals(0, 0, 0, zero, zero, zero, sums) for _ in self.prices]
        return Accounts(totals, memory, self.blank_questions(), set())

    def blank_questions(self) -> Questions:
        """A pool has a new order for each arm that is added, which may have been tuned on the questions so far."""
        if self.problem.questions is not None:
            return ScoreTable(
                self.problem, question_orders(self.seed, np.array([len(self.added)]), len(self.problem.questions))[:, 0]
            )
        return RoundLog(self.problem) if isinstance(self._everyone.procedure, RoundRace) else Questions()

    def budget(self, accounts: Accounts) -> Fraction:
        return money(accounts.memory.get("budget", self._budget))

    def active(self, accounts: Accounts) -> ActiveArms:
        key = tuple(accounts.memory.get("retired", ())), tuple(accounts.memory.get("standings", ()))
        if key not in self._active:
            self._active[key] = ActiveArms(self.problem, self.rule, self.stop, *key)
        return self._active[key]

    # Counting

    def enter(self, accounts: Accounts, row: Row, old: Row | None = None, begun: bool = True) -> None:
        """Take in a new trial, or one that has changed from `old`. One that was never `begun` has not failed."""
        arm = accounts.totals[row.arm]
        if old:
            self.count(accounts, old, -1)
        self.count(accounts, row, 1)
        if not begun:
            arm.unbegun += 1
        elif old and old.status == "pending":
            arm.failing = arm.failing + 1 if row.status == "cancelled" else 0
            arm.failed_at = accounts.trials if arm.failing else 0
        accounts.questions.enter(row)

    def count(self, accounts: Accounts, row: Row, times: int) -> None:
        """Add a trial to its arm's totals."""
        arm, cost = accounts.totals[row.arm], times * money(row.cost)
        if row.status == "pending":
            arm.pending, arm.reserved = arm.pending + times, arm.reserved + cost
        elif row.status == "cancelled":
            arm.cancelled, arm.wasted = arm.cancelled + times, arm.wasted + cost
        else:
            arm.sums, arm.paid = self._summed(arm.sums, row, times), arm.paid + cost
            arm.done, arm.recorded = arm.done + times, arm.recorded + times * row.recorded
        accounts.touched.add(row.arm)

    def hold(self, accounts: Accounts, row: Row, sign: int) -> None:
        """Keep a result from counting yet; or with the sign -1, let it count."""
        arm = accounts.totals[row.arm]
        arm.early_sums = self._summed(arm.early_sums or (Fraction(0),) * len(arm.sums), row, sign)
        arm.early += sign
        accounts.touched.add(row.arm)

    def _summed(self, sums: tuple[Fraction, ...], row: Row, times: int) -> tuple[Fraction, ...]:
        reward = scores_to_unit(np.asarray(row.reward), self.problem.reward_range)
        statistics = np.ravel(self._statistics(np.asarray(reward))).tolist()
        return tuple(total + times * Fraction(new) for total, new in zip(sums, statistics, strict=True))

    # Asking

    def choose(self, accounts: Accounts, size: int) -> Iterator[Row]:
        """New trials, up to the first that the budget cannot cover. Each is to be entered before the next is taken."""
        left, active = self.budget(accounts) - accounts.committed, self.active(accounts)
        while size and accounts.memory["decision"] is None:
            situation, wanted = self.situation(accounts), min(size, advice.MOST_AT_ONCE)
            arms, rule_state = advice.ask(situation, np.int32(wanted))
            first, size, questions = int(situation.dice.round) + 1, size - wanted, {}
            for taken, chosen in enumerate(arms[:wanted].tolist()):
                if not 0 <= chosen < len(active.arms) and not _is_full(situation, arms[:taken]):
                    raise InputError(f"rule {self.rule.name} could not choose an arm from these results")
                arm = int(active.arms[chosen])
                if chosen < 0 or money(price := self._price(accounts, arm)) > left:
                    size, rule_state = 0, advice.ask(situation, np.int32(taken))[1]
                    break
                if arm not in questions:
                    questions[arm] = accounts.questions.open_to(arm)
                left -= money(price)
                yield Row(first + taken, arm, "pending", None, price, next(questions[arm]))
            accounts.memory["rule"] = as_lists(rule_state)

    def _price(self, accounts: Accounts, arm: int) -> float:
        """What to reserve."""
        own = accounts.totals[arm]
        return max(float(self.prices[arm]), float(own.spent / max(own.done - own.recorded + own.cancelled, 1)))

    def usual_cost(self, accounts: Accounts, arm: int) -> float:
        """The mean of what its results have cost, or with none its price."""
        own = accounts.totals[arm]
        return float(own.paid / (own.done - own.recorded) if own.done > own.recorded else self.prices[arm])

    # Deciding

    def judge(self, accounts: Accounts, results_before: int) -> None:
        """Decide, if new results allow it. A proven bound holds at all times at once, so a decision stands."""
        memory, active = accounts.memory, self.active(accounts)
        if memory["decision"] is not None or (
            accounts.results == results_before and not accounts.questions.are_awaited
        ):
            return
        situation = self.situation(accounts)
        state, opening = situation.unfitted, len(cast(Array, active.first_state.opening))
        if state.candidate is not None and state.opened and review_due(results_before, accounts.results, opening):
            situation = situation._replace(unfitted=advice.review(situation).unfitted)
        verdict, answer, state = advice.judge(situation)
        memory |= stored(state)
        ends, by_stop = bool(verdict.ends), bool(verdict.by_stop)
        if not ends and (certain := accounts.questions.certain_answer(active, state)) is not None:
            ends, by_stop, answer = True, active.procedure.proven, certain
        if ends:
            by_rule = {} if by_stop else {"by_rule": True}
            memory["decision"] = {"answer": named(answer, active.problem.item_names)} | by_rule

    def judge_afresh(self, accounts: Accounts, standings: Sequence[int] = ()) -> None:
        """Forget any decision and all that the rules remember, but for these standings of a race; and decide again."""
        races = accounts.memory.get("races", 1) + 1 if any(standings) else 1
        accounts.memory.update(standings=list(standings) if any(standings) else [], races=races)
        accounts.memory.update(stored(self.active(accounts).first_state), decision=None)
        self.judge(accounts, 0)

    def situation(self, accounts: Accounts) -> advice.Situation:
        active, trials = self.active(accounts), accounts.trials
        totals, state = [accounts.totals[arm] for arm in active.arms], active.recalled(accounts.memory)
        columns = [
            (arm.done - arm.early, arm.pending + arm.early, arm.cancelled, arm.done - arm.recorded) for arm in totals
        ]
        done, pending, cancelled, bought = np.array(columns, np.int32).T
        sums = np.array([arm.counted_sums for arm in totals], float).reshape(state.tally.sums.shape)
        # A result that was paid for elsewhere is taken to have cost what the others did.
        paid = np.array([arm.paid for arm in totals], float) * (done / np.maximum(bought, 1))
        paid = np.where(bought > 0, paid, done * self.prices[active.arms])
        state = state._replace(tally=changed(state.tally, counts=done, settled=sums, paid=paid))
        state, outstanding = accounts.questions.counted(active, state, pending)

        most = (accounts.questions.size - done - pending) * active.procedure.wanted(state)
        others_can_go = any(room and not backoff.is_failing(arm) for arm, room in zip(totals, most, strict=True))
        room = np.minimum(most, [backoff.room(arm, trials, others_can_go) for arm in totals]).astype(np.int32)
        dice = Dice(self._key_data, cast(Array, np.int32(trials)))
        return advice.Situation(active.procedure, state, cast(Array, outstanding), cancelled, room, dice)


def _is_full(situation: advice.Situation, arms: Array) -> bool:
    """Whether these trials leave no arm room for another."""
    return bool((np.bincount(arms, minlength=len(situation.room)) >= situation.room).all())
