"""Which period each row of a series belongs to, when pollers stamp their rows unevenly."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# A gap between polls is at least this many times any gap within one. Less would join the periods
# of a sparse series; more would miss slow pollers.
POLL_GAP = 4.0
JITTER = 0.1  # of a period: how far a stamp may be from its place in a regular series
REGULAR_SHARE = 0.8
ROUND_BINS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400)


class Periods(NamedTuple):
    start_s: np.ndarray  # [rows]
    length_s: float | None  # None if there is only one
    notes: tuple[str, ...] = ()


def periods_of(stamp_s: np.ndarray, pair: np.ndarray, interval_s: float | None) -> Periods:
    """Each distinct time is a period, unless the stamps are those of a poller.

    A poller lists each pair once a round, so no pair may come twice in the stamps that are joined.
    """
    times, nth = np.unique(stamp_s, return_inverse=True)
    if len(times) == 1:
        return Periods(stamp_s, None)
    gaps = np.diff(times)
    # Each pair's distinct times, in order. With counts, NumPy sorts, which is quicker than hashing.
    visits, _ = np.unique(pair * len(times) + nth, return_counts=True)
    again = np.diff(visits // len(times)) == 0
    before, after = visits[:-1][again] % len(times), visits[1:][again] % len(times)
    is_first = _rounds(times, before, after, interval_s)
    notes: tuple[str, ...] = ()
    if is_first is not None:
        starts, round_of = times[is_first], is_first.cumsum() - 1
        spread_s = (times - starts[round_of]).max()
        notes = (f"stamps up to {spread_s:.3g} s apart are taken as one period",)
        times, nth = starts, round_of[nth]
    elif (revisit_s := _steady(times[after] - times[before])) and revisit_s > 3.5 * gaps.max():
        notes = (
            f"each pair comes every {revisit_s:g} s, and the stamps are closer than that; "
            f"if a poller visits the pairs in turn, give --interval {revisit_s:g}",
        )
    if len(times) == 1:
        return Periods(times[nth], None, notes)
    times, length_s = _on_a_grid(times)
    return Periods(times[nth], length_s, notes)


def is_uneven(stamp_s: np.ndarray) -> bool:
    """Whether these are the times of events, and not of a series with perhaps some gaps."""
    gaps = np.diff(np.unique(stamp_s[~np.isnan(stamp_s)]))
    return len(gaps) > 2 and np.mean(np.abs(gaps / np.median(gaps) - 1) <= JITTER) < 0.5


def bin_for(
    start_s: np.ndarray, end_s: np.ndarray | None, size: np.ndarray, least_s: float, most: int
) -> float:
    """A round length of period, no shorter than the records that hold half of the bytes.

    Shorter periods would show changes that the exporter never measured.
    """
    lasted_s = np.nan_to_num((start_s if end_s is None else end_s) - start_s)
    order = lasted_s.argsort()
    typical_s = lasted_s[order][size[order].cumsum().searchsorted(size.sum() * 0.499)]
    span_s = np.nanmax(start_s + lasted_s) - np.nanmin(start_s)
    needed_s = max(typical_s * (1 - JITTER), span_s / most)
    longer = (each for each in ROUND_BINS_S if each >= max(needed_s, least_s))
    return least_s if least_s >= needed_s else float(next(longer, needed_s))


def _rounds(
    times: np.ndarray, before: np.ndarray, after: np.ndarray, interval_s: float | None
) -> np.ndarray | None:
    """Which of the times begin a round of polling. A pair at time `before` comes again `after`."""
    gaps, span_s = np.diff(times), times[-1] - times[0]
    if not len(before) and times[0] >= 1e9 and span_s < min(interval_s or 1, 1):
        return np.arange(len(times)) == 0
    revisit_s = _steady(times[after] - times[before])
    choices = []
    sizes = np.sort(gaps)
    for least_s in sizes[1:][sizes[1:] >= POLL_GAP * sizes[:-1]][::-1]:
        is_first = np.r_[True, gaps >= least_s]
        steady = _steady(np.diff(times[is_first])) and (len(before) or is_first.sum() > 2)
        if steady and len(times) >= 1.5 * is_first.sum():
            choices.append(is_first)
    if revisit_s and revisit_s > 1.5 * np.median(gaps):
        asked = interval_s and abs(interval_s / revisit_s - 1) < JITTER
        if (asked and revisit_s > 2.5 * gaps.max()) or not _whole_multiples(gaps):
            choices.append(_by_phase(times, revisit_s))
    for is_first in choices:
        round_of = is_first.cumsum()
        if not is_first.all() and (round_of[before] != round_of[after]).all():
            return is_first
    return None


def _by_phase(times: np.ndarray, period_s: float) -> np.ndarray:
    """Rounds of `period_s`, for polls spread over the whole period. They part in a gap."""
    phases = np.sort((times - times[0]) % period_s)
    gaps = np.diff(phases, append=period_s)
    last_wide = np.flatnonzero(gaps >= gaps.max() / 2)[-1]
    lead_s = period_s - phases[last_wide] - gaps[last_wide] / 2
    return np.diff((times - times[0] + lead_s) // period_s, prepend=-1) > 0


def _steady(gaps: np.ndarray) -> float | None:
    """The usual gap, if nearly all are close to it."""
    if not len(gaps):
        return None
    usual = _usual(gaps)
    return usual if np.mean(np.abs(gaps / usual - 1) <= JITTER) >= REGULAR_SHARE else None


def _usual(gaps: np.ndarray) -> float:
    """The roundest number within the noise of the typical gap."""
    median = np.quantile(gaps, 0.5, method="lower")
    near = gaps[np.abs(gaps / median - 1) <= 2 * JITTER]
    mean, noise = near.mean(), max(np.ptp(near) / len(near) ** 0.5, 1e-7)
    rounded = (float(f"{mean:.{digits}g}") for digits in range(1, 18))
    return next(each for each in rounded if abs(each - mean) <= noise)


def _whole_multiples(gaps: np.ndarray) -> bool:
    steps = gaps / gaps.min()
    return bool(np.abs(steps - np.rint(steps)).max() < JITTER and np.median(steps) < 2.5)


def _on_a_grid(times: np.ndarray) -> tuple[np.ndarray, float]:
    """Jittered times are moved to whole periods, so that none falls in the bin before its own."""
    length_s = _usual(np.diff(times))
    steps = (times - times[0]) / length_s
    off = np.abs(steps - np.rint(steps)).max()
    if off * length_s < 1e-5 or off > JITTER or not np.diff(np.rint(steps)).all():
        return times, length_s
    whole_s = round(times[0] / length_s) * length_s
    first_s = whole_s if abs(whole_s - times[0]) <= 2 * off * length_s else times[0]
    return first_s + np.rint(steps) * length_s, length_s
