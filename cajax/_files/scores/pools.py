"""Scores on shared questions, as a problem."""

import os
from collections.abc import Mapping
from typing import cast

import numpy as np
import pandas as pd

from cajax._base.labels import finder, likeness
from cajax._errors import InputError, blaming, note
from cajax._files.cells import Source
from cajax._files.scores.gathering import READING, Sources, gather, holds_logs
from cajax._files.scores.long import CORNER, Expected, by_task, question_ids, read_prices, read_weights
from cajax._files.sheets import Sheet
from cajax._files.tables import table_query
from cajax._problem.models.build import family_of
from cajax._problem.pool import MAX_CELLS
from cajax._problem.ranges import checked_range, query_to_unit, scores_to_unit
from cajax._types import Record

OPTIONS = "family", "query", "reward_range", "cap", *READING
SHOWN = 5


def read_pool(
    sources: Sources, title: str, prices: Source | Mapping[str, float] | None, to_replay: bool, given: Record
) -> Record:
    """The keys of the problem file that says the same."""
    if other := next((option for option in given if option not in OPTIONS), None):
        raise InputError(f"{other} is not an option for a pool of questions, which takes: prices, {', '.join(OPTIONS)}")
    family, reading = family_of(given.get("family") or "bounded"), {key: given[key] for key in READING if key in given}
    reward_range = checked_range(given.get("reward_range"), family)
    if given.get("percent") and reward_range:
        raise InputError("give either --percent or --reward-range, not both")
    listed, cap = None if prices is None else read_prices(prices, reading), bool(given.get("cap"))
    names = () if listed is None else tuple(listed.index)
    rows, _ = gather(sources, reading, Expected(family, reward_range, cap, names))
    with blaming(title):
        scores, costs = _pivoted(rows)
        scores = scores.clip(*reward_range) if reward_range and cap else scores
        _check(scores, reward_range or (0, 1))
        query = query_to_unit(table_query(given.get("query", "best-arm"), list(scores.index)), reward_range)
    labels = _answered_by_all(scores, title) if to_replay else scores.columns
    if not to_replay and (counts := scores.notna().sum(axis=1)).min() < len(labels):  # it may be a mistyped name
        note(f"{title}: {counts.idxmin()!r} has scores on only {counts.min():,} of the {len(labels):,} questions")
    # They are sorted, so that the order of the rows cannot change what a seed draws.
    questions = pd.Series(labels, question_ids(labels)).sort_index()
    table = {"family": family, "query": query, "names": list(scores.index), "questions": questions.index.tolist()}
    table |= {"reward_range": reward_range, "cap": given.get("cap", False)}
    if "weight" in rows:
        table["weights"] = rows.groupby("question")["weight"].first()[questions].to_numpy()
    paid = _paid(costs, title)[questions].to_numpy() if listed is None else _listed(scores.index, listed, title)
    if to_replay:
        return table | {"scores": scores_to_unit(scores[questions].to_numpy(float), reward_range), "costs": paid}
    return table | {"costs": paid.reshape(len(paid), -1).mean(1)}


def read_questions(source: Sources, reading: Record) -> Record:
    """The keys for the questions of some logs, or in a table's column, each once; and for any weights."""
    if holds_logs(source) or (isinstance(source, str | os.PathLike) and os.path.isdir(source)):
        return {"questions": question_ids(gather(source, reading, Expected())[0]["question"].unique())}
    heading = reading.get("question_column") or "question"
    sheet = Sheet.read(cast(Source, source), ["question"], reading, CORNER)
    labels = sheet.names(sheet.require(heading))[lambda labels: labels != ""]
    sheet.cells = sheet.cells.loc[labels.index].copy()
    labels = by_task(sheet, heading, labels)
    table, weights = {"questions": question_ids(labels.unique())}, read_weights(sheet, labels)
    sheet.raise_complaints()
    return table if weights is None else table | {"weights": weights[~labels.duplicated()].to_numpy()}


def _pivoted(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores and the costs, with a row for each arm and a column for each question."""
    names = rows["name"].unique()
    if len(names) * rows["question"].nunique() > MAX_CELLS:
        raise InputError(f"there are more arms times questions than the limit of {MAX_CELLS:,}")
    table = rows.pivot(index="name", columns="question", values=["reward", "cost"]).loc[names]
    return table["reward"], table["cost"]


def _check(scores: pd.DataFrame, ends: tuple[float, float]) -> None:
    if scores.isna().to_numpy().any() and (alike := likeness(scores.index) or likeness(scores.columns)):
        raise InputError(f"{_lacking(scores)}{alike}")
    if len(outside := np.argwhere(((scores < ends[0]) | (scores > ends[1])).to_numpy())):
        arm, question = outside[0]
        cell = f"{scores.index[arm]!r} scores {scores.iloc[arm, question]:g} on {scores.columns[question]!r}"
        advice = "give the scale as --reward-range LOW,HIGH"
        raise InputError(f"{cell}, which is not from {ends[0]:g} to {ends[1]:g}; {advice}")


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


def _paid(costs: pd.DataFrame, title: str) -> pd.DataFrame:
    """A score with no cost has its arm's usual one."""
    usual = costs.mean(axis=1)
    if usual.isna().all():
        note(f"{title} has no costs, so each score is taken to cost 1; --prices takes a table with name and cost")
    elif usual.isna().any():
        raise InputError(f"{title} has no costs of {usual.isna().idxmax()!r}; give --prices, with name and cost")
    return costs.mask(costs.isna(), usual.fillna(1), axis=0)


def _listed(names: pd.Index, listed: pd.Series, title: str) -> np.ndarray:
    rows = list(map(finder(listed.index), names))
    if unpriced := [name for name, row in zip(names, rows, strict=True) if row is None]:
        lack = f"the prices lack {', '.join(map(repr, unpriced[:SHOWN]))}, of {title}"
        raise InputError(lack + likeness([*unpriced, *listed.index]))
    if len(unscored := listed.index.delete(rows)):
        note(f"{title} has no scores of {', '.join(map(repr, unscored[:SHOWN]))}, which the prices name")
    return listed.to_numpy(float)[np.array(rows)]
