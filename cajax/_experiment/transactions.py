"""The transactions of an experiment: each reads the accounts from the ledger, changes them, and writes them back."""

import contextlib
from collections.abc import Iterator, Sequence

from cajax._base.errors import InputError, note
from cajax._base.labels import respaced
from cajax._experiment.claims import Claims
from cajax._experiment.design import Accounts, Design
from cajax._experiment.ledger import Ledger, Row
from cajax._experiment.questions import questions_of
from cajax._experiment.results import Result, Trial, arm_labels, checked_results


class Transactions:
    """It joins a design to a ledger."""

    def __init__(self, design: Design, ledger: Ledger) -> None:
        self.design, self.ledger, self.claims = design, ledger, Claims(ledger.file)
        self._questions = questions_of(design.problem, design.seed)

    @contextlib.contextmanager
    def begin(self, writes: bool = True) -> Iterator[Accounts]:
        """One transaction."""
        with self.ledger.lock:
            try:
                with self.ledger.transaction(writes):
                    memory = self.ledger.memory()
                    self._questions.read(self.ledger, memory)
                    yield Accounts(self.ledger.totals(), memory, self._questions)
            except BaseException:
                self._questions = questions_of(self.design.problem, self.design.seed)  # it may hold what was undone
                raise

    def ask(self, size: int, run: str | None = None) -> list[Trial]:
        rows = []
        with self.begin() as accounts:
            for row in self.design.choose(accounts, size):
                self.design.enter(accounts, row)
                rows.append(row)
            if run is not None:
                self.claims.claim(accounts.memory, run, (row.trial for row in rows))
            if rows:
                self.write(accounts, rows)
        return list(map(self.trial, rows))

    def take_up(self, run: str, resume: bool | None) -> list[Trial]:
        """The pending trials that this run is to make."""
        with self.begin() as accounts:
            abandoned, at_work = self.claims.release_ended(accounts.memory)
            pending = [] if accounts.memory["decision"] else self.ledger.rows("status = 'pending'")
            pending = [
                row for row in pending if row.arm in self.design.active(accounts).arms and row.trial not in at_work
            ]
            everything = accounts.questions.are_awaited if resume is None else resume
            rows = [row for row in pending if everything or (resume is None and row.trial in abandoned)]
            self.claims.claim(accounts.memory, run, (row.trial for row in rows))
            self.write(accounts, [])
        return list(map(self.trial, rows))

    def write(self, accounts: Accounts, rows: Sequence[Row]) -> None:
        accounts.questions.stamp(accounts.memory)
        self.ledger.write(rows, accounts.totals, accounts.memory)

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

    def settle(self, results: Sequence[Result], judged: bool = True, strict: bool = True) -> list[Row]:
        """The trials that these results settle. Unless `strict`, one that others have settled is passed over."""
        results = checked_results(self.design.problem, results)
        with self.begin() as accounts:
            settled: dict[int, Row] = {}
            unjudged = accounts.memory.pop("unjudged", 0)
            before = accounts.results - unjudged
            for result in results:
                old = settled.get(result.trial) or self.row(result.trial)
                if strict:
                    _check_told(old, self.trial(old), result)
                elif old.status != "pending" and result.begun and old.reward != result.reward:
                    note(f"trial {old.trial} was settled elsewhere meanwhile, so this run's result for it is left out")
                if old.status == "pending":
                    settled[old.trial] = with_result(old, result, float(self.design.prices[old.arm]))
                    self.design.enter(accounts, settled[old.trial], old, result.begun)
            if judged:
                self.design.judge(accounts, before)
            else:
                accounts.memory["unjudged"] = accounts.results - before
            if settled or unjudged:
                self.write(accounts, list(settled.values()))
        return list(settled.values())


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
