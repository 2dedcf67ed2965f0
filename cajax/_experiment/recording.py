"""Counting results that were paid for elsewhere."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cajax._base.errors import InputError
from cajax._experiment import repeats
from cajax._experiment.design import Accounts
from cajax._experiment.earlier import Earlier, Results
from cajax._experiment.ledger import Row
from cajax._experiment.round_log import RoundLog
from cajax._experiment.transactions import Transactions


def record(transactions: Transactions, accounts: Accounts, results: Results, all_are_new: bool) -> int:
    """The number of new results."""
    design, ledger, table = transactions.design, transactions.ledger, results.rows
    if results.task and (task := accounts.memory.setdefault("task", results.task)) != results.task and not all_are_new:
        advice = "if their questions are the same, give new=True, or --new"
        raise InputError(f"these logs are of the task {results.task!r}, and the earlier ones of {task!r}; {advice}")
    fresh: Sequence[Earlier] = table
    if isinstance(accounts.questions, RoundLog):
        raise InputError("rule race compares only trials of the same round, so it cannot use results from elsewhere")
    if not all_are_new and design.problem.questions is None:  # so only their values can tell
        records = [change for change in ledger.changes() if change["change"] == "record"]
        fresh = repeats.new_rows(table, records, ledger.rows("recorded"))
    before, first, rows = accounts.results, accounts.trials + 1, dict[int, Row]()
    for arm, reward, question in fresh:
        row = Row(first + len(rows), arm, "done", reward, 0.0, question, recorded=True)
        if (holder := accounts.questions.holder(row)) is None:
            accounts.questions.enter(row)
            rows[row.trial] = row
        elif not _agree((rows.get(holder) or transactions.row(holder)).reward, reward):
            raise InputError(f"{transactions.title(row)} is trial {holder}, which conflicts; nothing was recorded")
    alike = Counter(
        (row.arm, tuple(row.reward) if isinstance(row.reward, list) else row.reward) for row in rows.values()
    )
    for (arm, value), times in alike.items():  # counts may stand for a million results, of two values
        design.count(accounts, Row(0, arm, "done", value, 0.0, recorded=True), times)
    if rows:
        ledger.log({"change": "record", "results": len(rows)} | repeats.fingerprint(table))
        design.judge(accounts, before)
        transactions.write(accounts, list(rows.values()))
    return len(rows)


def _agree(old: object, new: object) -> bool:
    """A mean of epochs may round otherwise in another order."""
    return old is not None and bool(np.isclose(np.asarray(old), np.asarray(new), 1e-12, 0))
