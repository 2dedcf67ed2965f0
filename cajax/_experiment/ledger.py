"""An experiment's SQLite file. docs/experiments.md gives the format."""

import contextlib
import dataclasses
import functools
import json
import operator
import os
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from cajax._base.errors import InputError
from cajax._base.types import ArrayInput, FilePath, Record

FORMAT = 3
APPLICATION = int.from_bytes(b"cajx")
PATIENCE = 120.0  # seconds to wait for another process
_SCHEMA = (
    "CREATE TABLE experiment (definition TEXT NOT NULL, memory TEXT NOT NULL)",
    "CREATE TABLE arms (arm INTEGER PRIMARY KEY, name TEXT NOT NULL, totals TEXT NOT NULL)",
    "CREATE TABLE trials (trial INTEGER PRIMARY KEY, arm INTEGER NOT NULL REFERENCES arms,"
    " status TEXT NOT NULL CHECK (status IN ('pending', 'done', 'cancelled')), reward TEXT, cost REAL NOT NULL)",
    "CREATE INDEX pending ON trials (trial) WHERE status = 'pending'",
    f"PRAGMA application_id = {APPLICATION}",
)
# A new file is made as one of format 1, and then migrated like any other.
_TO_FORMAT_2 = (
    "ALTER TABLE trials ADD COLUMN question INTEGER",
    "ALTER TABLE trials ADD COLUMN recorded INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE trials ADD COLUMN revision INTEGER",
    "CREATE INDEX revised ON trials (revision) WHERE revision IS NOT NULL",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, change TEXT NOT NULL)",
)
_TO_FORMAT_3 = ("PRAGMA user_version = 3",)  # its JSON may have keys that 0.2 would overlook
_MIGRATIONS = {1: _TO_FORMAT_2 + _TO_FORMAT_3, 2: _TO_FORMAT_3}


@functools.lru_cache(maxsize=4096)  # most trials cost their arm's price
def money(amount: float) -> Fraction:
    """The decimal that was written, so that three pulls at 0.1 fit a cap of 0.3."""
    return Fraction(repr(float(amount)))


@dataclasses.dataclass
class Totals:
    """One arm's trials, summed. The sums are exact, so the order of the results cannot matter."""

    done: int
    pending: int
    cancelled: int
    reserved: Fraction
    paid: Fraction  # for the trials that are done
    wasted: Fraction  # on those cancelled
    sums: tuple[Fraction, ...]
    recorded: int = 0  # of those done, the results that were paid for elsewhere
    unbegun: int = 0  # of those cancelled, the ones that were never tried
    failing: int = 0  # the trials cancelled since its last result
    failed_at: int = 0  # how many trials there were, of all arms, at its last cancellation
    early: int = 0  # of those done, the ones that a run got ahead of an earlier trial's result, and that wait for it
    early_sums: tuple[Fraction, ...] = ()

    @property
    def trials(self) -> int:
        return self.done + self.pending + self.cancelled

    @property
    def spent(self) -> Fraction:
        return self.paid + self.wasted

    @property
    def counted_sums(self) -> tuple[Fraction, ...]:
        return tuple(map(operator.sub, self.sums, self.early_sums)) if self.early else self.sums

    def to_text(self) -> str:
        return json.dumps(vars(self), default=str)

    @classmethod
    def from_text(cls, text: str) -> "Totals":
        return cls(**_fields(text))


@functools.lru_cache(maxsize=4096)  # most arms have not changed since the last reading
def _fields(text: str) -> Record:
    fields = json.loads(text)
    exact = {key: Fraction(fields[key]) for key in ("reserved", "paid", "wasted")}
    return fields | exact | {key: tuple(map(Fraction, fields.get(key, ()))) for key in ("sums", "early_sums")}


class Row(NamedTuple):
    trial: int
    arm: int
    status: str
    reward: ArrayInput | None
    cost: float
    question: int | None = None  # its index in the pool
    recorded: bool = False


