"""The store of VM samples, with one SQLite row for each period.

A row packs its samples into two arrays, so that 10,000 VMs are one small write and not 30,000.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_dcn.base.database import open_database
from hybrid_dcn.domain.vm_series import SeriesKey

FILE_NAME = "telemetry.sqlite"
FORMAT_VERSION = 1
LEASE_PERIODS = 64  # a series' row is renewed this seldom, and not with every sample

_SCHEMA = """
CREATE TABLE IF NOT EXISTS series (
    id INTEGER PRIMARY KEY AUTOINCREMENT, metric TEXT, vm TEXT, peer TEXT, leased_until_s REAL,
    UNIQUE (metric, vm, peer));
CREATE TABLE IF NOT EXISTS periods (start_s REAL UNIQUE, period_s REAL, ids BLOB, samples BLOB);
"""


class Period(NamedTuple):
    start_s: float
    period_s: float
    ids: NDArray[np.uint32]  # a series that is not here is missing
    samples: NDArray[np.float32]


class SampleStore:
    """For one thread at a time. One process writes, and any number read."""

    def __init__(self, path: Path) -> None:
        self._db = open_database(path, "sample store", _SCHEMA, FORMAT_VERSION)
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._leases: dict[SeriesKey, tuple[int, float]] = {}

    def write(self, start_s: float, period_s: float, samples: Mapping[SeriesKey, float]) -> None:
        """A period that is already stored stays as it is."""
        with self._db:
            renewed = {
                key: self._lease(key, start_s + LEASE_PERIODS * period_s)
                for key in samples
                if key not in self._leases or self._leases[key][1] < start_s
            }
            ids = np.array([(renewed.get(key) or self._leases[key])[0] for key in samples], "<u4")
            values = np.array(list(samples.values()), "<f4")
            row = start_s, period_s, ids.tobytes(), values.tobytes()
            self._db.execute("INSERT OR IGNORE INTO periods VALUES (?, ?, ?, ?)", row)
        self._leases |= renewed

    def trim(self, before_s: float, max_bytes: int, least: int = 0) -> None:
        """Drops the periods before a time, and then the oldest while the store is too big.

        The `least` periods that were written last outlast that time, since the clock may be wrong.
        """
        spared = "rowid > (SELECT max(rowid) FROM periods) - ?"
        with self._db:
            old = f"DELETE FROM periods WHERE start_s < ? AND NOT {spared}"
            self._db.execute(old, (before_s, least))
            while self._used_bytes() > max_bytes and self._drop_oldest():
                pass
            forgotten = self._db.execute(
                "DELETE FROM series WHERE leased_until_s < "
                "coalesce((SELECT min(start_s) FROM periods), ?) RETURNING metric, vm, peer",
                (math.inf,),
            )
            for key in forgotten:
                self._leases.pop(key, None)

    def move_back(self, after_s: float, by_s: float) -> None:
        """Corrects the times of the periods that were stored while the clock was ahead."""
        moved = "UPDATE OR IGNORE periods SET start_s = start_s - ? WHERE start_s > ?"
        with self._db:
            self._db.execute(moved, (by_s, after_s))

    def series(self) -> dict[int, SeriesKey]:
        rows = self._db.execute("SELECT id, metric, vm, peer FROM series")
        return {number: SeriesKey(*key) for number, *key in rows}

    def periods(self, after_s: float = -math.inf, until_s: float = math.inf) -> Iterator[Period]:
        """Oldest first. Each is a query of its own, so a slow reader holds nothing up."""
        query = "SELECT * FROM periods WHERE start_s > ? AND start_s <= ? ORDER BY start_s LIMIT 1"
        while rows := self._db.execute(query, (after_s, until_s)).fetchall():
            after_s, period_s, ids, samples = rows[0]
            yield Period(
                after_s, period_s, np.frombuffer(ids, "<u4"), np.frombuffer(samples, "<f4")
            )

    def newest_s(self, until_s: float, period_s: float) -> float | None:
        query = "SELECT max(start_s) FROM periods WHERE start_s <= ? AND period_s = ?"
        return self._db.execute(query, (until_s, period_s)).fetchone()[0]

    def close(self) -> None:
        self._db.close()

    def _lease(self, key: SeriesKey, until_s: float) -> tuple[int, float]:
        return self._db.execute(
            "INSERT INTO series VALUES (NULL, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET leased_until_s = max(leased_until_s, excluded.leased_until_s) "
            "RETURNING id, leased_until_s",
            (*key, until_s),
        ).fetchone()

    def _drop_oldest(self) -> bool:
        return bool(
            self._db.execute(
                "DELETE FROM periods WHERE start_s = (SELECT min(start_s) FROM periods) "
                "AND start_s < (SELECT max(start_s) FROM periods)"
            ).rowcount
        )

    def _used_bytes(self) -> int:
        pages = self._pragma("page_count") - self._pragma("freelist_count")
        return pages * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        return self._db.execute(f"PRAGMA {name}").fetchone()[0]


def as_row(period: Period, ids: NDArray) -> NDArray[np.float32]:
    """A period's samples for these ascending ids, with NaN for the missing ones."""
    row = np.full(len(ids), np.nan, np.float32)
    wanted = np.isin(period.ids, ids)
    row[np.searchsorted(ids, period.ids[wanted])] = period.samples[wanted]
    return row
