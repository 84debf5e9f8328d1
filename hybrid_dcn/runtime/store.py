"""What outlives the controller, in SQLite: the operator's intent, and the log of changes."""

from __future__ import annotations

import fcntl
import json
import socket
import sqlite3
import threading
import time
from contextlib import ExitStack
from dataclasses import astuple, fields, replace
from pathlib import Path
from typing import Any

from hybrid_dcn.base.database import open_database
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Change, TopologyVersion
from hybrid_dcn.domain.stored_state import StoredState
from hybrid_dcn.domain.wiring import RackPair
from topologies.fabric import Mode

FORMAT_VERSION = 1
ROWS_KEPT = 100_000  # in each log
RECENT_CHANGES = 1000  # that a restart counts against the hourly cap

_SCHEMA = """
CREATE TABLE intents (id INTEGER PRIMARY KEY, time REAL, who TEXT, intent TEXT, file_mode TEXT);
CREATE TABLE topologies (id INTEGER PRIMARY KEY, time REAL, circuits TEXT);
CREATE INDEX topologies_by_time ON topologies (time);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY, who TEXT, reason TEXT, before TEXT, after TEXT, expected_gain REAL,
    state TEXT, detail TEXT, seconds REAL, measured_gain REAL, time REAL
)
"""


class Store:
    """Threads may share it. While it is open, no other controller can have the same folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path, self._lock = folder / "state.sqlite", threading.Lock()
        self.error: str | None = None  # why the last write failed, if it did
        with ExitStack() as undo:
            self._claim = undo.enter_context((folder / "lock").open("a"))
            try:
                fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{folder}: another controller is running this fabric") from None
            self._db = open_database(self._path, "state store", _SCHEMA, FORMAT_VERSION)
            undo.pop_all()
        self._db.execute("PRAGMA busy_timeout = 1000")  # a change is waiting for the answer

    def close(self) -> None:
        with self._lock:
            self._db.close()
            self._claim.close()

    def recall(self, file_mode: Mode) -> StoredState:
        """A change that was under way is marked as interrupted, and handed back to be finished."""
        intent = Intent()
        for text, mode_then in self._read("SELECT intent, file_mode FROM intents", limit=1):
            intent = Intent.model_validate_json(text)
            if mode_then != file_mode:  # the edit to the file is the newer wish
                intent = intent.model_copy(update={"mode": None})
                self.save_intent(intent, "the fabric file", file_mode)
        latest = self.changes(limit=RECENT_CHANGES)
        recent = tuple((change, max(time.time() - when, 0)) for when, change in reversed(latest))
        last = latest[0][1] if latest else None
        interrupted = last if last and last.state == "started" else None
        if interrupted:
            self.record(replace(interrupted, state="interrupted"))
        count, identity = last.id if last else 0, f"{socket.gethostname()}:{self._path.resolve()}"
        return StoredState(intent, count, self.topology_at(), interrupted, recent, identity)

    def save_intent(self, intent: Intent, who: str, file_mode: Mode) -> None:
        row = time.time(), who, intent.model_dump_json(), file_mode
        if not self._write("intents", "INSERT INTO intents VALUES (NULL, ?, ?, ?, ?)", row, "FULL"):
            raise RunError(f"nothing was changed, since it could not be stored: {self.error}")

    def record(self, change: Change) -> bool:
        row = [json.dumps(cell) if isinstance(cell, tuple) else cell for cell in astuple(change)]
        updates = ", ".join(f"{f.name} = excluded.{f.name}" for f in fields(Change))
        insert = f"INSERT INTO changes VALUES ({'?, ' * len(row)}?)"
        statement = f"{insert} ON CONFLICT (id) DO UPDATE SET {updates}"
        return self._write("changes", statement, (*row, time.time()))

    def record_topology(self, topology: TopologyVersion) -> bool:
        row = topology.version, time.time(), json.dumps(topology.circuits)
        return self._write("topologies", "REPLACE INTO topologies VALUES (?, ?, ?)", row)

    def changes(self, limit: int, before: int = 1 << 62) -> list[tuple[float, Change]]:
        """Newest first, each with the Unix time at which it began."""
        rows = self._read("SELECT * FROM changes WHERE id < ?", before, limit=limit)
        stored = [(row[-1], Change(*row[:-1])) for row in rows]
        return [(t, replace(c, before=_pairs(c.before), after=_pairs(c.after))) for t, c in stored]

    def intents(self, limit: int) -> list[tuple[float, str, Intent]]:
        rows = self._read("SELECT time, who, intent FROM intents", limit=limit)
        return [(when, who, Intent.model_validate_json(text)) for when, who, text in rows]

    def topology_at(self, unix_s: float | None = None) -> TopologyVersion:
        """By default the latest, whatever the clock has done since."""
        query = "SELECT id, circuits FROM topologies"
        if unix_s is None:
            rows = self._read(query, limit=1)
        else:
            rows = self._read(f"{query} WHERE time <= ?", unix_s, limit=1, by="time DESC, id")
        return TopologyVersion(rows[0][0], _pairs(rows[0][1])) if rows else TopologyVersion()

    def _read(self, query: str, *values: Any, limit: int, by: str = "id") -> list[Any]:
        with self._lock:
            rows = self._db.execute(f"{query} ORDER BY {by} DESC LIMIT ?", (*values, limit))
            return rows.fetchall()

    def _write(
        self, table: str, statement: str, row: tuple[Any, ...], sync: str = "NORMAL"
    ) -> bool:
        """Only `FULL` outlasts a power cut. Orders need it; devices remember the rest."""
        prune = f"DELETE FROM {table} WHERE id <= (SELECT max(id) FROM {table}) - {ROWS_KEPT}"
        try:
            with self._lock, self._db:
                self._db.execute(f"PRAGMA synchronous = {sync}")
                self._db.execute(statement, row)
                self._db.execute(prune)
        except sqlite3.Error as error:
            self.error = f"{self._path}: {error}"
            return False
        self.error = None
        return True


def _pairs(text: Any) -> tuple[RackPair, ...]:
    return tuple((a, b) for a, b in json.loads(text))
