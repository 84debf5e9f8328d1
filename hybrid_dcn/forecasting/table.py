"""Reads series to forecast: one a column, or one sample a row, from text or from JSON."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.traffic import json_tables
from hybrid_dcn.traffic.cells import is_number, numbers
from hybrid_dcn.traffic.columns import CALENDAR, heading_of, key_of
from hybrid_dcn.traffic.periods import periods_of
from hybrid_dcn.traffic.racks import FORMULA
from hybrid_dcn.traffic.table import Column, Source, Table, split
from hybrid_dcn.traffic.times import (
    CLOCK,
    is_date_or_clock,
    is_unix_or_compact,
    seconds,
    with_date,
)

MAX_COLUMNS = 20_000
MAX_CELLS = 20_000_000
LARGEST = 1e30

_MISSING = {"nan", "na", "n/a", "#n/a", "null", "none"}
_TIME_NAME = re.compile(r"(time ?(stamp)?|date ?(time)?)(_m?s|\s*[\[(].*)?", re.IGNORECASE)
_SERIES_NAME = re.compile(r"(series|vm|host|instance|name|metric|server|machine|node)?(id|name)?")
_LONG = ("time", "series", "value")
_EXPORT = ("time", "metric", "vm", "peer", "value")  # the header of `xweaver telemetry export`


@dataclass(frozen=True, eq=False)
class SeriesTable:
    header: tuple[str, ...]
    values: NDArray[np.float64]  # [row, series], with NaN for a missing sample
    times: dict[int, NDArray] = field(default_factory=dict)  # as written, by place in the header
    step_s: float | None = None
    notes: tuple[str, ...] = ()  # what was assumed

    @property
    def names(self) -> list[str]:
        return [name for at, name in enumerate(self.header) if at not in self.times]

    def summary(self) -> str:
        """One line on what was understood."""
        rows, series = self.values.shape
        text = f"read {series:,} series of {rows:,} rows"
        text += f", {self.step_s:g} s apart" if self.step_s else ""
        for at, cells in self.times.items():
            text += f"; {self.header[at] or 'the index'} from {cells[0]} to {cells[-1]}"
        return f"{text}; {np.isnan(self.values).sum():,} samples are missing"


def read_series_table(path: Path) -> SeriesTable:
    source = Source.read(path)
    if json_tables.is_prometheus(source):
        table = _with_series_names(json_tables.read_prometheus(source))
    elif json_tables.is_json_objects(source):
        table = json_tables.read_records(source)
    else:
        table = _delimited(source)
    return replace(_series(table), notes=tuple(source.notes))


def _with_series_names(table: Table) -> Table:
    """Prometheus's labels as one column, in the way that it prints a series."""
    *labels, time, value = (table.column(at) for at in range(len(table.names)))
    metric, pairs = (np.full(len(time.codes), "", object) for _ in range(2))
    for label in labels:
        if label.name == json_tables.METRIC_NAME:
            metric = label.cells
        else:
            written = [f'{label.name}="{text}", ' if text else "" for text in label.text]
            pairs += np.array(written, object)[label.codes]
    names = [f"{name}{{{text[:-2]}}}" for name, text in zip(metric, pairs, strict=True)]
    rows = np.column_stack([time.cells, np.array(names, object), value.cells])
    return table.source.table_of(_LONG, rows)


def _delimited(source: Source) -> Table:
    line, separator, header = _find_header(source)
    lines = np.array([False, *(bool(text.strip()) for text in source.lines())])  # which have text
    _check_size(source, lines.sum(), len(header))
    table = source.table(line + 1, separator, header)
    if len(header) > 1:
        table = table.rows(lines[table.cells.index])
    else:  # a lone series' missing sample is a blank line
        table = table.rows(table.cells.index <= np.flatnonzero(lines)[-1])
    if table.cells.empty:
        raise source.mistake("there are no rows under the header", line)
    _check_header(table, line)
    return table


def _check_size(source: Source, rows: float, columns: int) -> None:
    if columns > MAX_COLUMNS or columns * rows > MAX_CELLS:
        raise source.mistake(f"the limit is {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells")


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
    return max(headers, key=lambda h: (len(h[2]), h[1] != ","), default=lone)


def _is_numbers(line: str) -> bool:
    """A line that starts with a time is a row, and one that names its time column is a header."""
    cells = [cell for cell in re.split(r"\s*[,;|\t]\s*", line.replace('"', "").strip()) if cell]
    if any(map(_TIME_NAME.fullmatch, cells)):
        return False
    if any(map(is_date_or_clock, cells)) and any(map(_is_sample, cells)):
        return True
    return 2 * sum(map(_is_sample, cells)) > len(cells) or (
        len(cells) == 1 and 2 * sum(map(_is_sample, cells[0].split())) > len(cells[0].split())
    )


