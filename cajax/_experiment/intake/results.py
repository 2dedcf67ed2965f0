"""Trials as users get them, and results as they report them, on their way to the log."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from cajax._base.checks import integer, number, number_array
from cajax._base.labels import respaced
from cajax._errors import InputError, note
from cajax._experiment.log.trials import CANCELLED, DONE, PENDING, STATUSES, WITHDRAWN, Rows
from cajax._experiment.state.design import RANDOM, UNKNOWN
from cajax._experiment.state.state import State
from cajax._problem.pool import Question
from cajax._problem.problem import Problem
from cajax._types import ArrayInput, Numbers

FAILURES = ["failed", "cancelled", "canceled"]  # in place of a reward
LARGEST = 1e100  # so that sums of squares stay finite
ROUNDING = 1e-6  # some units in the last place of a float32


class Trial(NamedTuple):
    """One pull to make, as `Experiment.ask` hands it out.

    Attributes:
        number: it counts from 1, and names the trial when its result is told.
        name: the arm's name; with fidelities, the option's.
        arm: the arm's index.
        cost: what has been reserved for it.
        question: in a pool, the id of the question to put, or its index from 0; otherwise None.
        fidelity: with `bias_bounds`, the name or number of the fidelity at which to measure; otherwise None.
    """

    number: int
    name: str
    arm: int
    cost: float
    question: Question | None = None
    fidelity: int | str | None = None

    @property
    def details(self) -> dict[str, int | str]:
        """The question or the fidelity, if it has one."""
        given = {"question": self.question, "fidelity": self.fidelity}
        return {key: value for key, value in given.items() if value is not None}


class Result(NamedTuple):
    """A reward of None cancels the trial, or withdraws it if it was not `begun`.

    `name`, `question` and `fidelity`, if given, must be the trial's own.
    """

    trial: int
    reward: ArrayInput | None
    cost: float | None
    name: str | None = None
    question: str | None = None
    fidelity: str | None = None
    begun: bool = True

    def checked(self, problem: Problem) -> "Result":
        return checked_results(problem, [self])[0]


def never_begun(trial: Trial | int) -> Result:
    return Result(trial.number if isinstance(trial, Trial) else trial, None, 0, begun=False)


def trials_of(problem: Problem, rows: Rows) -> list[Trial]:
    (names, fidelities), questions = arm_labels(problem), problem.questions
    return [
        Trial(
            trial,
            names[arm // len(fidelities)],
            arm,
            cost,
            questions[question] if questions else None,
            fidelities[arm % len(fidelities)],
        )
        for trial, arm, cost, question in rows[["trial", "arm", "cost", "question"]].tolist()
    ]


def checked_failures(problem: Problem, given: str | float) -> str | float:
    if given in (UNKNOWN, RANDOM):
        return given
    if isinstance(given, str) or problem.model.reward_shape:
        score = "" if problem.model.reward_shape else ", or the reward to give them"
        raise InputError(f"failures must be {UNKNOWN} or {RANDOM}{score}; got {given!r:.60}")
    return cast(float, checked_rewards(problem, [("the reward for failures", given)])[0])


def checked_results(problem: Problem, results: Sequence[Result]) -> list[Result]:
    """The same results, in plain numbers."""
    trials = [integer("trial", result.trial, 1, 2**62) for result in results]
    told = [
        (f"the reward of trial {t}", r.reward) for t, r in zip(trials, results, strict=True) if r.reward is not None
    ]
    rewards = iter(checked_rewards(problem, told))
    return [
        result._replace(
            trial=trial, reward=None if result.reward is None else next(rewards), cost=_checked_cost(trial, result.cost)
        )
        for trial, result in zip(trials, results, strict=True)
    ]


def checked_rewards(problem: Problem, told: Sequence[tuple[str, ArrayInput]]) -> list[ArrayInput]:
    """As plain numbers, on the user's scale. A score that rounding has put just past an end counts as that end.

    Each reward comes after what an error is to call it.
    """
    family, shape = problem.model.family, problem.model.reward_shape
    rewards = np.reshape([_as_array(field, given, shape) for field, given in told], (len(told), math.prod(shape)))
    low, high = problem.reward_range or family.means
    if high - low < np.inf:
        clipped = np.clip(rewards, low, high)
        rewards = np.where(abs(clipped - rewards) <= ROUNDING * max(abs(low), abs(high)), clipped, rewards)
    is_inside = (low <= rewards) & (rewards <= high)
    fits = family.admits(rewards) if problem.reward_range is None else is_inside | bool(problem.cap)
    for misfit in np.flatnonzero(~np.all(fits, 1)).tolist():
        field, reward = told[misfit][0], rewards[misfit].reshape(shape)
        if problem.reward_range is not None:
            advice = "to count such a reward as the end, start with --cap"
            raise InputError(f"{field} must be from {low:g} to {high:g}, got {reward:g}; {advice}")
        family.check_rewards(field, reward)
    return rewards.reshape(-1, *shape).tolist()


def _as_array(field: str, given: ArrayInput, shape: tuple[int, ...]) -> Numbers | float:
    if isinstance(given, float) and not shape and abs(given) <= LARGEST:  # as nearly all are, and a table has many
        return given
    reward = number_array(field, float(given) if isinstance(given, bool | np.bool_) else given, len(shape))
    if reward.shape != shape:
        raise InputError(f"{field} has {len(reward)} entries for {shape[0]} objectives")
    if (np.abs(reward) > LARGEST).any():
        raise InputError(f"{field} must be under {LARGEST:g} in size")
    return reward


def _checked_cost(trial: int, given: float | None) -> float | None:
    cost = None if given is None else number(f"the cost of trial {trial}", given, -np.inf, LARGEST)
    if cost is not None and cost < 0:
        raise InputError(f"the cost of trial {trial} must not be negative, got {cost:g}")
    return cost


def detail_columns(problem: Problem) -> list[str]:
    """The keys of its trials' `details`."""
    return [key for key, given in (("question", problem.questions), ("fidelity", problem.fidelities)) if given]


