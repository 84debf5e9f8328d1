"""A column of times as seconds. What could mean two things is refused."""

from __future__ import annotations

import re
import warnings
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from hybrid_dcn.traffic.cells import is_number, numbers
from hybrid_dcn.traffic.table import Column

HOUR_S, DAY_S = 3600, 86_400
EARLIEST_UNIX_S = 1e8  # 1973; a smaller time counts from the start of the trace
LATEST_UNIX_S = 1e10
CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]M)?", re.IGNORECASE)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\2(\d{4}|\d\d)|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}"
    r"|([A-Za-z]{3},? )?[A-Za-z]{3,9} \d\d?,? \d{4}|20\d{6}(?=[-T]\d{4}))([-, T]+\d.*)?"
)
_COMPACT = re.compile(
    r"20[0-3]\d(0[1-9]|1[0-2])[0-3]\d([-T_]?[0-2]\d([0-5]\d([0-5]\d(\.\d+)?)?)?)?"
)
_UNIX = re.compile(r"[12]\d{9}(\d{3}){0,3}(\.\d+)?")
_ROUNDED_UNIX = re.compile(r"\d([.,]\d{1,5})?E\+(09|1\d)")
_ZONE = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d(:?\d\d)?)$")
_NO_TIME = re.compile(r"-?|0000-00-00.*")
_SPREADSHEET_DAYS = (36_526, 73_050)  # the years 2000 to 2099
_EPOCH = pd.Timestamp(0, tz="UTC")


def is_date_or_clock(text: str) -> bool:
    return bool(_DATE.fullmatch(text) or CLOCK.fullmatch(text))


def is_unix_or_compact(text: str) -> bool:
    """A number that could be a time of this century, like 1700000000 or 20240304100000."""
    return bool(_UNIX.fullmatch(text) or _COMPACT.fullmatch(text))


def seconds(
    column: Column, unit_s: float = 1.0, series: np.ndarray | None = None, gaps: bool = False
) -> np.ndarray:
    """From numbers of `unit_s`, times of day, or dates, which are UTC unless they say otherwise.

    `series` numbers the series that each row belongs to, where there are several. With `gaps`, a
    row with no time gives NaN; otherwise it is a mistake.
    """
    if gaps and (absent := np.array([*map(_NO_TIME.fullmatch, column.text)], bool)).any():
        if absent.all():
            return np.full(len(column.codes), np.nan)
        filled = column.with_cells(
            np.where(absent, column.text[~absent][0], column.text)[column.codes]
        )
        return np.where(absent[column.codes], np.nan, seconds(filled, unit_s, series))
    if all(map(_COMPACT.fullmatch, column.text)):
        return _compact(column)
    if is_number(column.text[0]):
        return _counted(column, unit_s)
    if all(map(CLOCK.fullmatch, column.text)):
        return _past_midnight(column, _of_day(column), series)
    dates = _dates(column)
    return dates if _ZONE.search(column.text[0]) else _past_clock_change(column, dates, series)


def with_date(date: Column, clock: Column) -> Column:
    """One column from a column of dates and one of times of day."""
    return clock.with_cells(date.cells + " " + clock.cells)


def time_in_words(time_s: float) -> str:
    if not EARLIEST_UNIX_S <= time_s < LATEST_UNIX_S:
        return f"{time_s:,.10g} s"
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M:%S}"


def _compact(column: Column) -> np.ndarray:
    digits = [re.sub(r"[-T_]", "", text).ljust(14, "0") for text in column.text]
    whole = _parsed(np.array([text[:14] for text in digits], object), "%Y%m%d%H%M%S")
    column.refuse(np.isnan(whole), "is not a date and time like 20240131100000")
    return (whole + [float(text[14:] or 0) for text in digits])[column.codes]


def _counted(column: Column, unit_s: float) -> np.ndarray:
    values = numbers(column)
    distinct = np.unique(values)
    if distinct[-1] >= 1e9:
        rounded = np.array([*map(_ROUNDED_UNIX.fullmatch, column.text)], bool)
        column.refuse(rounded, "is a time that a spreadsheet has rounded; export all its digits")
    if unit_s != 1:
        return values * unit_s
    low, high = _SPREADSHEET_DAYS
    in_range = len(distinct) > 1 and low < distinct[0] < distinct[-1] < min(high, distinct[0] + 32)
    if in_range and np.diff(distinct).min() < 0.05:
        cause = "looks like a spreadsheet's day number; format the column as a date and time"
        column.refuse(np.ones(len(column.text), bool), cause)
    stamped = distinct[distinct != 0]
    for least, per_second in ((1e18, 1e9), (1e15, 1e6), (1e12, 1e3)):  # Unix time in ns, us or ms
        if len(stamped) and least <= stamped[0] <= stamped[-1] < 4 * least:
            return values / per_second
    if len(stamped) and stamped[0] >= 1e9:
        column.refuse_rows(values > 100 * stamped[0], "is in another unit than the other times")
    return values


