"""`history.sqlite`. It runs in a process of its own, so a slow disk cannot hold up the controller.

A frame is one recorded snapshot, and stands for the span from `since` to `until`. As frames age,
those of each step in `STEPS` are merged: the worst one stays, with the most problems or else the
busiest link, and takes over the others' spans. So a past view is always a moment that really
happened, and thinning never hides an outage or a peak. Events are not thinned.

Beyond the limit on size, the oldest frames go. A damaged file is set aside and a new one begun.
"""

from __future__ import annotations

import hashlib
import math
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from hybrid_dcn.base.database import DamagedDatabase, open_database
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.files import DAMAGED, set_aside

FORMAT_VERSION = 1
FILE_NAME = "history.sqlite"
MINUTE, HOUR, DAY = 60, 3600, 86_400
# (age, step): beyond this age one frame stays in each step. About 8,700 frames span 90 days.
STEPS = ((10 * MINUTE, 10), (2 * HOUR, MINUTE), (DAY, 5 * MINUTE), (8 * DAY, 30 * MINUTE))
MOST_FRAMES = 8700
MOST_BYTES = 900 << 20
DISK_RESERVE_BYTES = 256 << 20  # left for the state store, without which the optics cannot move
MOST_EVENTS = 200_000
LONGEST_TEXT = 500
RATE_STEP = math.log(1.01)  # rates are kept to 0.5%; a coarser step compresses better
LOAD_STEP = 1e-3
ROUNDING_S = 1e-3  # a frame's own time finds it again, even when cut to whole milliseconds
DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB

