"""An experiment's fixed design, and what it does with the totals and the learner's memory."""

import copy
import json
from fractions import Fraction
from typing import Self, cast

import jax
import numpy as np
from jaxtyping import Array, PyTree

from cajax._base.checks import integer, number
from cajax._base.errors import InputError
from cajax._base.tracing import changed
from cajax._base.types import Record
from cajax._compiler.host import on_host
from cajax._experiment import advice
from cajax._experiment.ledger import Row, Totals, money
from cajax._experiment.results import Result
from cajax._experiment.status import Status
from cajax._files.parts import configure, table_of
from cajax._files.problems import parse_problem, problem_table
from cajax._learning.rules import RULES, Rule
from cajax._learning.rules.former import in_present_names
from cajax._learning.stops import STOPS, Stop
from cajax._learning.strategy import Memory, Strategy
from cajax._numerics.randomness import Dice, replicate_keys
from cajax._problem.problem import Problem, priced
from cajax._problem.queries import named
from cajax._problem.tally import Tally

_MEMORY_KEYS = "rule", "stop", "favourite"  # what the file calls the fields of a `Memory`


@on_host
def _blanks(strategy: Strategy) -> tuple[Tally, Memory, Array]:
    return strategy.problem.model.no_data(), strategy.first_memory(), strategy.rule.opening(strategy.problem)


