"""An experiment's file of format 1, 2 or 3, as one of format 4."""

import json
import math
from collections.abc import Iterator, Sequence
from sqlite3 import Connection

from cajax._former import in_present_names
from cajax._types import Record

_TO_FORMAT_2 = (
    "ALTER TABLE trials ADD COLUMN question INTEGER",
    "ALTER TABLE trials ADD COLUMN recorded INTEGER NOT NULL DEFAULT 0",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY, change TEXT NOT NULL)",
)
_TABLES = "trials", "changes", "arms", "experiment"


def migrate(db: Connection, schema: Sequence[str]) -> None:
    """These formats kept a `memory` beside the trials. What it alone knew becomes the log's first revision."""
    for statement in _TO_FORMAT_2 if db.execute("PRAGMA user_version").fetchone()[0] == 1 else ():
        db.execute(statement)
    definition, memory = map(json.loads, db.execute("SELECT definition, memory FROM experiment").fetchone())
    for statement in (*(f"ALTER TABLE {table} RENAME TO former_{table}" for table in _TABLES), *schema):
        db.execute(statement)
    kept = "trial, arm, status, reward, cost, question, recorded"
    db.execute(f"INSERT INTO trials ({kept}, asked, revision) SELECT {kept}, 0, 0 FROM former_trials")
    db.execute("INSERT INTO arms SELECT arm, name FROM former_arms")
    db.execute("INSERT INTO changes SELECT number, 0, change FROM former_changes")
    for table in _TABLES:
        db.execute(f"DROP TABLE former_{table}")

    definition |= {"rule": in_present_names(definition["rule"]), "reading": memory.get("reading", {})}
    if "questions" in definition["problem"]:
        definition["problem"].setdefault("scope", "pool")
    elif definition["rule"]["kind"] == "race":
        db.executemany("UPDATE trials SET period = ? WHERE trial > ? AND trial <= ?", _rounds(db))
    db.execute("INSERT INTO experiment VALUES (?)", (json.dumps(definition),))
    db.executemany("INSERT INTO changes VALUES (NULL, 0, ?)", [(json.dumps(each),) for each in _changes(db, memory)])
    for run, held in memory.get("runs", {}).items():
        db.executemany("UPDATE trials SET run = ? WHERE trial = ?", [(run, trial) for trial in held["trials"]])


def _changes(db: Connection, memory: Record) -> Iterator[Record]:
    """Failures were left out. So an experiment that has had some goes on under the assumption that they are random."""
    restart: Record = {key: memory[key] for key in ("added", "retired", "standings", "races") if key in memory}
    if db.execute("SELECT 1 FROM trials WHERE status = 'cancelled'").fetchone():
        restart["failures"] = "random"
    (counted,) = db.execute("SELECT ifnull(max(trial), 0) FROM trials WHERE status = 'done'").fetchone()
    remembered = {"rule": memory["rule"], "stop": memory.get("stop", []), "candidate": memory["favourite"]}
    yield {"change": "restart", "lineup": restart, "memory": remembered | {"least_counted": counted}}
    if memory["decision"]:
        yield {"change": "decision"} | memory["decision"]
    if "task" in memory:
        yield {"change": "task", "task": memory["task"]}


def _rounds(db: Connection) -> Iterator[tuple[int, int, int]]:
    """The race of format 3 ran in rounds, within which no mean moved. Each is now a period, known by its start."""
    start, (trials,) = 0, db.execute("SELECT count(*) FROM trials").fetchone()
    while start < trials:
        yield start, start, (start := start + max(int(0.7 * math.sqrt(start)), 10))
