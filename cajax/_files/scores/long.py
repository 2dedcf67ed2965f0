"""Scores in long form: a row for each, with the columns name, question, reward, cost and perhaps weight."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cajax._base.checks import one_of
from cajax._errors import InputError, blaming, note
from cajax._files.cells import Source, key
from cajax._files.sheets import Sheet
from cajax._problem.families import Family
from cajax._problem.pool import Question
from cajax._problem.ranges import Range
from cajax._types import Record

CORNER = "(first column)"  # a matrix often has no heading over its labels
WEIGHTS = "weight", "weights"
EPOCHS = "epoch", "epochs", "run", "repeat", "repetition", "attempt", "seed"
TASKS = "task", "dataset", "benchmark", "subject", "subset"


class Expected(NamedTuple):
    """What is known of some scores before they are read. The `names` also show which way round a matrix is."""

    family: Family | None = None
    reward_range: Range | None = None
    cap: bool = False
    names: Collection[str] = ()  # if there are any, the costs come from elsewhere too
    questions: Collection[str] = ()


def question_ids(labels: Sequence[str]) -> list[Question]:
    """Whole numbers, if all are written as such; otherwise the text."""
    are_whole = all(pd.Series(labels).str.fullmatch(r"0|[1-9]\d{0,17}"))
    return [int(label) for label in labels] if are_whole else list(labels)


def checked_scores(sheet: Sheet, expected: Expected, arm: str | None) -> pd.DataFrame:
    """Those of a long table, where a blank is a hole. `arm` is the name of its one arm, if that is known."""
    with blaming("a pool needs a row for each score, or a matrix whose first heading is name or question"):
        name = None if arm else sheet.required("name")
        question, reward = map(sheet.required, ("question", "reward"))
        cost = None if expected.names else sheet.column("cost", bool(sheet.lookalike("cost")))
    keep_one_kind(sheet, name)
    rows = pd.DataFrame({"name": arm if name is None else _labels(sheet, name), "question": _labels(sheet, question)})
    rows["question"], scored = by_task(sheet, question, rows["question"]), ~sheet.is_blank(reward)
    if rows[scored].duplicated().any():
        epoch = epoch_column(sheet)
        twice = " in one epoch" if epoch else "; if those are epochs, number them in a column epoch"
        repeated = rows.assign(epoch=sheet.cells[epoch] if epoch else "")[scored].duplicated()
        sheet.complain(repeated, f"an arm has this question twice{twice}", question)
    rows["reward"], rows["cost"] = sheet.rewards(reward, expected.reward_range, expected.cap), np.nan
    if (family := expected.family) and not expected.reward_range:
        complaint = f"a score must be {family.rewards}; for another scale, use --percent or --reward-range LOW,HIGH"
        sheet.complain(rows["reward"].notna() & ~family.admits(rows["reward"]), complaint, reward)
    if cost is not None:  # an arm may have none at all
        needed = scored & ~sheet.is_blank(cost).groupby(rows["name"]).transform("all")
        rows["cost"] = sheet.costs(cost, needed).where(scored)
    if (weights := read_weights(sheet, rows["question"])) is not None:
        rows["weight"] = weights
    sheet.raise_complaints()
    if sheet.options.get("percent") and rows["reward"].max() <= 0.01:
        note(f"{sheet.title}: --percent divides the scores by 100, though they are never above 1")
    return averaged(rows)


def averaged(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each arm and question. A score costs all its epochs together."""
    cells = rows.groupby(["name", "question"], sort=False)
    means = cells[[column for column in ("reward", "cost", "weight") if column in rows]].mean()
    return means.assign(cost=cells["cost"].sum(min_count=1)).reset_index()


def epoch_column(sheet: Sheet) -> str | None:
    """One that only may be of epochs has to hold numbers. A run called "finetuned" is another arm."""
    if (column := sheet.find(*EPOCHS)) is None or key(column).startswith("epoch"):
        return column
    if not sheet.has_numbers(column):
        return None
    note(f"{sheet.title}: the column {column!r} is taken to number epochs, which are averaged")
    return column


