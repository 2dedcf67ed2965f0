"""Results reported as a table."""

import numpy as np

from cajax._base.errors import note
from cajax._experiment.intake.results import FAILURES, Result, reward_columns
from cajax._files.headers import Source
from cajax._files.sheets import Sheet
from cajax._problem.problem import Problem


def read_results(source: Source, problem: Problem, decimal: str | None) -> tuple[list[Result], int]:
    """The results in a table, and how many of its rows have none yet."""
    sheet = Sheet.read(source, ["trial"], {"decimal": decimal})
    trial, *rewards = map(sheet.require, ["trial", *reward_columns(problem)])
    cost, name, status = map(sheet.find, ("cost", "name", "status"))
    unmade = sheet.cells[[rewards[0], status or rewards[0]]].map(str.lower).eq("withdrawn").any(axis=1)
    failed = sheet.cells[rewards[0]].str.lower().isin([*FAILURES, "withdrawn"])
    sheet.cells.loc[failed, rewards] = ""
    if status:
        failed |= sheet.cells[status].str.lower().isin(FAILURES) | unmade
        doubt = f"{status} says that a trial failed, yet it has a reward; clear the one that is not meant"
        sheet.complain(failed & ~sheet.is_blank(rewards[0]), doubt, trial)
    trials, values = sheet.parse(trial), np.column_stack([sheet.rewards(column) for column in rewards])
    sheet.complain(trials % 1 != 0, f"{trial} must be a trial's number", trial)
    costs = sheet.numbers(cost) if cost else trials * np.nan
    sheet.raise_complaints()
    names = sheet.names(name) if name else [None] * len(trials)
    questions = questions_in(sheet, problem)
    column = sheet.find("fidelity") if problem.fidelities else None
    labels = zip(names, questions, sheet.names(column) if column else [""] * len(trials), strict=True)
    vector, results = bool(problem.model.reward_shape), []
    for number_, row, price, (arm, question, fidelity), cancelled, withdrawn in zip(
        trials, values, costs, labels, failed, unmade, strict=True
    ):
        if cancelled or not np.isnan(row).all():
            reward, price = None if cancelled else row if vector else row[0], None if np.isnan(price) else price
            told = arm or None, question or None, fidelity or None
            results.append(Result(int(number_), reward, 0 if withdrawn else price, *told, begun=not withdrawn))
    return results, len(trials) - len(results)


def questions_in(sheet: Sheet, problem: Problem) -> list[str]:
    """Each row's, or blanks where there are none to use."""
    column = sheet.find("question")
    if column and problem.questions is None and not sheet.is_blank(column).all():
        advice = "if all arms answer the same ones, start an experiment with --questions"
        note(f"the column {column!r} is not used, since this experiment has no pool of questions; {advice}")
    return list(sheet.names(column)) if column and problem.questions is not None else [""] * len(sheet.cells)
