"""The orchestrator's SQLite file: migrations, and each cycle's experience (the paper's ED)."""

from __future__ import annotations

import sqlite3
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

from hybrid_dcn.base.database import open_database
from hybrid_dcn.orchestration.report import Migration, MigrationState, Move, Report
from hybrid_dcn.orchestration.state import State

FILE_NAME = "orchestration.sqlite"
FORMAT_VERSION = 1
MIGRATIONS_KEPT, CYCLES_KEPT = 100_000, 200

_SCHEMA = """
CREATE TABLE IF NOT EXISTS migrations (
    id INTEGER PRIMARY KEY AUTOINCREMENT, who TEXT, vm TEXT, source TEXT, target TEXT, reason TEXT,
    state TEXT DEFAULT 'waiting', detail TEXT DEFAULT '', started_s REAL, ended_s REAL);
CREATE INDEX IF NOT EXISTS by_state ON migrations (state);
CREATE TABLE IF NOT EXISTS experience (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time_s REAL, state BLOB, action BLOB, reward REAL);
"""


class Journal:
    def __init__(self, folder: Path) -> None:
        self._db = open_database(folder / FILE_NAME, "journal", _SCHEMA, FORMAT_VERSION)
        self._db.row_factory = sqlite3.Row

    def close(self) -> None:
        self._db.close()

    def remember(self, state: State, action: Report) -> int:
        """One cycle's state, action and reward. The next row has the state that followed."""
        packed = (
            zlib.compress(part.model_dump_json(exclude_defaults=True).encode())
            for part in (state, action)
        )
        with self._db:
            values = time.time(), *packed, -action.cost
            row = self._db.execute("INSERT INTO experience VALUES (NULL, ?, ?, ?, ?)", values)
            number = row.lastrowid or 0
            self._db.execute("DELETE FROM experience WHERE id <= ?", [number - CYCLES_KEPT])
        return number

    def experience(self) -> list[tuple[State, Report, float]]:
        """Each cycle's state, action and reward, oldest first."""
        rows = self._db.execute("SELECT state, action, reward FROM experience ORDER BY id")
        return [
            (
                State.model_validate_json(zlib.decompress(state)),
                Report.model_validate_json(zlib.decompress(action)),
                reward,
            )
            for state, action, reward in rows
        ]

    def states_with_cost(self, count: int) -> list[State]:
        """The latest in which there was something to decide."""
        query = "SELECT state FROM experience WHERE reward < 0 ORDER BY id DESC LIMIT ?"
        rows = self._db.execute(query, [count]).fetchall()
        return [State.model_validate_json(zlib.decompress(row["state"])) for row in rows]

    def enqueue(self, moves: Iterable[Move], who: str) -> None:
        insert = "INSERT INTO migrations (who, vm, source, target, reason) VALUES (?, ?, ?, ?, ?)"
        trim = "DELETE FROM migrations WHERE id <= (SELECT max(id) FROM migrations) - ?"
        with self._db:
            self._db.executemany(insert, [(who, m.vm, m.source, m.target, m.reason) for m in moves])
            self._db.execute(trim, [MIGRATIONS_KEPT])

    def mark(self, migration: Migration, state: MigrationState, detail: str = "") -> None:
        now = time.time()
        values = state, detail, migration.started_s or now, None if state == "running" else now
        change = "UPDATE migrations SET state = ?, detail = ?, started_s = ?, ended_s = ?"
        with self._db:
            self._db.execute(f"{change} WHERE id = ?", (*values, migration.id))

    def cancel_waiting(self, why: str) -> None:
        change = "UPDATE migrations SET state = 'cancelled', detail = ?, ended_s = ?"
        with self._db:
            self._db.execute(f"{change} WHERE state = 'waiting'", (why, time.time()))

    def unfinished(self) -> Migration | None:
        """The one that is running, or else the next."""
        return next(
            iter(self._select("WHERE state IN ('running', 'waiting') ORDER BY id", 1)), None
        )

    def latest(self, count: int) -> list[Migration]:
        return self._select("ORDER BY id DESC", count)

    def moved_s_ago(self) -> dict[str, float]:
        """A failed attempt counts, so that it is not made again at once."""
        query = "SELECT vm, max(ended_s) FROM migrations WHERE started_s AND ended_s GROUP BY vm"
        return {vm: max(time.time() - ended_s, 0) for vm, ended_s in self._db.execute(query)}

    def _select(self, clauses: str, count: int) -> list[Migration]:
        rows = self._db.execute(f"SELECT * FROM migrations {clauses} LIMIT ?", [count])
        return [Migration(**row) for row in rows]