class Design:
    """Its methods change the `totals` and `memory` that they are given, and touch no file."""

    def __init__(self, problem: Problem, rule: Rule, stop: Stop, budget: float, seed: int) -> None:
        if problem.prices is None:
            raise InputError("costs must be numbers here, not a function; tell each trial's actual cost instead")
        self.problem, self.prices, self.rule, self.stop = problem, np.asarray(problem.prices), rule, stop
        self.budget, self.seed = money(number("budget", budget, 0)), integer("seed", seed, 0, 2**64 - 1)
        self._strategy = Strategy.checked(problem, rule, stop, truth=None)
        self._key_data = cast(Array, replicate_keys(self.seed, np.zeros(1))[:, 0])
        self._no_data, self._first_memory, self._opening = _blanks(self._strategy)

    @classmethod
    def from_definition(cls, definition: Record) -> Self:
        rule = configure("rule", RULES, in_present_names(definition["rule"]))
        stop = configure("stop", STOPS, definition["stop"])
        return cls(parse_problem(definition["problem"]), rule, stop, definition["budget"], definition["seed"])

    def definition(self) -> Record:
        """The design as JSON data."""
        parts = {"problem": problem_table(self.problem), "rule": table_of(self.rule, RULES)}
        parts["stop"] = table_of(self.stop, STOPS)
        return json.loads(json.dumps(parts | {"budget": float(self.budget), "seed": self.seed}))

    def no_totals(self) -> Totals:
        zero = Fraction(0)
        return Totals(0, 0, 0, zero, zero, zero, [zero] * self._no_data.sums[0].size)

    def first_memory(self) -> Record:
        return _stored(self._first_memory) | {"decision": None}

    def check_stop(self) -> None:
        """Find out now, and not at the first result, if the stopping rule needs the truth."""
        if not self.stop.proven and self.stop.defines("reached", "decide"):
            self.status([self.no_totals() for _ in self.problem.names], self.first_memory())

    def choose(self, totals: list[Totals], memory: Record, size: int) -> list[Row]:
        """New trials, up to the first that the budget cannot cover."""
        rows: list[Row] = []
        left = self.budget - sum(arm.reserved + arm.paid + arm.wasted for arm in totals)
        while len(rows) < size and memory["decision"] is None:
            situation, wanted = self._situation(totals, memory), min(size - len(rows), advice.MOST_AT_ONCE)
            arms, state = advice.next_arms(situation, np.int32(wanted))
            first, start = int(situation.dice.round) + 1, len(rows)
            for trial, arm in enumerate(arms[:wanted].tolist(), first):
                if not 0 <= arm < len(totals):
                    raise InputError(f"rule {self.rule.name} could not choose an arm from these results")
                own = totals[arm]
                mean_cost = float((own.paid + own.wasted) / max(own.done + own.cancelled, 1))
                price = max(float(self.prices[arm]), mean_cost)
                if money(price) > left:
                    size = len(rows)
                    state = advice.next_arms(situation, np.int32(size - start))[1]
                    break
                left, own.reserved, own.pending = left - money(price), own.reserved + money(price), own.pending + 1
                rows.append(Row(trial, arm, "pending", None, price))
            memory["rule"] = _as_lists(state)
        return rows

    def settle(self, totals: list[Totals], row: Row, result: Result) -> Row:
        """A pending trial with its result."""
        own, cost = totals[row.arm], float(self.prices[row.arm]) if result.cost is None else result.cost
        own.pending, own.reserved = own.pending - 1, own.reserved - money(row.cost)
        if result.reward is None:
            own.cancelled, own.wasted = own.cancelled + 1, own.wasted + money(cost)
            return row._replace(status="cancelled", cost=cost)
        statistics = np.ravel(self._strategy.problem.model.statistics(np.asarray(result.reward))).tolist()
        own.sums = [total + Fraction(new) for total, new in zip(own.sums, statistics, strict=True)]
        own.done, own.paid = own.done + 1, own.paid + money(cost)
        return row._replace(status="done", reward=result.reward, cost=cost)

    def judge(self, totals: list[Totals], memory: Record, results_before: int) -> None:
        """Decide, if new results allow it. A proven bound holds at all times at once, so a decision stands."""
        results = sum(arm.done for arm in totals)
        if memory["decision"] is not None or results == results_before:
            return
        if self._first_memory.candidate is not None and results.bit_length() > results_before.bit_length():
            memory |= _stored(advice.choose_candidate(self._situation(totals, memory)))
        evidence = advice.weigh(self._situation(totals, memory), np.True_)
        memory |= _stored(evidence.memory)
        if evidence.verdict.ends:
            by_rule = {} if evidence.verdict.by_stop else {"by_rule": True}
            memory["decision"] = {"answer": named(evidence.answer, self.problem.item_names)} | by_rule

    def status(self, totals: list[Totals], memory: Record) -> Status:
        situation, names = self._situation(totals, memory), self.problem.item_names
        evidence, decision = advice.weigh(situation, np.False_), memory["decision"]
        running = any(arm.pending for arm in totals) or self.choose(copy.deepcopy(totals), dict(memory), 1)
        so_far = named(evidence.answer, names) if situation.tally.counts.any() else None
        by_rule = bool(decision and decision.get("by_rule"))
        return Status(
            verdict="decided" if decision else "running" if running else "inconclusive",
            answer=decision["answer"] if decision else so_far,
            stop=self.stop.name,
            delta=self.stop.error_level,
            decided_by=None if not decision else self.rule.name if by_rule else self.stop.name,
            proven=bool(decision) and self.stop.proven and not by_rule,
            contenders=[] if decision else [names[item] for item in np.flatnonzero(evidence.in_doubt)],
            evidence=float(np.nan_to_num(evidence.statistic)),
            threshold=float(evidence.threshold) if np.isfinite(evidence.threshold) else None,
            budget=float(self.budget),
            spent=float(sum(arm.paid + arm.wasted for arm in totals)),
            reserved=float(sum(arm.reserved for arm in totals)),
            _arms=[self._account(name, arm) for name, arm in zip(self.problem.names, totals, strict=True)],
        )

    def _account(self, name: str, arm: Totals) -> Record:
        objectives = self.problem.model.variances[0].size
        means = [float(total / arm.done) if arm.done else None for total in arm.sums[:objectives]]
        row = {"name": name, "done": arm.done, "pending": arm.pending, "cancelled": arm.cancelled}
        row |= {f"mean_{i}" if objectives > 1 else "mean": mean for i, mean in enumerate(means)}
        return row | {"spent": float(arm.paid + arm.wasted)}

    def _situation(self, totals: list[Totals], memory: Record) -> advice.Situation:
        done, pending, cancelled = np.array([(arm.done, arm.pending, arm.cancelled) for arm in totals], np.int32).T
        sums = cast(Array, np.array([arm.sums for arm in totals], float).reshape(self._no_data.sums.shape))
        # The rule plans with the actual costs, among which the listed price counts once.
        prices = (self.prices + np.array([arm.paid for arm in totals], float)) / (1 + done)
        parts = zip(_MEMORY_KEYS, self._first_memory, strict=True)
        return advice.Situation(
            changed(self._strategy, problem=priced(self._strategy.problem, prices)),
            Tally(done, sums, 0 * sums),
            pending,
            cancelled,
            self._opening,
            Memory(*(_from_lists(memory.get(key, []), example) for key, example in parts)),
            Dice(self._key_data, (done + pending + cancelled).sum(dtype=np.int32)),
        )


def _stored(memory: Memory) -> Record:
    return dict(zip(_MEMORY_KEYS, map(_as_lists, memory), strict=True))


def _as_lists(tree: PyTree) -> list:
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(tree)]


def _from_lists(lists: list, example: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(example)
    arrays = [np.asarray(stored, np.asarray(leaf).dtype) for stored, leaf in zip(lists, leaves, strict=True)]
    return jax.tree.unflatten(structure, arrays)
