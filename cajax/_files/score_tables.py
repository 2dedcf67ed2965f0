"""One table of arms' scores on questions: a row for each score, or a matrix."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from cajax._base.errors import InputError, blaming, note
from cajax._base.labels import composed, finder
from cajax._base.types import Record
from cajax._files.columns import Columns
from cajax._files.grids import SAVE_AGAIN, UNSAVED
from cajax._files.score_grid import EPOCHS, ScoreGrid, with_one
from cajax._files.sheets import Sheet, Source, key, read_sheet
from cajax._problem.families import Family
from cajax._problem.pool import Question
from cajax._problem.ranges import Range

CORNER = "(first column)"  # a matrix often has no heading over its labels
WEIGHTS = "weight", "weights"
NO_QUESTION = (
    r"(grand_|sub)?totals?|sum|means?|average|avg|median|overall|all|variance|std|sd|rank|index|accuracy|score"
    r"|costs?|prices?"
)
REMARKS, MOST_REMARKS = r"(note|remark|comment|description)s?", 5
OUTCOME = r"^#|^\W*(?:error|time|fail|pass|correct|incorrect|wrong|partial|half|skip|missing)\w*\W*$"  # and no remark
ROUNDED = 0.0051  # the most that writing a mean to two places moves it


@dataclasses.dataclass(frozen=True)
class ScoreOptions:
    """How to read scores. The first seven are users' options.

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
    metric: str | None = None
    filter: str | None = None
    family: Family | None = None
    reward_range: Range | None = None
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


