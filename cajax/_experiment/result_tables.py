"""Results reported as a table."""

import numpy as np

from cajax._base.errors import InputError
from cajax._experiment.results import Result, reward_columns
from cajax._files.sheets import Source, read_sheet
from cajax._problem.problem import Problem

FAILURES = ["failed", "cancelled", "canceled"]


def read_results(source: Source, problem: Problem) -> tuple[list[Result], int]:
    """The results in a table, and how many of its rows have none yet."""
    sheet = read_sheet(source, ["trial"])
    for heading in ("trial", *reward_columns(problem)):
        if sheet.find(heading) is None:
            raise InputError(f"{sheet.title} has no column {heading!r}, only: {', '.join(sheet.cells):.400}")
    trial, *rewards = (str(sheet.find(heading)) for heading in ("trial", *reward_columns(problem)))
    cost, name, status = map(sheet.find, ("cost", "name", "status"))
    failed = sheet.cells[rewards[0]].str.lower().isin(FAILURES)
    sheet.cells.loc[failed, rewards] = ""
    if status:
        failed |= sheet.cells[status].str.lower().isin(FAILURES)
        doubt = f"{status} says that a trial failed, yet it has a reward; clear the one that is not meant"
        sheet.complain(failed & ~sheet.is_blank(rewards[0]), doubt, trial)
    trials, values = sheet.parse(trial), np.column_stack([sheet.rewards(column) for column in rewards])
    sheet.complain(trials % 1 != 0, f"{trial} must be a trial's number", trial)
    costs = sheet.numbers(cost) if cost else trials * np.nan
    sheet.raise_complaints()
    names = sheet.names(name) if name else [None] * len(trials)
    vector, results = bool(problem.model.reward_shape), []
    for number_, row, price, arm, cancelled in zip(trials, values, costs, names, failed, strict=True):
        if cancelled or not np.isnan(row).all():
            reward = None if cancelled else row if vector else row[0]
            results.append(Result(int(number_), reward, None if np.isnan(price) else price, arm or None))
    return results, len(trials) - len(results)
