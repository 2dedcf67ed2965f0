"""One table of arms' scores on questions, with a row for each score."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from cajax._base.errors import blaming, note
from cajax._base.types import Record
from cajax._files.columns import Columns
from cajax._files.scores.grid import ScoreGrid, with_one
from cajax._files.sheets import Sheet, Source, key, read_sheet
from cajax._problem.families import Family
from cajax._problem.pool import Question
from cajax._problem.ranges import Range

CORNER = "(first column)"  # a matrix often has no heading over its labels
WEIGHTS = "weight", "weights"
EPOCHS = "epoch", "epochs", "run", "repeat", "repetition", "attempt", "seed"
TASKS = "task", "dataset", "benchmark", "subject", "subset"


@dataclasses.dataclass(frozen=True)
class ScoreOptions:
    """How to read scores. The first eight are users' options.

    Attributes:
        family: with it, or with a `reward_range`, a table's scores are checked.
        names: the arms that are expected, which show which way round a matrix is.
        questions: those that are expected.
        has_prices: whether the costs come from elsewhere.
    """

    name_column: str | None = None
    question_column: str | None = None
    reward_column: str | None = None
    cost_column: str | None = None
    percent: bool = False
    decimal: str | None = None
    metric: str | None = None
    filter: str | None = None
    family: Family | None = None
    reward_range: Range | None = None
    cap: bool = False
    names: Collection[str] = ()
    questions: Collection[str] = ()
    has_prices: bool = False

    @property
    def headings(self) -> dict[str, str | None]:
        return {role: getattr(self, f"{role}_column") for role in ("name", "question", "reward", "cost")}


def question_ids(labels: Sequence[str]) -> list[Question]:
    """Whole numbers, if all are written as such; otherwise the text."""
    return (
        [int(label) for label in labels] if all(pd.Series(labels).str.fullmatch(r"0|[1-9]\d{0,17}")) else list(labels)
    )


class ScoreSheet:
    """`name` is that of the table's one arm, if it is known."""

    def __init__(self, source: Source, options: ScoreOptions, name: str | None) -> None:
        self.options, self.name, self.range = options, name, options.reward_range
        headings = [options.name_column or "name", options.question_column or "question"]
        self.sheet = read_sheet(source, headings, options.decimal, CORNER)
        self.columns = Columns(self.sheet, options.headings | {"reward": reward_heading(self.sheet, vars(options))})

    def grid(self) -> ScoreGrid:
        sheet, columns = self.sheet, self.columns
        with blaming("a pool needs a row for each score, or a matrix whose first heading is name or question"):
            name = None if self.name else columns.required("name")
            question, reward = map(columns.required, ("question", "reward"))
            cost = None if self.options.has_prices else columns.find("cost", bool(columns.lookalike("cost")))
        keep_one_kind(sheet, name, vars(self.options))
        names = self.name if name is None else self.labels(name)
        cells, scored = (
            pd.DataFrame({"name": names, "question": by_task(sheet, question, self.labels(question))}),
            ~sheet.is_blank(reward),
        )
        if cells[scored].duplicated().any():
            epoch = self.epoch_column()
            twice = " in one epoch" if epoch else "; if those are epochs, number them in a column epoch"
            repeated = cells.assign(epoch=sheet.cells[epoch] if epoch else "")[scored].duplicated()
            sheet.complain(repeated, f"an arm has this question twice{twice}", question)
        cells["reward"], cells["cost"] = self.scores(sheet, reward), np.nan
        if cost is not None:  # an arm may have none at all
            needed = scored & ~sheet.is_blank(cost).groupby(cells["name"]).transform("all")
            cells["cost"] = read_costs(sheet, cost, needed).where(scored)
        if (weights := read_weights(sheet, cells["question"])) is not None:
            cells["weight"] = weights
        columns.raise_complaints()
        with blaming(sheet.title):
            return ScoreGrid.of(cells)

    def epoch_column(self) -> str | None:
        """One that only may be of epochs has to hold numbers. A run called "finetuned" is another arm."""
        if (column := self.sheet.first_of(EPOCHS)) is None or key(column).startswith("epoch"):
            return column
        if not self.sheet.holds_numbers(column):
            return None
        note(f"{self.sheet.title}: the column {column!r} is taken to number epochs, which are averaged")
        return column

    def labels(self, column: str) -> pd.Series:
        labels = self.sheet.names(column)
        self.sheet.complain(labels == "", f"{column} is blank; fill it or delete the row", column)
        return labels

    def scores(self, sheet: Sheet, column: str) -> pd.Series:
        """A blank is a hole."""
        if self.range:
            return sheet.parse(column).where(sheet.scores(column, self.range, self.options.cap).notna())
        scores = sheet.rewards(column, self.options.percent)
        scores = scores / np.where(self.options.percent & ~sheet.cells[column].str.endswith("%"), 100, 1)
        if (family := self.options.family) is not None:
            advice = "for another scale, use --percent or --reward-range LOW,HIGH"
            sheet.complain(
                scores.notna() & ~family.admits(scores), f"a score must be {family.rewards}; {advice}", column
            )
        return scores


