"""Tables of results: those of an experiment's own trials, and those from outside it, with their periods."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import special

from cajax._base.checks import integer, known_keys
from cajax._base.labels import finder, likeness
from cajax._errors import InputError, note
from cajax._experiment.intake.results import FAILURES, Result, arm_labels, checked_rewards, reward_columns
from cajax._files.cells import Source, key
from cajax._files.counts import CountColumns
from cajax._files.scores import gathering
from cajax._files.scores.gathering import Sources
from cajax._files.scores.long import Expected, keep_one_kind, read_scored
from cajax._files.sheets import Sheet
from cajax._problem.families import Bernoulli, Bounded
from cajax._problem.problem import Problem
from cajax._types import Record

READING = {*gathering.READING, "successes_column", "trials_column", "period_column"} - {"cost_column"}
MOST_COUNTED = 5_000_000  # each becomes a trial in the file
MOST_PERIODS = 5000
PERIOD_HEADINGS = "day", "date", "week", "month", "timestamp"  # these stand for `period`
NO_PERIODS = "cost", "question", "epoch", "weight", "metric", "filter", "fidelity"
BY_CHANCE = 1e-6  # that arms which had constant shares of the traffic look as if they had not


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


class Observation(NamedTuple):
    """A result from outside the experiment. `question` is an index in the pool."""

    arm: int
    reward: Any  # a number, or a list of them
    question: int | None
    period: str = ""


class RecordedTable(NamedTuple):
    rows: list[Observation]
    task: str = ""  # that of some logs, whose questions' ids another task may use too
    unnamed_periods: str | None = None  # a column that may hold them


def read_recorded(sources: Sources, problem: Problem, usual: Record, given: Record) -> RecordedTable:
    """The `usual` options are those that the experiment began with. A table that cannot be read so is read without."""
    known_keys("option", given, sorted(READING))
    read = functools.partial(_outside_a_pool if problem.questions is None else _in_a_pool, sources, problem)
    if usual.get("percent") and "percent" not in given:
        with contextlib.suppress(InputError):
            fractions = read_recorded(sources, problem, usual, given | {"percent": False})
            if np.median([size for row in fractions.rows if (size := np.abs(np.asarray(row.reward)).max())] or 0) <= 1:
                note("these scores are read as they stand, from 0 to 1; if they too are percentages, give --percent")
                return fractions
    try:
        return read(usual | given)
    except InputError as refusal:
        if not usual or "has no column" not in str(refusal):
            raise
    return read({key: value for key, value in usual.items() if "_column" not in key} | given)


def _in_a_pool(sources: Sources, problem: Problem, options: Record) -> RecordedTable:
    questions = list(map(str, problem.questions or ()))
    expected = Expected(problem.model.family, problem.reward_range, problem.cap, problem.names, questions)
    rows, task = gathering.gather(sources, {key: options[key] for key in gathering.READING if key in options}, expected)
    rows["arm"] = _known(rows["name"], problem.names, "name is not one of the experiment's arms")
    rows["place"] = _known(rows["question"], questions, "question is not in the experiment's pool")
    if "weight" in rows:
        ratios = rows["weight"] / (1 if problem.weights is None else np.asarray(problem.weights)[rows["place"]])
        if not np.allclose(ratios, ratios.iloc[0]):
            advice = "start one from this table, with --pool or --questions"
            raise InputError(f"these weights are not the experiment's; {advice}")
    rows = rows.dropna(subset="reward")
    told = [(f"the score of {row.name!r} on {row.question!r:.60}", row.reward) for row in rows.itertuples()]
    return RecordedTable(list(map(Observation, rows["arm"], checked_rewards(problem, told), rows["place"])), task)


def _known(given: pd.Series, labels: Sequence[str], fault: str) -> pd.Series:
    found = given.map(functools.cache(finder(labels)))
    if len(unknown := given[found.isna()].unique()):
        some = ", ".join(f"{label!r:.60}" for label in unknown[:5])
        more = f" and {len(unknown) - 5:,} more" * (len(unknown) > 5)
        raise InputError(f"{fault}: {some}{more}{likeness([*unknown, *labels])}; nothing was recorded")
    return found


def _outside_a_pool(source: Sources, problem: Problem, options: Record) -> RecordedTable:
    if gathering.holds_logs(source):
        raise InputError("logs are of shared questions; start an experiment with --pool or --questions")
    sheet = read_scored(cast(Source, source), ["name"], options)
    if sheet.find("trial"):
        advice = "use tell for this experiment's own, and for another's delete that column"
        raise InputError(f"{sheet.title} numbers its trials, so they could be counted twice; {advice}")
    name, (names, fidelities) = sheet.required("name"), arm_labels(problem)
    keep_one_kind(sheet, name)
    arms = _positions(sheet, name, names, "arms") * len(fidelities)
    if problem.fidelities is not None:
        arms += _positions(sheet, sheet.require("fidelity"), fidelities, "fidelities")
    periods, trials = periods_of(sheet, name), pd.Series(1, arms.index)
    if not problem.model.reward_shape and (counts := CountColumns.find(sheet, True, ["reward"])):
        successes, trials = counts.read(sheet, True)
        sheet.raise_complaints()
        results = _spelled_out(problem, arms.tolist(), successes, trials, list(periods))
    else:
        rows = map(Observation, arms.tolist(), _rewards(sheet, problem, name), [None] * len(arms), periods)
        results = _once_each(list(rows), sheet, problem)
    return RecordedTable(results, "", unnamed_periods(sheet, arms, trials) if (periods == "").all() else None)


def _rewards(sheet: Sheet, problem: Problem, name: str) -> list:
    is_vector = bool(problem.model.reward_shape)
    columns = list(map(sheet.require, reward_columns(problem))) if is_vector else [sheet.required("reward")]
    values = np.column_stack([sheet.rewards(column) for column in columns])
    sheet.complain(sheet.is_blank(columns[0]), f"{columns[0]} is blank; fill it or delete the row", name)
    questions_in(sheet, problem)
    sheet.raise_complaints()
    fields = (f"the reward in row {row}" for row in sheet.cells.index)
    return checked_rewards(problem, list(zip(fields, values if is_vector else values[:, 0], strict=True)))


def _spelled_out(
    problem: Problem, arms: list[int], successes: pd.Series, trials: pd.Series, periods: list[str]
) -> list[Observation]:
    """Each row's successes are spread evenly, so that their order shows no drift that was not there."""
    if problem.reward_range is not None or not isinstance(problem.model.family, Bernoulli):
        raise InputError("counts of successes are for rewards of 0 or 1")
    integer("the number of trials in the counts", int(trials.sum()), 1, MOST_COUNTED)
    results = []
    for arm, hits, size, period in zip(arms, successes.astype(int), trials.astype(int), periods, strict=True):
        both = Observation(arm, 0.0, None, period), Observation(arm, 1.0, None, period)
        results += [both[hit] for hit in np.diff(np.arange(size + 1) * hits // size).tolist()]
    return results


def _once_each(results: list[Observation], sheet: Sheet, problem: Problem) -> list[Observation]:
    """An arm's epochs on one question are far more alike than its results on different ones, so they are one result."""
    column = sheet.find("question")
    epochs: dict[object, list[Observation]] = defaultdict(list)
    questions = sheet.names(column) if column else [""] * len(results)
    for row, (result, question) in enumerate(zip(results, questions, strict=True)):
        epochs[result.arm, question or row].append(result)
    if len(epochs) < len(results) and isinstance(problem.model.family, Bounded):
        note(f"{sheet.title} repeats questions, so each arm's epochs are averaged into {len(epochs):,} results in all")
        return [own[0]._replace(reward=np.mean([each.reward for each in own], 0).tolist()) for own in epochs.values()]
    if len(epochs) < len(results) or (not column and sheet.find("epoch")):
        advice = "averaging them needs a column question, and the family bounded"
        note(f"{sheet.title} has epochs, which overstate the evidence if each counts as a result; {advice}")
    if sheet.find("weight"):
        note(f"{sheet.title}: the weights are not used, since this experiment has no pool of questions")
    return results


def _positions(sheet: Sheet, column: str, labels: Sequence[object], kind: str) -> pd.Series:
    """Each cell's among the labels, with a complaint for those that have none."""
    cells = sheet.names(column)
    if (unknown := (found := cells.map(functools.cache(finder(labels)))).isna()).any():
        alike = likeness([*cells[unknown], *labels])
        sheet.complain(unknown, f"{column} is not one of the experiment's {kind}{alike}", column)
    return found.astype(float).fillna(0).astype(int)


def periods_of(sheet: Sheet, name: str) -> pd.Series:
    """Each row's period, within which no mean moves; all blank if there is no such column."""
    if (column := sheet.column("period") or sheet.find(*PERIOD_HEADINGS)) is None:
        return pd.Series("", sheet.cells.index)
    sheet.complain(sheet.is_blank(column), f"{column} is blank; fill it or delete the row", name)
    sheet.complain(sheet.is_summary(column), "this looks like a summary of other rows; delete it", column)
    if (periods := _days(sheet.cells[column])).nunique() > MOST_PERIODS:
        advice = "add a column period, such as the day, within which no mean moves"
        raise InputError(f"{sheet.title}: {column} has over {MOST_PERIODS:,} different values; {advice}")
    return periods


def unnamed_periods(sheet: Sheet, arms: pd.Series, trials: pd.Series) -> str | None:
    """An unused column across which the arms' shares differ. To pool its rows could name the worse arm."""
    for column in (each for each in sheet.unused if key(each) not in NO_PERIODS and not key(each).startswith("reward")):
        if not 1 < (values := _days(sheet.cells[column])).nunique() <= MOST_PERIODS:
            continue
        table = trials.groupby([values, arms]).sum().unstack(fill_value=0).to_numpy()
        expected = table.sum(1, keepdims=True) * table.sum(0) / table.sum()
        freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
        is_shared = 2 * table[(table > 0).sum(1) > 1].sum() > table.sum()  # unlike an arm's own price or description
        if is_shared and special.chdtrc(freedom, ((table - expected) ** 2 / expected).sum()) < BY_CHANCE:
            return column
    return None


def _days(cells: pd.Series) -> pd.Series:
    """A date with a time of day stands for its day."""
    return cells.str.replace(r"[T ]\d+:\d\d.*", "", regex=True)
