"""A series of demand matrices, and how records of traffic are added up into one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.demand import FlowList
from hybrid_dcn.traffic.periods import JITTER, bin_for, is_uneven, periods_of
from hybrid_dcn.traffic.times import time_in_words
from hybrid_dcn.traffic.units import BYTES, Unit, bytes_in_words, unit_of

MAX_CELLS = 1 << 26  # matrices times racks squared: 512 MB
MAX_MATRICES = 200_000
MOST_CHOSEN_BINS = 2000  # more would leave a long, sparse trace mostly idle
LEAST_PERIODS_TO_SEE_COUNTERS = 8
OUTSIDE_SUBNETS = "with an address outside the subnets"
WITHOUT_TIME = "with no start time"


@dataclass(frozen=True)
class Reading:
    """What a file may not say for itself."""

    interval_s: float | None = None  # times are binned by this; matrices without any are this long
    unit: str | None = None  # default: the column's name, or else bytes
    scale: float = 1.0
    columns: tuple[str, ...] = ()  # every column's name in order, or some as ROLE=NAME
    hosts_per_rack: int = 1  # where the ends are numbers that count hosts
    one_exporter: bool = False  # no flow was measured twice, so every row counts
    least_bin_s: float | None = None  # with no interval, bin flows and events by at least this

    def __post_init__(self) -> None:
        if self.unit is not None and self.given_unit is None:
            raise InputError(f"--unit is like bytes, MB, GiB, bits or Mbit/s, not {self.unit!r}")
        if self.interval_s is not None and not 1e-6 <= self.interval_s <= 1e9:
            raise InputError("--interval is a number of seconds above zero")
        if not 0 < self.scale < 1e18 or self.hosts_per_rack < 1:
            raise InputError("--scale and --hosts-per-rack are numbers above zero")

    @property
    def given_unit(self) -> Unit | None:
        try:
            return unit_of(self.unit) if self.unit else None
        except ValueError as error:
            raise InputError(f"--unit {self.unit!r} {error}") from None


@dataclass(frozen=True, eq=False)
class Series:
    matrices: np.ndarray  # [steps, racks, racks] bytes, with zero diagonals
    period_s: float | None  # None where nothing says how long a step is
    times: np.ndarray | None = None  # [steps] seconds
    left_out: Mapping[str, float] = field(default_factory=dict)  # bytes, by reason
    assumed: tuple[str, ...] = ()
    layout: str = "matrices"  # the file's format, columns and unit, in words
    within_racks: float = 0.0  # bytes that need no network
    unbinned_s: float = 0.0  # the span of flows that were added up into one matrix
    flows: FlowList | None = None  # if each row is one connection; timed from the first period

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out, and what was assumed."""
        return (*self._omissions(), *self.assumed)

    @property
    def missing_share(self) -> float:
        """Of all the file's bytes, those that could not be placed in a rack or in time."""
        missing = sum(self.left_out.get(why, 0) for why in (OUTSIDE_SUBNETS, WITHOUT_TIME))
        return missing / (missing + self.matrices.sum() + self.within_racks or 1)

    def summary(self, omissions: bool = True) -> str:
        """One line on what was understood."""
        steps = len(self.matrices)
        span = f"{steps:,} periods" if steps > 1 else "1 period"
        span += f" of {self.period_s:g} s" if self.period_s else ""
        span += f" spanning {self.unbinned_s:,.6g} s" if self.unbinned_s else ""
        if self.times is not None:
            first, last = (time_in_words(self.times[at]) for at in (0, -1))
            span += f" from {first} to {last}" if steps > 1 else f" at {first}"
        total = f"{bytes_in_words(self.matrices.sum())} between racks"
        total += f" and {bytes_in_words(self.within_racks)} within them" * bool(self.within_racks)
        left_out = (self._omissions() or ["left out nothing"]) * omissions
        return "; ".join([f"read {self.layout}", span, total, *left_out])

    def _omissions(self) -> list[str]:
        whole = self.matrices.sum() + self.within_racks + sum(self.left_out.values())
        return [
            f"left out {bytes_in_words(size)} ({size / whole:.1%}) {why}"
            for why, size in self.left_out.items()
        ]


@dataclass(frozen=True, eq=False)
class Records:
    """Amounts from rack to rack. A rack of -1 is an address outside every subnet."""

    src: np.ndarray
    dst: np.ndarray
    amount: np.ndarray
    unit: Unit = BYTES
    start_s: np.ndarray | None = None  # NaN for a flow whose exporter gave no time
    end_s: np.ndarray | None = None  # only of flows and packets, which form no series unless binned
    counts_steps: bool = False  # `start_s` numbers the periods, and says nothing of their length
    are_flows: bool = False  # each is one connection
    left_out: Mapping[str, np.ndarray] = field(default_factory=dict)  # marks records, by reason
    columns: str = ""


def check_size(steps: float, racks: int) -> None:
    if steps > most_matrices(racks):
        cause = f"that is {steps:,.0f} matrices, and at {racks} racks the limit is"
        raise InputError(
            f"{cause} {most_matrices(racks):,}; use a longer --interval or a shorter trace"
        )


