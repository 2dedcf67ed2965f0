"""Scores on shared questions, as a problem."""

import os
from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd

from cajax._base.errors import InputError, blaming, note
from cajax._base.labels import finder, likeness
from cajax._base.types import Record
from cajax._files.scores.gathering import READING, Sources, gather, holds_logs
from cajax._files.scores.grid import ScoreGrid
from cajax._files.scores.rows import CORNER, ScoreOptions, by_task, question_ids, read_prices, read_weights
from cajax._files.sheets import Source, read_sheet
from cajax._files.tables import table_query
from cajax._problem.models.build import family_of
from cajax._problem.ranges import checked_range, query_to_unit, scores_to_unit

OPTIONS = "family", "query", "reward_range", "cap", *READING
SHOWN = 5


def read_pool(
    sources: Sources, title: str, prices: Source | Mapping[str, float] | None, to_replay: bool, given: Record
) -> Record:
    """The keys of the problem file that says the same."""
    if other := next((option for option in given if option not in OPTIONS), None):
        raise InputError(f"{other} is not an option for a pool of questions, which takes: {', '.join(OPTIONS)}")
    family, reading = family_of(given.get("family") or "bounded"), {key: given[key] for key in READING if key in given}
    reward_range = checked_range(given.get("reward_range"), family)
    if given.get("percent") and reward_range:
        raise InputError("give either --percent or --reward-range, not both")
    listed = None if prices is None else read_prices(prices, ScoreOptions(**reading))
    names = () if listed is None else tuple(listed.index)
    grid = gather(
        sources,
        ScoreOptions(
            **reading,
            family=family,
            reward_range=reward_range,
            cap=bool(given.get("cap")),
            names=names,
            has_prices=bool(names),
        ),
    )
    with blaming(title):
        scores = grid.scores.clip(*reward_range) if reward_range and given.get("cap") else grid.scores
        _check(scores, reward_range or (0, 1))
        query = query_to_unit(table_query(given.get("query", "best-arm"), list(grid.scores.index)), reward_range)
    labels = _answered_by_all(grid.scores, title) if to_replay else grid.scores.columns
    if not to_replay and (counts := grid.scores.notna().sum(axis=1)).min() < len(labels):  # it may be a mistyped name
        note(f"{title}: {counts.idxmin()!r} has scores on only {counts.min():,} of the {len(labels):,} questions")
    questions = question_ids(labels)
    order = np.argsort(pd.Index(questions))  # so that the order of the rows cannot change what a seed draws
    labels, costs = labels[order], _costs(grid, listed, title)
    table = {"family": family, "query": query, "names": list(grid.scores.index), "reward_range": reward_range}
    table |= {
        "questions": [questions[place] for place in order],
        "cap": given.get("cap", False),
        "weights": None if grid.weights is None else grid.weights[labels].to_numpy(),
    }
    costs = costs if listed is not None else costs[:, grid.scores.columns.get_indexer(labels)]
    if to_replay:
        return table | {"scores": scores_to_unit(scores[labels].to_numpy(float), reward_range), "costs": costs}
    return table | {"costs": costs.reshape(len(costs), -1).mean(1)}


def read_questions(source: Sources, reading: Record) -> Record:
    """The keys for the questions of some logs, or in a table's column, each once; and for any weights."""
    if holds_logs(source) or (isinstance(source, str | os.PathLike) and os.path.isdir(source)):
        return {"questions": question_ids(gather(source, ScoreOptions(**reading)).scores.columns)}
    heading = reading.get("question_column") or "question"
    sheet = read_sheet(cast(Source, source), [heading], None, CORNER)
    labels = sheet.names(sheet.require(heading))[lambda labels: labels != ""]
    sheet.cells = sheet.cells.loc[labels.index].copy()
    labels = by_task(sheet, heading, labels)
    table, weights = {"questions": question_ids(labels.unique())}, read_weights(sheet, labels)
    sheet.raise_complaints()
    return table if weights is None else table | {"weights": weights[~labels.duplicated()].to_numpy()}


def _check(scores: pd.DataFrame, ends: tuple[float, float]) -> None:
    if scores.isna().to_numpy().any() and (alike := likeness(scores.index) or likeness(scores.columns)):
        raise InputError(f"{_lacking(scores)}{alike}")
    if len(outside := np.argwhere(((scores < ends[0]) | (scores > ends[1])).to_numpy())):
        arm, question = outside[0]
        cell = f"{scores.index[arm]!r} scores {scores.iloc[arm, question]:g} on {scores.columns[question]!r}"
        raise InputError(
            f"{cell}, which is not from {ends[0]:g} to {ends[1]:g}; give the scale as --reward-range LOW,HIGH"
        )


def _lacking(scores: pd.DataFrame) -> str:
    missing = np.argwhere(scores.isna().to_numpy())
    some = ", ".join(f"{scores.index[arm]!r} on {scores.columns[question]!r:.60}" for arm, question in missing[:SHOWN])
    return f"it lacks {len(missing):,} scores, such as {some}"


def _answered_by_all(scores: pd.DataFrame, title: str) -> pd.Index:
    """A replay may ask any arm any question."""
    whole = scores.columns[scores.notna().all()]
    if 2 * len(whole) < scores.shape[1]:
        raise InputError(f"{title}: {_lacking(scores)}, so most questions cannot be replayed; leave out those arms")
    if len(whole) < scores.shape[1]:
        note(f"{title}: {_lacking(scores)}; so only the {len(whole):,} questions that every arm has are replayed")
    return whole


def _costs(grid: ScoreGrid, listed: pd.Series | None, title: str) -> np.ndarray:
    """One for each arm if they are listed, and otherwise for each cell."""
    names = grid.scores.index
    if listed is None:
        usual = grid.costs.mean(axis=1)
        if usual.isna().all():
            note(f"{title} has no costs, so each score is taken to cost 1; --prices takes a table with name and cost")
        elif usual.isna().any():
            raise InputError(f"{title} has no costs of {usual.isna().idxmax()!r}; give --prices, with name and cost")
        return np.where(grid.costs.isna(), usual.fillna(1).to_numpy()[:, None], grid.costs)
    rows = list(map(finder(listed.index), names))
    if unpriced := [name for name, row in zip(names, rows, strict=True) if row is None]:
        lack = f"the prices lack {', '.join(map(repr, unpriced[:SHOWN]))}, of {title}"
        raise InputError(lack + likeness([*unpriced, *listed.index]))
    if len(unscored := listed.index.delete(rows)):
        note(f"{title} has no scores of {', '.join(map(repr, unscored[:SHOWN]))}, which the prices name")
    return listed.to_numpy(float)[np.array(rows)]
