"""SQLite files that carry a format version."""

from __future__ import annotations

import sqlite3
from pathlib import Path

from hybrid_dcn.base.errors import InputError

BUSY_TIMEOUT_S = 10


class UnusableDatabase(InputError):
    """The file cannot be opened, as when its disk is full or read-only."""


class DamagedDatabase(UnusableDatabase):
    """Its contents are at fault."""


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, DamagedDatabase) or code in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
    )


def open_database(path: Path, kind: str, schema: str, version: int) -> sqlite3.Connection:
    """For one thread at a time. A blank file gets the schema; any other stays as it is.

    Two processes may both find it blank, so the schema must be safe to run twice.
    """
    try:
        db = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, check_same_thread=False)
        query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        found, tables = db.execute(query).fetchone()
        if not found and not tables:
            marked = f"{schema}; PRAGMA user_version = {version}"
            db.executescript(f"PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {marked}; COMMIT")
            found = version
    except sqlite3.Error as error:
        trouble = DamagedDatabase if is_damage(error) else UnusableDatabase
        raise trouble(f"{path}: not a usable {kind}: {error}") from None
    if found != version:
        db.close()
        raise InputError(f"{path}: {kind} format {found}, but this xWeaver reads format {version}")
    return db


def check_database(db: sqlite3.Connection, path: Path) -> None:
    """Reads every page, and raises DamagedDatabase at the first that is bad."""
    try:
        [verdict] = db.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError as error:
        raise UnusableDatabase(f"{path}: {error}") from None
    except sqlite3.DatabaseError as error:
        verdict = str(error)
    if verdict != "ok":
        raise DamagedDatabase(f"{path}: {verdict.splitlines()[-1]}")
