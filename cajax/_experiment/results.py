"""Results as users report them, checked."""

from typing import Any, NamedTuple

import numpy as np

from cajax._checks import InputError, integer, number, number_array
from cajax._files.sheets import Source, read_sheet
from cajax._problem import Problem

LARGEST = 1e100  # so that sums of squares stay finite
FAILURES = ["failed", "cancelled", "canceled"]


class Result(NamedTuple):
    """A reward of None cancels the trial. `name`, if given, must be that of the trial's arm."""

    trial: int
    reward: Any
    cost: float | None
    name: str | None = None

    def checked(self, problem: Problem) -> "Result":
        trial = integer("trial", getattr(self.trial, "number", self.trial), 1, 2**62)
        cost = None if self.cost is None else number(f"the cost of trial {trial}", self.cost, -np.inf, LARGEST)
        if cost is not None and cost < 0:
            raise InputError(f"the cost of trial {trial} must not be negative, got {cost:g}")
        return Result(trial, None if self.reward is None else _reward(problem, trial, self.reward), cost, self.name)


def _reward(problem: Problem, trial: int, given: Any) -> Any:
    field, family, shape = f"the reward of trial {trial}", problem.model.family, problem.model.variances.shape[1:]
    reward = number_array(field, float(given) if isinstance(given, bool | np.bool_) else given, len(shape))
    if reward.shape != shape:
        raise InputError(f"{field} has {len(reward)} entries for {shape[0]} objectives")
    if (np.abs(reward) > LARGEST).any():
        raise InputError(f"{field} must be under {LARGEST:g} in size")
    if not np.all(family.admits(reward)):
        raise InputError(f"{field} must be {family.rewards} for {family.name} rewards, got {reward}")
    return reward.tolist()


def reward_columns(problem: Problem) -> list[str]:
    shape = problem.model.variances.shape[1:]
    return [f"reward_{objective}" for objective in range(shape[0])] if shape else ["reward"]


def read_results(source: Source, problem: Problem) -> tuple[list[Result], int]:
    """The results in a table, and how many of its rows have none yet."""
    sheet = read_sheet(source, ["trial"])
    for heading in ("trial", *reward_columns(problem)):
        if sheet.find(heading) is None:
            raise InputError(f"{sheet.title} has no column {heading!r}, only: {', '.join(sheet.cells):.400}")
    columns: Any = map(sheet.find, ("trial", "cost", "name", "status", *reward_columns(problem)))
    trial, cost, name, status, *rewards = columns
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
    vector, results = problem.model.variances.ndim == 2, []
    for number_, row, price, arm, cancelled in zip(trials, values, costs, names, failed, strict=True):
        if cancelled or not np.isnan(row).all():
            reward = None if cancelled else row if vector else row[0]
            results.append(Result(int(number_), reward, None if np.isnan(price) else price, arm or None))
    return results, len(trials) - len(results)
