"""A sweep's definition, and running it."""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from cajax._base.checks import integer
from cajax._base.parts import describe, label, settings_and_code_of
from cajax._errors import InputError, blaming, note
from cajax._files.problems import described_instance
from cajax._former import sweeps as former
from cajax._learning.rules import Rule
from cajax._learning.rules.base import Race
from cajax._learning.stops import Mixture, Stop
from cajax._problem.instance import Instance
from cajax._problem.random_instance import RandomInstance
from cajax._results.runs import runs_table
from cajax._simulation.engines.tiles import on_cpu
from cajax._simulation.job import MAX_REPLICATES, make_job
from cajax._simulation.simulate import DEFAULT_REPLICATES, simulate
from cajax._simulation.worlds import World
from cajax._sweep.report import optima_of, write_report
from cajax._sweep.store import Store
from cajax._types import FilePath, Record
from cajax._version import __version__

if TYPE_CHECKING:
    from distributed import Client

MAX_SHARDS = 1_000_000
ENOUGH_FOR_A_CARD, MOST_AT_ONCE = 2**18, 2**25  # replicates; and entries in their results
RuleMaker: TypeAlias = Rule | Race | Callable[[Stop], Rule | Race]


DEFAULT_STOPS = former.DefaultStops([Mixture()])


@dataclasses.dataclass(frozen=True)
class Cell:
    """One simulation of the grid. `columns` name it in the table."""

    instance: Instance | RandomInstance
    rule: Rule | Race
    stop: Stop
    options: Record
    columns: Record

    @property
    def most_at_once(self) -> int:
        """Replicates that fill a card, if their results fit. Curves at a count of checkpoints depend on the company."""
        size = self.instance.problem.arms + len(self.instance.problem.questions or ())
        marks = self.options["checkpoints"]
        if marks is not None and np.ndim(marks) == 0:
            return 0
        return min(ENOUGH_FOR_A_CARD, MOST_AT_ONCE // (size * (1 + 4 * np.size(() if marks is None else marks))))

    def shard(self, replicates: range, threads: int | None) -> pa.Table:
        options: Record = self.options | {"replicates": replicates, "threads": threads, "progress": False}
        runs = simulate(self.instance, self.rule, self.stop, **options)
        table = runs_table(runs)
        for position, (name, value) in enumerate(self.columns.items()):
            scalar = pa.scalar(value, pa.string() if isinstance(value, str) else pa.float64())
            table = table.add_column(position, name, pa.repeat(scalar, len(table)))
        return table


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every problem, under every rule and every stopping rule, with common random numbers.

    Args:
        problems: instances by name.
        rules: a list, or rules by name. A function of the stopping rule may stand for a rule.
        stops: stopping rules, such as one for each delta. By default `Mixture()`, but a folder that was begun under
            `GLR` keeps that.
        replicates: how many of each cell.
        shard: the replicates in one file, which is also one Dask task and the most that a crash loses.
        max_budget: as for `simulate`, like the arguments that follow.
        seed: all cells share it.
        precision: "float64" or "float32".
        block_growth: blocks of this share of the pulls so far.
        block_size: blocks of at least this many pulls.
        checkpoints: for the figures over time. Given a count, each shard covers its own runs.
        engine: "auto", "compiled", "cuda" or "xla".
        world: where the rewards come from, if not from each instance's own model.
    """

    problems: Mapping[str, Instance | RandomInstance]
    rules: Sequence[Rule | Race] | Mapping[str, RuleMaker]
    stops: Sequence[Stop] = DEFAULT_STOPS
    _: dataclasses.KW_ONLY
    replicates: int = DEFAULT_REPLICATES
    shard: int = 2000
    max_budget: float | None = None
    seed: int = 0
    precision: str = "float64"
    block_growth: float | None = None
    block_size: int | None = None
    checkpoints: int | Sequence[int] | None = None
    engine: str = "auto"
    world: World | None = None

    def run(self, out: FilePath, client: "Client | None" = None, *, progress: bool = True) -> pd.DataFrame:
        """Compute the shards that a folder lacks.

        Args:
            out: the folder. If it holds part of this sweep, that is kept.
            client: a Dask client to run on. Only this process writes, so workers need no shared disk.
            progress: show a bar, if standard error is a terminal.

        Returns:
            A row for each cell and replicate, for `compare` and the plots: `problem`, `stop`, `delta`, `rule`,
                `replicate`, `status`, `budget`, `pulls` and `correct`; and with checkpoints, lists for the curves.
        """
        self._check_types()
        if (begun := Store.former_definition_in(out)) is None:
            return self._run(
                out, client, progress, _digest, functools.partial(describe, fields_of=settings_and_code_of)
            )
        rules = {name: functools.partial(_made, rule) for name, rule in self._named_rules().items()}
        grid = former.as_begun(former.Grid(self.problems, rules, self.stops), begun)
        return dataclasses.replace(self, **grid._asdict())._run(out, client, progress, former.digest, former.described)

    def report(self, table: pd.DataFrame, folder: FilePath) -> pd.DataFrame:
        """Write a paper's table and figure: `table.tex`, `table.csv`, and `figure.pdf` with a panel for each problem.

        Both set the mean budgets beside the least that a guarantee can cost. For a random instance that is the mean of
        its replicates' own bounds, and a pool has none.

        Args:
            table: what `run` gave, or some of its cells.
            folder: where to write. It should not be the sweep's own, which Parquet readers take whole.

        Returns:
            What `compare` gives, with the columns `lower_bound` and `over_bound`, the mean budget over that.
        """
        problems = {name: self.problems[name] for name in self.problems if str(name) in set(table["problem"])}
        return write_report(table, optima_of(problems, self.seed, self.replicates), Path(folder))

    def _run(
        self, out: FilePath, client: "Client | None", progress: bool, digest: Callable, describe: Callable
    ) -> pd.DataFrame:
        size = integer("replicates", self.replicates, 1, MAX_REPLICATES)
        step = integer("shard", self.shard, 1, MAX_REPLICATES)
        count = len(self.problems) * len(self.rules) * len(self.stops) * -(-size // step)
        integer("the number of shards (problems x rules x stops x replicates / shard)", count, 1, MAX_SHARDS)
        cells, parts = list(self._cells()), [range(size)[start : start + step] for start in range(0, size, step)]
        for cell in cells:
            with blaming(f"problem {cell.columns['problem']}"):
                make_job(cell.instance, cell.rule, cell.stop, replicates=parts[0], **cell.options)
        store = Store.open(out, self._definition(digest, describe))
        shards = list(itertools.product(range(len(cells)), parts))
        missing = [shard for shard in shards if not store.has(*shard)]
        done = len(shards) - len(missing)
        if done and missing and (release := store.release_of(*min(set(shards) - set(missing), key=str))) != __version__:
            note(f"cajax {release} began this folder; the manual's Upgrading page lists the rules that changed since")
        with tqdm(total=len(shards), initial=done, unit="shard", disable=not progress or None) as bar:
            for shard, table in _in_process(cells, missing) if client is None else _on_dask(client, cells, missing):
                store.write(*shard, table)
                bar.update()
        return store.read(shards, with_curves=self.checkpoints is not None)

    def _options(self) -> Record:
        keys = "max_budget", "seed", "precision", "block_growth", "block_size", "checkpoints", "world"
        return {key: getattr(self, key) for key in keys}

    def _named_rules(self) -> dict[str, RuleMaker]:
        if isinstance(self.rules, Mapping):
            return dict(self.rules)
        if not all(isinstance(rule, Rule | Race) for rule in self.rules):
            raise InputError("rules must be a list of rules such as cajax.PAN(), or a dictionary of them")
        refuse_repeats("rules", [label(rule) for rule in self.rules])
        return {label(rule): rule for rule in self.rules}

    def _check_types(self) -> None:
        are_stops = len(self.stops) > 0 and all(isinstance(stop, Stop) for stop in self.stops)
        if not isinstance(self.problems, Mapping) or not are_stops:
            raise InputError("problems must be a dictionary of instances, and stops a list of stopping rules")

    def _cells(self) -> Iterator[Cell]:
        refuse_repeats("stops", [label(stop) for stop in self.stops])
        alike = Counter((stop.name, stop.error_level) for stop in self.stops)
        grid = itertools.product(self.problems.items(), self.stops, self._named_rules().items())
        for (problem, instance), stop, (name, rule) in grid:
            stop_name = label(stop, without="delta") if alike[stop.name, stop.error_level] > 1 else stop.name
            columns = {"problem": str(problem), "stop": stop_name, "delta": stop.error_level}
            options = self._options() | {"engine": self.engine}
            yield Cell(instance, _made(rule, stop), stop, options, columns | {"rule": str(name)})

    def _definition(self, digest: Callable, describe: Callable) -> Record:
        """All that decides the results, which is all but the number of replicates and the engine."""
        problems = [[str(name), digest(instance)] for name, instance in self.problems.items()]
        rules = [[str(name), [_made(rule, stop) for stop in self.stops]] for name, rule in self._named_rules().items()]
        grid = {"problems": problems, "rules": rules, "stops": list(self.stops), "shard": self.shard}
        return describe(grid | self._options())


def refuse_repeats(field: str, labels: Sequence[str]) -> None:
    for name, times in Counter(labels).items():
        if times > 1:
            raise InputError(f"{field} has {name} {times} times")


def _made(rule: RuleMaker, stop: Stop) -> Rule | Race:
    return rule(stop) if callable(rule) and not isinstance(rule, Rule | type) else cast(Rule, rule)


def _digest(instance: Instance | RandomInstance) -> str:
    return hashlib.sha256(json.dumps(described_instance(instance), sort_keys=True).encode()).hexdigest()


Shard = tuple[int, range]


def _in_process(cells: list[Cell], shards: list[Shard]) -> Iterator[tuple[Shard, pa.Table]]:
    """One shard would leave an accelerator nearly idle, so there it runs consecutive ones as one simulation."""
    waiting = deque(shards)
    while waiting:
        cell, first = waiting.popleft()
        parts, most = [first], 0 if on_cpu() else cells[cell].most_at_once
        while waiting and (following := waiting[0])[0] == cell and following[1].start == parts[-1].stop:
            if following[1].stop - first.start > most:
                break
            parts.append(waiting.popleft()[1])
        table = cells[cell].shard(range(first.start, parts[-1].stop), None)
        for part in parts:
            yield (cell, part), table.slice(part.start - first.start, len(part))


def _on_dask(client: "Client", cells: list[Cell], shards: list[Shard]) -> Iterator[tuple[Shard, pa.Table]]:
    from distributed import as_completed  # an optional extra

    # One thread a task, since Dask runs a task on each of a worker's threads.
    pending = {client.submit(cells[cell].shard, part, 1, pure=False): (cell, part) for cell, part in shards}
    try:
        for future in as_completed(pending):
            yield pending[future], future.result()
            del pending[future]
    finally:
        client.cancel(list(pending))