def _of_day(column: Column) -> np.ndarray:
    text = np.array([f"1970-01-01 {each.replace(',', '.')}" for each in column.text], object)
    found = _parsed(text, "mixed")
    column.refuse(np.isnan(found), "is not a time of day like 23:59:00")
    return found[column.codes]


def _past_midnight(column: Column, of_day: np.ndarray, series: np.ndarray | None) -> np.ndarray:
    """With no dates, only the order of the rows can tell that a day has ended."""
    if (np.diff(of_day) >= 0).all():
        return of_day
    unwrapped = np.unwrap(of_day, period=DAY_S)
    unwrapped -= unwrapped.min() // DAY_S * DAY_S
    if series is None or np.ptp(series) == 0 or np.ptp(unwrapped) < DAY_S / 2:
        return unwrapped
    steps = pd.Series(of_day).groupby(series).diff().to_numpy()
    if np.ptp(unwrapped) < DAY_S and (np.diff(unwrapped) >= 0).all():
        return unwrapped
    column.refuse_rows(steps < -DAY_S / 2, "goes back by hours, so its day is unclear; add dates")
    return of_day


def _past_clock_change(column: Column, dates: np.ndarray, series: np.ndarray | None) -> np.ndarray:
    """Local time repeats an hour early on a Sunday in autumn. The rows after that move on by it."""
    order = np.arange(len(dates)) if series is None else series.argsort(kind="stable")
    same = np.ones(len(dates) - 1, bool) if series is None else np.diff(series[order]) == 0
    steps = np.diff(dates[order])
    back = np.flatnonzero(same & (steps > -HOUR_S) & (steps <= -HOUR_S / 2))
    hours = np.unique(dates[order][back + 1] // HOUR_S)
    if len(hours) != 1 or np.count_nonzero(same & (steps < 0)) > len(back):
        return dates
    hour_s = float(hours[0] * HOUR_S)
    when = datetime.fromtimestamp(hour_s, UTC)
    if when.weekday() != 6 or when.month not in (4, 10, 11) or when.hour > 3:
        return dates
    repeats = np.zeros(len(dates), bool)
    repeats[order[back + 1]] = True
    if series is not None and (np.diff(dates) < 0).sum() > 1:  # each series is listed in turn
        repeats = pd.Series(repeats).groupby(series).cummax().to_numpy()
    else:
        repeats = np.maximum.accumulate(np.r_[False, np.diff(dates) < 0])
    column.table.source.note(
        f"the hour from {time_in_words(hour_s)} comes twice; taken as the end of summer time"
    )
    return dates + HOUR_S * (repeats | (dates >= hour_s + HOUR_S))


def _dates(column: Column) -> np.ndarray:
    readings = [_parsed(column.text, layout) for layout in _layouts(column.text[0])]
    readings.sort(key=lambda reading: np.isnan(reading).sum())
    column.refuse(np.isnan(readings[0]), "is not a date and time like 2024-01-31 10:00:00")
    for other in readings[1:]:
        if not np.isnan(other).any():
            cause = "could have the day or the month first; write it like 2024-01-31"
            column.refuse(other != readings[0], cause)
    return readings[0][column.codes]


def _layouts(sample: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(sample, dayfirst=first) for first in (False, True)}
    layouts = sorted(guess for guess in guesses if guess and not re.match(r"%Y.?%d", guess))
    if any(layout.startswith("%d.") for layout in layouts):  # nobody writes month.day
        layouts = [layout for layout in layouts if layout.startswith("%d.")]
    return ["ISO8601", *layouts]


def _parsed(text: np.ndarray, layout: str) -> np.ndarray:
    dates = pd.to_datetime(text, format=layout, errors="coerce", utc=True)
    return np.array((dates - _EPOCH).total_seconds(), float)