def arm_labels(problem: Problem) -> tuple[Sequence[str], Sequence[int | str | None]]:
    """The names that people give, and the fidelities. Each name at each fidelity is an arm, in that order."""
    return (problem.names, [None]) if problem.fidelities is None else (problem.item_names, problem.fidelities)


def reward_columns(problem: Problem) -> list[str]:
    shape = problem.model.reward_shape
    return [f"reward_{objective}" for objective in range(shape[0])] if shape else ["reward"]


def settle(state: State, results: Sequence[Result], strict: bool = True) -> Rows:
    """The trials that these results settle. A conflict is refused; or unless it is `strict`, passed over."""
    rows, places = rows_of(state, [result.trial for result in results]), dict[int, int]()
    for place, (trial, result) in enumerate(zip(trials_of(state.design.problem, rows), results, strict=True)):
        row = rows[places.get(trial.number, place)]
        _check_labels(trial, result)
        if row["status"] == PENDING:
            _fill(row, result, state.design.prices[trial.arm])
            places[trial.number] = place
        elif (
            row["status"] != _status(result) or _reward(row) != result.reward or result.cost not in (None, row["cost"])
        ):
            status = STATUSES[row["status"]]
            old = f"already has the reward {_reward(row)}" if status == "done" else f"was {status}"
            if strict:
                advice = "nothing was recorded. To correct it, use amend"
                raise InputError(f"trial {trial.number} {old}, at a cost of {row['cost']}, which conflicts; {advice}")
            if result.begun:
                note(f"trial {trial.number} was settled elsewhere meanwhile, so this run's result for it is left out")
    if len(settled := rows[[place for _, place in sorted(places.items())]]):
        state.log(settled)
        state.judge()
    return settled


def amend(state: State, result: Result) -> None:
    (old,), rows = rows_of(state, [result.trial]), rows_of(state, [result.trial])
    if old["status"] == PENDING:
        raise InputError(f"trial {result.trial} has no result to amend; tell it")
    _fill(rows[0], result, state.design.prices[old["arm"]] if old["status"] == WITHDRAWN else old["cost"])
    before, after = ({"reward": _reward(row), "cost": float(row["cost"])} for row in (old, rows[0]))
    if before != after or old["status"] != rows[0]["status"]:
        state.restart({"change": "amend", "trial": result.trial, "from": before, "to": after}, rows)


def rows_of(state: State, numbers: Sequence[int]) -> Rows:
    """Copies."""
    if max(numbers, default=0) > len(state.trials):
        raise InputError(f"trial {max(numbers)} was never asked for; nothing was recorded")
    return state.trials.rows[np.array(numbers, int) - 1]


def _fill(row: np.void, result: Result, usual_cost: float) -> None:
    row["status"], row["reward"] = _status(result), np.array(result.reward, float)  # None is NaN
    row["cost"] = usual_cost if result.cost is None else result.cost


def _status(result: Result) -> int:
    return DONE if result.reward is not None else CANCELLED if result.begun else WITHDRAWN


def _reward(row: np.void) -> ArrayInput | None:
    return row["reward"].tolist() if row["status"] == DONE else None


def _check_labels(trial: Trial, result: Result) -> None:
    labels = {"of": "name", "on question": "question", "at fidelity": "fidelity"}
    for what, own, told in ((what, getattr(trial, key), getattr(result, key)) for what, key in labels.items()):
        if told is not None and respaced(told) != respaced(own):
            raise InputError(f"trial {trial.number} is {what} {own!r}, not {what} {told!r}; nothing was recorded")
