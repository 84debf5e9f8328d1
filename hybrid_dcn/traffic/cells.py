"""Numbers and times as people write them. What could mean two things is refused."""

from __future__ import annotations

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from hybrid_dcn.traffic.table import Column

_POINT_DECIMALS = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([,'\s]\d{3})+)(\.\d+)?([eE][-+]?\d+)?")
_COMMA_DECIMALS = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([.'\s]\d{3})+)(,\d+)?([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_CLOCK = re.compile(r"\d{1,2}:\d\d:\d\d(\.\d+)?")
_AMBIGUOUS = "could have thousands or decimals; write numbers without thousands separators"
_SPREADSHEET_DAYS = (36_526, 73_050)  # the years 2000 to 2099
_EPOCH = pd.Timestamp(0, tz="UTC")


def numbers(column: Column, blank: float | None = None) -> np.ndarray:
    """Finite numbers, in the column's shape. An empty cell is `blank`, or else a mistake."""
    empty = column.text == ""
    values = np.full(len(empty), np.nan)
    values[~empty] = _plain(column.text[~empty])
    if np.isnan(values[~empty]).any():
        values = _with_separators(column)
    elif column.table.separator == ";":  # as saved where the comma is the decimal mark
        dotted = np.array(["." in text for text in column.text], bool)
        if all(map(_MAYBE_THOUSANDS.fullmatch, column.text[dotted])):
            column.refuse(dotted, _AMBIGUOUS)
    column.refuse(~np.isfinite(values) & (~empty | (blank is None)), "is not a number")
    return np.where(empty, blank or 0.0, values)[column.codes]


def amounts(column: Column, blank: float | None = None) -> np.ndarray:
    values = numbers(column, blank)
    for wrong, cause in ((values < 0, "is negative"), (values > 1e30, "is too large")):
        column.refuse(np.bincount(column.codes[wrong], minlength=len(column.text)) > 0, cause)
    return values


def seconds(column: Column) -> np.ndarray:
    """From seconds, or from dates and times, which are UTC unless they say otherwise."""
    if not len(column.text) or _is_number(column):
        return _counted_seconds(column)
    if all(map(_CLOCK.fullmatch, column.text)):
        return pd.to_timedelta(column.text).total_seconds().to_numpy()[column.codes]
    readings = [_dates(column.text, layout) for layout in _layouts(column.text[0])]
    readings.sort(key=lambda reading: np.isnan(reading).sum())
    column.refuse(np.isnan(readings[0]), "is not a date and time like 2024-01-31 10:00:00")
    for other in readings[1:]:
        if not np.isnan(other).any():
            cause = "could have the day or the month first; write it like 2024-01-31"
            column.refuse(other != readings[0], cause)
    return readings[0][column.codes]


def _is_number(column: Column) -> bool:
    return any(style.fullmatch(column.text[0]) for style in (_POINT_DECIMALS, _COMMA_DECIMALS))


def _plain(text: np.ndarray) -> np.ndarray:
    """NaN where a cell is no plain number."""
    try:
        return text.astype(float)  # several times as fast, when it works
    except ValueError:
        return np.asarray(pd.to_numeric(text, errors="coerce"), float)


def _with_separators(column: Column) -> np.ndarray:
    """The one convention that the whole column fits; failing that, the one that most of it does."""
    readings = []
    for style, thousands in ((_POINT_DECIMALS, r"[,'\s]"), (_COMMA_DECIMALS, r"[.'\s]")):
        bare = [
            re.sub(thousands, "", text).replace(",", ".") if style.fullmatch(text) else ""
            for text in column.text
        ]
        readings.append(_plain(np.array(bare, object)))
    point, comma = readings
    if np.array_equal(np.isnan(point), np.isnan(comma)):
        column.refuse(np.isnan(point) & (column.text != ""), "is not a number")
        column.refuse(~np.isnan(point) & (point != comma), _AMBIGUOUS)
    return min(readings, key=lambda reading: np.isnan(reading).sum())


def _counted_seconds(column: Column) -> np.ndarray:
    values = numbers(column)
    distinct = np.unique(values)
    low, high = _SPREADSHEET_DAYS
    in_range = len(distinct) > 1 and low < distinct[0] < distinct[-1] < min(high, distinct[0] + 32)
    if in_range and np.diff(distinct).min() < 0.05:
        cause = "looks like a spreadsheet's day number; format the column as a date and time"
        column.refuse(np.ones(len(column.text), bool), cause)
    for least, per_second in ((1e18, 1e9), (1e15, 1e6), (1e12, 1e3)):  # Unix time in ns, us or ms
        if len(distinct) and least <= distinct[0] <= distinct[-1] < 4 * least:
            return values / per_second
    return values


def _layouts(sample: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(sample, dayfirst=first) for first in (False, True)}
    layouts = sorted(guess for guess in guesses if guess and not re.match(r"%Y.?%d", guess))
    if any(layout.startswith("%d.") for layout in layouts):  # nobody writes month.day
        layouts = [layout for layout in layouts if layout.startswith("%d.")]
    return ["ISO8601", *layouts]


def _dates(text: np.ndarray, layout: str) -> np.ndarray:
    dates = pd.to_datetime(text, format=layout, errors="coerce", utc=True)
    return np.asarray((dates - _EPOCH).total_seconds(), float)
