"""An experiment's state: a fold over its log. New entries go through the same fold, and wait to be written."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from cajax._experiment.log.trials import DONE, NONE, PENDING, Rows, Trials
from cajax._experiment.state.accounts import UNIT, Accounts, Purse
from cajax._experiment.state.by_pool import ByPool
from cajax._experiment.state.by_race import ByRace
from cajax._experiment.state.by_stop import ByStop
from cajax._experiment.state.design import Design
from cajax._experiment.state.method import Method, Proposal
from cajax._learning.procedures import Procedure
from cajax._learning.procedures.races.pool import PoolRace
from cajax._learning.procedures.races.randomised import RandomisedRace
from cajax._problem.queries import named
from cajax._types import Record

Entry = tuple[int, Record]  # a change, after its revision
METHODS: dict[type[Procedure], type[Method]] = {PoolRace: ByPool, RandomisedRace: ByRace}
OWN_CHANGES = "plan", "decision", "restart", "task"  # those that no user made


class State:
    """A *restart* in the log withdraws any decision, and all is then derived afresh from the trials as they stand.

    Attributes:
        revision: the log's latest.
        unsaved_rows: the trials of the next revision.
        unsaved_changes: its changes.
    """

    def __init__(self, first: Design, rows: Rows, entries: Sequence[Entry]) -> None:
        self._first, self.trials, self.entries = first, Trials(rows), list(entries)
        self.revision = int(max([rows["revision"].max(initial=0), *(revision for revision, _ in entries)]))
        self.unsaved_rows, self.unsaved_changes, self._has_unplaced = list[Rows](), list[Record](), False
        self._derive()

    # Reading the log

    def follow(self, rows: Rows, entries: Sequence[Entry]) -> None:
        """Take in what another process has written."""
        self.revision = int(max([rows["revision"].max(initial=0), *(revision for revision, _ in entries)]))
        if any(change["change"] == "restart" for _, change in entries):
            self.trials.put(rows)
            self.entries += entries
            self._derive()
        else:
            self._take_in(rows, entries)

    def recall(self, cache: Entry | None) -> None:
        """Take up the method's memory from the file's cache, or failing that from a replay."""
        is_recalled = cache is not None and cache[0] >= self._restart[0] and self.method.recall(*cache)
        if not is_recalled:
            self.method.memory = self._replayed().method.memory if self.method.needs_history else {}
        if self._has_unplaced:  # as a migration may leave them
            self.judge()

    def changes(self, kind: str | None = None) -> list[Record]:
        """Those of one kind, or all that users made."""
        changes = (change for _, change in self.entries)
        return [each for each in changes if (each["change"] == kind if kind else each["change"] not in OWN_CHANGES)]

    @property
    def verdict(self) -> str:
        if self.decision:
            return "decided"
        is_waiting = self.accounts.counts[PENDING, self.design.arms].any()
        return "running" if is_waiting or len(self._proposal(1).rows) else "inconclusive"

    @property
    def spent(self) -> float:
        return self.accounts.spent / UNIT

    # Adding to it

    def log(self, rows: Rows | None = None, *changes: Record) -> None:
        rows = self.trials.new(0) if rows is None else rows
        rows["asked"][rows["trial"] > len(self.trials)] = rows["revision"] = self.revision + 1
        self.unsaved_rows += [rows] if len(rows) else []
        self.unsaved_changes += changes
        self._take_in(rows, [(self.revision + 1, change) for change in changes])

    def ask(self, size: int) -> Rows:
        rows, changes, memory = self._proposal(size)
        if len(rows):
            self.log(rows, *changes)
            self.method.memory = memory or self.method.memory
        return rows

    def _place_periods(self) -> None:
        """Give the results of each period their places in the race, up to one that still awaits a result."""
        if not isinstance(self.method, ByRace) or not self._has_unplaced:
            return
        rows = self.trials.rows[(self.trials.rows["period"] != NONE) & (self.trials.rows["place"] == NONE)]
        awaited = rows["period"][(rows["status"] == PENDING) & (self.design.positions[rows["arm"]] >= 0)]
        ready = (rows["status"] == DONE) & (rows["recorded"] | (rows["period"] < awaited.min(initial=2**31 - 1)))
        for period in _grouped(rows[ready], "period").values():
            for placed, changes, _ in self.method.shuffled(period):
                self.log(placed, *changes)
        self._has_unplaced = len(awaited) > 0

    def judge(self) -> None:
        """A proven bound holds at all times at once, so a decision is logged, and stands."""
        self._place_periods()
        if self.decision is None and (decision := self.method.judge()):
            answer = named(decision.answer, self.design.active_problem.item_names)
            self.log(None, {"change": "decision", "answer": answer} | ({} if decision.by_stop else {"by_rule": True}))

    def restart(self, change: Record, rows: Rows | None = None, **lineup: object) -> None:
        """Log a user's change, and decide again. Unless they are given, a pool's earlier standings are forgotten."""
        lineup = self.design.lineup | {"standings": [], "races": 1} | lineup
        self.log(rows, change, {"change": "restart", "lineup": lineup})
        self._derive()
        self.judge()

    # The fold

    def _derive(self) -> None:
        restarts = [(revision, change) for revision, change in self.entries if change["change"] == "restart"]
        self._restart = restarts[-1] if restarts else (0, {})
        self.design = dataclasses.replace(self._first, **self._restart[1]["lineup"]) if restarts else self._first
        self.accounts, self.budget = Accounts(self.design.prices), float(self.design.budget)
        self.decision: Record | None = None
        self.method = METHODS.get(type(self.design.procedure), ByStop)(self.design, self.trials, self.accounts)
        self.method.memory = dict(self._restart[1].get("memory", {}))
        self._fold(self.trials.rows, self.trials.new(0), self.entries)

    def _take_in(self, rows: Rows, entries: Sequence[Entry]) -> None:
        self.entries += entries
        self._fold(rows, self.trials.put(rows), entries)

    def _fold(self, rows: Rows, replaced: Rows, entries: Sequence[Entry]) -> None:
        for _, change in entries:
            self.method.note(change)
            if change["change"] == "budget":
                self.budget = change["to"]
            elif change["change"] in ("decision", "restart"):
                self.decision = change if change["change"] == "decision" else None
        if len(rows):
            self._has_unplaced |= bool(((rows["period"] != NONE) & (rows["place"] == NONE)).any())
            self.accounts.enter(rows, replaced)
            self.method.enter(rows)

    def _proposal(self, size: int, purse: Purse | None = None) -> Proposal:
        if self.decision or not size:
            return Proposal(self.trials.new(0))
        return self.method.propose(size, purse or Purse(self.accounts, self.budget))

    def _replayed(self) -> Self:
        """The state as it comes of asking and telling again, a revision at a time, since the last restart."""
        rows, start = self.trials.rows, self._restart[0]
        as_asked = rows.copy()
        as_asked["status"], as_asked["reward"] = PENDING, np.nan
        then = np.where(rows["revision"] <= start, rows, as_asked)[rows["asked"] <= start]
        past = type(self)(self._first, then, [self._restart] if self._restart[1] else [])
        if self._restart[1] and "memory" not in self._restart[1]:
            past.method.judge()
        tells = _grouped(rows[(rows["revision"] > start) & (rows["status"] != PENDING)], "revision")
        asks = _grouped(as_asked[(rows["asked"] > start) & ~rows["recorded"]], "asked")
        last = next((revision for revision, change in self.entries if change is self.decision), np.inf)
        for revision in sorted({*tells, *asks}):
            if revision in tells:
                past._take_in(tells[revision], [])
                if revision <= last:
                    past.method.judge()
            if revision in asks:
                memory = past._proposal(len(asks[revision]), Purse(past.accounts, 1e300)).memory
                past._take_in(asks[revision], [])
                past.method.memory = memory or past.method.memory
        return past


def _grouped(rows: Rows, field: str) -> dict[int, Rows]:
    rows = rows[np.argsort(rows[field], kind="stable")]
    values, starts = np.unique(rows[field], return_index=True)
    return dict(zip(values.tolist(), np.split(rows, starts[1:]), strict=False))
