"""Asking for trials, and telling their results.

A command that asks or tells is over in about a second, so only the methods that need pandas import it.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from cajax._base.checks import integer, number
from cajax._base.errors import InputError, blaming, note
from cajax._base.labels import position_of
from cajax._base.types import ArrayInput, FilePath, Record
from cajax._base.writing import atomically
from cajax._experiment import advice
from cajax._experiment.cautions import History
from cajax._experiment.design import Design
from cajax._experiment.ledger import Ledger, money
from cajax._experiment.reporting import status_of, verdict_of
from cajax._experiment.results import Result, Trial, arm_labels, detail_columns, reward_columns
from cajax._experiment.status import Status
from cajax._experiment.transactions import Transactions, with_result
from cajax._learning.procedures import MAX_BATCH, with_defaults
from cajax._learning.rules import Rule
from cajax._learning.stops import Stop
from cajax._learning.stops.base import DEFAULT_DELTA
from cajax._problem.instance import Instance
from cajax._problem.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

    from cajax._experiment.running import Errors, Measure
    from cajax._files.scores import Sources
    from cajax._files.sheets import Source


class Experiment:
    """A real experiment. Every ask and tell is one transaction, so several processes may share the file.

    Args:
        problem: a `Problem`, or what `load_problem` takes.
        budget: no trial is handed out unless this covers it, with all that is spent and reserved.
        path: a new SQLite file. Without one, the experiment lasts as long as this object.
        delta: the error level of the defaults for `rule` and `stop`, which are `Recommended` and `Mixture`.
        rule: any sampling rule but an oracle. With a `path`, a class of your own has to be importable.
        stop: any stopping rule that does not read the truth; likewise.
        seed: it decides the rule's draws, and the order of a pool's questions. If left out, a pool gets a fresh one,
            since its guarantee needs an order that nothing was tuned on; any other problem gets 0.
        **options: how to read `problem`, if it is a table. `record` then reads its tables in the same way.

    Examples:
        >>> test = Experiment(Problem("bounded", arms=2, names=["a", "b"], costs=[0.1, 0.5]), budget=100)
        >>> test.run(lambda name: {"a": 0.2, "b": 0.9}[name]).answer
        'b'
    """

    def __init__(
        self,
        problem: Problem | Instance | Sources,
        budget: float,
        path: FilePath | None = None,
        *,
        delta: float = DEFAULT_DELTA,
        rule: Rule | None = None,
        stop: Stop | None = None,
        seed: int | None = None,
        **options: object,
    ) -> None:
        from cajax._experiment.earlier import READING
        from cajax._files.loading import load_problem

        if options and isinstance(problem, Problem | Instance):
            raise InputError(f"{next(iter(options))} is for reading a table; with a Problem, give it to that")
        problem = problem.problem if isinstance(problem, Instance) else problem
        problem = problem if isinstance(problem, Problem) else load_problem(problem, **options)
        if seed is None:
            seed = 0 if problem.questions is None else secrets.randbits(53)  # which JSON holds exactly
        design, definition = Design(problem, *with_defaults(rule, stop, delta), budget, seed), {}
        if path is not None:  # run what the file will hold, so that a part which cannot be read back is refused now
            definition = design.definition()
            design = Design.from_definition(definition)
        accounts = design.blank_accounts()
        accounts.memory["reading"] = {key: value for key, value in options.items() if key in READING}
        if not design.stop.proven and design.stop.defines("reached", "decide"):
            advice.judge(design.situation(accounts))  # to find out before any result if it needs the truth
        self._attach(design, Ledger(path, create=True))
        with self._ledger.transaction():
            self._ledger.create(definition, problem.names, accounts.memory, accounts.totals[0])

    @classmethod
    def open(cls, path: FilePath) -> Self:
        """The experiment in a file, where it was left."""
        self, ledger = cls.__new__(cls), Ledger(path, create=False)
        with ledger.transaction(writes=False):
            definition = ledger.definition()
        self._attach(Design.from_definition(definition), ledger)
        return self

    def _attach(self, design: Design, ledger: Ledger) -> None:
        self._ledger, self._transactions, self._history = ledger, Transactions(design, ledger), History(ledger)

    @property
    def _design(self) -> Design:
        return self._transactions.design

    @property
    def problem(self) -> Problem:
        """The problem that it was started with, and any arms that were added."""
        self._transactions.catch_up()
        return self._design.problem

    @property
    def seed(self) -> int:
        """The seed that it was given, or drew."""
        return self._design.seed

    def ask(self, n: int = 1) -> list[Trial]:
        """Up to `n` new trials: fewer if the budget or the pool runs out, and none once the answer is decided."""
        return self._transactions.ask(integer("n", n, 1, MAX_BATCH))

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
        return bool(self._transactions.settle([Result(_number(trial), reward, cost)]))

    def cancel(self, trial: Trial | int, cost: float | None = None) -> bool:
        """Give up a trial. It is charged its price, unless `cost` says otherwise, and is no evidence.

        In a pool, its question is handed out again to the same arm.
        """
        return bool(self._transactions.settle([Result(_number(trial), None, cost)]))

    def tell_table(self, results: Source) -> int:
        """Record all of a CSV file or DataFrame, or none of it; give the number of new results.

        Its columns are `trial`, `reward` and optionally `cost`. The reward `failed` cancels a trial.
        """
        from cajax._experiment.result_tables import read_results

        found, blank = read_results(results, self.problem)
        new = len(self._transactions.settle(found))
        if blank:
            note(f"{blank} of the rows have no reward, so their trials stay as they were")
        return new

    def run(
        self,
        measure: Measure,
        batch: int | None = None,
        *,
        concurrency: int | None = None,
        retry_on: Errors = (),
        executor: Executor | None = None,
        progress: bool = True,
        resume: bool | None = None,
    ) -> Status:
        """Call `measure(name)`, or in a pool `measure(name, question)`, for each trial until no more can be asked for.

        Results count in the order in which they were asked, so slow ones cannot bias the test. A call that meets a
        connection error or a timeout is tried again, with growing pauses, for at least two minutes and five attempts.
        Any other error cancels and charges its trial, and ends the run once the calls under way are recorded. So does
        an arm that fails 20 times running, or 8 times on one question, rather than take the whole budget.

        Args:
            measure: a plain or async function. It gives the reward, or a dictionary with `reward` and `cost`. A reward
                of None cancels the trial.
            batch: ask for this many trials at a time, and wait for them all. Without it, no call waits for another.
            concurrency: the calls to keep in flight. By default 1; or with an executor, the batch or its workers.
            retry_on: more classes of exception to try again after, such as your client's error for a rate limit.
            executor: a `concurrent.futures` executor to make the calls on, in place of threads of its own. Its
                workers need cajax installed.
            progress: show the spend, if standard error is a terminal.
            resume: whether to begin with the pending trials that no other run is at work on. By default it takes up
                those of a run that was killed; and in a race, which waits for them, all.

        Returns:
            The status at the end.
        """
        from tqdm import tqdm

        from cajax._experiment.running import Runner

        runner = Runner(self.problem, measure, batch, executor, concurrency, retry_on)
        with self._transactions.begin(writes=False) as accounts:
            budget, spent = float(self._design.budget(accounts)), float(sum(arm.spent for arm in accounts.totals))
        bar = tqdm(total=budget, initial=spent, desc="spent", unit="", disable=not progress or None)

        def exchange(results: Sequence[Result], size: int) -> list[Trial]:
            settled, trials = self._transactions.exchange(run, results, size, 2 * runner.window)
            bar.update(sum(row.cost for row in settled))
            return trials

        with bar, self._transactions.claims.new_run() as run:
            runner.run(self._transactions.take_up(run, resume), exchange)
        return self.status()

    def set_budget(self, budget: float) -> None:
        """Change the cap, to no less than is spent and reserved. The guarantee holds, whatever prompted the change."""
        budget = number("budget", budget, 0)
        with self._transactions.begin() as accounts:
            if money(budget) < accounts.committed:
                raise InputError(
                    f"budget must be at least the {float(accounts.committed):g} that is spent and reserved"
                )
            self._ledger.log({"change": "budget", "from": float(self._design.budget(accounts)), "to": budget})
            accounts.memory["budget"] = budget
            self._transactions.write(accounts, [])

    def record(self, results: Sources, *, new: bool = False, **options: object) -> int:
        """Count results that were paid for elsewhere, such as a pilot's. The budget is not charged.

        The guarantee holds if they are all of those results, and did not help to choose the arms, the query's
        settings, the listed costs or the variances.

        Args:
            results: a table with the columns `name` and `reward`, or with counts of successes; or for a pool, whatever
                `read_scores` takes. It is taken whole or not at all. A score that a pool already has adds nothing.
            new: count every row, though they look like earlier ones. Otherwise, of a table that was recorded before
                and has grown at its end, only the new rows count; and one that seems to have been edited is refused.
                Logs of another task than earlier ones are refused too.
            **options: how to read it, where that differs from the table that the experiment began with.

        Returns:
            The number of new results.
        """
        from cajax._experiment.earlier import read_earlier
        from cajax._experiment.recording import record

        with self._transactions.begin(writes=False) as accounts:
            usual = accounts.memory.get("reading", {})
        table = read_earlier(results, self._design.problem, usual, options)
        with self._transactions.begin() as accounts:
            return record(self._transactions, accounts, table, new)

    def add(
        self, name: str, cost: float | None = None, *, variance: float | None = None, price: float | None = None
    ) -> None:
        """Bring in another arm. All results are kept, and any decision is withdrawn and made again.

        Each decision has a chance of delta of being wrong. A pool's questions get a fresh order, in case the new arm
        was tuned on those asked so far. For the scope "population", it must not have been tuned on any of them. See
        [Add a model](../pools.md#add-a-model).

        Args:
            name: one that no arm has had.
            cost: the price of one trial. It may be left out if all the other arms have the same one.
            variance: that of its Gaussian rewards; likewise.
            price: for a query with prices of its own, the arm's.
        """
        given = {"cost": cost, "variance": variance, "price": price}
        arm = {"name": name} | {key: None if value is None else number(key, value) for key, value in given.items()}
        with self._transactions.begin() as accounts, blaming(f"{name!r:.80} cannot be added"):
            design = self._design
            standings = accounts.questions.lasting(design.active(accounts), design.situation(accounts).unfitted)
            self._ledger.add_arms([(design.problem.arms, str(name))], design.blank_accounts().totals[0])
            accounts = self._transactions.accounts(accounts.memory | {"added": [*self._design.added, arm]})
            self._ledger.log({"change": "add", "name": name, "cost": float(self._design.prices[-1])})
            self._design.judge_afresh(accounts, [*standings, 0])
            self._transactions.write(accounts, [])

    def retire(self, name: str) -> None:
        """Leave an arm out from now on. Its trials stay on record, and any decision is made again without it.

        The answer is then about the other arms. Each decision has a chance of delta of being wrong, unless the
        rewards prompted the retiring.
        """
        names, fidelities = arm_labels(self.problem)
        position = position_of("arm", name, names)
        arms = range(position * len(fidelities), (position + 1) * len(fidelities))
        with self._transactions.begin() as accounts, blaming(f"{name!r} cannot be retired"):
            if arms[0] not in (retired := accounts.memory.get("retired", [])):
                accounts.memory["retired"] = sorted([*retired, *arms])
                self._ledger.log({"change": "retire", "name": names[position]})
                self._design.judge_afresh(accounts)
                self._transactions.write(accounts, [])

    def amend(self, trial: Trial | int, reward: ArrayInput | None, cost: float | None = None) -> None:
        """Correct a result. The old one is kept in `changes`, and any decision is withdrawn and made again.

        Each decision has a chance of delta of being wrong, if you correct mistakes alone, and the welcome ones as
        readily as the others.

        Args:
            trial: one that is done or cancelled, or its number.
            reward: the right reward; None if the trial should have been cancelled.
            cost: the right cost, if that was wrong too.
        """
        result = Result(_number(trial), reward, cost).checked(self.problem)
        with self._transactions.begin() as accounts:
            if (old := self._transactions.row(result.trial)).status == "pending":
                raise InputError(f"trial {old.trial} has no result to amend; tell it")
            row = with_result(old, result, old.cost)
            if row.status == "done" and (holder := accounts.questions.holder(row)) not in (None, row.trial):
                raise InputError(
                    f"{self._transactions.title(row)} has been handed out again, as trial {holder}; tell or amend that"
                )
            if row != old:
                if self._transactions.claims.release(accounts.memory, old.trial):
                    self._design.hold(accounts, old, -1)
                self._design.enter(accounts, row, old)
                values = {key: {"reward": each.reward, "cost": each.cost} for key, each in (("from", old), ("to", row))}
                self._ledger.log({"change": "amend", "trial": row.trial} | values)
                self._design.judge_afresh(accounts)
                self._transactions.write(accounts, [row])

    def changes(self) -> list[Record]:
        """Each new budget, table recorded, arm added or retired, and result amended, oldest first, with old values."""
        with self._ledger.transaction(writes=False):
            return self._ledger.changes()

    def pending(self) -> list[Trial]:
        """The trials that have no result yet."""
        with self._transactions.begin(writes=False):
            return list(map(self._transactions.trial, self._ledger.rows("status = 'pending'")))

    def status(self) -> Status:
        """The verdict, the answer so far, and the accounts."""
        with self._transactions.begin(writes=False) as accounts:
            return status_of(self._design, accounts, self._history)

    def report(self, path: FilePath) -> None:
        """Write one self-contained web page: the decision and its scope, plots, the spend, warnings and changes."""
        from cajax._experiment.report import page_of

        with self._transactions.begin(writes=False) as accounts:
            status, changes = status_of(self._design, accounts, self._history), self._ledger.changes()
            costs = [self._design.usual_cost(accounts, arm) for arm in range(len(accounts.totals))]
        if self._ledger.file is not None and Path(path).exists() and self._ledger.file.samefile(path):
            raise InputError(f"{path} is the experiment itself; choose another file")
        page = page_of(self._design.problem, status, costs, changes)
        with atomically(path) as file:
            file.write(page.encode())

    @property
    def verdict(self) -> str:
        """That of the `status`, which is quicker to find alone."""
        with self._transactions.begin(writes=False) as accounts:
            return verdict_of(self._design, accounts)

    def export(self) -> pd.DataFrame:
        """A row for each trial. Where they apply, it has `question`, `fidelity`, `recorded` and `amended_from`."""
        import pandas as pd

        with self._ledger.transaction(writes=False):
            rows, changes = self._ledger.rows(), self._ledger.changes()
        columns = reward_columns(self.problem)
        blank, trials = [np.nan] * len(columns), list(map(self._transactions.trial, rows))
        cells = [
            (
                row.trial,
                trial.name,
                *trial.details.values(),
                row.status,
                *(blank if row.reward is None else np.array(row.reward, ndmin=1)),
                row.cost,
            )
            for row, trial in zip(rows, trials, strict=True)
        ]
        table = pd.DataFrame(
            cells, columns=["trial", "name", *detail_columns(self.problem), "status", *columns, "cost"]
        )
        if any(row.recorded for row in rows):
            table["recorded"] = [bool(row.recorded) for row in rows]
        if firsts := {each["trial"]: each["from"]["reward"] for each in changes[::-1] if each["change"] == "amend"}:
            table["amended_from"] = table["trial"].map({t: "cancelled" if r is None else r for t, r in firsts.items()})
        return table

    def close(self) -> None:
        """Close the file, as leaving a `with` block does. Everything is on disk already."""
        self._ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _number(trial: Trial | int) -> int:
    return trial.number if isinstance(trial, Trial) else trial
