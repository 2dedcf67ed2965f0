"""Results from outside an experiment, as `record` reads them."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from cajax._base.checks import integer, known_keys
from cajax._base.errors import InputError, note
from cajax._base.labels import finder, likeness
from cajax._base.types import ArrayInput, Record
from cajax._experiment.intake.result_tables import questions_in
from cajax._experiment.intake.results import arm_labels, checked_rewards, reward_columns
from cajax._files.columns import Columns
from cajax._files.counts import CountColumns
from cajax._files.scores import gathering
from cajax._files.scores.gathering import Sources
from cajax._files.scores.rows import ScoreOptions, keep_one_kind, reward_heading
from cajax._files.sheets import Sheet, Source, read_sheet
from cajax._problem.families import Bernoulli, Bounded
from cajax._problem.problem import Problem

READING = (
    *(option for option in gathering.READING if option != "cost_column"),
    "successes_column",
    "trials_column",
    "period_column",
)
MOST_COUNTED = 5_000_000  # each becomes a trial in the file
MOST_PERIODS = 5000
PERIODS = "day", "date", "week", "month", "timestamp"  # headings that stand for `period`


class Earlier(NamedTuple):
    """A result from outside the experiment. `question` is an index in the pool."""

    arm: int
    reward: ArrayInput
    question: int | None
    period: str = ""


class Results(NamedTuple):
    rows: list[Earlier]
    task: str = ""  # that of some logs, whose questions' ids another task may use too


def read_earlier(sources: Sources, problem: Problem, usual: Record, given: Record) -> Results:
    """The `usual` options are those that the experiment began with. A table that cannot be read so is read without."""
    known_keys("option", given, READING)
    read = functools.partial(_outside_a_pool if problem.questions is None else _in_a_pool, sources, problem)
    if usual.get("percent") and "percent" not in given:
        with contextlib.suppress(InputError):
            fractions = read_earlier(sources, problem, usual, given | {"percent": False})
            if np.median([size for row in fractions.rows if (size := np.abs(np.asarray(row.reward)).max())] or 0) <= 1:
                note("these scores are read as they stand, from 0 to 1; if they too are percentages, give --percent")
                return fractions
    try:
        return read(usual | given)
    except InputError as refusal:
        if not usual or "has no column" not in str(refusal):
            raise
    return read({key: value for key, value in usual.items() if "_column" not in key} | given)


def _in_a_pool(sources: Sources, problem: Problem, options: Record) -> Results:
    questions = list(map(str, problem.questions or ()))
    expected: Record = {"family": problem.model.family, "reward_range": problem.reward_range, "names": problem.names}
    expected["cap"] = bool(problem.cap)
    reading = {key: options[key] for key in gathering.READING if key in options}
    grid = gathering.gather(sources, ScoreOptions(**reading, **expected, questions=questions, has_prices=True))
    arms = _known(grid.scores.index, problem.names, "name is not one of the experiment's arms")
    places = _known(grid.scores.columns, questions, "question is not in the experiment's pool")
    if grid.weights is not None:
        ratios = grid.weights.to_numpy() / (1 if problem.weights is None else np.asarray(problem.weights)[places])
        if not np.allclose(ratios, ratios[0]):
            raise InputError(
                "these weights are not the experiment's; start one from this table, with --pool or --questions"
            )
    rows = grid.rows()
    told = [(f"the score of {row.name!r} on {row.question!r:.60}", row.reward) for row in rows.itertuples()]
    arms = np.take(arms, grid.scores.index.get_indexer(rows["name"])).tolist()
    places = np.take(places, grid.scores.columns.get_indexer(rows["question"])).tolist()
    return Results(list(map(Earlier, arms, checked_rewards(problem, told), places)), grid.task)


def _known(given: pd.Index, labels: Sequence[str], fault: str) -> list[int]:
    found = list(map(finder(labels), given))
    if unknown := [label for label, position in zip(given, found, strict=True) if position is None]:
        some = ", ".join(f"{label!r:.60}" for label in unknown[:5]) + f" and {len(unknown) - 5:,} more" * (
            len(unknown) > 5
        )
        raise InputError(f"{fault}: {some}{likeness([*unknown, *labels])}; nothing was recorded")
    return cast(list[int], found)


def _outside_a_pool(source: Sources, problem: Problem, options: Record) -> Results:
    if gathering.holds_logs(source):
        raise InputError("logs are of shared questions; start an experiment with --pool or --questions")
    sheet = read_sheet(cast(Source, source), [options.get("name_column") or "name"], options.get("decimal"))
    headings = {key.removesuffix("_column"): value for key, value in options.items() if "_column" in key}
    columns = Columns(sheet, headings | {"reward": reward_heading(sheet, options)})
    if sheet.find("trial"):
        advice = "use tell for this experiment's own, and for another's delete that column"
        raise InputError(f"{sheet.title} numbers its trials, so they could be counted twice; {advice}")
    name, (names, fidelities) = columns.required("name"), arm_labels(problem)
    keep_one_kind(sheet, name, options)
    arms = _positions(sheet, name, names, "one of the experiment's arms")
    if problem.fidelities is not None:
        levels = _positions(sheet, sheet.require("fidelity"), fidelities, "one of the experiment's fidelities")
        arms = [(arm or 0) * len(fidelities) + (level or 0) for arm, level in zip(arms, levels, strict=True)]
    periods = _periods(columns, name)
    if not problem.model.reward_shape and (counts := CountColumns.find(columns, True, ["reward"])):
        successes, trials = counts.read(sheet, True)
        columns.raise_complaints()
        return Results(_spelled_out(problem, cast(list[int], arms), successes, trials, periods))
    rewards = (
        list(map(sheet.require, reward_columns(problem)))
        if problem.model.reward_shape
        else [columns.required("reward")]
    )
    values = np.column_stack([sheet.rewards(column, bool(options.get("percent"))) for column in rewards])
    if options.get("percent"):
        values = values / np.where(sheet.cells[rewards[0]].str.endswith("%"), 1, 100)[:, None]
    sheet.complain(sheet.is_blank(rewards[0]), f"{rewards[0]} is blank; fill it or delete the row", name)
    questions = questions_in(sheet, problem)
    columns.raise_complaints()
    told = list(
        zip(
            (f"the reward in row {row}" for row in sheet.cells.index),
            values if problem.model.reward_shape else values[:, 0],
            strict=True,
        )
    )
    results = list(
        map(Earlier, cast(list[int], arms), checked_rewards(problem, told), [None] * len(questions), periods)
    )
    return Results(_once_each(results, sheet, problem))


def _periods(columns: Columns, name: str) -> list[str]:
    """Each row's. A date with a time of day stands for its day."""
    sheet = columns.sheet
    if (column := columns.find("period") or sheet.first_of(PERIODS)) is None:
        return [""] * len(sheet.cells)
    sheet.complain(sheet.is_blank(column), f"{column} is blank; fill it or delete the row", name)
    periods = sheet.cells[column].str.replace(r"[T ]\d+:\d\d.*", "", regex=True)
    if periods.nunique() > MOST_PERIODS:
        advice = "add a column period, such as the day, within which no mean moves"
        raise InputError(f"{sheet.title}: {column} has over {MOST_PERIODS:,} different values; {advice}")
    return list(periods)


