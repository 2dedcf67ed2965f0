"""An experiment's fixed design, and what it does with the totals and the learner's memory."""

import copy
import json
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from cajax._base.checks import InputError, integer
from cajax._compiler.host import on_host
from cajax._experiment import advice
from cajax._experiment.ledger import Row, Totals, money
from cajax._experiment.results import Result
from cajax._experiment.status import Status
from cajax._files.parts import configure, table_of
from cajax._files.problems import parse_problem, problem_table
from cajax._learning.learner import no_favourite
from cajax._learning.rules import RULES, Rule
from cajax._learning.rules.base import check_pairing
from cajax._learning.rules.batched import Batched
from cajax._learning.stops import STOPS, PosteriorOracle, Stop
from cajax._numerics.randomness import Dice, replicate_keys
from cajax._problem.problem import Problem, priced, unnamed
from cajax._problem.queries import named
from cajax._problem.tally import Tally


@on_host
def _blanks(problem: Problem, rule: Rule) -> Any:
    return problem.model.no_data(), rule.init(problem), no_favourite(problem), rule.opening(problem)


class Design:
    """Its methods change the `totals` and `memory` that they are given, and touch no file."""

    def __init__(self, definition: dict[str, Any]) -> None:
        self.problem, self.budget = parse_problem(definition["problem"]), money(definition["budget"])
        self.rule = Batched(configure("rule", RULES, definition["rule"]))
        self.stop = configure("stop", STOPS, definition["stop"])
        self._problem = unnamed(self.stop.prepare(self.problem))
        self._words: Any = replicate_keys(definition["seed"], np.zeros(1))[:, 0]
        self._no_data, self._state, self._favourite, self._opening = _blanks(self._problem, self.rule)

    @staticmethod
    def define(problem: Problem, rule: Rule, stop: Stop, budget: float, seed: int) -> dict[str, Any]:
        """The design as JSON data."""
        check_pairing(rule, problem, in_blocks=False)
        if not isinstance(stop, Stop):
            raise InputError(f"stop must be a stopping rule such as cajax.GLR(0.01), got {stop!r:.60}")
        if rule.defines("start") or isinstance(stop, PosteriorOracle):
            raise InputError(f"{rule.name if rule.defines('start') else stop.name} needs the truth: simulations only")
        parts = {"problem": problem_table(problem), "rule": table_of(rule, RULES), "stop": table_of(stop, STOPS)}
        return json.loads(json.dumps(parts | {"budget": budget, "seed": integer("seed", seed, 0, 2**64 - 1)}))

    def no_totals(self) -> Totals:
        zero = Fraction(0)
        return Totals(0, 0, 0, zero, zero, zero, [zero] * self._no_data.sums[0].size)

    def first_memory(self) -> dict[str, Any]:
        return {"rule": _as_lists(self._state), "favourite": _as_lists(self._favourite), "decision": None}

    def choose(self, totals: list[Totals], memory: dict[str, Any], size: int) -> list[Row]:
        """New trials, up to the first that the budget cannot cover."""
        rows: list[Row] = []
        left = self.budget - sum(arm.reserved + arm.paid + arm.wasted for arm in totals)
        while len(rows) < size and memory["decision"] is None:
            position, wanted = self._position(totals, memory), min(size - len(rows), advice.MOST_AT_ONCE)
            arms, state = advice.next_arms(position, self.rule, np.int32(wanted))
            first, start = int(position.dice.round) + 1, len(rows)
            for trial, arm in enumerate(arms[:wanted].tolist(), first):
                if not 0 <= arm < len(totals):
                    raise InputError(f"rule {self.rule.rule.name} could not choose an arm from these results")
                listed, own = float(self.problem.prices[arm]), totals[arm]
                price = max(listed, float((own.paid + own.wasted) / max(own.done + own.cancelled, 1)))
                if money(price) > left:
                    size = len(rows)
                    state = advice.next_arms(position, self.rule, np.int32(size - start))[1]
                    break
                left, own.reserved, own.pending = left - money(price), own.reserved + money(price), own.pending + 1
                rows.append(Row(trial, arm, "pending", None, price))
            memory["rule"] = _as_lists(state)
        return rows

    def settle(self, totals: list[Totals], row: Row, result: Result) -> Row:
        """A pending trial with its result."""
        own, cost = totals[row.arm], float(self.problem.prices[row.arm]) if result.cost is None else result.cost
        own.pending, own.reserved = own.pending - 1, own.reserved - money(row.cost)
        if result.reward is None:
            own.cancelled, own.wasted = own.cancelled + 1, own.wasted + money(cost)
            return row._replace(status="cancelled", cost=cost)
        reward: Any = np.asarray(result.reward)
        statistics = np.ravel(self.problem.model.statistics(reward)).tolist()
        own.sums = [total + Fraction(new) for total, new in zip(own.sums, statistics, strict=True)]
        own.done, own.paid = own.done + 1, own.paid + money(cost)
        return row._replace(status="done", reward=result.reward, cost=cost)

    def judge(self, totals: list[Totals], memory: dict[str, Any], results_before: int) -> None:
        """Decide, if the evidence now allows it. The bound holds at all times at once, so a decision stands."""
        if memory["decision"] is not None:
            return
        if self._favourite is not None and sum(arm.done for arm in totals).bit_length() > results_before.bit_length():
            memory["favourite"] = _as_lists(advice.review(self._position(totals, memory)))
        evidence = advice.weigh(self._position(totals, memory), self.stop)
        if evidence.decided:
            memory["decision"] = {"answer": named(evidence.answer, self.problem.item_names)}

    def status(self, totals: list[Totals], memory: dict[str, Any]) -> Status:
        position, names = self._position(totals, memory), self.problem.item_names
        evidence, decision = advice.weigh(position, self.stop), memory["decision"]
        running = any(arm.pending for arm in totals) or self.choose(copy.deepcopy(totals), dict(memory), 1)
        counts = position.tally.counts
        return Status(
            verdict="decided" if decision else "running" if running else "inconclusive",
            answer=decision["answer"] if decision else named(evidence.answer, names) if counts.any() else None,
            stop=self.stop.name,
            delta=getattr(self.stop, "delta", None),
            contenders=[] if decision else named(evidence.in_doubt, names),
            evidence=float(np.nan_to_num(evidence.statistic)),
            threshold=float(evidence.threshold) if np.isfinite(evidence.threshold) else None,
            budget=float(self.budget),
            spent=float(sum(arm.paid + arm.wasted for arm in totals)),
            reserved=float(sum(arm.reserved for arm in totals)),
            _arms=[self._account(name, arm) for name, arm in zip(self.problem.names, totals, strict=True)],
        )

    def _account(self, name: str, arm: Totals) -> dict[str, Any]:
        objectives = self.problem.model.variances[0].size
        means = [float(total / arm.done) if arm.done else None for total in arm.sums[:objectives]]
        row = {"name": name, "done": arm.done, "pending": arm.pending, "cancelled": arm.cancelled}
        row |= {f"mean_{i}" if objectives > 1 else "mean": mean for i, mean in enumerate(means)}
        return row | {"spent": float(arm.paid + arm.wasted)}

    def _position(self, totals: list[Totals], memory: dict[str, Any]) -> advice.Position:
        done, pending, cancelled = np.array([(arm.done, arm.pending, arm.cancelled) for arm in totals], np.int32).T
        sums: Any = np.array([arm.sums for arm in totals], float).reshape(self._no_data.sums.shape)
        # The rule plans with the actual costs, among which the listed price counts once.
        prices = (self.problem.prices + np.array([arm.paid for arm in totals], float)) / (1 + done)
        return advice.Position(
            priced(self._problem, prices),
            Tally(done, sums, 0 * sums),
            pending,
            cancelled,
            self._opening,
            _from_lists(memory["rule"], self._state),
            _from_lists(memory["favourite"], self._favourite),
            Dice(self._words, (done + pending + cancelled).sum(dtype=np.int32)),
        )


def _as_lists(tree: Any) -> list[Any]:
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(tree)]


def _from_lists(lists: list[Any], example: Any) -> Any:
    leaves, structure = jax.tree.flatten(example)
    return jax.tree.unflatten(
        structure, [np.asarray(x, np.asarray(leaf).dtype) for x, leaf in zip(lists, leaves, strict=True)]
    )
