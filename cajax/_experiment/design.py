"""An experiment's design, and what its procedure makes of the accounts."""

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
from cajax._experiment.active_arms import ActiveArms, as_lists, stored
from cajax._experiment.ledger import Row, Totals, money
from cajax._experiment.questions import Questions, questions_of
from cajax._files.former import in_present_names
from cajax._files.parts import configure, table_of
from cajax._files.problems import parse_problem, problem_table
from cajax._learning.procedures import review_due
from cajax._learning.rules import RULES, Rule
from cajax._learning.stops import STOPS, Stop
from cajax._numerics.randomness import Dice, replicate_keys
from cajax._problem.problem import Problem
from cajax._problem.queries import named
from cajax._problem.ranges import scores_to_unit


class Accounts(NamedTuple):
    """Where an experiment stands, within one transaction. `memory` also holds any new budget, and the retired arms."""

    totals: list[Totals]
    memory: Record
    questions: Questions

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
    """Its methods read or change the accounts that they are given, and touch no file."""

    def __init__(self, problem: Problem, rule: Rule, stop: Stop, budget: float, seed: int) -> None:
        if problem.prices is None:
            raise InputError("costs must be numbers here, not a function; tell each trial's actual cost instead")
        self.problem, self.prices, self.rule, self.stop = problem, np.asarray(problem.prices), rule, stop
        self._budget, self.seed = number("budget", budget, 0), integer("seed", seed, 0, 2**64 - 1)
        self._key_data = cast(Array, replicate_keys(self.seed, np.zeros(1))[:, 0])
        self._everyone = ActiveArms(problem, rule, stop, retired=())
        self._active: dict[tuple[int, ...], ActiveArms] = {(): self._everyone}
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

    def blank_accounts(self) -> Accounts:
        zero, memory = Fraction(0), stored(self._everyone.first_state) | {"decision": None}
        sums = (zero,) * self._everyone.first_state.tally.sums[0].size
        totals = [Totals(0, 0, 0, zero, zero, zero, sums) for _ in self.prices]
        return Accounts(totals, memory, questions_of(self.problem, self.seed))

    def budget(self, accounts: Accounts) -> Fraction:
        return money(accounts.memory.get("budget", self._budget))

    def active(self, accounts: Accounts) -> ActiveArms:
        if (retired := tuple(accounts.memory.get("retired", ()))) not in self._active:
            self._active[retired] = ActiveArms(self.problem, self.rule, self.stop, retired)
        return self._active[retired]

    # Counting

    def enter(self, accounts: Accounts, row: Row, old: Row | None = None, begun: bool = True) -> None:
        """Count a new trial, or one that has changed from `old`. One that was never `begun` has not failed."""
        arm = accounts.totals[row.arm]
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
            arm.failed_at = accounts.trials if arm.failing else 0
        accounts.questions.enter(row)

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

    # Deciding

    def judge(self, accounts: Accounts, results_before: int) -> None:
        """Decide, if new results allow it. A proven bound holds at all times at once, so a decision stands."""
        memory, active = accounts.memory, self.active(accounts)
        if memory["decision"] is not None or accounts.results == results_before:
            return
        situation = self.situation(accounts)
        state, opening = situation.unfitted, len(cast(Array, active.first_state.opening))
        if state.candidate is not None and state.opened and review_due(results_before, accounts.results, opening):
            situation = situation._replace(unfitted=advice.review(situation).unfitted)
        verdict, answer, state = advice.judge(situation)
        memory |= stored(state)
        if verdict.ends:
            by_rule = {} if verdict.by_stop else {"by_rule": True}
            memory["decision"] = {"answer": named(answer, active.problem.item_names)} | by_rule

    def judge_afresh(self, accounts: Accounts) -> None:
        """Forget any decision and all that the rules remember, since the results have changed; and decide again."""
        accounts.memory.update(stored(self.active(accounts).first_state), decision=None)
        self.judge(accounts, 0)

    def situation(self, accounts: Accounts) -> advice.Situation:
        active, trials = self.active(accounts), accounts.trials
        totals, state = [accounts.totals[arm] for arm in active.arms], active.recalled(accounts.memory)
        columns = [(arm.done, arm.pending, arm.cancelled, arm.done - arm.recorded) for arm in totals]
        done, pending, cancelled, bought = np.array(columns, np.int32).T
        sums = np.array([arm.sums for arm in totals], float).reshape(state.tally.sums.shape)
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