class TableReader:
    """`name` is that of the table's one arm, if it is known."""

    def __init__(self, source: Source, options: ScoreOptions, name: str | None) -> None:
        self.options, self.name, self.range = options, name, options.reward_range
        headings = [options.name_column or "name", options.question_column or "question"]
        self.sheet = read_sheet(source, headings, corner=CORNER)
        self.columns = Columns(self.sheet, options.headings)

    def grid(self) -> ScoreGrid:
        grid = self._by_rows() if self.name or self._has_rows_of_scores else self._by_matrix()
        if self.options.percent and grid.scores.max(axis=None) <= 0.01:
            note(f"{self.sheet.title}: --percent divides the scores by 100, though they are never above 1")
        return grid

    @property
    def _has_rows_of_scores(self) -> bool:
        """A matrix has a column for each arm or for each question, and so not one of rewards, nor one of both."""
        found = {role: self.columns.asked[role] or self.sheet.find(role) for role in self.columns.asked}
        if found["reward"] or (found["name"] and found["question"]):
            return True
        alike = [self.columns.lookalike(role) for role in ("name", "question", "reward")]
        if all(alike) and not self.sheet.cells[alike[0]].is_unique:
            return True
        once_each = self.sheet.cells.iloc[:, 0].is_unique or self.sheet.first_of(EPOCHS)
        return not self.options.names and not (once_each and (found["cost"] or self._corner_role()))

    def _corner_role(self) -> str | None:
        """What the first heading says that the rows are."""
        first = key(self.sheet.cells.columns[0])
        roles = {"name": "name|model|arm|variant", "question": "question|(question|task|item|instance|doc)_id|id"}
        return next(
            (
                role
                for role, words in roles.items()
                if re.fullmatch(f"({words})s?", first) or key(self.columns.asked[role]) == first
            ),
            None,
        )

    def _by_rows(self) -> ScoreGrid:
        sheet, columns = self.sheet, self.columns
        for role in ("filter", "metric"):
            sheet.cells = one_kind(sheet, role, getattr(self.options, role))
        with blaming("a pool needs a row for each score, or a matrix whose first heading is name or question"):
            name = self.name or self._labels(columns.required("name"))
            question, reward = map(columns.required, ("question", "reward"))
            cost = None if self.options.has_prices else columns.find("cost", bool(columns.lookalike("cost")))
        cells = pd.DataFrame({"name": name, "question": self._labels(question), "reward": self._scores(sheet, reward)})
        scored = ~sheet.is_blank(reward)
        if epoch := sheet.first_of(EPOCHS):
            cells["epoch"] = sheet.cells[epoch]
        twice = "an arm has this question twice" + (
            " in one epoch" if epoch else "; if those are epochs, add that column"
        )
        sheet.complain(cells[scored].drop(columns="reward").duplicated(), twice, question)
        cells["cost"] = (
            np.nan
            if cost is None
            else _costs(sheet, cost, scored & ~sheet.is_blank(cost).groupby(cells["name"]).transform("all"))
        )
        if (weights := read_weights(sheet, cells["question"])) is not None:
            cells["weight"] = weights
        columns.raise_complaints()
        with blaming(sheet.title):
            return ScoreGrid.of(cells.assign(cost=cells["cost"].where(scored)))

    def _by_matrix(self) -> ScoreGrid:
        """The arms lie along whichever side has the names that are expected, or as the first heading says."""
        sheet, headings = self.sheet, list(self.sheet.cells)
        if (commonest := Counter(map(composed, headings)).most_common(1)[0])[1] > 1:
            raise InputError(f"{sheet.title} has two columns called {commonest[0]!r}; rename one")
        if UNSAVED in headings:
            raise InputError(f"{sheet.title}: a heading is a formula with no saved value; {SAVE_AGAIN}")
        find = finder(self.options.names)
        known, down = (
            {each for each in side if find(each) is not None} for side in (headings, sheet.names(headings[0]))
        )
        across = len(known) > len(down) if known or down else self._corner_role() == "question"
        label = self.columns.find("question" if across else "name") or headings[0]
        # A first column of scores is an arm, though it may have no price.
        unlabelled = across and bool(known) and label == headings[0] != CORNER and label not in self.columns.taken
        unlabelled = unlabelled and (label in known or self._holds_scores(label))
        cost = None if across else self.columns.find("cost")
        epoch, weight = (
            sheet.first_of([each for each in words if find(each) is None]) for words in (EPOCHS, WEIGHTS * across)
        )
        labels = (
            pd.Series(range(len(sheet.cells)), sheet.cells.index).astype(str) if unlabelled else self._labels(label)
        )
        repeated = (labels + "\n" + sheet.cells[epoch] if epoch else labels).duplicated()
        sheet.complain(repeated, f"{label} is repeated; a matrix has each in one row, or a column epoch", label)
        others = [
            each for each in headings if each not in (cost, epoch, weight, CORNER) and (unlabelled or each != label)
        ]
        others = self._without_remarks(others, known)
        self._refuse_summaries(list(labels) if across else others, others if across else list(labels))
        if not others:
            raise InputError(f"{sheet.title} has no scores, only: {', '.join(headings):.400}")

        weights = read_weights(sheet, labels) if weight else None
        if not across and (is_weights := labels.map(key).isin(WEIGHTS)).any():
            raise InputError(
                f"{sheet.title} has weights in row {is_weights.idxmax()}; make them a column, and the questions rows"
            )
        distinct, rows = sheet.distinct(others, "a score")
        scores = pd.DataFrame(self._scores(distinct, "a score").to_numpy(float)[rows], list(labels), others)
        prices = _costs(sheet, cost, labels != "").to_numpy() if cost and not self.options.has_prices else np.nan
        self.columns.raise_complaints()
        costs = scores.mul(0).add(prices, axis=0).groupby(level=0, sort=False).sum(min_count=1)
        scores = scores.groupby(level=0, sort=False).mean() if epoch else scores
        scores, costs = (scores.T, costs.T) if across else (scores, costs)
        for end in scores.columns[[0, -1]]:
            if _is_mean_of_others(scores, end):
                raise InputError(
                    f"{sheet.title} has {end!r} among its questions, which is each arm's mean on the others; delete it"
                )
        return ScoreGrid(scores, costs, None if weights is None else weights.groupby(labels).first()[scores.columns])

    def _refuse_summaries(self, questions: list[str], arms: list[str]) -> None:
        """With no names to expect, a summary may pass for an arm too."""
        for kind, labels in (("question", questions), ("arm", () if self.options.names else arms)):
            if summaries := [each for each in labels if re.fullmatch(NO_QUESTION, key(each).rstrip(":"))]:
                raise InputError(
                    f"{self.sheet.title} has {summaries[0]!r} among its {kind}s; delete it, or rename the {kind}"
                )

    def _without_remarks(self, columns: list[str], priced: set[str]) -> list[str]:
        """A question must not be lost for a bad score, so a column has to look like remarks in its heading too."""
        if not columns:
            return columns
        cells, rows = self.sheet.distinct(columns, "cell")
        blank, text = cells.is_blank("cell"), cells.cells["cell"].str.lower()
        prose = text.str.contains(r"[^\W\d]") & ~text.str.contains(OUTCOME) & ~blank & (text != UNSAVED)
        prose &= cells.verdicts("cell").isna() & cells.parse("cell").isna()

        def has_remarks(heading: str, is_prose: np.ndarray, is_blank: np.ndarray) -> bool:
            if re.fullmatch(REMARKS, key(heading)):
                return bool(is_prose.any() or is_blank.all())
            return bool(is_prose.any() and (is_prose | is_blank).all()) and not re.search(r"\d", heading)

        kinds = zip(columns, prose.to_numpy(bool)[rows].T, blank.to_numpy(bool)[rows].T, strict=True)
        remarks = [column for column, *flags in kinds if column not in priced and has_remarks(column, *flags)]
        if len(remarks) > min(MOST_REMARKS, len(columns) - 1):  # so they are scores that cannot be read
            return columns
        for column in remarks:
            note(f"{self.sheet.title}: the column {column!r} has remarks and not scores, so it is left out")
        return [column for column in columns if column not in remarks]

    def _holds_scores(self, column: str) -> bool:
        highest = self.range[1] if self.range else 100 if self.options.percent else 1
        if re.search(r"(^|_)(id|index|task|item|no|number)$", key(column)):
            return False
        numbered = self.sheet.cells[column].is_unique and (self.sheet.parse(column).diff().iloc[1:] == 1).all()
        return not numbered and bool(
            ((self.sheet.parse(column) <= highest) | self.sheet.verdicts(column).notna()).all()
        )

    def _labels(self, column: str) -> pd.Series:
        labels = self.sheet.names(column)
        self.sheet.complain(labels == "", f"{column} is blank; fill it or delete the row", column)
        return labels

    def _scores(self, sheet: Sheet, column: str) -> pd.Series:
        """A blank is a hole."""
        if self.range:
            return sheet.parse(column).where(sheet.scores(column, self.range).notna())
        scores = sheet.rewards(column, self.options.percent)
        scores = scores / np.where(self.options.percent & ~sheet.cells[column].str.endswith("%"), 100, 1)
        if (family := self.options.family) is not None:
            advice = "for another scale, use --percent or --reward-range LOW,HIGH"
            sheet.complain(
                scores.notna() & ~family.admits(scores), f"a score must be {family.rewards}; {advice}", column
            )
        return scores


