"""Tables of every arm's score on every question of a pool: a row for each score, or a matrix and a table of prices."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from cajax._base.errors import InputError, blaming, note
from cajax._base.labels import composed, finder, likeness
from cajax._base.types import Record
from cajax._files.columns import Columns
from cajax._files.grids import SAVE_AGAIN, UNSAVED
from cajax._files.sheets import Sheet, Source, key, read_sheet
from cajax._files.tables import TableOptions, table_query
from cajax._problem.models.build import family_of
from cajax._problem.pool import MAX_CELLS, Question
from cajax._problem.ranges import checked_range, query_to_unit

OPTIONS = "family", "query", "name_column", "reward_column", "cost_column", "percent", "reward_range"
CORNER = "(first column)"  # a matrix often has no heading over its labels
SHOWN = 5
NO_QUESTION = (
    r"(grand_|sub)?totals?|sum|means?|average|avg|median|overall|all|variance|std|sd|rank|index|accuracy|score"
    r"|costs?|prices?"
)
REMARKS, MOST_REMARKS = r"(note|remark|comment|description)s?", 5
OUTCOME = r"^#|^\W*(?:error|time|fail|pass|correct|incorrect|wrong|partial|half|skip|missing)\w*\W*$"  # and no remark
ROUNDED = 0.0051  # the most that writing a mean to two places moves it


def read_pool(source: Source, prices: Source | None, question_column: str | None, given: Record) -> Record:
    """The keys of the problem file that says the same."""
    if other := next((option for option in given if option not in OPTIONS), None):
        raise InputError(f"{other} is not an option for a pool of questions, which takes: {', '.join(OPTIONS)}")
    reader = _Reader(source, prices, question_column, TableOptions(**given))
    scores, costs = reader.by_rows() if reader.has_rows_of_scores else reader.by_matrix()
    if len(free := scores.index[~costs.reshape(len(scores), -1).any(1)]):
        raise InputError(f"{reader.sheet.title}: {free[0]!r} costs nothing at all; give it a price, however small")
    if reader.options.percent and scores.to_numpy().max() <= 0.01:
        note(f"{reader.sheet.title}: --percent divides the scores by 100, though they are never above 1")
    scores = scores.set_axis(question_ids(scores.columns), axis=1)
    order = np.argsort(scores.columns)  # so that the order of the rows cannot change what a seed draws
    with blaming(reader.sheet.title):
        query = query_to_unit(table_query(reader.options.query, list(scores.index)), reader.range)
    table = {"family": reader.family, "query": query, "names": list(scores.index), "reward_range": reader.range}
    table |= {"questions": list(scores.columns[order]), "scores": scores.to_numpy(float)[:, order]}
    return table | {"costs": costs[:, order] if costs.ndim == 2 else costs}


def read_questions(source: Source, heading: str | None) -> list[Question]:
    """The ids in a table's column of questions, each once."""
    sheet = read_sheet(source, [heading or "question"], corner=CORNER)
    return question_ids(sheet.names(sheet.require(heading or "question"))[lambda ids: ids != ""].unique())


def question_ids(labels: Sequence[str]) -> list[Question]:
    """Whole numbers, if all are written as such; otherwise the text."""
    return (
        [int(label) for label in labels] if all(pd.Series(labels).str.fullmatch(r"0|[1-9]\d{0,17}")) else list(labels)
    )


