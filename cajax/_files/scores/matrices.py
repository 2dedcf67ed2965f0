"""Scores as a matrix, with the arms along one side and the questions along the other."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from cajax._base.errors import InputError, note
from cajax._base.labels import composed, finder
from cajax._files.formats import SAVE_AGAIN, UNSAVED
from cajax._files.scores.grid import ScoreGrid
from cajax._files.scores.rows import CORNER, EPOCHS, WEIGHTS, ScoreSheet, read_costs, read_weights
from cajax._files.sheets import key

NO_QUESTION = (
    r"(grand_|sub)?totals?|sum|means?|average|avg|median|overall|all|variance|std|sd|rank|index|accuracy|score"
    r"|costs?|prices?"
)
REMARKS, MOST_REMARKS = r"(note|remark|comment|description)s?", 5
OUTCOME = r"^#|^\W*(?:error|time|fail|pass|correct|incorrect|wrong|partial|half|skip|missing)\w*\W*$"  # and no remark
ROUNDED = 0.0051  # the most that writing a mean to two places moves it
ABOUT_COSTS = r"(^|_)(costs?|prices?|usd|latency|tokens)($|_)"
FIRST_HEADINGS = {
    "name": "(name|model|arm|variant)s?",
    "question": "questions?|((question|task|item|instance|doc)_)?id",
}


class Matrix(ScoreSheet):
    """A table that may be one; if it is not, it is read as rows."""

    def grid(self) -> ScoreGrid:
        cells, labelled = self.sheet.cells, [each for each in map(self.sheet.find, FIRST_HEADINGS) if each]
        if len(labelled) == 1:  # it goes first, in place of any index that pandas has written
            self.sheet.cells = pd.concat(
                [cells[labelled], cells.loc[:, ~cells.columns.isin([*labelled, CORNER])]], axis=1
            )
        return super().grid() if self.name or self._has_rows_of_scores else self._by_matrix()

    @property
    def _has_rows_of_scores(self) -> bool:
        """A matrix has a column for each arm or for each question, and so not one of rewards, nor one of both."""
        found, first = (
            {role: self.columns.asked[role] or self.sheet.find(role) for role in self.columns.asked},
            self.sheet.cells.iloc[:, 0],
        )
        if found["reward"] or (found["name"] and found["question"]):
            return True
        alike = [self.columns.lookalike(role) for role in ("name", "question", "reward")]
        if all(alike) and not self.sheet.cells[alike[0]].is_unique:
            return True
        once_each = first.is_unique or self.sheet.first_of(EPOCHS)
        return not self.options.names and not (once_each and (found["cost"] or self._role_of(first.name)))

    def _role_of(self, heading: str) -> str | None:
        for role, pattern in FIRST_HEADINGS.items():
            if re.fullmatch(pattern, key(heading)) or key(self.columns.asked[role]) == key(heading):
                return role
        return None

    def _by_matrix(self) -> ScoreGrid:
        """The arms lie along whichever side has the names that are expected, or as the first heading says."""
        sheet, headings, find = self.sheet, self._checked_headings(), finder(self.options.names)
        known, down = (
            {each for each in side if find(each) is not None} for side in (headings, sheet.names(headings[0]))
        )
        across = len(known) > len(down) if known or down else self._role_of(headings[0]) == "question"
        label = self.columns.find("question" if across else "name") or headings[0]
        # A first column of scores is an arm, though it may have no price.
        unlabelled = across and bool(known) and label == headings[0] != CORNER and label not in self.columns.taken
        unlabelled = unlabelled and (label in known or self._holds_scores(label))
        labels = pd.Series(range(len(sheet.cells)), sheet.cells.index).astype(str) if unlabelled else self.labels(label)
        cost = None if across else self.columns.find("cost")
        weight = sheet.first_of(each for each in WEIGHTS if across and find(each) is None)
        epoch = self.epoch_column() if labels.duplicated().any() else sheet.find("epoch")
        repeated = (labels + "\n" + sheet.cells[epoch] if epoch else labels).duplicated()
        sheet.complain(repeated, f"{label} is repeated; a matrix has each in one row, or a column epoch", label)
        others = [each for each in headings if each not in (cost, epoch, weight, CORNER, None if unlabelled else label)]
        others = self._without_remarks(others, known)
        self._refuse_strays(others, list(labels), across, has_costs=bool(cost or self.options.names))

        weights = read_weights(sheet, labels) if weight else None
        distinct, rows = sheet.distinct(others, "a score")
        scores = pd.DataFrame(self.scores(distinct, "a score").to_numpy(float)[rows], list(labels), others)
        prices = read_costs(sheet, cost, True).to_numpy() if cost and not self.options.has_prices else np.nan
        self.columns.raise_complaints()
        costs = scores.mul(0).add(prices, axis=0)
        if epoch:
            scores, costs = (
                scores.groupby(level=0, sort=False).mean(),
                costs.groupby(level=0, sort=False).sum(min_count=1),
            )
        scores, costs = (scores.T, costs.T) if across else (scores, costs)
        for end in scores.columns[[0, -1]]:
            if _is_mean_of_others(scores, end):
                fault = f"{end!r} among its questions, which is each arm's mean on the others"
                raise InputError(f"{sheet.title} has {fault}; delete it")
        return ScoreGrid(scores, costs, None if weights is None else weights.groupby(labels).first()[scores.columns])

    def _checked_headings(self) -> list[str]:
        headings, title = list(self.sheet.cells), self.sheet.title
        if (commonest := Counter(map(composed, headings)).most_common(1)[0])[1] > 1:
            raise InputError(f"{title} has two columns called {commonest[0]!r}; rename one")
        if UNSAVED in headings:
            raise InputError(f"{title}: a heading is a formula with no saved value; {SAVE_AGAIN}")
        return headings

    def _refuse_strays(self, columns: list[str], rows: list[str], across: bool, has_costs: bool) -> None:
        """Summaries, weights and costs must not pass for questions, nor for arms where no names are expected."""
        title, (arms, questions) = self.sheet.title, (columns, rows) if across else (rows, columns)
        for kind, labels in (("question", questions), ("arm", () if self.options.names else arms)):
            if summaries := [each for each in labels if re.fullmatch(NO_QUESTION, key(each).rstrip(":"))]:
                raise InputError(f"{title} has {summaries[0]!r} among its {kind}s; delete it, or rename the {kind}")
        if not columns:
            raise InputError(f"{title} has no scores, only: {', '.join(self.sheet.cells):.400}")
        if not across and any(key(each) in WEIGHTS for each in rows):
            raise InputError(f"{title} has a row of weights; make them a column, and the questions rows")
        if not has_costs and (strays := [each for each in columns if re.search(ABOUT_COSTS, key(each))]):
            advice = "delete it, and give --prices" if across else "delete it, or give it as --cost-column"
            raise InputError(f"{title}: the column {strays[0]!r} does not look like scores; {advice}")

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


def _is_mean_of_others(scores: pd.DataFrame, question: str) -> bool:
    """It has to be far nearer than a real question would be by chance."""
    others = scores.drop(columns=question)
    spreads, misses = others.std(axis=1).to_numpy(), (scores[question] - others.mean(axis=1)).abs().to_numpy()
    near = (misses <= np.minimum(ROUNDED, spreads / 50)).all()
    return bool(near and others.shape[1] > 2 and (spreads > 0).sum() > 1)
