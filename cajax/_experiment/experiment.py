"""Asking for trials, and telling their results.

A command that asks or tells is over in about a second, so only the methods that need pandas import it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from cajax._base.checks import integer
from cajax._base.errors import InputError, note
from cajax._base.types import ArrayInput, FilePath, Record
from cajax._experiment.design import Design
from cajax._experiment.ledger import Ledger, Row
from cajax._experiment.results import Result, reward_columns
from cajax._experiment.status import Status
from cajax._learning.rules import Rule
from cajax._learning.stops import Stop
from cajax._learning.stops.base import DEFAULT_DELTA
from cajax._learning.strategy import with_defaults
from cajax._problem.instance import Instance
from cajax._problem.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

    from cajax._files.sheets import Source

MAX_BATCH = 1_000_000
MOST_FAILURES = 20


class Trial(NamedTuple):
    """One pull to make, as `Experiment.ask` hands it out.

    Attributes:
        number: it counts from 1, and names the trial when its result is told.
        name: the arm's name.
        arm: the arm's index.
        cost: what has been reserved for it.
    """

    number: int
    name: str
    arm: int
    cost: float


class Experiment:
    """A real experiment. Every ask and tell is one transaction, so several processes may share the file.

    Args:
        problem: a `Problem`, or what `load_problem` takes.
        budget: no trial is handed out unless this covers it, with all that is spent and reserved.
        path: a new SQLite file. Without one, the experiment lasts as long as this object.
        delta: the error level of the defaults for `rule` and `stop`, which are `Recommended` and `Mixture`.
        rule: any sampling rule but an oracle. With a `path`, a class of your own has to be importable.
        stop: any stopping rule that does not read the truth; likewise.
        seed: it decides the rule's draws.

    Examples:
        >>> test = Experiment(Problem("bounded", arms=2, names=["a", "b"], costs=[0.1, 0.5]), budget=100)
        >>> test.run(lambda name: {"a": 0.2, "b": 0.9}[name]).answer
        'b'
    """

    def __init__(
        self,
        problem: Problem | Instance | Source,
        budget: float,
        path: FilePath | None = None,
        *,
        delta: float = DEFAULT_DELTA,
        rule: Rule | None = None,
        stop: Stop | None = None,
        seed: int = 0,
    ) -> None:
        from cajax._files.loading import load_problem

        problem = problem.problem if isinstance(problem, Instance) else problem
        problem = problem if isinstance(problem, Problem) else load_problem(problem)
        self._design, definition = Design(problem, *with_defaults(rule, stop, delta), budget, seed), {}
        if path is not None:  # run what the file will hold, so that a part which cannot be read back is refused now
            definition = self._design.definition()
            self._design = Design.from_definition(definition)
        self._design.check_stop()
        self._ledger = Ledger(path, create=True)
        with self._ledger.transaction():
            self._ledger.create(definition, problem.names, self._design.first_memory(), self._design.no_totals())

    @classmethod
    def open(cls, path: FilePath) -> Self:
        """The experiment in a file, where it was left."""
        self = cls.__new__(cls)
        self._ledger = Ledger(path, create=False)
        with self._ledger.transaction(writes=False):
            definition = self._ledger.definition()
        self._design = Design.from_definition(definition)
        return self

    @property
    def problem(self) -> Problem:
        """The problem that it was started with."""
        return self._design.problem

    def ask(self, n: int = 1) -> list[Trial]:
        """Up to `n` new trials: fewer if the budget runs out, and none once the answer is decided."""
        n = integer("n", n, 1, MAX_BATCH)
        with self._ledger.transaction():
            totals, memory = self._ledger.totals(), self._ledger.memory()
            rows = self._design.choose(totals, memory, n)
            if rows:
                self._ledger.write(rows, totals, memory)
        return list(map(self._trial, rows))

    def tell(self, trial: Trial | int, reward: ArrayInput | None, cost: float | None = None) -> bool:
        """Record a result.

        Args:
            trial: a trial that was asked for, or its number.
            reward: a number, or one for each objective.
            cost: what it actually cost, if not its price.

        Returns:
            False if that same result was told before. One that conflicts is refused.
        """
        if reward is None:
            raise InputError("reward is missing; for a trial that failed, use cancel")
        return bool(self._record([Result(_number(trial), reward, cost)]))

    def cancel(self, trial: Trial | int, cost: float | None = None) -> bool:
        """Give up a trial. It is charged its price, unless `cost` says otherwise, and is no evidence."""
        return bool(self._record([Result(_number(trial), None, cost)]))

    def tell_table(self, results: Source) -> int:
        """Record all of a CSV file or DataFrame, or none of it; give the number of new results.

        Its columns are `trial`, `reward` and optionally `cost`. The reward `failed` cancels a trial.
        """
        from cajax._experiment.result_tables import read_results

        found, blank = read_results(results, self.problem)
        new = self._record(found)
        if blank:
            note(f"{blank} of the rows have no reward, so their trials stay as they were")
        return new

    def run(self, measure: Callable[[str], ArrayInput | Record | None], batch: int = 1) -> Status:
        """Call `measure(name)` for each trial until no more can be asked for.

        If it raises, that trial is cancelled and charged, and the rest of its batch is cancelled for nothing.
        An arm that fails 20 times running ends the run with an error, rather than take the whole budget.

        Args:
            measure: it gives the reward, or a dictionary with `reward` and `cost`. A reward of None cancels the trial.
            batch: the trials to ask for at a time.

        Returns:
            The status at the end.
        """
        failures: Counter[str] = Counter()
        while trials := self.ask(batch):
            for done, trial in enumerate(trials):
                result = Result(trial.number, None, None)
                try:
                    outcome = measure(trial.name)
                    outcome = outcome if isinstance(outcome, dict) else {"reward": outcome}
                    result = result._replace(cost=outcome.get("cost")).checked(self.problem)
                    if "reward" not in outcome:
                        raise InputError(f"measure gave a dictionary with no reward: {outcome!r:.60}")
                    result = result._replace(reward=outcome["reward"]).checked(self.problem)
                    failures[trial.name] = failures[trial.name] + 1 if result.reward is None else 0
                    if failures[trial.name] >= MOST_FAILURES:
                        raise InputError(f"{trial.name!r} failed {MOST_FAILURES} times running; mend it and run again")
                except BaseException:
                    self._record([result, *(Result(later.number, None, 0) for later in trials[done + 1 :])])
                    raise
                self._record([result])
        return self.status()

    def pending(self) -> list[Trial]:
        """The trials that have no result yet."""
        with self._ledger.transaction(writes=False):
            return list(map(self._trial, self._ledger.rows("status = 'pending'")))

    def status(self) -> Status:
        """The verdict, the answer so far, and the accounts."""
        with self._ledger.transaction(writes=False):
            totals, memory = self._ledger.totals(), self._ledger.memory()
        return self._design.status(totals, memory)

    def export(self) -> pd.DataFrame:
        """A row for each trial."""
        import pandas as pd

        with self._ledger.transaction(writes=False):
            rows = self._ledger.rows()
        columns = reward_columns(self.problem)
        blank, names = [np.nan] * len(columns), self.problem.names
        cells = [(t, names[a], s, *(blank if r is None else np.array(r, ndmin=1)), c) for t, a, s, r, c in rows]
        return pd.DataFrame(cells, columns=["trial", "name", "status", *columns, "cost"])

    def close(self) -> None:
        """Close the file, as leaving a `with` block does. Everything is on disk already."""
        self._ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _trial(self, row: Row) -> Trial:
        return Trial(row.trial, self.problem.names[row.arm], row.arm, row.cost)

    def _record(self, results: Sequence[Result]) -> int:
        results = [result.checked(self.problem) for result in results]
        with self._ledger.transaction():
            totals, memory = self._ledger.totals(), self._ledger.memory()
            before = sum(arm.done for arm in totals)
            settled: dict[int, Row] = {}
            for result in results:
                row = settled.get(result.trial) or next(iter(self._ledger.rows("trial = ?", result.trial)), None)
                if row is None:
                    raise InputError(f"trial {result.trial} was never asked for; nothing was recorded")
                if self._is_news(row, result):
                    settled[result.trial] = self._design.settle(totals, row, result)
            if settled:
                self._design.judge(totals, memory, before)
                self._ledger.write(settled.values(), totals, memory)
        return len(settled)

    def _is_news(self, row: Row, result: Result) -> bool:
        name = self.problem.names[row.arm]
        if result.name is not None and result.name.split() != name.split():
            raise InputError(f"trial {row.trial} is of {name!r}, not of {result.name!r}; nothing was recorded")
        if row.status != "pending" and (row.reward != result.reward or result.cost not in (None, row.cost)):
            old = "was cancelled" if row.reward is None else f"already has the reward {row.reward}"
            raise InputError(f"trial {row.trial} {old}, at a cost of {row.cost}, which conflicts; nothing was recorded")
        return row.status == "pending"


def _number(trial: Trial | int) -> int:
    return trial.number if isinstance(trial, Trial) else trial
