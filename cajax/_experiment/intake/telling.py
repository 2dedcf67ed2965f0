"""From results to the log."""

from collections.abc import Sequence

import numpy as np

from cajax._base.errors import InputError, note
from cajax._base.labels import respaced
from cajax._base.types import ArrayInput
from cajax._experiment.intake.results import Result, Trial, trials_of
from cajax._experiment.log.trials import CANCELLED, DONE, PENDING, STATUSES, WITHDRAWN, Rows
from cajax._experiment.state.state import State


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
