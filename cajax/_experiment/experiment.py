"""Asking for trials, and telling their results.

A command that asks or tells is over in about a second, so only the methods that need pandas import it.
"""

from __future__ import annotations

import copy
import dataclasses
import secrets
import uuid
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from cajax._base.checks import integer, number
from cajax._base.labels import position_of
from cajax._base.writing import atomically
from cajax._errors import InputError, blaming, note
from cajax._experiment.intake.results import (
    Result,
    Trial,
    amend,
    arm_labels,
    checked_failures,
    checked_results,
    never_begun,
    settle,
    trials_of,
)
from cajax._experiment.journal import Journal
from cajax._experiment.log.database import Database
from cajax._experiment.log.trials import PENDING, row_type
from cajax._experiment.reporting.status import Status
from cajax._experiment.reporting.summary import status_of
from cajax._experiment.state.accounts import UNIT, money
from cajax._experiment.state.design import UNKNOWN, Design
from cajax._experiment.state.state import State
from cajax._learning.procedures import MAX_BATCH, with_defaults
from cajax._learning.rules import Rule
from cajax._learning.rules.base import Race
from cajax._learning.stops import DEFAULT_DELTA, Stop
from cajax._problem.instance import Instance
from cajax._problem.problem import Problem
from cajax._types import ArrayInput, FilePath, Record

if TYPE_CHECKING:
    import pandas as pd

    from cajax._experiment.running.exchange import Reply
    from cajax._experiment.running.runner import Errors, Measure
    from cajax._files.cells import Source
    from cajax._files.scores.gathering import Sources


