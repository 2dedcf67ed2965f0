"""Results in whatever form they come, as one series for each simulation."""

import dataclasses
import functools
import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from cajax._errors import InputError, note
from cajax._files.problems import parse_instance
from cajax._optimum.allocation import Allocation, optimal_allocation
from cajax._results.runs import Runs, load_runs
from cajax._results.storage import CELL, CURVE_COLUMNS, MANIFEST, problems_of, read_shards
from cajax._types import FilePath, Record
from cajax.plot._canvas import COLOURS, LINES, literal, style

ManyRuns: TypeAlias = Runs | Sequence[Runs] | Mapping[str, Runs]
Results: TypeAlias = ManyRuns | pd.DataFrame | FilePath
Optima: TypeAlias = Allocation | Mapping[str, Allocation] | None


class Cell(NamedTuple):
    """What tells one series from another."""

    problem: str
    stop: str
    delta: float | None
    rule: str


class Paths(NamedTuple):
    """Replicates by checkpoints. The budget is NaN where there is no reading."""

    budget: np.ndarray
    correct: np.ndarray | None
    pull_shares: np.ndarray
    costs: np.ndarray


@dataclasses.dataclass(frozen=True)
class Series:
    """The replicates of one simulation that did not fail."""

    cell: Cell
    budget: np.ndarray
    censored: np.ndarray
    correct: np.ndarray
    cap: float
    names: Sequence[str] | None
    definition: Record | None
    paths: Paths | None

    def optimum(self, given: Optima) -> Allocation | None:
        """The one that is given, or else that of the instance which the results recorded."""
        if given is not None:
            return given.get(self.cell.problem) if isinstance(given, Mapping) else given
        try:
            if self.definition is not None:
                return _solved(json.dumps(self.definition))
        except InputError as error:  # as when it names a class that cannot be imported here
            note(str(error))
        note("these results do not hold one instance, so the optimum is not drawn; pass optimum=")
        return None


@functools.lru_cache(maxsize=64)
def _solved(definition: str) -> Allocation:
    return optimal_allocation(parse_instance(json.loads(definition)))


def series_of(results: Results, with_curves: bool = False) -> list[Series]:
    """The curves are large, so those of a sweep are read only if they are wanted."""
    if isinstance(results, str | os.PathLike):
        results = _read(Path(results), with_curves)
    found = _of_table(results, with_curves) if isinstance(results, pd.DataFrame) else _of_runs(results)
    if not found:
        raise InputError("there are no results to plot")
    return found


def series_with_curves(results: Results) -> list[Series]:
    found = series_of(results, with_curves=True)
    if any(series.paths is None for series in found):
        raise InputError("these runs have no curves; simulate or sweep with checkpoints=")
    return found


def runs_of(results: ManyRuns) -> list[Runs]:
    listed = (
        list(results.values()) if isinstance(results, Mapping) else [results] if isinstance(results, Runs) else results
    )
    if not isinstance(listed, list | tuple) or not all(isinstance(runs, Runs) for runs in listed):
        raise InputError(f"expected what cajax.simulate gives, or a list of that, got {results!r:.60}")
    return list(listed)


def labels(cells: Sequence[Cell]) -> list[str]:
    """For each cell its rule, and whatever else differs between the cells; numbered where that is not enough."""
    by_problem, by_stop, by_delta, _ = (len(set(values)) > 1 for values in zip(*cells, strict=True))
    texts = []
    for cell in cells:
        delta = "" if cell.delta is None else f"delta {cell.delta:g}"
        parts = cell.problem * by_problem, cell.rule, cell.stop * by_stop, delta * by_delta
        texts.append(", ".join(filter(None, parts)))
    repeats, seen = Counter(texts), Counter[str]()
    for i, text in enumerate(texts):
        seen[text] += 1
        texts[i] = text + f" ({seen[text]})" * (repeats[text] > 1)
    return texts


