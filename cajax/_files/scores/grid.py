"""Arms' scores on questions, from rows in which a score may come for several metrics, filters and epochs."""

from typing import NamedTuple

import pandas as pd

from cajax._base.checks import one_of
from cajax._base.errors import InputError
from cajax._problem.pool import MAX_CELLS


class ScoreGrid(NamedTuple):
    """A row for each arm and a column for each question, with NaN where unknown. Scores are as people give them."""

    scores: pd.DataFrame
    costs: pd.DataFrame
    weights: pd.Series | None = None
    order: pd.MultiIndex | None = None  # of the names and questions, if they came as rows
    task: str = ""  # that of some logs, if their questions do not name it

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "ScoreGrid":
        """From the columns name, question, reward, cost and perhaps weight. A score costs all its epochs together."""
        names = rows["name"].unique()
        if len(names) * rows["question"].nunique() > MAX_CELLS:
            raise InputError(f"there are more arms times questions than the limit of {MAX_CELLS:,}")
        cells = rows.groupby(["name", "question"], sort=False)
        means = cells["reward"].mean()
        scores, costs = (each.unstack().loc[names] for each in (means, cells["cost"].sum(min_count=1)))
        if "weight" not in rows:
            return cls(scores, costs, None, means.index)
        weights = rows.groupby("question")["weight"].agg(["min", "max"])
        if len(odd := weights.index[weights["min"] != weights["max"]]):
            raise InputError(f"question {odd[0]!r} must have one weight, the same for every arm")
        return cls(scores, costs, weights["min"][scores.columns], means.index)

    def rows(self) -> pd.DataFrame:
        columns = {"reward": self.scores.stack(future_stack=True), "cost": self.costs.stack(future_stack=True)}
        rows = pd.DataFrame(columns, self.order).rename_axis(["name", "question"]).reset_index()
        rows = rows.dropna(subset="reward", ignore_index=True)
        return rows if self.weights is None else rows.assign(weight=rows["question"].map(self.weights))


def with_one(rows: pd.DataFrame, column: str, asked: str | None, usual: str | None = None) -> pd.DataFrame:
    """The rows of one filter or metric. To count them all would be to count each answer several times.

    Tasks may differ in theirs, so `asked` may list several with commas, and the first that is there is taken.
    """
    kinds = {kind.lower(): kind for kind in rows[column].unique() if kind != ""}
    if list(kinds) in ([], ["none"]) or (asked is None and len(kinds) == 1):
        return rows
    if asked is None and usual not in kinds:
        raise InputError(
            f"the scores are of several {column}s; choose with --{column} among: {', '.join(kinds.values()):.400}"
        )
    wanted = str(asked or usual).lower()
    chosen = next((each for each in (wanted, *wanted.split(",")) if each in kinds), wanted)
    kept = rows[rows[column].str.lower() == one_of(column, chosen, kinds)]
    if lost := set(rows["name"]) - set(kept["name"]):
        raise InputError(f"{min(lost)!r} has no scores for the {column} {kinds[chosen]!r}; leave that arm out")
    return kept