class Ledger:
    """Everything but `close` is for use inside `transaction`."""

    def __init__(self, path: FilePath | None, create: bool) -> None:
        self.title, self.lock = "the experiment" if path is None else str(path), threading.RLock()
        if path is not None and not create and not os.path.isfile(path):
            raise InputError(f"there is no experiment at {path}; start one with cajax experiment new")
        self.is_open = True
        self.file = None if path is None else Path(path).resolve()
        with self._explained():
            place = self.file or ":memory:"
            self._db = sqlite3.connect(place, timeout=PATIENCE, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA synchronous = EXTRA")  # a commit deletes the journal, so the folder is synced too
            self._db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain sync stops at the drive's cache

    @contextlib.contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        """All or nothing, and on disk once it ends. A writer takes the lock before it reads."""
        with self.lock, self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            if writes and (steps := _MIGRATIONS.get(self._one("PRAGMA user_version"))):
                self._execute(steps if self._one("PRAGMA application_id") == APPLICATION else ())
            yield

    def create(self, definition: Record, names: Iterable[str], memory: Record, totals: Totals) -> None:
        if self._one("SELECT count(*) FROM sqlite_master"):
            raise InputError(f"{self.title} already holds data; open it, or choose another file")
        self._execute(_SCHEMA + _MIGRATIONS[1])
        self._db.execute("INSERT INTO experiment VALUES (?, ?)", (json.dumps(definition), json.dumps(memory)))
        self.add_arms(enumerate(names), totals)

    def add_arms(self, arms: Iterable[tuple[int, str]], totals: Totals) -> None:
        self._db.executemany("INSERT INTO arms VALUES (?, ?, ?)", [(*arm, totals.to_text()) for arm in arms])

    def definition(self) -> Record:
        if self._one("PRAGMA application_id") != APPLICATION:
            raise InputError(f"{self.title} is not a cajax experiment")
        if (version := self._one("PRAGMA user_version")) > FORMAT:
            raise InputError(f"{self.title} has format {version}, newer than this cajax reads; upgrade cajax")
        return json.loads(self._one("SELECT definition FROM experiment"))

    def memory(self) -> Record:
        return json.loads(self._one("SELECT memory FROM experiment"))

    def totals(self) -> list[Totals]:
        return [Totals.from_text(text) for (text,) in self._db.execute("SELECT totals FROM arms ORDER BY arm")]

    def rows(self, where: str = "1", *values: object) -> list[Row]:
        found = self._db.execute(
            f"SELECT * FROM trials WHERE {where} ORDER BY +trial", values
        )  # + lets it use an index
        return [row._replace(reward=row.reward and json.loads(str(row.reward))) for row in (Row(*r[:7]) for r in found)]

    def changes(self) -> list[Record]:
        """What was done beyond asking and telling, oldest first."""
        if self._one("PRAGMA user_version") == 1:
            return []
        return [json.loads(text) for (text,) in self._db.execute("SELECT change FROM changes ORDER BY number")]

    def log(self, change: Record) -> None:
        self._db.execute("INSERT INTO changes (change) VALUES (?)", (json.dumps(change),))

    def write(self, rows: Collection[Row], totals: list[Totals], memory: Record, arms: Collection[int]) -> None:
        """Store new or changed trials, the totals of these arms, and the learner's memory."""
        revision = memory.get("revision")  # a race's, by which another process finds what it has yet to read
        stored = [(*r[:3], None if r.reward is None else json.dumps(r.reward), *r[4:], revision) for r in rows]
        self._db.executemany("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?)", stored)
        changed = [(totals[arm].to_text(), arm) for arm in arms]
        self._db.executemany("UPDATE arms SET totals = ? WHERE arm = ?", changed)
        self._db.execute("UPDATE experiment SET memory = ?", (json.dumps(memory),))

    def close(self) -> None:
        self.is_open = False
        self._db.close()

    def _execute(self, statements: Iterable[str]) -> None:
        for statement in statements:
            self._db.execute(statement)

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(f"cannot use {self.title}: {error}") from None