_BADNESS = "problems * 1000 + busiest"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS fabrics (id TEXT PRIMARY KEY, spec BLOB);
CREATE TABLE IF NOT EXISTS frames (
    id INTEGER PRIMARY KEY, time REAL, since REAL, until REAL, step INTEGER, fabric TEXT,
    problems INTEGER, busiest REAL, bytes_per_s REAL, over_no_circuits REAL, over_matching REAL
);
CREATE INDEX IF NOT EXISTS frames_by_time ON frames (since);
CREATE TABLE IF NOT EXISTS contents (id INTEGER PRIMARY KEY, state BLOB, loads BLOB, rates BLOB);
CREATE TRIGGER IF NOT EXISTS with_contents AFTER DELETE ON frames
    BEGIN DELETE FROM contents WHERE id = old.id; END;
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY, time REAL, kind TEXT, text TEXT, who TEXT
);
CREATE INDEX IF NOT EXISTS events_by_time ON events (time)
"""

EventKind = Literal["fault", "mended", "change", "order", "note"]
_Result = TypeVar("_Result")


class Event(NamedTuple):
    time: float  # Unix seconds, as are all times here
    kind: EventKind
    text: str
    who: str = ""


class Frame(NamedTuple):
    time: float
    until: float
    fabric: bytes  # JSON, as is `state`
    state: bytes
    problems: int
    loads: np.ndarray  # [trunks]
    rates: np.ndarray  # [2, racks, racks] bytes a second: measured, then estimated
    gains: tuple[float, float] | None = None  # over no circuits, and over matching


class Point(NamedTuple):
    """The highest of each figure in a span, but the mean of the gains."""

    since: float
    until: float
    worst: float  # the time of the frame that thinning would keep
    bytes_per_s: float
    busiest_link_load: float
    problems: int
    over_no_circuits: float | None
    over_matching: float | None


class HistoryStore:
    """Each method raises InputError if the file cannot be used. The next call tries afresh."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._db: sqlite3.Connection | None = None
        self._tidied_at = -math.inf

    def close(self) -> None:
        if db := self._db:
            self._db = None
            db.close()

    def write(self, frame: Frame | None, events: Sequence[Event]) -> None:
        def insert(db: sqlite3.Connection) -> None:
            _add_events(db, events)
            if frame:
                _add_frame(db, frame)
                if abs(frame.time - self._tidied_at) >= STEPS[0][1]:
                    self._tidied_at = frame.time
                    _thin(db, frame.time)
                    self._bound(db)

        self._using(insert)

    def frame_at(self, moment: float) -> Frame | None:
        def select(db: sqlite3.Connection) -> Frame | None:
            row = db.execute(
                "SELECT time, until, spec, state, problems, loads, rates FROM frames"
                " JOIN contents USING (id) JOIN fabrics ON fabrics.id = fabric"
                " WHERE since <= ? ORDER BY since DESC LIMIT 1",
                (moment + ROUNDING_S,),
            ).fetchone()
            if not row or moment > row[1]:
                return None
            taken, until, spec, state, problems, loads, rates = row
            texts = zlib.decompress(spec), zlib.decompress(state)
            return Frame(taken, until, *texts, problems, _unpack(loads) * LOAD_STEP, _rates(rates))

        return self._using(select)

    def series(self, since: float, until: float, points: int) -> tuple[float | None, list[Point]]:
        """When history begins, and at most about this many points."""

        def select(db: sqlite3.Connection) -> tuple[float | None, list[Point]]:
            begins = db.execute("SELECT min(since) FROM frames").fetchone()[0]
            step_s = max((until - max(since, begins or since)) / points, ROUNDING_S)
            rows = db.execute(
                "SELECT min(since), max(until), worst, max(bytes_per_s), max(busiest),"
                " max(problems), avg(over_no_circuits), avg(over_matching) FROM ("
                f" SELECT *, first_value(time) OVER (PARTITION BY nth ORDER BY {_BADNESS} DESC)"
                " worst FROM (SELECT *, CAST(since / ?3 AS INTEGER) nth FROM frames"
                " WHERE until >= ?1 AND since <= ?2)) GROUP BY nth ORDER BY nth",
                (since, until, step_s),
            )
            return begins, list(map(Point._make, rows))

        return self._using(select)

    def events(
        self, until: float, before: int | None, search: str, limit: int
    ) -> list[tuple[int, Event]]:
        """Newest first, each with its id. `before` is the id at which the last page ended."""

        def select(db: sqlite3.Connection) -> list[tuple[int, Event]]:
            rows = db.execute(
                "SELECT * FROM events WHERE time <= :until"
                " AND (:before IS NULL"
                "  OR (time, id) < (SELECT time, id FROM events WHERE id = :before))"
                " AND instr(lower(kind || ' ' || text || ' ' || who), lower(:search))"
                " ORDER BY time DESC, id DESC LIMIT :limit",
                {"until": until, "before": before, "search": search, "limit": limit},
            )
            return [(number, Event(*rest)) for number, *rest in rows]

        return self._using(select)

    def _using(self, act: Callable[[sqlite3.Connection], _Result]) -> _Result:
        try:
            try:
                with self._open() as db:
                    return act(db)
            except (sqlite3.Error, DamagedDatabase) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if isinstance(error, sqlite3.Error) and code not in DAMAGE:
                    raise
                with self._begin_anew(error) as db:
                    return act(db)
        except (sqlite3.Error, OSError, zlib.error) as error:
            self.close()
            raise InputError(f"{self._path}: {error}") from None

    def _open(self) -> sqlite3.Connection:
        if not self._db:
            self._db = open_database(self._path, "history", _SCHEMA, FORMAT_VERSION)
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute(f"PRAGMA journal_size_limit = {16 << 20}")
        return self._db

    def _begin_anew(self, damage: Exception) -> sqlite3.Connection:
        """Only the latest damaged file is kept, since each may be large."""
        self.close()
        for earlier in self._path.parent.glob(f"{FILE_NAME}.{DAMAGED}-*"):
            earlier.unlink()
        kept = set_aside(self._path)
        with self._open() as db:
            text = f"history was damaged ({damage}) and begins again; the old file is {kept.name}"
            _add_events(db, [Event(time.time(), "fault", text)])
        return db

    def _bound(self, db: sqlite3.Connection) -> None:
        """Deleted pages are used again, so a file at its limit stops growing."""
        room = self._path.stat().st_size + shutil.disk_usage(self._path).free - DISK_RESERVE_BYTES
        over = "SELECT count(*) - ? FROM frames"
        oldest = "DELETE FROM frames WHERE id IN (SELECT id FROM frames ORDER BY id LIMIT ?)"
        db.execute(oldest, (max(db.execute(over, (MOST_FRAMES,)).fetchone()[0], 0),))
        while _used_bytes(db) > min(MOST_BYTES, room) and db.execute(oldest, (8,)).rowcount:
            pass
        db.execute("DELETE FROM fabrics WHERE id NOT IN (SELECT fabric FROM frames)")


