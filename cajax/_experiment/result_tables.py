"""Results reported as a table."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from cajax._base.errors import InputError, note
from cajax._base.labels import finder, likeness
from cajax._base.types import ArrayInput
from cajax._experiment.results import FAILURES, Result, arm_labels, checked_rewards, reward_columns
from cajax._files.sheets import Sheet, Source, read_sheet
from cajax._problem.problem import Problem


def read_results(source: Source, problem: Problem) -> tuple[list[Result], int]:
    """The results in a table, and how many of its rows have none yet."""
    sheet = read_sheet(source, ["trial"])
    trial, *rewards = map(sheet.require, ["trial", *reward_columns(problem)])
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
    questions = _questions(sheet, problem)
    column = sheet.find("fidelity") if problem.fidelities else None
    labels = zip(names, questions, sheet.names(column) if column else [""] * len(trials), strict=True)
    vector, results = bool(problem.model.reward_shape), []
    for number_, row, price, (arm, question, fidelity), cancelled in zip(
        trials, values, costs, labels, failed, strict=True
    ):
        if cancelled or not np.isnan(row).all():
            reward, price = None if cancelled else row if vector else row[0], None if np.isnan(price) else price
            results.append(Result(int(number_), reward, price, arm or None, question or None, fidelity or None))
    return results, len(trials) - len(results)


class Earlier(NamedTuple):
    """A result from outside the experiment. `question` is an index in the pool."""

    arm: int
    reward: ArrayInput
    question: int | None


def read_earlier(source: Source, problem: Problem) -> list[Earlier]:
    sheet, pooled = read_sheet(source, ["name"]), problem.questions is not None
    name, *rewards = map(sheet.require, ["name", *reward_columns(problem)])
    if sheet.find("trial") and not pooled:
        advice = "use tell for this experiment's own, and for another's delete that column"
        raise InputError(f"{sheet.title} numbers its trials, so they could be counted twice; {advice}")
    names, fidelities = arm_labels(problem)
    arms = _positions(sheet, name, names, "one of the experiment's arms")
    if problem.fidelities is not None:
        levels = _positions(sheet, sheet.require("fidelity"), fidelities, "one of the experiment's fidelities")
        arms = [(arm or 0) * len(fidelities) + (level or 0) for arm, level in zip(arms, levels, strict=True)]
    values = np.column_stack([sheet.rewards(column) for column in rewards])
    sheet.complain(sheet.is_blank(rewards[0]), f"{rewards[0]} is blank; fill it or delete the row", name)
    questions: list[int | None] = [None] * len(_questions(sheet, problem))
    if problem.questions is not None:
        questions = _positions(sheet, sheet.require("question"), problem.questions, "in the experiment's pool")
    sheet.raise_complaints()
    fields = [f"the reward in row {row}" for row in sheet.cells.index]
    told = list(zip(fields, values if problem.model.reward_shape else values[:, 0], strict=True))
    return list(map(Earlier, cast(list[int], arms), checked_rewards(problem, told), questions))


def _positions(sheet: Sheet, column: str, labels: Sequence[object], where: str) -> list[int | None]:
    """Each cell's among the labels, with a complaint for those that have none."""
    cells = sheet.names(column)
    found = list(map(finder(labels), cells))
    if (unknown := cells.isin([cell for cell, position in zip(cells, found, strict=True) if position is None])).any():
        sheet.complain(unknown, f"{column} is not {where}{likeness([*cells[unknown], *labels])}", column)
    return found


def _questions(sheet: Sheet, problem: Problem) -> list[str]:
    """Each row's, or blanks where there are none to use."""
    column = sheet.find("question")
    if column and problem.questions is None:
        advice = "if all arms answer the same ones, start an experiment with --questions"
        note(f"the column {column!r} is not used, since this experiment has no pool of questions; {advice}")
    return list(sheet.names(column)) if column and problem.questions is not None else [""] * len(sheet.cells)