def one_kind(sheet: Sheet, role: str, asked: str | None) -> pd.DataFrame:
    """The cells of the rows of one filter or metric, if a column tells them apart."""
    if (column := sheet.find(role)) is None:
        return sheet.cells
    with blaming(sheet.title):
        return sheet.cells.loc[with_one(sheet.cells[column].to_frame(role), role, asked).index].copy()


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


def _is_mean_of_others(scores: pd.DataFrame, question: str) -> bool:
    """It has to be far nearer than a real question would be by chance."""
    others = scores.drop(columns=question)
    spreads, misses = others.std(axis=1).to_numpy(), (scores[question] - others.mean(axis=1)).abs().to_numpy()
    near = (misses <= np.minimum(ROUNDED, spreads / 50)).all()
    return bool(near and others.shape[1] > 2 and (spreads > 0).sum() > 1)


def read_prices(source: Source | Mapping[str, float], asked: Record) -> pd.Series:
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(source.items(), columns=["name", "cost"])
    sheet = read_sheet(source, ["name", "cost"], corner=CORNER)
    columns = Columns(sheet, {role: heading for role, heading in asked.items() if heading and sheet.find(heading)})
    name = CORNER if sheet.find(CORNER) and not sheet.find("name") else columns.required("name")
    costs = _costs(sheet, columns.required("cost"), True)
    sheet.complain(sheet.names(name).duplicated(), f"{name} is repeated; give each arm one price", name)
    columns.raise_complaints()
    return costs.set_axis(list(sheet.names(name)))


def _costs(sheet: Sheet, column: str, needed: pd.Series | bool) -> pd.Series:
    costs = sheet.numbers(column)
    sheet.complain(sheet.is_blank(column) & needed | (costs < 0), f"{column} is blank or negative; correct it", column)
    return costs