def start_quietly(folder: Path) -> HistoryStore:
    """For the history's own process, which should get only the CPU time that is to spare."""
    os.nice(5)
    return HistoryStore(folder)


def _used_bytes(db: sqlite3.Connection) -> int:
    query = (
        "SELECT (page_count - freelist_count) * page_size"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(db.execute(query).fetchone()[0])


def _add_events(db: sqlite3.Connection, events: Sequence[Event]) -> None:
    if events:
        rows = [event._replace(text=event.text[:LONGEST_TEXT]) for event in events]
        db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", rows)
        db.execute(
            "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", (MOST_EVENTS,)
        )


def _add_frame(db: sqlite3.Connection, frame: Frame) -> None:
    fabric = hashlib.sha256(frame.fabric).hexdigest()[:16]
    if not db.execute("SELECT 1 FROM fabrics WHERE id = ?", (fabric,)).fetchone():
        db.execute("INSERT INTO fabrics VALUES (?, ?)", (fabric, zlib.compress(frame.fabric)))
    figures = frame.problems, float(frame.loads.max()), float(frame.rates[0].sum())
    row = frame.time, frame.time, frame.until, fabric, *figures, *(frame.gains or (None, None))
    number = db.execute("INSERT INTO frames VALUES (NULL, ?, ?, ?, 0, ?, ?, ?, ?, ?, ?)", row)
    codes = np.rint(np.log1p(frame.rates) / RATE_STEP).astype(np.uint16)
    codes[1] -= codes[0]  # the estimate differs from the measurement only behind a full link
    loads = np.rint(frame.loads / LOAD_STEP).clip(0, 0xFFFF)
    contents = number.lastrowid, zlib.compress(frame.state), _pack(loads), _pack(codes)
    db.execute("INSERT INTO contents VALUES (?, ?, ?, ?)", contents)


def _thin(db: sqlite3.Connection, now: float) -> None:
    """Only whole steps are merged, so each frame is looked at once for each step."""
    for age, step in STEPS:
        merged = db.execute(
            f"SELECT id, max({_BADNESS}), CAST(since / :step AS INTEGER) FROM frames"
            " WHERE step < :step AND since < :end GROUP BY 3",
            {"step": step, "end": (now - age) // step * step},
        ).fetchall()
        for worst, _, nth in merged:
            within = {"id": worst, "step": step, "start": nth * step, "end": (nth + 1) * step}
            these = "FROM frames WHERE since >= :start AND since < :end"
            db.execute(
                "UPDATE frames SET step = :step, (since, until, over_no_circuits, over_matching) ="
                " (SELECT min(since), max(until), avg(over_no_circuits), avg(over_matching)"
                f" {these}) WHERE id = :id",
                within,
            )
            db.execute(f"DELETE {these} AND id != :id", within)


def _pack(codes: np.ndarray) -> bytes:
    """All the low bytes and then all the high ones, which compress far better apart."""
    planes = codes.astype("<u2").reshape(-1, 1).view(np.uint8).T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    return packer.compress(planes.tobytes()) + packer.flush()


def _unpack(packed: bytes) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(2, -1)
    return planes.T.copy().view("<u2").ravel()


def _rates(packed: bytes) -> np.ndarray:
    codes = _unpack(packed)
    racks = math.isqrt(len(codes) // 2)
    codes = codes.reshape(2, racks, racks)
    codes[1] += codes[0]
    return np.asarray(np.expm1(codes * RATE_STEP))
