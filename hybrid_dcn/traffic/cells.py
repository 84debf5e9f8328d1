"""Numbers as people write them. What could mean two things is refused."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from hybrid_dcn.traffic.table import Column

_POINT_DECIMALS = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([,'\s]\d{3})+)(\.\d+)?([eE][-+]?\d+)?")
_COMMA_DECIMALS = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([.'\s]\d{3})+)(,\d+)?([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_AMBIGUOUS = "could have thousands or decimals; write numbers without thousands separators"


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
        column.refuse_rows(wrong, cause)
    return values


def is_number(text: str) -> bool:
    return bool(text) and any(style.fullmatch(text) for style in (_POINT_DECIMALS, _COMMA_DECIMALS))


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