def read_scored(source: Source, roles: Sequence[str], options: Record, corner: str = "") -> Sheet:
    """Where each metric has a column of its own, the one that is asked for has the rewards."""
    sheet, metric = Sheet.read(source, roles, options, corner), options.get("metric")
    if metric and not sheet.asked("reward") and not sheet.find("metric"):
        sheet.options["reward_column"] = sheet.find(metric)
    return sheet


def keep_one_kind(sheet: Sheet, name: str | None) -> None:
    """Drop the rows of other filters and metrics, if columns tell them apart."""
    for role in ("filter", "metric"):
        asked = sheet.options.get(role)
        if column := sheet.find(role):
            kinds = pd.DataFrame({role: sheet.cells[column], "name": sheet.cells[name] if name else ""})
            with blaming(sheet.title):
                sheet.cells = sheet.cells.loc[with_one(kinds, role, asked).index].copy()
        elif asked and not sheet.find(asked):
            note(f"{sheet.title} has no column {role!r} or {asked!r}, so --{role} is not used for it")


def with_one(rows: pd.DataFrame, column: str, asked: str | None, usual: str | None = None) -> pd.DataFrame:
    """The rows of one filter or metric. To count them all would be to count each answer several times.

    Tasks may differ in theirs, so `asked` may list several with commas, and the first that is there is taken.
    """
    kinds = {kind.lower(): kind for kind in rows[column].unique() if kind != ""}
    if list(kinds) in ([], ["none"]) or (asked is None and len(kinds) == 1):
        return rows
    if asked is None and usual not in kinds:
        advice = f"choose with --{column} among: {', '.join(kinds.values()):.400}"
        raise InputError(f"the scores are of several {column}s; {advice}")
    wanted = str(asked or usual).lower()
    chosen = next((each for each in (wanted, *wanted.split(",")) if each in kinds), wanted)
    kept = rows[rows[column].str.lower() == one_of(column, chosen, kinds)]
    if lost := set(rows["name"]) - set(kept["name"]):
        raise InputError(f"{min(lost)!r} has no scores for the {column} {kinds[chosen]!r}; leave that arm out")
    return kept


def by_task(sheet: Sheet, question: str, ids: pd.Series) -> pd.Series:
    """Where several tasks use the same ids, each is the task, a slash and its own, as in logs."""
    task = sheet.find(*(each for each in TASKS if each != key(question)))
    shared = task and (sheet.cells[task].groupby(ids).nunique() > 1).any()
    return sheet.cells[task] + "/" + ids if shared else ids


def read_weights(sheet: Sheet, questions: pd.Series) -> pd.Series | None:
    """Each row's, if there is such a column."""
    if (column := sheet.find(*WEIGHTS)) is None:
        return None
    weights = sheet.numbers(column)
    unfit = sheet.is_blank(column) | (weights <= 0)
    if not sheet.complain(unfit, f"{column} must be positive; give one, or delete the question", column):
        differs = weights.notna() & (weights != weights.groupby(questions).transform("first"))
        sheet.complain(differs, f"{column} differs from that in the question's first row; a question has one", column)
    return weights


def read_prices(source: Source | Mapping[str, float], options: Record) -> pd.Series:
    """The headings that were asked for may be those of the scores alone."""
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(source.items(), columns=["name", "cost"])
    sheet = Sheet.read(source, ["name", "cost"], {"decimal": options.get("decimal")}, CORNER)
    sheet.options |= {key: heading for key, heading in options.items() if "_column" in key and sheet.find(heading)}
    name = CORNER if sheet.find(CORNER) and not sheet.find("name") else sheet.required("name")
    costs = sheet.costs(sheet.required("cost"), True)
    sheet.complain(sheet.names(name).duplicated(), f"{name} is repeated; give each arm one price", name)
    sheet.raise_complaints()
    return costs.set_axis(list(sheet.names(name)))


def _labels(sheet: Sheet, column: str) -> pd.Series:
    labels = sheet.names(column)
    sheet.complain(labels == "", f"{column} is blank; fill it or delete the row", column)
    return labels