def reward_heading(sheet: Sheet, options: Record) -> str | None:
    """Where each metric has a column of its own, that of the one which is asked for."""
    metric = options.get("metric")
    return options.get("reward_column") or (sheet.find(metric) if metric and not sheet.find("metric") else None)


def keep_one_kind(sheet: Sheet, name: str | None, options: Record) -> None:
    """Drop the rows of other filters and metrics, if columns tell them apart."""
    for role in ("filter", "metric"):
        if column := sheet.find(role):
            kinds = pd.DataFrame({role: sheet.cells[column], "name": sheet.cells[name] if name else ""})
            with blaming(sheet.title):
                sheet.cells = sheet.cells.loc[with_one(kinds, role, options.get(role)).index].copy()
        elif (asked := options.get(role)) and not sheet.find(asked):
            note(f"{sheet.title} has no column {role!r} or {asked!r}, so --{role} is not used for it")


def by_task(sheet: Sheet, question: str, ids: pd.Series) -> pd.Series:
    """Where several tasks use the same ids, each is the task, a slash and its own, as in logs."""
    task = sheet.first_of(each for each in TASKS if each != key(question))
    shared = task and (sheet.cells[task].groupby(ids).nunique() > 1).any()
    return sheet.cells[task] + "/" + ids if shared else ids


def read_weights(sheet: Sheet, questions: pd.Series) -> pd.Series | None:
    """Each row's, if there is such a column."""
    if (column := sheet.first_of(WEIGHTS)) is None:
        return None
    weights = sheet.numbers(column)
    if not sheet.complain(
        sheet.is_blank(column) | (weights <= 0), f"{column} must be positive; give one, or delete the question", column
    ):
        differs = weights.notna() & (weights != weights.groupby(questions).transform("first"))
        sheet.complain(differs, f"{column} differs from that in the question's first row; a question has one", column)
    return weights


def read_prices(source: Source | Mapping[str, float], options: ScoreOptions) -> pd.Series:
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(source.items(), columns=["name", "cost"])
    sheet = read_sheet(source, ["name", "cost"], options.decimal, CORNER)
    columns = Columns(
        sheet, {role: heading for role, heading in options.headings.items() if heading and sheet.find(heading)}
    )
    name = CORNER if sheet.find(CORNER) and not sheet.find("name") else columns.required("name")
    costs = read_costs(sheet, columns.required("cost"), True)
    sheet.complain(sheet.names(name).duplicated(), f"{name} is repeated; give each arm one price", name)
    columns.raise_complaints()
    return costs.set_axis(list(sheet.names(name)))


def read_costs(sheet: Sheet, column: str, needed: pd.Series | bool) -> pd.Series:
    costs = sheet.numbers(column)
    sheet.complain(sheet.is_blank(column) & needed | (costs < 0), f"{column} is blank or negative; correct it", column)
    return costs
