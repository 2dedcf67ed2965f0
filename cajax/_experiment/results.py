"""Results as users report them, checked."""

from typing import NamedTuple

import numpy as np

from cajax._base.checks import integer, number, number_array
from cajax._base.errors import InputError
from cajax._base.types import ArrayInput
from cajax._problem.problem import Problem

LARGEST = 1e100  # so that sums of squares stay finite


class Result(NamedTuple):
    """A reward of None cancels the trial. `name`, if given, must be that of the trial's arm."""

    trial: int
    reward: ArrayInput | None
    cost: float | None
    name: str | None = None

    def checked(self, problem: Problem) -> "Result":
        trial = integer("trial", self.trial, 1, 2**62)
        cost = None if self.cost is None else number(f"the cost of trial {trial}", self.cost, -np.inf, LARGEST)
        if cost is not None and cost < 0:
            raise InputError(f"the cost of trial {trial} must not be negative, got {cost:g}")
        return Result(trial, None if self.reward is None else _reward(problem, trial, self.reward), cost, self.name)


def _reward(problem: Problem, trial: int, given: ArrayInput) -> ArrayInput:
    field, family, shape = f"the reward of trial {trial}", problem.model.family, problem.model.reward_shape
    reward = number_array(field, float(given) if isinstance(given, bool | np.bool_) else given, len(shape))
    if reward.shape != shape:
        raise InputError(f"{field} has {len(reward)} entries for {shape[0]} objectives")
    if (np.abs(reward) > LARGEST).any():
        raise InputError(f"{field} must be under {LARGEST:g} in size")
    family.check_rewards(field, np.asarray(reward))
    return reward.tolist()


def reward_columns(problem: Problem) -> list[str]:
    shape = problem.model.reward_shape
    return [f"reward_{objective}" for objective in range(shape[0])] if shape else ["reward"]