def _is_sample(cell: str) -> bool:
    return is_number(cell.rstrip("% "))


def _without_trailing_blanks(names: list[str]) -> tuple[str, ...]:
    return tuple(names[: max((at + 1 for at, name in enumerate(names) if name), default=0)])


def _check_header(table: Table, line: int) -> None:
    """A header of numbers could be the first row. It passes only if it clearly numbers series."""
    names = [name for name in table.names if name and name.lower() not in _MISSING]
    has_time = any(map(is_date_or_clock, names)) and any(map(_is_sample, names))
    if not has_time and not all(map(_is_sample, names)):
        return
    if len(names) > 1 and all(map(str.isdecimal, names)):
        steps = np.diff([float(name) for name in names])
        counts_up = names[0] in ("0", "1") and (steps == 1).all()
        rows = table.cells.iloc[:20, : len(table.names)].to_numpy().ravel()
        fractions = np.mean([bool(re.search(r"[.,]\d", cell)) for cell in rows]) > 0.9
        if counts_up or (fractions and len(set(names)) == len(names)):
            table.source.note(f"the whole numbers on line {line} are taken as the series' names")
            return
    cause = "expected a header that names each series, but found numbers; add a line of names"
    raise table.source.mistake(cause, line)


def _series(table: Table) -> SeriesTable:
    places = _time_columns(table)
    others = [at for at in range(len(table.names)) if at not in places]
    if not others:
        raise table.source.mistake("every column holds times, so there is no series to forecast")
    if not places:
        return SeriesTable(table.names, _values(table, others))
    table = table.without_empty_rows()
    columns = [table.column(at) for at in places]
    time = _stamps(columns)
    if time and (keys := _key_columns(table, others, time)):
        return _pivoted(table, time, keys, [at for at in others if at not in keys])
    times = {at: column.cells for at, column in zip(places, columns, strict=True)}
    return SeriesTable(table.names, _values(table, others), times, _step_s(time) if time else None)


def _time_columns(table: Table) -> list[int]:
    """Those named as times or holding dates, and those that count steps or hold Unix times."""
    if len(table.names) == 1:
        return [0] if _TIME_NAME.fullmatch(table.names[0]) else []
    places, first_row = [], table.first_row()
    has_calendar = len({heading_of(name).role for name in table.names} & set(CALENDAR)) > 1
    for at, (name, cell) in enumerate(zip(table.names, first_row, strict=True)):
        role = heading_of(name).role
        counts = role in ("time", "end", "step", *CALENDAR) or key_of(name) in ("index", "row")
        if (
            _TIME_NAME.fullmatch(name)
            or is_date_or_clock(cell)
            or (role in CALENDAR and has_calendar)
        ):
            places.append(at)
        elif counts or (at == 0 and (not name or is_unix_or_compact(cell))):
            steps = pd.to_numeric(table.cells[at], errors="coerce").dropna().diff().iloc[1:]
            stamped = counts and is_unix_or_compact(cell)
            even = len(steps) and steps.min() >= 0 and steps[steps > 0].nunique() == 1
            if stamped or even or (counts and len(steps) and steps.min() > 0):
                places.append(at)
    return places


def _stamps(columns: list[Column]) -> Column | None:
    """The column that orders the rows. Separate days and hours are only copied."""
    whole = [c for c in columns if heading_of(c.name).role not in CALENDAR[1:]]
    clock = next((c for c in whole if CLOCK.fullmatch(c.text[0])), None)
    date = next((c for c in whole if is_date_or_clock(c.text[0]) and ":" not in c.text[0]), None)
    if date and clock:
        return with_date(date, clock)
    if date and len(whole) < len(columns):
        return None
    dated = (c for c in whole if is_date_or_clock(c.text[0]) or is_unix_or_compact(c.text[0]))
    return next(dated, whole[0] if whole else None)


def _seconds(time: Column, series: NDArray | None = None) -> NDArray:
    """Some traces head Unix seconds with `[ms]`, so Unix times are judged by their size alone."""
    unit_s = 1.0 if is_unix_or_compact(time.text[0]) else heading_of(time.name).unit_s
    return seconds(time, unit_s, series)


