"""An experiment's SQLite file. docs/experiments.md gives the format."""

import contextlib
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cajax._errors import InputError
from cajax._experiment.log.trials import DONE, NONE, OPTIONAL, STATUSES, Rows
from cajax._former.experiments import migrate
from cajax._types import FilePath, Record

FORMAT = 4
APPLICATION = int.from_bytes(b"cajx")
PATIENCE = 120.0  # seconds to wait for another process
AT_ONCE = 50_000  # rows, as Python objects
SCHEMA = (
    "CREATE TABLE experiment (definition TEXT NOT NULL)",
    "CREATE TABLE arms (arm INTEGER PRIMARY KEY, name TEXT NOT NULL)",
    f"CREATE TABLE trials (trial INTEGER PRIMARY KEY, arm INTEGER NOT NULL REFERENCES arms, status TEXT NOT NULL"
    f" CHECK (status IN {STATUSES}), reward TEXT, cost REAL NOT NULL, question INTEGER, recorded INTEGER NOT NULL,"
    " period INTEGER, place INTEGER, asked INTEGER NOT NULL, revision INTEGER NOT NULL, run TEXT)",
    "CREATE INDEX by_revision ON trials (revision)",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, revision INTEGER NOT NULL, change TEXT NOT NULL)",
    "CREATE TABLE cache (revision INTEGER NOT NULL, state TEXT NOT NULL)",
    f"PRAGMA application_id = {APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)
_READ_AS = {name: f"ifnull({name}, {NONE})" for name in OPTIONAL}
_READ_AS["status"] = f"CASE status {' '.join(f'WHEN {name!r} THEN {i}' for i, name in enumerate(STATUSES))} END"


class Database:
    """Everything but `close` is for use inside `transaction`. Each transaction that writes is one *revision*."""

    def __init__(self, path: FilePath | None, create: bool) -> None:
        self.title, self.lock = "the experiment" if path is None else str(path), threading.RLock()
        if path is not None and not create and not os.path.isfile(path):
            raise InputError(f"there is no experiment at {path}; start one with cajax experiment new")
        self.is_open, self.is_copy = True, False
        self.file = None if path is None else Path(path).resolve()
        with self._explained():
            place = self.file or ":memory:"
            self._db = sqlite3.connect(place, timeout=PATIENCE, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA synchronous = EXTRA")  # a commit deletes the journal, so the folder is synced too
            self._db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain sync stops at the drive's cache

    @contextlib.contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        """All or nothing, and on disk once it ends. A writer takes the lock before it reads."""
        with self.lock, self._explained(), self._db, contextlib.ExitStack() as ending:
            self._db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            if self._one("PRAGMA application_id") == APPLICATION and self._one("PRAGMA user_version") < FORMAT:
                if not writes:
                    ending.enter_context(self._copied())
                migrate(self._db, SCHEMA)
            yield

    def create(self, definition: Record, names: Iterable[str]) -> None:
        if self._one("SELECT count(*) FROM sqlite_master"):
            raise InputError(f"{self.title} already holds data; open it, or choose another file")
        for statement in SCHEMA:
            self._db.execute(statement)
        self._db.execute("INSERT INTO experiment VALUES (?)", (json.dumps(definition),))
        self.name_arms(enumerate(names))

    def name_arms(self, arms: Iterable[tuple[int, str]]) -> None:
        self._db.executemany("INSERT INTO arms VALUES (?, ?)", arms)

    def definition(self) -> Record:
        if self._one("PRAGMA application_id") != APPLICATION:
            raise InputError(f"{self.title} is not a cajax experiment")
        if (version := self._one("PRAGMA user_version")) > FORMAT:
            raise InputError(f"{self.title} has format {version}, newer than this cajax reads; upgrade cajax")
        return json.loads(self._one("SELECT definition FROM experiment"))

    def trials(self, dtype: np.dtype, after: int) -> Rows:
        """Those that have changed since a revision."""
        names, blank = list(dtype.names or ())[:-1], json.dumps(np.full(dtype["reward"].shape, np.nan).tolist())
        where = "" if after < 0 else f"INDEXED BY by_revision WHERE revision > {after}"
        fields = ", ".join(_READ_AS.get(name, name) for name in names)
        found = self._db.execute(f"SELECT {fields}, ifnull(reward, ?) FROM trials {where} ORDER BY trial", (blank,))
        parts = [np.zeros(0, dtype)]
        while some := found.fetchmany(AT_ONCE):
            as_text = np.array(some, [*((name, dtype[name]) for name in names), ("reward", object)])
            parts.append(part := np.zeros(len(some), dtype))
            part[names], part["reward"] = as_text[names], json.loads(f"[{','.join(as_text['reward'])}]")
        return np.concatenate(parts)

    def changes(self, skipped: int) -> list[tuple[int, Record]]:
        """Those after the first so many, each after its revision."""
        found = self._db.execute("SELECT revision, change FROM changes WHERE number > ? ORDER BY number", (skipped,))
        return [(revision, json.loads(text)) for revision, text in found]

    def cache(self) -> tuple[int, Record] | None:
        found = self._db.execute("SELECT revision, state FROM cache").fetchone()
        return found and (found[0], json.loads(found[1]))

    def write(self, revision: int, rows: Rows, changes: Sequence[Record], cache: Record | None) -> None:
        names = rows.dtype.names or ()
        statement = f"INSERT OR REPLACE INTO trials ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        for start in range(0, len(rows), AT_ONCE):
            self._db.executemany(statement, _as_stored(rows[start : start + AT_ONCE]))
        entries = [(revision, json.dumps(change)) for change in changes]
        self._db.executemany("INSERT INTO changes (revision, change) VALUES (?, ?)", entries)
        if cache is not None:
            statement = "INSERT OR REPLACE INTO cache (rowid, revision, state) VALUES (1, ?, ?)"
            self._db.execute(statement, (revision, json.dumps(cache)))

    def runs(self) -> dict[int, str | None]:
        """For each pending trial, the call of `run` that holds it."""
        return dict(self._db.execute("SELECT trial, run FROM trials WHERE status = 'pending'"))

    def hold(self, run: str, trials: Iterable[int]) -> None:
        self._db.executemany("UPDATE trials SET run = ? WHERE trial = ?", [(run, trial) for trial in trials])

    def close(self) -> None:
        self.is_open = False
        self._db.close()

    @contextlib.contextmanager
    def _copied(self) -> Iterator[None]:
        """Work on a copy in memory, so that only to read a file of an earlier format leaves it as it is."""
        original, copy = self._db, sqlite3.connect(":memory:", isolation_level=None)
        try:
            original.backup(copy)
            self._db, self.is_copy = copy, True
            yield
        finally:
            self._db, self.is_copy = original, False
            copy.close()

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(f"cannot use {self.title}: {error}") from None


def _as_stored(rows: Rows) -> Iterator[tuple]:
    columns = {name: rows[name].tolist() for name in rows.dtype.names or ()}
    columns |= {name: [None if value == NONE else value for value in columns[name]] for name in OPTIONAL}
    # Python writes finite floats, and lists of them, as JSON does.
    columns["reward"] = [
        repr(x) if s == DONE else None for x, s in zip(columns["reward"], columns["status"], strict=True)
    ]
    columns["status"] = [STATUSES[status] for status in columns["status"]]
    return zip(*columns.values(), strict=True)