class _Reader:
    def __init__(self, source: Source, prices: Source | None, question: str | None, options: TableOptions) -> None:
        self.options, self.family = options, family_of(options.family or "bounded")
        self.range = checked_range(options.reward_range, self.family)
        if options.percent and self.range:
            raise InputError("give either --percent or --reward-range, not both")
        asked = {"name": options.name_column, "reward": options.reward_column, "cost": options.cost_column}
        self.sheet = read_sheet(source, [options.name_column or "name", question or "question"], corner=CORNER)
        self.columns = Columns(self.sheet, asked | {"question": question})
        self.prices = None if prices is None else _prices(prices, asked)

    @property
    def has_rows_of_scores(self) -> bool:
        """A matrix has a column for each arm or for each question, and so not one of rewards, nor one of both."""
        found = {role: self.columns.asked[role] or self.sheet.find(role) for role in self.columns.asked}
        if found["reward"] or (found["name"] and found["question"]):
            return True
        alike = [self.columns.lookalike(role) for role in ("name", "question", "reward")]
        if all(alike) and not self.sheet.cells[alike[0]].is_unique:
            return True
        return self.prices is None and not (found["cost"] and self.sheet.cells.iloc[:, 0].is_unique)

    def by_rows(self) -> tuple[pd.DataFrame, np.ndarray]:
        sheet, columns = self.sheet, self.columns
        with blaming("a pool needs a row for each score, or else a matrix and --prices"):
            name, question, reward = map(columns.required, ("name", "question", "reward"))
            cost = columns.required("cost") if self.prices is None else None
        cells = pd.DataFrame({"name": self._labels(name), "question": self._labels(question)})
        twice = "an arm has this question twice; keep one score, or their mean"
        sheet.complain(cells.duplicated(), twice, question)
        cells["reward"], cells["cost"] = self._scores(sheet, reward), 1 if cost is None else _costs(sheet, cost)
        columns.raise_complaints()

        names = cells["name"].unique()
        if len(names) * cells["question"].nunique() > MAX_CELLS:
            raise InputError(f"{sheet.title} has more arms times questions than the limit of {MAX_CELLS:,}")
        scores, costs = (
            cells.pivot(index="name", columns="question", values=of).loc[names] for of in ("reward", "cost")
        )
        if len(missing := np.argwhere(scores.isna().to_numpy())):
            some = ", ".join(f"{scores.index[a]!r} on {scores.columns[q]!r}" for a, q in missing[:SHOWN])
            advice = "add them, or leave out those arms or questions" + (likeness(names) or likeness(scores.columns))
            raise InputError(f"{sheet.title} lacks {len(missing):,} scores, such as {some}; {advice}")
        return scores, costs.to_numpy(float) if self.prices is None else self._priced(scores.index)

    def by_matrix(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The arms lie along whichever side has the names that are priced."""
        sheet, headings = self.sheet, list(self.sheet.cells)
        if (commonest := Counter(map(composed, headings)).most_common(1)[0])[1] > 1:
            raise InputError(f"{sheet.title} has two columns called {commonest[0]!r}; rename one")
        if UNSAVED in headings:
            raise InputError(f"{sheet.title}: a heading is a formula with no saved value; {SAVE_AGAIN}")
        price_of = finder(() if self.prices is None else self.prices.index)
        priced, down = (
            {each for each in side if price_of(each) is not None} for side in (headings, sheet.names(headings[0]))
        )
        arms_across = len(priced) > len(down)
        label = self.columns.find("question" if arms_across else "name") or headings[0]
        # A first column of scores is an arm, though it may have no price.
        unlabelled = arms_across and label == headings[0] != CORNER and label not in self.columns.taken
        unlabelled = unlabelled and (label in priced or self._holds_scores(label))
        cost = None if arms_across else self.columns.find("cost")
        labels = (
            pd.Series(range(len(sheet.cells)), sheet.cells.index).astype(str) if unlabelled else self._labels(label)
        )
        sheet.complain(labels.duplicated(), f"{label} is repeated; a matrix has each in one row", label)
        others = [heading for heading in headings if heading not in (cost, CORNER) and (unlabelled or heading != label)]
        others = self._without_remarks(others, priced)
        questions = list(labels) if arms_across else others
        if summaries := [each for each in questions if re.fullmatch(NO_QUESTION, key(each).rstrip(":"))]:
            raise InputError(
                f"{sheet.title} has {summaries[0]!r} among its questions; delete it, or rename the question"
            )
        if not others:
            raise InputError(f"{sheet.title} has no scores, only: {', '.join(headings):.400}")
        distinct, rows = sheet.distinct(others, "a score")
        scores = pd.DataFrame(self._scores(distinct, "a score").to_numpy()[rows], list(labels), others)
        costs = _costs(sheet, cost).to_numpy() if cost and self.prices is None else None
        self.columns.raise_complaints()
        scores = scores.T if arms_across else scores
        for end in scores.columns[[0, -1]]:
            if _is_mean_of_others(scores, end):
                fault = f"{end!r} among its questions, which is each arm's mean on the others"
                raise InputError(f"{sheet.title} has {fault}; delete it")
        return scores, self._priced(scores.index) if costs is None else costs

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
        scores = sheet.scores(column, self.range) if self.range else sheet.rewards(column, self.options.percent)
        scores = scores / np.where(self.options.percent & ~sheet.cells[column].str.endswith("%"), 100, 1)
        sheet.complain(sheet.is_blank(column), "a score is blank; every arm needs one on every question", column)
        advice = "for another scale, use --percent or --reward-range LOW,HIGH"
        unfit = scores.notna() & ~self.family.admits(scores)
        sheet.complain(unfit, f"a score must be {self.family.rewards}; {advice}", column)
        return scores

    def _priced(self, names: pd.Index) -> np.ndarray:
        if self.prices is None:
            raise InputError(f"{self.sheet.title} has no costs; give --prices, a table with the columns name and cost")
        rows = list(map(finder(self.prices.index), names))
        if unpriced := [name for name, row in zip(names, rows, strict=True) if row is None]:
            lack = f"the prices lack {', '.join(map(repr, unpriced[:SHOWN]))}, of {self.sheet.title}"
            raise InputError(lack + likeness([*unpriced, *self.prices.index]))
        if len(unscored := self.prices.index.delete(rows)):
            note(f"{self.sheet.title} has no scores of {', '.join(map(repr, unscored[:SHOWN]))}, which the prices name")
        return self.prices.to_numpy()[np.array(rows)]


def _is_mean_of_others(scores: pd.DataFrame, question: str) -> bool:
    """It has to be far nearer than a real question would be by chance."""
    others = scores.drop(columns=question)
    spreads, misses = others.std(axis=1).to_numpy(), (scores[question] - others.mean(axis=1)).abs().to_numpy()
    near = (misses <= np.minimum(ROUNDED, spreads / 50)).all()
    return bool(near and others.shape[1] > 2 and (spreads > 0).sum() > 1)


def _prices(source: Source | Mapping[str, float], asked: Record) -> pd.Series:
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(source.items(), columns=["name", "cost"])
    sheet = read_sheet(source, ["name", "cost"], corner=CORNER)
    columns = Columns(sheet, {role: heading for role, heading in asked.items() if heading and sheet.find(heading)})
    name = CORNER if sheet.find(CORNER) and not sheet.find("name") else columns.required("name")
    costs = _costs(sheet, columns.required("cost"))
    sheet.complain(sheet.names(name).duplicated(), f"{name} is repeated; give each arm one price", name)
    columns.raise_complaints()
    return costs.set_axis(list(sheet.names(name)))


def _costs(sheet: Sheet, column: str) -> pd.Series:
    costs = sheet.numbers(column)
    sheet.complain(sheet.is_blank(column) | (costs < 0), f"{column} is blank or negative; correct it", column)
    return costs