class Experiment:
    """A real experiment. Every ask and tell is one transaction, so several processes may share the file.

    Args:
        problem: a `Problem`, or what `load_problem` takes.
        budget: no trial is handed out unless this covers it, with all that is spent and reserved.
        path: a new SQLite file. Without one, the experiment lasts as long as this object.
        delta: the error level, unless `stop` has its own.
        rule: any sampling rule but an oracle. With a `path`, a class of your own has to be importable. By default it is
            `Race` for scores or coins on independent arms, where that takes the query and the stop is `Mixture`; and
            otherwise `Recommended`.
        stop: any stopping rule that does not read the truth; by default, `Mixture`.
        seed: it decides the rule's draws, and the order of a pool's questions. If left out, a race or a pool gets a
            fresh one, since its guarantee needs draws that nothing was tuned on; any other experiment gets 0.
        failures: how to take a trial that fails; see `set_failures`.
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
        rule: Rule | Race | None = None,
        stop: Stop | None = None,
        seed: int | None = None,
        failures: str | float = UNKNOWN,
        **options: object,
    ) -> None:
        from cajax._experiment.intake.tables import READING
        from cajax._files.loading import load_problem

        if options and isinstance(problem, Problem | Instance):
            raise InputError(f"{next(iter(options))} is for reading a table; with a Problem, give it to that")
        problem = problem.problem if isinstance(problem, Instance) else problem
        problem = problem if isinstance(problem, Problem) else load_problem(problem, **options)
        rule, stop = with_defaults(rule, stop, delta, problem)
        if seed is None:  # of 53 bits, which JSON holds exactly
            seed = secrets.randbits(53) if problem.questions is not None or isinstance(rule, Race) else 0
        reading = {key: value for key, value in options.items() if key in READING and key != "decimal"}
        design = Design(problem, rule, stop, budget, seed, reading, checked_failures(problem, failures))
        state, definition = State(design, np.zeros(0, row_type(problem.model.reward_shape)), []), {}
        if path is not None:  # run what the file will hold, so that a part which cannot be read back is refused now
            definition = design.definition()
            design = Design.from_definition(definition)
        if not stop.proven and stop.defines("reached", "decide"):
            state.method.judge()  # to find out before any result if it needs the truth
        self._journal = Journal(design, database := Database(path, create=True))
        with database.transaction():
            database.create(definition, problem.names)

    @classmethod
    def open(cls, path: FilePath) -> Self:
        """The experiment in a file, where it was left."""
        self, database = cls.__new__(cls), Database(path, create=False)
        with database.transaction(writes=False):
            self._journal = Journal(Design.from_definition(database.definition()), database)
        return self

    @property
    def problem(self) -> Problem:
        """The problem that it was started with, and any arms that were added."""
        if not self._journal.database.is_open:
            return self._journal.design.problem
        with self._journal.begin(writes=False) as state:
            return state.design.problem

    @property
    def seed(self) -> int:
        """The seed that it was given, or drew."""
        return self._journal.design.seed

    def ask(self, n: int = 1) -> list[Trial]:
        """Up to `n` new trials: fewer if the budget or the pool runs out, and none once the answer is decided."""
        size = integer("n", n, 1, MAX_BATCH)
        with self._journal.begin() as state:
            return trials_of(state.design.problem, state.ask(size))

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
        return bool(self._settle([Result(_number(trial), reward, cost)]))

    def cancel(self, trial: Trial | int, cost: float | None = None) -> bool:
        """Give up a trial that was made and failed. It is charged its price, unless `cost` says otherwise.

        Its result is unknown, and counts at its worst unless `set_failures` says otherwise.
        """
        return bool(self._settle([Result(_number(trial), None, cost)]))

    def withdraw(self, trial: Trial | int) -> bool:
        """Take back a trial that was never made. It costs nothing and is no evidence.

        In a race, its place or its question is handed out again to the same arm.
        """
        return bool(self._settle([never_begun(trial)]))

    def tell_table(self, results: Source, decimal: str | None = None) -> int:
        """Record all of a CSV file or DataFrame, or none of it; give the number of new results.

        Its columns are `trial`, `reward` and optionally `cost`. The reward `failed` cancels a trial, and
        `withdrawn` withdraws it. `decimal` is "point" or "comma", if the numbers can be read two ways.
        """
        from cajax._experiment.intake.tables import read_results

        found, blank = read_results(results, self.problem, decimal)
        new = self._settle(found)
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
        an arm that fails 20 times running, rather than take the whole budget. Calls that never began are withdrawn.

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
                those of a run that was killed; and in a pool, all.

        Returns:
            The status at the end.
        """
        from tqdm import tqdm

        from cajax._experiment.running.exchange import exchange, locked, take_up
        from cajax._experiment.running.runner import Runner

        runner, run = Runner(self.problem, measure, batch, executor, concurrency, retry_on), uuid.uuid4().hex
        with self._journal.begin(writes=False) as state:
            bar = tqdm(total=state.budget, initial=state.spent, desc="spent", unit="", disable=not progress or None)

        def exchange_and_show(results: Sequence[Result], unsent: Sequence[Trial], size: int) -> Reply:
            reply = exchange(self._journal, run, results, unsent, size)
            bar.update(reply.spent - bar.n)
            return reply

        with bar, locked(self._journal.database.file, run):
            runner.run(take_up(self._journal, run, resume), exchange_and_show)
        return self.status()

    def set_budget(self, budget: float) -> None:
        """Change the cap, to no less than is spent and reserved. The guarantee holds, whatever prompted the change."""
        budget = number("budget", budget, 0)
        with self._journal.begin() as state:
            if money(budget) < (committed := state.accounts.spent + state.accounts.reserved):
                raise InputError(f"budget must be at least the {committed / UNIT:g} that is spent and reserved")
            state.log(None, {"change": "budget", "from": state.budget, "to": budget})

    def set_failures(self, failures: str | float) -> None:
        """Say how to take every trial that has failed or will fail. Any decision is withdrawn and made again.

        Args:
            failures: "unknown", the default, counts each at its worst for every claim. A number is the reward to give
                each, such as the worst score. "random" leaves them out, which is right only if failing has nothing to
                do with the result. The verdict states either of those.
        """
        with self._journal.begin() as state:
            old, new = state.design.failures, checked_failures(state.design.problem, failures)
            if new != old:
                state.restart({"change": "failures", "from": old, "to": new}, failures=new)

    def record(self, results: Sources, *, new: bool = False, **options: object) -> int:
        """Count results that were paid for elsewhere, such as a pilot's. The budget is not charged.

        The guarantee holds if they are all of those results, and did not help to choose the arms, the query's
        settings, the listed costs or the variances. In the race, no mean may move within a period: each value of a
        column `period` is one, and without that the table is.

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
        from cajax._experiment.intake.recording import record
        from cajax._experiment.intake.tables import read_recorded

        table = read_recorded(results, self.problem, self._journal.design.reading, options)
        with self._journal.begin() as state:
            return record(state, table, new)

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
        with self._journal.begin() as state, blaming(f"{name!r:.80} cannot be added"):
            standings = state.method.lasting()
            kept: Record = {"standings": [*standings, 0], "races": state.design.races + 1} if any(standings) else {}
            design = dataclasses.replace(state.design, added=[*state.design.added, arm])
            state.restart({"change": "add", "name": name, "cost": float(design.prices[-1])}, added=design.added, **kept)
            self._journal.database.name_arms([(design.problem.arms - 1, name)])

    def retire(self, name: str) -> None:
        """Leave an arm out from now on. Its trials stay on record, and any decision is made again without it.

        The answer is then about the other arms. Each decision has a chance of delta of being wrong, unless the
        rewards prompted the retiring.
        """
        names, fidelities = arm_labels(self.problem)
        position = position_of("arm", name, names)
        arms = range(position * len(fidelities), (position + 1) * len(fidelities))
        with self._journal.begin() as state, blaming(f"{name!r} cannot be retired"):
            if arms[0] not in (retired := state.design.retired):
                state.restart({"change": "retire", "name": names[position]}, retired=sorted([*retired, *arms]))

    def amend(self, trial: Trial | int, reward: ArrayInput | None, cost: float | None = None) -> None:
        """Correct a result. The old one is kept in `changes`, and any decision is withdrawn and made again.

        Each decision has a chance of delta of being wrong, if you correct mistakes alone, and the welcome ones as
        readily as the others.

        Args:
            trial: one that is not pending, or its number.
            reward: the right reward; None if the trial should have been cancelled.
            cost: the right cost, if that was wrong too.
        """
        with self._journal.begin() as state:
            amend(state, Result(_number(trial), reward, cost).checked(state.design.problem))

    def changes(self) -> list[Record]:
        """All that was done beyond asking and telling, oldest first, with the old values."""
        with self._journal.begin(writes=False) as state:
            return copy.deepcopy(state.changes())

    def pending(self) -> list[Trial]:
        """The trials that have no result yet."""
        with self._journal.begin(writes=False) as state:
            return trials_of(state.design.problem, state.trials.rows[state.trials.rows["status"] == PENDING])

    def status(self) -> Status:
        """The verdict, the answer so far, and the accounts."""
        with self._journal.begin(writes=False) as state:
            return status_of(state)

    def report(self, path: FilePath) -> None:
        """Write one self-contained web page: the decision and its scope, plots, the spend, warnings and changes."""
        from cajax._experiment.reporting.page import page_of

        if (own := self._journal.database.file) is not None and Path(path).exists() and own.samefile(path):
            raise InputError(f"{path} is the experiment itself; choose another file")
        with self._journal.begin(writes=False) as state:
            facts = state.design.problem, status_of(state), state.accounts.usual_costs().tolist(), state.changes()
        page = page_of(*facts)
        with atomically(path) as file:
            file.write(page.encode())

    @property
    def verdict(self) -> str:
        """That of the `status`, which is quicker to find alone."""
        with self._journal.begin(writes=False) as state:
            return state.verdict

    def export(self) -> pd.DataFrame:
        """A row for each trial. Where they apply, it has `question`, `fidelity`, `recorded` and `amended_from`."""
        from cajax._experiment.reporting.export import table_of_trials

        with self._journal.begin(writes=False) as state:
            return table_of_trials(state)

    def close(self) -> None:
        """Close the file, as leaving a `with` block does. Everything is on disk already."""
        self._journal.database.close()

    def _settle(self, results: Sequence[Result]) -> int:
        with self._journal.begin() as state:
            return len(settle(state, checked_results(state.design.problem, results)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _number(trial: Trial | int) -> int:
    return trial.number if isinstance(trial, Trial) else trial
