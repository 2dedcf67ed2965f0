"""The transactions of an experiment: each reads the books from the ledger, changes them, and writes them back."""

import contextlib
from collections.abc import Iterator, Sequence

from cajax._base.errors import InputError, note
from cajax._base.labels import respaced
from cajax._experiment.claims import Claims
from cajax._experiment.design import Books, Design
from cajax._experiment.ledger import Ledger, Row
from cajax._experiment.results import Result, Trial, checked_results


class Bookkeeper:
    """It joins a design to a ledger, and keeps a pool's scorebook in step with that."""

    def __init__(self, design: Design, ledger: Ledger) -> None:
        self.design, self.ledger, self._scorebook = design, ledger, design.blank_scorebook()
        self.claims = Claims(ledger.file)

    @contextlib.contextmanager
    def books(self, writes: bool = True) -> Iterator[Books]:
        """One transaction. The scorebook first catches up with what others have written."""
        with self.ledger.lock:
            try:
                with self.ledger.transaction(writes):
                    memory, scorebook = self.ledger.memory(), self._scorebook
                    if scorebook is not None and scorebook.revision != memory.get("revision", 0):
                        for row in self.ledger.rows("revision > ?", scorebook.revision):
                            scorebook.enter(row)
                        scorebook.revision = memory["revision"]
                    yield Books(self.ledger.totals(), memory, scorebook)
            except BaseException:
                self._scorebook = self.design.blank_scorebook()  # it may hold what was rolled back
                raise

    def ask(self, size: int, run: str | None = None) -> list[Trial]:
        rows = []
        with self.books() as books:
            for row in self.design.choose(books, size):
                self.design.enter(books, row)
                rows.append(row)
            if run is not None:
                self.claims.claim(books.memory, run, (row.trial for row in rows))
            if rows:
                self.write(books, rows)
        return list(map(self.trial, rows))

    def take_up(self, run: str, resume: bool | None) -> list[Trial]:
        """The pending trials that this run is to make."""
        with self.books() as books:
            abandoned, at_work = self.claims.release_ended(books.memory)
            pending = [] if books.memory["decision"] else self.ledger.rows("status = 'pending'")
            pending = [row for row in pending if row.arm in self.design.lineup(books).arms and row.trial not in at_work]
            everything = books.scorebook is not None if resume is None else resume
            rows = [row for row in pending if everything or (resume is None and row.trial in abandoned)]
            self.claims.claim(books.memory, run, (row.trial for row in rows))
            self.write(books, [])
        return list(map(self.trial, rows))

    def write(self, books: Books, rows: Sequence[Row]) -> None:
        if books.scorebook is not None:
            books.memory["revision"] = books.scorebook.revision = books.scorebook.revision + 1
        self.ledger.write(rows, books.totals, books.memory)

    def row(self, trial: int) -> Row:
        if not (found := self.ledger.rows("trial = ?", trial)):
            raise InputError(f"trial {trial} was never asked for; nothing was recorded")
        return found[0]

    def trial(self, row: Row) -> Trial:
        question = None if row.question is None else (self.design.problem.questions or ())[row.question]
        return Trial(row.trial, self.design.problem.names[row.arm], row.arm, row.cost, question)

    def title(self, row: Row) -> str:
        return f"{self.trial(row).name!r} on question {self.trial(row).question!r}"

    def settle(self, results: Sequence[Result], judged: bool = True, strict: bool = True) -> list[Row]:
        """The trials that these results settle. Unless `strict`, one that others have settled is passed over."""
        results = checked_results(self.design.problem, results)
        with self.books() as books:
            settled: dict[int, Row] = {}
            unjudged = books.memory.pop("unjudged", 0)
            before = books.results - unjudged
            for result in results:
                old = settled.get(result.trial) or self.row(result.trial)
                if strict:
                    _check_told(old, self.trial(old), result)
                elif old.status != "pending" and result.begun and old.reward != result.reward:
                    note(f"trial {old.trial} was settled elsewhere meanwhile, so this run's result for it is left out")
                if old.status == "pending":
                    settled[old.trial] = with_result(old, result, float(self.design.prices[old.arm]))
                    self.design.enter(books, settled[old.trial], old, result.begun)
            if judged:
                self.design.judge(books, before)
            else:
                books.memory["unjudged"] = books.results - before
            if settled or unjudged:
                self.write(books, list(settled.values()))
        return list(settled.values())


def with_result(row: Row, result: Result, usual_cost: float) -> Row:
    status, cost = "cancelled" if result.reward is None else "done", usual_cost if result.cost is None else result.cost
    return row._replace(status=status, reward=result.reward, cost=cost)


def _check_told(row: Row, trial: Trial, result: Result) -> None:
    for what, own, told in (("of", trial.name, result.name), ("on question", trial.question, result.question)):
        if told is not None and respaced(told) != respaced(own):
            raise InputError(f"trial {row.trial} is {what} {own!r}, not {what} {told!r}; nothing was recorded")
    if row.status != "pending" and (row.reward != result.reward or result.cost not in (None, row.cost)):
        old = "was cancelled" if row.reward is None else f"already has the reward {row.reward}"
        conflict = f"{old}, at a cost of {row.cost}, which conflicts; nothing was recorded. To correct it, use amend"
        raise InputError(f"trial {row.trial} {conflict}")
