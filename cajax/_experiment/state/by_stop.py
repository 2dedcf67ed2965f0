"""Experiments that a stopping rule decides, from each arm's totals."""

import itertools
import math
from collections import Counter
from typing import cast

import numpy as np
from jaxtyping import Array

from cajax._base.parts import behaves_as
from cajax._base.tracing import changed
from cajax._experiment.log.trials import DONE, PENDING, WITHDRAWN, Rows
from cajax._experiment.state import steps
from cajax._experiment.state.accounts import UNLIMITED, Purse
from cajax._experiment.state.method import Decision, Proposal, RuleMethod
from cajax._experiment.state.ordering import frontier
from cajax._learning.procedures import State, review_due
from cajax._problem.families import Bernoulli
from cajax._problem.models.independent import Independent
from cajax._problem.queries import BeatsControl, BestArm, Threshold, TopM
from cajax._types import Answer

BITS = 300  # sums are whole multiples of 2 to the minus this, so that they are exact in any order
MOST_CASES = 256


class ByStop(RuleMethod):
    """Its memory also has the totals of the first `counted` trials."""

    @property
    def is_held(self) -> bool:
        """Whether unknown results withhold a verdict, which further trials could not change."""
        return self.memory.get("held", False)

    def enter(self, rows: Rows) -> None:
        if len(late := rows[rows["trial"] <= self.memory.get("counted", 0)]):
            self._add(late)

    def propose(self, size: int, purse: Purse) -> Proposal:
        return Proposal(self.trials.new(0)) if self.is_held else super().propose(size, purse)

    def judge(self) -> Decision | None:
        situation, before = self.situation(), self.memory.get("judged", 0)
        state, results = situation.unfitted, int(np.sum(situation.unfitted.tally.counts))
        if (
            state.candidate is not None
            and state.opened
            and review_due(before, results, len(cast(Array, state.opening)))
        ):
            situation = situation._replace(unfitted=steps.review(situation).unfitted)
        verdict, answer, state = steps.judge(situation)
        if results != before:
            self._remember(state, judged=results)
        cases = self._worst_cases(situation, answer) if verdict.ends else []
        self.memory["held"] = cases is None
        if not verdict.ends or cases is None:
            return None
        verdicts = [(verdict, answer), *(steps.judge(case)[:2] for case in cases)]
        if all(each.ends and np.array_equal(found, answer) for each, found in verdicts):
            return Decision(answer, all(each.by_stop for each, _ in verdicts))
        self.memory["held"] = bool(verdict.by_rule)
        return None

    def unknown(self) -> np.ndarray:
        """For each arm, the counted trials that have failed or are still out."""
        rows = self.trials.rows[: self.memory.get("counted", 0)]
        rows = rows[rows["status"] != DONE]
        arms = rows["arm"][~np.isin(self.design.evidence_in(rows)[0], (DONE, WITHDRAWN))]
        return np.bincount(arms, minlength=self.design.problem.arms)[self.design.arms]

    def intervals(self) -> np.ndarray:
        """For the means. Unknown results count at their worst, so if they have none, they leave no bound."""
        situation, unknown = self.situation(), self.unknown()
        if unknown.any() and self._has_worst:
            lowest, highest = (steps.weigh(self._filled(situation, end * unknown, unknown))[1] for end in (0, 1))
            return np.stack([np.asarray(lowest.intervals)[0], np.asarray(highest.intervals)[1]])
        intervals = np.array(steps.weigh(situation)[1].intervals)
        intervals[:, unknown.any() if self.design.problem.model.structured else unknown > 0] = np.nan
        return intervals

    def _counted(self, state: State) -> tuple[State, np.ndarray, np.ndarray]:
        rows, counted, arms = self.trials.rows, self.memory.get("counted", 0), self.design.arms
        if "counts" not in self.memory:
            size = self.design.problem.arms
            self.memory |= {"counts": [0] * size, "sums": [[0] * state.tally.sums[0].size for _ in range(size)]}
        pending = rows["status"] == PENDING
        if self.design.retired:
            pending &= self.design.positions[rows["arm"]] >= 0
        self.memory["counted"] = end = max(counted, frontier(pending), self.memory.get("least_counted", 0))
        self._add(rows[counted:end])
        counts = np.array(self.memory["counts"])[arms]
        totals = [[total / 2**BITS for total in self.memory["sums"][arm]] for arm in arms]
        sums = np.reshape(totals, state.tally.sums.shape)
        waiting = rows["arm"][end:][self.design.evidence_in(rows[end:])[0] == DONE]
        outstanding = self.accounts.counts[PENDING] + np.bincount(waiting, minlength=self.design.problem.arms)
        return self._with_tally(state, counts, sums), outstanding[arms], np.full(len(arms), UNLIMITED)

    def _add(self, rows: Rows) -> None:
        (statuses, rewards), model = self.design.evidence_in(rows), self.design.procedure.problem.model
        flat = rewards.reshape(len(rows), math.prod(model.reward_shape))[statuses == DONE]
        for (arm, *reward), times in Counter(
            zip(rows["arm"][statuses == DONE].tolist(), *flat.T.tolist(), strict=True)
        ).items():
            self.memory["counts"][arm] += times
            for column, value in enumerate(np.ravel(model.statistics(np.reshape(reward, model.reward_shape))).tolist()):
                self.memory["sums"][arm][column] += times * int(math.ldexp(value, BITS))

    def _worst_cases(self, situation: steps.Situation, answer: Answer) -> list[steps.Situation] | None:
        """The situations in which unknown results are least kind to the answer; None if there is no telling."""
        if not (unknown := self.unknown()).any():
            return []
        if not self._has_worst:
            return None
        query = self.design.procedure.problem.query
        ends: list[tuple[int, ...]] = [(0, 1) if count else (0,) for count in unknown]
        if behaves_as(query, BestArm, TopM, Threshold, BeatsControl):  # only a control can do harm at both ends
            inside = np.asarray(answer) if answer.ndim else np.arange(len(ends)) == answer
            control = getattr(query, "control", None)
            ends = [
                both if arm == control else (int(inside[arm] != (query.sign > 0)),) for arm, both in enumerate(ends)
            ]
        if math.prod(map(len, ends)) > MOST_CASES:
            return None
        return [self._filled(situation, np.array(case), unknown) for case in itertools.product(*ends)]

    @property
    def _has_worst(self) -> bool:
        problem, model = self.design.problem, self.design.problem.model
        is_plain = isinstance(model, Independent) and not problem.has_shape and not model.reward_shape
        return is_plain and isinstance(model.family, Bernoulli)

    def _filled(self, situation: steps.Situation, are_ones: np.ndarray, unknown: np.ndarray) -> steps.Situation:
        """With each arm's unknown results as 1, or else as 0."""
        tally, one = situation.unfitted.tally, self.design.procedure.problem.model.statistics(np.ones(()))
        sums = tally.settled + np.multiply.outer(np.where(are_ones, unknown, 0), one)
        tally = changed(tally, counts=(tally.counts + unknown).astype(np.int32), settled=sums)
        return situation._replace(unfitted=situation.unfitted._replace(tally=tally))
