"""The tables of `state.sqlite`, and how to get at them when the file or its disk is in trouble."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from hybrid_dcn.base.database import check_database, open_database
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Change, Order, TopologyVersion
from hybrid_dcn.domain.site import Site
from hybrid_dcn.domain.wiring import RackPair

FORMAT_VERSION = 1

Table = Literal["intents", "topologies", "changes", "orders", "sites"]
Row = tuple[Any, ...]  # SQLite's cells; the first is the id
NEW_STATE: Row = (0, None)  # the only site of a state that has run no switches yet

# Release 0.1.0 has the first three tables, and passes over the others.
SCHEMA = """
CREATE TABLE IF NOT EXISTS intents (
    id INTEGER PRIMARY KEY, time REAL, who TEXT, intent TEXT, file_mode TEXT);
CREATE TABLE IF NOT EXISTS topologies (id INTEGER PRIMARY KEY, time REAL, circuits TEXT);
CREATE INDEX IF NOT EXISTS topologies_by_time ON topologies (time);
CREATE TABLE IF NOT EXISTS changes (
    id INTEGER PRIMARY KEY, who TEXT, reason TEXT, before TEXT, after TEXT, expected_gain REAL,
    state TEXT, detail TEXT, seconds REAL, measured_gain REAL, time REAL);
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, who TEXT, what TEXT, state TEXT, detail TEXT, circuits TEXT,
    gain REAL, time REAL);
CREATE TABLE IF NOT EXISTS sites (id INTEGER PRIMARY KEY, site TEXT)
"""
BLANK = f"{SCHEMA}; REPLACE INTO sites VALUES (0, NULL)"


def intent_of(row: Row) -> Intent:
    return Intent.model_validate_json(row[3])


def topology_of(row: Row) -> TopologyVersion:
    return TopologyVersion(row[0], _pairs(row[2]))


def change_of(row: Row) -> Change:
    return replace(Change(*row[:-1]), before=_pairs(row[3]), after=_pairs(row[4]))


def order_of(row: Row) -> Order:
    return replace(Order(*row[:-1]), circuits=row[5] and _pairs(row[5]))


def site_of(row: Row) -> Site | None:
    return Site.model_validate_json(row[1]) if row[1] else None


READERS: dict[Table, Callable[[Row], object]] = {
    "intents": intent_of,
    "topologies": topology_of,
    "changes": change_of,
    "orders": order_of,
    "sites": site_of,
}
UNREADABLE = sqlite3.Error, ValueError, TypeError


def open_file(path: Path) -> sqlite3.Connection:
    """Whole and writable, or it raises."""
    db = open_database(path, "state store", BLANK, FORMAT_VERSION)
    try:
        db.execute("PRAGMA busy_timeout = 1000")  # a change is waiting for the answer
        check_database(db, path)
        db.executescript(f"{SCHEMA}; PRAGMA user_version = {FORMAT_VERSION}")
    except Exception:
        db.close()
        raise
    return db


def in_memory(schema: str = SCHEMA) -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.executescript(f"{schema}; PRAGMA user_version = {FORMAT_VERSION}")
    return db


def put(db: sqlite3.Connection, table: Table, row: Row) -> None:
    db.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def salvage(path: Path) -> tuple[sqlite3.Connection, set[Table]]:
    """A copy in memory of all that can be read, and the tables whose newest row cannot be."""
    if not (path.exists() and path.stat().st_size):
        return in_memory(BLANK), set()
    copy, lost = in_memory(), set(READERS)
    # With no locks and no shared memory, SQLite reads the log too and needs to write nothing.
    address = f"{path.absolute().as_uri()}?mode=ro&vfs=unix-none"
    with copy, suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as source:
        source.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA writable_schema = ON")
        present = {name for (name,) in source.execute("SELECT name FROM sqlite_master")}
        lost = lost - (READERS.keys() - present) if "intents" in present else lost
        for table in lost & present:
            with suppress(*UNREADABLE):
                for row in source.execute(f"SELECT * FROM {table} ORDER BY id DESC LIMIT 1"):
                    READERS[table](row)
                lost.remove(table)
            for row in _readable_rows(source, table):
                put(copy, table, row)
    return copy, lost


def _readable_rows(source: sqlite3.Connection, table: Table) -> Iterator[Row]:
    """From each end, as far as the damage."""
    for direction in ("DESC", "ASC"):
        with suppress(sqlite3.Error):
            newest = source.execute(f"SELECT * FROM {table} ORDER BY id {direction} LIMIT 1")
            for query in (newest, source.execute(f"SELECT * FROM {table} ORDER BY id {direction}")):
                for row in query:
                    with suppress(ValueError, TypeError):
                        READERS[table](row)
                        yield row
            return


def _pairs(text: str) -> tuple[RackPair, ...]:
    return tuple((a, b) for a, b in json.loads(text))
