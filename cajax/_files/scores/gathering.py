"""Arms' scores on questions, from any number of logs and tables."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from cajax._base.checks import known_keys
from cajax._errors import InputError, blaming
from cajax._files.cells import JSON_LINES, TABLE_SUFFIXES, Source
from cajax._files.scores.long import CORNER, Expected, averaged, checked_scores, question_ids, read_scored, with_one
from cajax._files.scores.matrices import is_matrix, melted, refuse_means
from cajax._files.scores.tool_logs import LOG_SUFFIXES, PASS, is_log, read_log
from cajax._types import Record

Sources: TypeAlias = Source | Sequence[Source] | Mapping[str, Source | Sequence[Source]]

READING = "name_column", "question_column", "reward_column", "cost_column", "percent", "decimal", "metric", "filter"


def read_scores(paths: Sources, **options: Any) -> pd.DataFrame:
    """Read the logs of Inspect, lm-evaluation-harness and promptfoo, or tables of scores.

    Epochs are averaged. See [Tables and logs](../tables.md#scores-on-questions).

    Args:
        paths: a file, a folder, a pattern with `*` or a DataFrame; a list of those; or a dictionary from the name to
            give an arm to its own.
        **options: `metric` and `filter` choose among several. For tables there are also `name_column`,
            `question_column`, `reward_column`, `cost_column`, `percent` and `decimal`.

    Returns:
        A row for each arm and question that has a score, with `name`, `question`, `reward` and `cost`, and any
            `weight`. The cost is that of all the epochs, or NaN if none is known.

    Raises:
        InputError: if there are several metrics or filters and none is chosen, or two files disagree on a score.
    """
    known_keys("option", options, READING)
    rows = gather(paths, options, Expected())[0].dropna(subset="reward", ignore_index=True)
    labels = rows["question"].unique()
    return rows.assign(question=rows["question"].map(dict(zip(labels, question_ids(labels), strict=True))))


def holds_logs(source: object) -> bool:
    """Whether it can only be meant as scores, though nothing says so."""
    if isinstance(source, list | tuple | Mapping):
        return bool(source)
    if not isinstance(source, str | os.PathLike):
        return False
    suffix = Path(source).suffix.lower()
    return suffix in LOG_SUFFIXES or (suffix in JSON_LINES and os.path.isfile(source) and is_log(Path(source)))


def gather(sources: Sources, options: Record, expected: Expected) -> tuple[pd.DataFrame, str]:
    """The scores in long form, with their questions as text; and the task of any logs.

    With several tasks that is blank, and each question is its task, a slash and its own id.
    """
    logs, tables = {}, {}
    for title, source, name, must_be_read in _each(sources):
        if isinstance(source, Path) and (rows := read_log(source)) is not None:
            with blaming(title):
                rows = with_one(with_one(rows, "filter", options.get("filter")), "metric", options.get("metric"), PASS)
                logs[title] = _renamed(rows, name)
        elif must_be_read:
            tables[title] = _from_table(source, options, expected, name)
    logs, task = _from_logs(logs, expected.questions)
    return _joined(_with_ids_alike(tables | logs, expected.questions)), task


def _each(sources: Sources, name: str | None = None) -> Iterator[tuple[str, Path | pd.DataFrame, str | None, bool]]:
    """Each one's title, itself, its arm's name if that is given, and whether it was itself asked for."""
    if isinstance(sources, Mapping):
        yield from (each for own, some in sources.items() for each in _each(some, str(own)))
    elif isinstance(sources, list | tuple):
        for number, some in enumerate(sources, 1):
            for title, source, own, asked in _each(some, name):
                yield title + f" {number}" * isinstance(source, pd.DataFrame), source, own, asked
    elif isinstance(sources, pd.DataFrame):
        yield "the table" + f" of {name}" * bool(name), sources, name, True
    elif not isinstance(sources, str | os.PathLike):
        raise InputError(f"scores must come from files or DataFrames, got {sources!r:.60}")
    elif os.path.isdir(sources):
        files = sorted(file for file in Path(sources).rglob("*") if file.is_file() and not file.name.startswith("."))
        has_logs = any(map(is_log, files))  # so that the summaries and settings beside logs are passed over
        yield from ((str(file), file, name, not has_logs and file.suffix.lower() in TABLE_SUFFIXES) for file in files)
    else:
        matches = [] if os.path.exists(sources) else sorted(glob.glob(os.fspath(sources), recursive=True))
        title = str(sources) + f" as {name}" * bool(name)
        yield from _each(matches, name) if matches else [(title, Path(sources), name, True)]


def _from_table(source: Path | pd.DataFrame, options: Record, expected: Expected, name: str | None) -> pd.DataFrame:
    if isinstance(source, Path) and source.suffix.lower() in LOG_SUFFIXES:
        advice = "give a table as CSV, .xlsx or JSON Lines, and of lm-evaluation-harness what --log_samples writes"
        raise InputError(f"{source} is no log of Inspect or promptfoo; {advice}")
    sheet = read_scored(source, ["name", "question"], options, CORNER)
    if name or not is_matrix(sheet, expected.names):
        return checked_scores(sheet, expected, name)
    refuse_means(rows := checked_scores(melted(sheet, expected.names), expected, None), sheet.title)
    return rows


def _renamed(rows: pd.DataFrame, name: str | None) -> pd.DataFrame:
    if name is not None and rows["name"].nunique() > 1:
        raise InputError(f"it has several arms, so they cannot all be called {name!r}")
    return rows if name is None else rows.assign(name=name)


def _from_logs(logs: dict[str, pd.DataFrame], expected: Collection[str]) -> tuple[dict[str, pd.DataFrame], str]:
    logs = {title: rows.dropna(subset="reward") for title, rows in logs.items() if rows["reward"].notna().any()}
    metrics = {(rows["task"].iloc[0], rows["metric"].iloc[0]) for rows in logs.values()}
    if len(metrics) > len(tasks := {task for task, _ in metrics}):
        raise InputError(f"the logs of one task have different metrics: {', '.join(sorted({m for _, m in metrics}))}")
    by_task = len(tasks) > 1 or any(question.startswith(f"{task}/") for task in tasks for question in expected)
    for title, rows in logs.items():
        prefix = f"{rows['task'].iloc[0]}/" if by_task else ""
        logs[title] = averaged(rows.assign(question=prefix + rows["question"].astype(str)))
    return logs, "" if by_task else "".join(tasks)


def _with_ids_alike(tables: dict[str, pd.DataFrame], expected: Collection[str]) -> dict[str, pd.DataFrame]:
    """pandas writes the id 1 as 1.0 once its column has had a blank. Beside whole ids, that is the same question."""

    def all_match(pattern: str, labels: Collection[str]) -> bool:
        return len(labels) > 0 and all(re.fullmatch(pattern, label) for label in labels)

    ids = [rows["question"].unique() for rows in tables.values()]
    for rows, own in zip(tables.values(), ids, strict=True):
        if all_match(r"\d+\.0", own) and any(all_match(r"\d+", labels) for labels in (expected, *ids)):
            rows["question"] = rows["question"].str.removesuffix(".0")
    return tables


def _joined(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    if not tables:
        raise InputError("no scores were found: the logs are missing, or have no scored samples")
    if len(tables) == 1:
        return next(iter(tables.values()))
    rows = pd.concat(rows.assign(title=title) for title, rows in tables.items()).dropna(subset="reward")
    rows = rows.drop_duplicates(["name", "question", "reward"])  # one run may have been saved in two forms
    if len(clash := rows[rows.duplicated(["name", "question"], keep=False)].sort_values(["name", "question"])[:2]):
        (name, _), (question, _), (one, other) = clash[["name", "question", "title"]].to_numpy().T
        advice = "leave one out, or in Python give a dictionary from a name for each to its file"
        raise InputError(f"{one} and {other} differ on the score of {name!r} on question {question!r}; {advice}")
    if "weight" in rows:
        weights = rows.groupby("question")["weight"]
        if (odd := weights.nunique() != 1).any():
            raise InputError(f"question {odd.idxmax()!r} must have one weight, the same for every arm")
        rows["weight"] = weights.transform("first")
    return rows.drop(columns="title").reset_index(drop=True)
