"""The stored samples as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

import numpy as np

from hybrid_dcn.telemetry.snapshot import Selection
from hybrid_dcn.telemetry.store import SampleStore, as_row

HEADER = "time,metric,vm,peer,value\n"
PAGE_ROWS = 20_000


def long_page(store: SampleStore, selection: Selection, after_s: float) -> tuple[str, float] | None:
    """One sample a row for the next few periods, and where to go on from. None at the end."""
    names = {
        number: [_as_text(part) for part in key]
        for number, key in store.series().items()
        if selection.matches(key)
    }
    rows: list[list[str]] = []
    work = 0
    for period in store.periods(after_s):
        time, after_s = _time(period.start_s), period.start_s
        wanted = np.isin(period.ids, list(names))
        samples = zip(period.ids[wanted].tolist(), period.samples[wanted].tolist(), strict=True)
        rows += [[time, *names[number], f"{value:.7g}"] for number, value in samples]
        work += 10 + wanted.sum() + len(wanted) // 50
        if work >= PAGE_ROWS:
            break
    return (_csv(rows), after_s) if work else None


def long_csv(next_page: Callable[[float], tuple[str, float] | None]) -> Iterator[str]:
    """The header, and then each page that `next_page` returns."""
    yield HEADER
    after_s = -np.inf
    while page := next_page(after_s):
        text, after_s = page
        yield text


def wide_csv(store: SampleStore, selection: Selection) -> Iterator[str]:
    """One series a column and one period a row, as `xweaver forecast` reads it."""
    keys = {number: key for number, key in sorted(store.series().items()) if selection.matches(key)}
    ids, due_s = np.array(list(keys), np.uint32), np.inf
    yield _csv([["time", *map(str, keys.values())]])
    for period in store.periods():
        missed = np.arange(min(due_s, period.start_s), period.start_s - 1e-3, period.period_s)
        yield _csv([_time(start_s), *[""] * len(ids)] for start_s in missed)
        cells = ["" if np.isnan(value) else f"{value:.7g}" for value in as_row(period, ids)]
        yield _csv([[_time(period.start_s), *cells]])
        due_s = period.start_s + period.period_s


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _as_text(name: str) -> str:
    """Escapes a VM's name, so that a spreadsheet cannot run it as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _csv(rows: Iterable[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()
