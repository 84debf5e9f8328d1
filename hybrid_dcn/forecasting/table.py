"""A table with a header, one series a column and one time step a row."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hybrid_dcn.traffic.cells import numbers, seconds
from hybrid_dcn.traffic.table import Column, Source, Table, split

MAX_COLUMNS = 20_000
MAX_CELLS = 20_000_000
LARGEST = 1e30

_MISSING = {"nan", "na", "n/a", "#n/a", "null", "none"}
_TIME_NAME = re.compile(r"(time ?(stamp)?|date ?(time)?)(_m?s|\s*[\[(].*)?", re.IGNORECASE)
_DATE_OR_CLOCK = re.compile(r"\d+[-/.]\d+[-/.]\d+([ T].*)?|\d+:\d\d.*")


@dataclass(frozen=True, eq=False)
class SeriesTable:
    header: tuple[str, ...]
    values: NDArray[np.float64]  # [row, series], with NaN for a missing sample
    time_column: int | None = None
    times: NDArray | None = None  # as they were written
    step_s: float | None = None

    @property
    def names(self) -> list[str]:
        return [name for at, name in enumerate(self.header) if at != self.time_column]


def read_series_table(path: Path) -> SeriesTable:
    source = Source.read(path)
    line, separator, header = _find_header(source)
    lines = np.array([False, *(bool(text.strip()) for text in source.lines())])  # which have text
    if len(header) > MAX_COLUMNS or len(header) * lines.sum() > MAX_CELLS:
        raise source.mistake(f"the limit is {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells")
    table = source.table(line + 1, separator, header)
    if len(header) > 1:
        table = table.rows(lines[table.cells.index])
    else:  # a lone series' missing sample is a blank line
        table = table.rows(table.cells.index <= np.flatnonzero(lines)[-1])
    if table.cells.empty:
        raise source.mistake("there are no rows under the header", line)
    time_column = _time_column(table)
    if time_column is None:
        return SeriesTable(header, _values(table, None))
    table = table.without_empty_rows()
    values, times = _values(table, time_column), table.column(time_column)
    steps_s = np.diff(seconds(times))
    if (steps_s < 0).any():
        late = table.cells.index[1 + np.argmax(steps_s < 0)]
        raise source.mistake("time goes backward; sort the rows from oldest to newest", late)
    step_s = float(np.median(steps_s)) if len(steps_s) else None
    return SeriesTable(header, values, time_column, times.text[times.codes], step_s)


def _find_header(source: Source) -> tuple[int, str, tuple[str, ...]]:
    """Above the first row of numbers, the widest line with no gaps. Titles are narrower."""
    lines = [(n, text) for n, text in enumerate(source.head, 1) if text.strip(',;|\t "')]
    if not lines:
        raise source.mistake("there is no header")
    first, row = next((found for found in lines[1:] if _is_numbers(found[1])), lines[:2][-1])
    above = [found for found in lines if found[0] < first] or lines
    headers = [
        (number, separator, _without_trailing_blanks(names))
        for number, separator, names in source.headers()
        if number <= above[-1][0] and separator in row
        if separator != " " or not re.search(r"[,;|\t]", row)
    ]
    lone = above[-1][0], ",", _without_trailing_blanks(split(above[-1][1], ","))
    headers = [found for found in headers if len(found[2]) > 1]
    # A comma may also be a decimal mark, or belong to a title.
    line, separator, names = max(headers, key=lambda h: (len(h[2]), h[1] != ","), default=lone)
    if all(re.fullmatch(r"[-+]?\d*[.,]?\d*", name) for name in names) and re.search(
        r"[.,]", "".join(names)
    ):
        raise source.mistake("expected a header that names each series, but found numbers", line)
    return line, separator, names


def _is_numbers(line: str) -> bool:
    cells = [cell for cell in re.split(r"\s*[,;|\t]\s*", line.replace('"', "").strip()) if cell]
    return 2 * sum(bool(re.match(r"[-+.]?\d", cell)) for cell in cells) > len(cells)


def _without_trailing_blanks(names: list[str]) -> tuple[str, ...]:
    return tuple(names[: max((at + 1 for at, name in enumerate(names) if name), default=0)])


def _time_column(table: Table) -> int | None:
    if len(table.names) == 1:
        return None
    if _DATE_OR_CLOCK.fullmatch(table.cells[0].iloc[0].strip()):
        return 0
    return next((at for at, name in enumerate(table.names) if _TIME_NAME.fullmatch(name)), None)


def _values(table: Table, time_column: int | None) -> NDArray[np.float64]:
    """A column of remarks, in which nothing starts like a number, has no samples."""
    columns = np.array([at for at in range(len(table.names)) if at != time_column])
    block = table.block(columns.tolist())
    words = np.array([not cell or cell[0].isalpha() for cell in block.text], bool)
    remarks = words[block.codes].all(axis=0)
    if remarks.all() or not remarks.any():
        return _samples(block)
    values = np.full(block.codes.shape, np.nan)
    values[:, ~remarks] = _samples(table.block(columns[~remarks].tolist()))
    return values


def _samples(block: Column) -> NDArray[np.float64]:
    text = np.array(["" if cell.lower() in _MISSING else cell for cell in block.text], object)
    values = numbers(replace(block, text=text), blank=np.nan)
    too_large = np.bincount(block.codes[np.abs(values) > LARGEST], minlength=len(text)) > 0
    block.refuse(too_large, "is too large")
    return values