def looks(cells: Sequence[Cell]) -> list[Record]:
    """For each cell's line its label, a colour for its rule, and a kind of line for what else it differs in.

    With one rule, or too many other differences for that, each line has a colour of its own.
    """
    rules = list(dict.fromkeys(cell.rule for cell in cells))
    settings = list(dict.fromkeys(cell[:3] for cell in cells))
    by_rule = 1 < len(rules) <= COLOURS and len(settings) <= len(LINES) and len(set(cells)) == len(cells)
    numbers = (
        [rules.index(cell.rule) + COLOURS * settings.index(cell[:3]) for cell in cells]
        if by_rule
        else range(len(cells))
    )
    return [style(number) | {"label": literal(text)} for number, text in zip(numbers, labels(cells), strict=True)]


def without_setting(rule: str, setting: str) -> str:
    """A rule's label without a setting, which is a pattern for `name=value`."""
    rule = re.sub(rf"(?<=\(){setting}(, |(?=\)))|, {setting}(?=[,)])", "", rule)
    return rule.replace("()", "")


def _read(path: Path, with_curves: bool) -> pd.DataFrame | list[Runs]:
    files = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no results")
    if (path / MANIFEST).exists():
        return read_shards(((file, None) for file in files), with_curves)
    return list(map(load_runs, files))


def _cell(problem: str, stop: str, delta: float | None, rule: str) -> Cell:
    """A rule's delta goes without saying if it is the stop's."""
    delta = None if delta is None or np.isnan(delta) else float(delta)
    return Cell(problem, stop, delta, without_setting(rule, re.escape(f"delta={delta}")))


def _of_runs(results: ManyRuns) -> list[Series]:
    listed, found = runs_of(results), []
    instances = [json.dumps([runs.names, runs.definition]) for runs in listed]
    stops = [runs.settings.get("stop", {}) for runs in listed]
    for runs, instance, stop in zip(listed, instances, stops, strict=True):
        problem = f"problem {list(dict.fromkeys(instances)).index(instance) + 1}"
        cell = _cell(problem, _stop_name(stop, stops), stop.get("delta"), runs.rule)
        sound, curves, paths = runs.status != "failed", runs.curves, None
        if curves is not None:
            correct = None if curves.correct is None else curves.correct[sound]
            paths = Paths(curves.budget[sound], correct, curves.pull_shares[sound], runs.costs[sound])
        outcomes = runs.budget[sound], runs.status[sound] == "censored", runs.correct[sound]
        found.append(Series(cell, *outcomes, runs.settings["max_budget"], runs.names, runs.definition, paths))
    if isinstance(results, Mapping):
        named = zip(map(str, results), found, strict=True)
        return [dataclasses.replace(series, cell=series.cell._replace(rule=name)) for name, series in named]
    return found


def _stop_name(stop: Record, all_stops: list[Record]) -> str:
    """With the settings, other than delta, in which stops of that name differ."""
    namesakes = [other for other in all_stops if other.get("name") == stop.get("name")]
    keys = [key for key in stop if key != "delta" and any(other.get(key) != stop[key] for other in namesakes)]
    settings = ", ".join(f"{key}={stop[key]}" for key in keys)
    return stop.get("name", "") + f"({settings})" * bool(settings)


def _of_table(table: pd.DataFrame, with_curves: bool) -> list[Series]:
    if missing := [column for column in (*CELL, "status", "budget", "correct") if column not in table]:
        raise InputError(f"a sweep's table has the column {missing[0]!r}, and this one does not")
    problems, found = problems_of(table), []
    for keys, rows in table[table["status"] != "failed"].groupby(CELL, sort=False, dropna=False):
        cell, paths = _cell(*keys), None
        if with_curves and set(CURVE_COLUMNS) <= set(rows):
            costs, budget, correct, shares = (_padded(rows[column]) for column in CURVE_COLUMNS)
            paths = Paths(budget, correct == 1, shares.reshape(*budget.shape, -1), costs)
        budget, problem = rows["budget"].to_numpy(), problems.get(cell.problem, {})
        outcomes = budget, (rows["status"] == "censored").to_numpy(), rows["correct"].to_numpy(bool)
        found.append(Series(cell, *outcomes, budget.max(), problem.get("names"), problem.get("definition"), paths))
    return found


def _padded(lists: pd.Series) -> np.ndarray:
    """The shards of a sweep may have different numbers of checkpoints."""
    lengths = lists.map(len).to_numpy()
    padded = np.full((len(lists), lengths.max()), np.nan)
    padded[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(lists.to_list())
    return padded