def _spelled_out(
    problem: Problem, arms: list[int], successes: pd.Series, trials: pd.Series, periods: list[str]
) -> list[Earlier]:
    """Each row's successes are spread evenly, so that their order shows no drift that was not there."""
    if problem.reward_range is not None or not isinstance(problem.model.family, Bernoulli):
        raise InputError("counts of successes are for rewards of 0 or 1")
    integer("the number of trials in the counts", int(trials.sum()), 1, MOST_COUNTED)
    results = []
    for arm, hits, size, period in zip(arms, successes.astype(int), trials.astype(int), periods, strict=True):
        both = Earlier(arm, 0.0, None, period), Earlier(arm, 1.0, None, period)
        results += [both[hit] for hit in np.diff(np.arange(size + 1) * hits // size).tolist()]
    return results


def _once_each(results: list[Earlier], sheet: Sheet, problem: Problem) -> list[Earlier]:
    """An arm's epochs on one question are far more alike than its results on different ones, so they are one result."""
    column = sheet.find("question")
    epochs: dict[object, list[Earlier]] = defaultdict(list)
    for row, (result, question) in enumerate(
        zip(results, sheet.names(column) if column else [""] * len(results), strict=True)
    ):
        epochs[result.arm, question or row].append(result)
    if len(epochs) < len(results) and isinstance(problem.model.family, Bounded):
        note(f"{sheet.title} repeats questions, so each arm's epochs are averaged into {len(epochs):,} results in all")
        return [
            own[0]._replace(reward=np.array([each.reward for each in own]).mean(0).tolist()) for own in epochs.values()
        ]
    if len(epochs) < len(results) or (not column and sheet.find("epoch")):
        advice = "averaging them needs a column question, and the family bounded"
        note(f"{sheet.title} has epochs, which overstate the evidence if each counts as a result; {advice}")
    if sheet.find("weight"):
        note(f"{sheet.title}: the weights are not used, since this experiment has no pool of questions")
    return results


def _positions(sheet: Sheet, column: str, labels: Sequence[object], where: str) -> list[int | None]:
    """Each cell's among the labels, with a complaint for those that have none."""
    cells = sheet.names(column)
    found = list(map(finder(labels), cells))
    if (unknown := cells.isin([cell for cell, position in zip(cells, found, strict=True) if position is None])).any():
        sheet.complain(unknown, f"{column} is not {where}{likeness([*cells[unknown], *labels])}", column)
    return found
