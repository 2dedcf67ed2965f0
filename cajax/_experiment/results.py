"""Trials as users get them, and results as they report them."""

from typing import NamedTuple, Self

import numpy as np

from cajax._base.checks import integer, number, number_array
from cajax._base.errors import InputError
from cajax._base.types import ArrayInput
from cajax._problem.pool import Question
from cajax._problem.problem import Problem

LARGEST = 1e100  # so that sums of squares stay finite
ROUNDING = 1e-6  # some units in the last place of a float32


class Trial(NamedTuple("Trial", [("number", int), ("name", str), ("arm", int), ("cost", float)])):
    """One pull to make, as `Experiment.ask` hands it out. As a tuple, it has the first four of these.

    Attributes:
        number: it counts from 1, and names the trial when its result is told.
        name: the arm's name.
        arm: the arm's index.
        cost: what has been reserved for it.
        question: in a pool, the id of the question to put, or its index from 0; otherwise None.
    """

    question: Question | None = None

    def __new__(cls, number: int, name: str, arm: int, cost: float, question: Question | None = None) -> Self:
        trial = super().__new__(cls, number, name, arm, cost)
        trial.question = question
        return trial

    def __repr__(self) -> str:
        return super().__repr__()[:-1] + ("" if self.question is None else f", question={self.question!r}") + ")"


class Result(NamedTuple):
    """A reward of None cancels the trial. `name` and `question`, if given, must be the trial's own."""

    trial: int
    reward: ArrayInput | None
    cost: float | None
    name: str | None = None
    question: str | None = None
    begun: bool = True

    def checked(self, problem: Problem) -> "Result":
        trial = integer("trial", self.trial, 1, 2**62)
        cost = None if self.cost is None else number(f"the cost of trial {trial}", self.cost, -np.inf, LARGEST)
        if cost is not None and cost < 0:
            raise InputError(f"the cost of trial {trial} must not be negative, got {cost:g}")
        reward = None if self.reward is None else checked_reward(problem, f"the reward of trial {trial}", self.reward)
        return self._replace(trial=trial, reward=reward, cost=cost)


def checked_reward(problem: Problem, field: str, given: ArrayInput) -> ArrayInput:
    """As plain numbers, on the user's scale. A score that rounding has put just past an end counts as that end."""
    family, shape = problem.model.family, problem.model.reward_shape
    reward = np.asarray(number_array(field, float(given) if isinstance(given, bool | np.bool_) else given, len(shape)))
    if reward.shape != shape:
        raise InputError(f"{field} has {len(reward)} entries for {shape[0]} objectives")
    if (np.abs(reward) > LARGEST).any():
        raise InputError(f"{field} must be under {LARGEST:g} in size")
    low, high = problem.reward_range or family.means
    if high - low < np.inf and abs(np.clip(reward, low, high) - reward).max() <= ROUNDING * max(abs(low), abs(high)):
        reward = np.clip(reward, low, high)
    if problem.reward_range is None:
        family.check_rewards(field, reward)
    elif not low <= reward <= high:
        raise InputError(f"{field} must be from {low:g} to {high:g}, got {reward:g}")
    return reward.tolist()


def reward_columns(problem: Problem) -> list[str]:
    shape = problem.model.reward_shape
    return [f"reward_{objective}" for objective in range(shape[0])] if shape else ["reward"]