def _step_s(time: Column) -> float | None:
    steps_s, source = np.diff(_seconds(time)), time.table.source
    lines = time.table.cells.index[1:]
    if 2 * np.count_nonzero(steps_s == 0) >= len(steps_s) > 0 or (
        (steps_s < 0).any() and 2 * len(time.text) <= len(time.codes)
    ):
        raise source.mistake(
            "times repeat, and no column says which series a row belongs to; give each series a "
            "column, as `xweaver telemetry export --wide` does",
            lines[np.argmax(steps_s <= 0)],
        )
    if (steps_s < 0).any():
        cause = "time goes backward; sort the rows from oldest to newest"
        raise source.mistake(cause, lines[np.argmax(steps_s < 0)])
    if not len(steps_s):
        return None
    step_s = float(np.median(steps_s))
    if uneven := np.count_nonzero(np.abs(steps_s - step_s) > step_s / 2):
        source.note(f"{uneven:,} gaps between rows are not {step_s:g} s; each row is one step")
    counts_rows = heading_of(time.name).role != "time" and step_s == 1 and is_number(time.text[0])
    return None if counts_rows else step_s


def _key_columns(table: Table, others: list[int], time: Column) -> list[int]:
    """In a table with one sample a row, the columns that say which series it belongs to."""
    if table.names in (_EXPORT, _LONG):
        return others[:-1]
    first_row = table.first_row()
    if len(time.text) > 0.9 * len(time.codes):  # times that do not repeat, or jittered ones
        named = [
            at
            for at in others
            if table.names[at] and _SERIES_NAME.fullmatch(key_of(table.names[at]))
        ]
        keys = [at for at in named if not _is_sample(first_row[at]) and first_row[at]]
        keys = [at for at in keys if 1 < len(table.column(at).text) <= len(time.codes) / 2]
        return keys if len(keys) < len(others) else []
    keys = [
        at
        for at in others
        if (table.names[at] and _SERIES_NAME.fullmatch(key_of(table.names[at])))
        or heading_of(table.names[at]).role in ("src", "dst")
        or not (_is_sample(first_row[at]) or first_row[at].lower() in ("", *_MISSING))
    ]
    return keys if len(keys) < len(others) else []


def _pivoted(table: Table, time: Column, keys: list[int], places: list[int]) -> SeriesTable:
    """One column for each series. A step that no row has is kept, with its samples missing."""
    labels = [table.column(at).cells for at in keys]
    series, found = pd.MultiIndex.from_arrays(labels).factorize()
    if table.names == _EXPORT:
        unquoted = ([p[1:] if p[:1] == "'" and FORMULA.match(p) else p for p in k] for k in found)
        names = [str(SeriesKey(*key)) for key in unquoted]
    else:
        names = [" ".join(filter(None, key)) for key in found]
    if len({key_of(normalize("NFKC", name)) for name in names}) < len(names):
        table.source.note(
            "some series' names differ only in case or punctuation, and are kept apart"
        )
    if len(places) > 1:
        names = [f"{name} {table.names[at]}" for name in names for at in places]
    start_s, step_s, notes = periods_of(_seconds(time, series), series, None)
    table.source.notes.extend(notes)
    row = np.rint((start_s - start_s.min()) / (step_s or 1))
    _check_size(table.source, row.max() + 1, len(names))
    row = row.astype(int)
    twice = pd.Series(row * len(found) + series).duplicated().to_numpy()
    time.refuse_rows(twice, "repeats a step of its series; give each series a column")
    values = np.full((row.max() + 1, len(found), len(places)), np.nan)
    values[row, series] = _values(table, places)
    stamps = np.full(len(values), "", object)
    stamps[row[::-1]] = time.cells[::-1]
    return SeriesTable((time.name, *names), values.reshape(len(values), -1), {0: stamps}, step_s)


def _values(table: Table, places: list[int]) -> NDArray[np.float64]:
    """A column of remarks, in which nothing starts like a number, has no samples."""
    columns, block = np.array(places), table.block(places)
    words = np.array([not cell or cell[0].isalpha() for cell in block.text], bool)
    remarks = words[block.codes].all(axis=0)
    if remarks.all() or not remarks.any():
        return _samples(block)
    values = np.full(block.codes.shape, np.nan)
    values[:, ~remarks] = _samples(table.block(columns[~remarks].tolist()))
    return values


def _samples(block: Column) -> NDArray[np.float64]:
    """12.5% is read as 12.5, so a column must not mix it with 0.125."""
    text = np.array(["" if cell.lower() in _MISSING else cell for cell in block.text], object)
    if (percent := np.array([cell.endswith("%") for cell in text], bool)).any():
        plain = (~percent & (text != "") & (text != "0"))[block.codes]
        mixed = plain & percent[block.codes].any(axis=0)
        block.refuse_rows(mixed, "has no % sign, and others in its column have")
        text = np.array([cell.rstrip("% \xa0") for cell in text], object)
    values = numbers(replace(block, text=text), blank=np.nan)
    block.refuse_rows(np.abs(values) > LARGEST, "is too large")
    return values
