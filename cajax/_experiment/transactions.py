"""The transactions of an experiment: each reads the accounts from the ledger, changes them, and writes them back."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from cajax._base.errors import InputError, note
from cajax._base.labels import respaced
from cajax._base.types import Record
from cajax._experiment.claims import Claims
from cajax._experiment.design import Accounts, Design
from cajax._experiment.ledger import Ledger, Row
from cajax._experiment.results import Result, Trial, arm_labels, checked_results


class Transactions:
    """It joins a design to a ledger. `design` has the arms that had been added by the last transaction."""

    def __init__(self, design: Design, ledger: Ledger) -> None:
        self._first, self.design, self.ledger, self.claims = design, design, ledger, Claims(ledger.file)
        self._questions = design.blank_questions()

    @contextlib.contextmanager
    def begin(self, writes: bool = True) -> Iterator[Accounts]:
        """One transaction."""
        with self.ledger.lock:
            try:
                with self.ledger.transaction(writes):
                    yield self.accounts(self.ledger.memory())
            except BaseException:
                self._questions = self.design.blank_questions()  # it may hold what was undone
                raise

    def catch_up(self) -> None:
        """With any arm that another process has added. A ledger that is closed leaves the design as it was."""
        if self.ledger.is_open:
            with self.ledger.transaction(writes=False):
                self._follow(self.ledger.memory())

    def accounts(self, memory: Record) -> Accounts:
        self._follow(memory)
        self._questions.read(self.ledger, memory)
        return Accounts(self.ledger.totals(), memory, self._questions, set())

    def ask(self, size: int) -> list[Trial]:
        with self.begin() as accounts:
            if rows := self._ask(accounts, size):
                self.write(accounts, rows)
        return list(map(self.trial, rows))

    def settle(self, results: Sequence[Result]) -> list[Row]:
        """The trials that these results settle."""
        with self.begin() as accounts:
            if rows := self._settle(accounts, checked_results(self.design.problem, results), strict=True):
                self.write(accounts, rows)
        return rows

    def exchange(self, run: str, results: Sequence[Result], size: int, window: int) -> tuple[list[Row], list[Trial]]:
        """For a run, `settle` and `ask` with one wait for the disk. A trial that others have settled is passed over."""
        with self.begin() as accounts:
            settled = self._settle(accounts, results, strict=False)
            if is_stalled := size and accounts.questions.backlog(self.design.active(accounts)) > window:
                note("the race awaits a trial that this run does not hold, so it pauses; tell or cancel that one")
            asked = self._ask(accounts, 0 if is_stalled else size)
            self.claims.claim(accounts.memory, run, [row.trial for row in asked])
            if settled or asked:
                self.write(accounts, settled + asked)
        return settled, list(map(self.trial, asked))

    def take_up(self, run: str, resume: bool | None) -> list[Trial]:
        """The pending trials that this run is to make."""
        with self.begin() as accounts:
            abandoned, at_work = self.claims.succeed(accounts.memory, run)
            pending = [] if accounts.memory["decision"] else self.ledger.rows("status = 'pending'")
            arms = self.design.active(accounts).arms
            pending = [row for row in pending if row.arm in arms and row.trial not in at_work]
            everything = accounts.questions.are_awaited if resume is None else resume
            rows = [row for row in pending if everything or (resume is None and row.trial in abandoned)]
            self.claims.claim(accounts.memory, run, [row.trial for row in rows])
            self._count_in_order(accounts, {}, accounts.results)
            self.write(accounts, [])
        return list(map(self.trial, rows))

    def write(self, accounts: Accounts, rows: Sequence[Row]) -> None:
        accounts.questions.stamp(accounts.memory)
        self.ledger.write(rows, accounts.totals, accounts.memory, accounts.touched)

    def row(self, trial: int) -> Row:
        if not (found := self.ledger.rows("trial = ?", trial)):
            raise InputError(f"trial {trial} was never asked for; nothing was recorded")
        return found[0]

    def trial(self, row: Row) -> Trial:
        question = None if row.question is None else (self.design.problem.questions or ())[row.question]
        names, fidelities = arm_labels(self.design.problem)
        name, fidelity = divmod(row.arm, len(fidelities))
        return Trial(row.trial, names[name], row.arm, row.cost, question, fidelities[fidelity])

    def title(self, row: Row) -> str:
        return f"{self.trial(row).name!r} on question {self.trial(row).question!r}"

    def _follow(self, memory: Record) -> None:
        if (added := memory.get("added", [])) != self.design.added:
            self.design = self._first.with_arms(added)
            self._questions = self.design.blank_questions()

    def _ask(self, accounts: Accounts, size: int) -> list[Row]:
        rows = []
        for row in self.design.choose(accounts, size):
            self.design.enter(accounts, row)
            rows.append(row)
        return rows

    def _settle(self, accounts: Accounts, results: Sequence[Result], strict: bool) -> list[Row]:
        settled: dict[int, Row] = {}
        before = accounts.results
        for result in results:
            old = settled.get(result.trial) or self.row(result.trial)
            if strict:
                _check_told(old, self.trial(old), result)
            elif old.status != "pending" and result.begun and old.reward != result.reward:
                note(f"trial {old.trial} was settled elsewhere meanwhile, so this run's result for it is left out")
            if old.status == "pending":
                settled[old.trial] = with_result(old, result, float(self.design.prices[old.arm]))
                self.design.enter(accounts, settled[old.trial], old, result.begun)
        if settled:
            self._count_in_order(accounts, settled, before)
        return list(settled.values())

    def _count_in_order(self, accounts: Accounts, settled: Mapping[int, Row], results_before: int) -> None:
        """Judge, with a run's results only as far as they go with no gap, in case good ones come sooner than bad."""
        done = {trial for trial, row in settled.items() if row.status == "done" and not accounts.questions.are_awaited}
        early, released = self.claims.settle(accounts.memory, settled, done)
        for trial in early:
            self.design.hold(accounts, settled[trial], 1)
        for trial in released:
            self.design.hold(accounts, self.row(trial), -1)
        self.design.judge(accounts, results_before)


def with_result(row: Row, result: Result, usual_cost: float) -> Row:
    status, cost = "cancelled" if result.reward is None else "done", usual_cost if result.cost is None else result.cost
    return row._replace(status=status, reward=result.reward, cost=cost)


def _check_told(row: Row, trial: Trial, result: Result) -> None:
    labels = {"of": "name", "on question": "question", "at fidelity": "fidelity"}
    for what, own, told in ((what, getattr(trial, key), getattr(result, key)) for what, key in labels.items()):
        if told is not None and respaced(told) != respaced(own):
            raise InputError(f"trial {row.trial} is {what} {own!r}, not {what} {told!r}; nothing was recorded")
    if row.status != "pending" and (row.reward != result.reward or result.cost not in (None, row.cost)):
        old = "was cancelled" if row.reward is None else f"already has the reward {row.reward}"
        conflict = f"{old}, at a cost of {row.cost}, which conflicts; nothing was recorded. To correct it, use amend"
        raise InputError(f"trial {row.trial} {conflict}")