def most_matrices(racks: int) -> int:
    return min(MAX_MATRICES, MAX_CELLS // racks**2)


def of_matrices(matrices: np.ndarray, reading: Reading) -> Series:
    unit = reading.given_unit or BYTES
    length_s = (reading.interval_s or 1) if unit.is_rate else 1
    size = matrices * (unit.size * reading.scale * length_s)
    return _finished(Series(size, reading.interval_s, layout=_amounts_in(unit, reading)), unit)


def of_records(records: Records, racks: int, reading: Reading) -> Series:
    unit, interval_s = reading.given_unit or records.unit, reading.interval_s
    start_s, end_s, step_s = records.start_s, records.end_s, None
    inside = (records.src >= 0) & (records.dst >= 0)
    if not inside.any():
        raise InputError("no row has both of its addresses in the racks' subnets")
    pair = np.where(inside, records.src * racks + records.dst, 0)
    assumed: tuple[str, ...] = ()
    if start_s is not None and end_s is None and not records.counts_steps:
        if np.isnan(start_s).any():
            end_s = start_s
        else:
            known = np.where(inside, pair, racks**2 + np.arange(len(pair)))
            start_s, step_s, assumed = periods_of(start_s, known, interval_s)

    size = records.amount * (unit.size * reading.scale)
    least_s = None if interval_s or records.counts_steps else reading.least_bin_s
    if least_s and start_s is not None and (end_s is not None or is_uneven(start_s)):
        most = min(MOST_CHOSEN_BINS, most_matrices(racks) - 2)
        interval_s = bin_for(start_s, end_s, size, least_s, most)
        assumed += (f"the rows are binned by {interval_s:g} s; see --interval",)
    if unit.is_rate and start_s is not None and end_s is not None:
        size = size * np.nan_to_num(end_s - start_s)
    elif unit.is_rate:
        size = size * (step_s or interval_s or 1)
    reasons = {**records.left_out, OUTSIDE_SUBNETS: ~inside}
    if start_s is not None and interval_s:
        reasons[WITHOUT_TIME] = np.isnan(start_s)
    size, left_out = _without(size, reasons)
    layout = f"columns {records.columns}; " * bool(records.columns) + _amounts_in(unit, reading)
    series = Series(np.zeros(0), interval_s, None, left_out, assumed, layout)

    if start_s is None or (end_s is not None and not interval_s):
        span_s = 0 if start_s is None or end_s is None else np.nanmax(end_s) - np.nanmin(start_s)
        cells, series = np.bincount(pair, size, racks**2), replace(series, unbinned_s=span_s)
    elif interval_s and not records.counts_steps:
        if step_s and step_s > interval_s * (1 + JITTER):
            end_s = start_s + step_s if unit.is_rate else None
            coarse = f"the rows are {step_s:g} s apart, which is more than --interval"
            series = replace(series, assumed=(*assumed, coarse))
        timed = ~np.isnan(start_s)
        ends = None if end_s is None else end_s[timed]
        cells, times = _binned(pair[timed], size[timed], start_s[timed], ends, racks, interval_s)
        series = replace(series, times=times)
    else:
        times = np.unique(start_s)
        check_size(len(times), racks)
        cells = _added(times.searchsorted(start_s), pair, size, len(times), racks)
        if not records.counts_steps:
            uneven = _unevenness(times, step_s)
            series = replace(series, period_s=step_s, times=times, assumed=assumed + uneven)
    flows = _flow_list(records, size, series.times) if records.are_flows else None
    return _finished(replace(series, matrices=cells.reshape(-1, racks, racks), flows=flows), unit)


def _flow_list(records: Records, size: np.ndarray, times: np.ndarray | None) -> FlowList | None:
    """In the order of the file. Without times, every flow starts at once."""
    kept = (size > 0) & (records.src != records.dst)
    start_s = np.zeros(len(size)) if records.start_s is None else records.start_s
    if not kept.any():
        return None
    start_s = np.nan_to_num(start_s - (np.nanmin(start_s) if times is None else times[0])).clip(0)
    return FlowList(records.src[kept], records.dst[kept], size[kept], start_s[kept])


def _amounts_in(unit: Unit, reading: Reading) -> str:
    return f"amounts in {unit.name}" + f" times {reading.scale:g}" * (reading.scale != 1)


def _without(
    size: np.ndarray, reasons: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, float]]:
    """The sizes with the marked ones at zero, and how much each reason took."""
    left_out = {}
    for why, marked in reasons.items():
        if total := float(size[marked].sum()):
            left_out[why], size = total, np.where(marked, 0, size)
    return size, left_out


def _unevenness(times: np.ndarray, step_s: float | None) -> tuple[str, ...]:
    uneven = np.count_nonzero(np.abs(np.diff(times) / (step_s or 1) - 1) > 2 * JITTER)
    if not uneven:
        return ()
    return (
        f"{uneven:,} of the {len(times) - 1:,} gaps between times are not {step_s:g} s, and each "
        "time is taken as one period; --interval would bin them evenly",
    )


def _finished(series: Series, unit: Unit) -> Series:
    """Clears the diagonals, and notes what only the whole series shows."""
    matrices, assumed = series.matrices, series.assumed
    diagonal = np.arange(matrices.shape[1])
    within_racks = float(matrices[:, diagonal, diagonal].sum())
    matrices[:, diagonal, diagonal] = 0
    if unit.is_rate and not series.period_s and not series.unbinned_s:
        assumed += ("nothing says how long the rates last, so each lasts 1 s; see --interval",)
    if len(matrices) >= LEAST_PERIODS_TO_SEE_COUNTERS:
        rising = (np.diff(matrices.sum(axis=(1, 2))) > 0).all()
        if rising and (matrices[1:] >= matrices[:-1]).all():
            assumed += (
                "every amount only ever rises, like a running counter; each is taken as the "
                "traffic of its own period",
            )
    return replace(series, assumed=assumed, within_racks=within_racks)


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
