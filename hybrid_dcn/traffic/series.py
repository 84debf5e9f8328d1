"""A series of demand matrices, and how records of traffic are added up into one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.errors import InputError

MAX_CELLS = 1 << 26  # matrices times racks squared: 512 MB
MAX_MATRICES = 200_000
BYTES_PER_UNIT = {"bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12, "bits": 1 / 8}
BYTES_PER_UNIT |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
RATE_UNITS = {"bps": 1 / 8, "kbps": 1e3 / 8, "mbps": 1e6 / 8, "gbps": 1e9 / 8}
BYTES_PER_UNIT |= RATE_UNITS


@dataclass(frozen=True)
class Reading:
    """What a file may not say for itself."""

    interval_s: float | None = None  # times are binned by this; matrices without any are this long
    unit: str | None = None  # default: the column's name, or else bytes
    scale: float = 1.0
    columns: tuple[str, ...] = ()  # of a table with no header, or with names that we do not know
    hosts_per_rack: int = 1  # where the ends are numbers that count hosts

    def __post_init__(self) -> None:
        if self.unit is not None and self.unit not in BYTES_PER_UNIT:
            raise InputError(f"--unit is one of {', '.join(BYTES_PER_UNIT)}, not {self.unit!r}")
        if self.interval_s is not None and not 1e-6 <= self.interval_s <= 1e9:
            raise InputError("--interval is a number of seconds above zero")
        if not 0 < self.scale < 1e18 or self.hosts_per_rack < 1:
            raise InputError("--scale and --hosts-per-rack are numbers above zero")


@dataclass(frozen=True, eq=False)
class Series:
    matrices: np.ndarray  # [steps, racks, racks] bytes, with zero diagonals
    period_s: float | None  # None where nothing says how long a step is
    times: np.ndarray | None = None  # [steps] seconds
    notes: tuple[str, ...] = ()  # what was left out


class Records(NamedTuple):
    """Amounts from rack to rack. A rack of -1 is an address outside every subnet."""

    src: np.ndarray
    dst: np.ndarray
    amount: np.ndarray
    unit: str = "bytes"
    start_s: np.ndarray | None = None
    end_s: np.ndarray | None = None  # only of flows and packets, which form no series unless binned
    notes: tuple[str, ...] = ()


def check_size(steps: float, racks: int) -> None:
    most = min(MAX_MATRICES, MAX_CELLS // racks**2)
    if steps > most:
        cause = f"that is {steps:,.0f} matrices, and at {racks} racks the limit is {most:,}"
        raise InputError(f"{cause}; use a longer --interval or a shorter trace")


def of_matrices(matrices: np.ndarray, reading: Reading) -> Series:
    unit, racks = reading.unit or "bytes", matrices.shape[1]
    length_s = (reading.interval_s or 1) if unit in RATE_UNITS else 1
    size = matrices * (BYTES_PER_UNIT[unit] * reading.scale * length_s * (1 - np.eye(racks)))
    return Series(size, reading.interval_s)


def of_records(records: Records, racks: int, reading: Reading) -> Series:
    unit, start_s, end_s = reading.unit or records.unit, records.start_s, records.end_s
    times = None if start_s is None else np.unique(start_s)
    step_s = None
    if times is not None and len(times) > 1:
        step_s = float(np.quantile(np.diff(times), 0.5, method="lower"))
    size = records.amount * (BYTES_PER_UNIT[unit] * reading.scale)
    if unit in RATE_UNITS:
        lasting_s = step_s or reading.interval_s or 1
        size = size * (lasting_s if start_s is None or end_s is None else end_s - start_s)
    inside = (records.src >= 0) & (records.dst >= 0)
    notes = records.notes + _left_out(size, inside)
    pair = np.where(inside, records.src * racks + records.dst, 0)  # 0 is on the diagonal

    if start_s is None or times is None or (end_s is not None and not reading.interval_s):
        cells, times, step_s = np.bincount(pair, size, racks**2), None, reading.interval_s
    elif reading.interval_s:
        step_s = reading.interval_s
        cells, times = _binned(pair, size, start_s, end_s, racks, step_s)
    else:
        check_size(len(times), racks)
        cells = _added(times.searchsorted(start_s), pair, size, len(times), racks)
    matrices = cells.reshape(-1, racks, racks)
    matrices[:, range(racks), range(racks)] = 0
    return Series(matrices, step_s, times, notes)


def _left_out(size: np.ndarray, inside: np.ndarray) -> tuple[str, ...]:
    if inside.all():
        return ()
    if not inside.any():
        raise InputError("no row has both of its addresses in the racks' subnets")
    outside = size[~inside].sum()
    share = outside / (size.sum() or 1)
    return (f"left out {outside:,.0f} bytes ({share:.1%}) with an address outside the subnets",)


def _added(
    step: np.ndarray, pair: np.ndarray, size: np.ndarray, steps: int, racks: int
) -> np.ndarray:
    cells = np.bincount(step * racks**2 + pair, size, steps * racks**2)
    return cells.astype(float, copy=False).reshape(steps, -1)


def _binned(
    pair: np.ndarray,
    size: np.ndarray,
    start_s: np.ndarray,
    end_s: np.ndarray | None,
    racks: int,
    interval_s: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Spreads a flow's bytes evenly over its duration. Bins start at whole intervals."""
    origin_s = np.floor(start_s.min() / interval_s + 1e-6) * interval_s
    start = np.round((start_s - origin_s) / interval_s, 6).clip(0)
    end = start if end_s is None else np.round((end_s - origin_s) / interval_s, 6)
    check_size(end.max(), racks)
    first = start.astype(np.int64)
    last = np.maximum(np.ceil(end).astype(np.int64) - 1, first)
    steps, long = int(last.max()) + 1, last > first
    cells = _added(first[~long], pair[~long], size[~long], steps, racks)
    if long.any():
        pair, start, end, first, last = (part[long] for part in (pair, start, end, first, last))
        rate = size[long] / (end - start)
        # A flow raises its pair's rate after its first bin, and lowers it again at its last.
        edges = np.r_[first + 1, last], np.tile(pair, 2)
        running = _added(*edges, np.r_[rate, -rate], steps, racks).cumsum(axis=0)
        flows = _added(*edges, np.repeat([1.0, -1.0], len(rate)), steps, racks).cumsum(axis=0)
        cells += running.clip(0) * (flows > 0)  # so that rounding leaves no bytes in idle bins
        np.add.at(cells, (first, pair), rate * (first + 1 - start))
        np.add.at(cells, (last, pair), rate * (end - last))
    return cells, origin_s + interval_s * np.arange(steps)
