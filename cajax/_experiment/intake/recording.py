"""Counting results that were paid for elsewhere, each just once. Outside a pool only their values tell a repeat."""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from cajax._errors import InputError, note
from cajax._experiment.intake.results import trials_of
from cajax._experiment.intake.tables import Observation, RecordedTable
from cajax._experiment.log.trials import DONE, NONE, Rows
from cajax._experiment.state.by_pool import ByPool
from cajax._experiment.state.by_race import ByRace
from cajax._experiment.state.state import State
from cajax._types import Record

FEWEST_ROWS, ALIKE = 10, 0.9  # a table is suspected of being an earlier one if it has this share of that one's rows
IF_ALL_NEW = "if they are all new results, give new=True, or --new"


def record(state: State, results: RecordedTable, all_are_new: bool) -> int:
    """The number of new results."""
    table, tasks = results.rows, [change["task"] for change in state.changes("task")]
    if results.task and tasks and results.task not in tasks and not all_are_new:
        advice = "if their questions are the same, give new=True, or --new"
        raise InputError(f"these logs are of the task {results.task!r}, and the earlier ones of {tasks[0]!r}; {advice}")
    if isinstance(state.method, ByRace) and (column := results.unnamed_periods):
        doubt = f"the arms' shares of the results differ with {column!r}, so nothing was recorded"
        advice = f"give --period-column {column!r} to compare like with like; otherwise delete it"
        raise InputError(f"{doubt}. If that column says when or where they were gathered, {advice}")
    if isinstance(state.method, ByPool):
        rows = _new_to_a_pool(state, state.method, _as_rows(state, table))
    else:  # only their values can tell
        earlier = state.trials.rows[state.trials.rows["recorded"]]
        fresh = table if all_are_new else new_rows(table, state.changes("record"), earlier)
        rows = _as_rows(state, fresh)
        periods = {label: number for number, label in enumerate(dict.fromkeys(row.period for row in fresh))}
        if isinstance(state.method, ByRace):
            rows["period"] = [periods[row.period] for row in fresh]
            if not state.method.race.goal.of_levels and (lone := _of_one_arm(rows)):
                advice = "give all the arms of a period in one table"
                note(f"{lone:,} of these results are in periods with just one arm, so they compare nothing; {advice}")
            rows["period"] += state.trials.rows["period"].max(initial=NONE) + 1
        elif len(periods) > 1:
            note(f"rule {state.design.rule.name} assumes that no mean moves, so only the race would use the periods")
    if len(rows):
        task = [{"change": "task", "task": results.task}] if results.task and not tasks else []
        state.log(rows, {"change": "record", "results": len(rows)} | fingerprint(table), *task)
        state.judge()
    return len(rows)


def _as_rows(state: State, table: Sequence[Observation]) -> Rows:
    rows = state.trials.new(len(table), status=DONE, recorded=True)
    if table:
        rows["arm"], rows["reward"] = [row.arm for row in table], [row.reward for row in table]
        rows["question"] = [NONE if row.question is None else row.question for row in table]
    return rows


def _of_one_arm(rows: Rows) -> int:
    """How many are in a period that has no other arm."""
    first_arms = rows["arm"][np.unique(rows["period"], return_index=True)[1]]
    shared = rows["period"][rows["arm"] != first_arms[rows["period"]]]
    return int(np.count_nonzero(~np.isin(rows["period"], shared)))


def _new_to_a_pool(state: State, pool: ByPool, rows: Rows) -> Rows:
    """A mean of epochs may round otherwise in another order, which is no conflict."""
    holders = pool.holders(rows)
    known, held = rows[holders > 0], state.trials.rows[holders[holders > 0] - 1]
    for trial in trials_of(state.design.problem, held[~np.isclose(held["reward"], known["reward"], 1e-12, 0)][:1]):
        cell = f"{trial.name!r} on question {trial.question!r}"
        raise InputError(f"{cell} is trial {trial.number}, which conflicts; nothing was recorded")
    rows = rows[holders == 0]
    rows["trial"] = state.trials.new(len(rows))["trial"]
    return rows


def fingerprint(table: Sequence[Observation]) -> Record:
    """The same for the same results in any order."""
    values = sorted(row if row.period else row[:3] for row in table)
    return {"rows": len(table), "digest": hashlib.sha256(json.dumps(values).encode()).hexdigest()}


def new_rows(table: Sequence[Observation], records: Sequence[Record], recorded: Rows) -> Sequence[Observation]:
    """Those after any earlier table that it begins with. One that seems to be an earlier table, edited, is refused.

    `records` are the changes that brought the `recorded` trials.
    """
    sizes = [each["rows"] for each in records if fingerprint(table[: each["rows"]])["digest"] == each["digest"]]
    if seen := max(sizes, default=0):
        note(f"the first {seen:,} of these rows were recorded before, so they are not counted again; {IF_ALL_NEW}")
        return table[seen:]
    edges, rewards = [0, *itertools.accumulate(each["results"] for each in records)], _by_arm(row[:2] for row in table)
    for old in [recorded, *(recorded[start:end] for start, end in itertools.pairwise(edges))]:
        shared = sum(
            _shared_ends(own, rewards[arm])
            for arm, own in _by_arm(zip(old["arm"].tolist(), old["reward"].tolist(), strict=True)).items()
        )
        if len(old) >= FEWEST_ROWS and shared >= ALIKE * len(old):
            doubt = f"{shared:,} of these rows seem to have been recorded before, so nothing was recorded"
            raise InputError(f"{doubt}. Record only the new rows, and correct an old one with amend; or {IF_ALL_NEW}")
    return table


def _by_arm(results: Iterable[tuple[int, object]]) -> dict[int, list]:
    rewards = defaultdict(list)
    for arm, reward in results:
        rewards[arm].append(reward)
    return rewards


def _shared_ends(old: list, new: list) -> int:
    """How many entries an edit in one place would have left alone."""
    ends = (zip(old[::step], new[::step], strict=False) for step in (1, -1))
    shared = sum(1 for pairs in ends for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return min(shared, len(old), len(new))
