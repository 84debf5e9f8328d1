"""Reading a demand or a series from any file that we know, and writing one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.traffic.formats import READ, find_table, refuse_other_formats
from hybrid_dcn.traffic.long_table import records_of
from hybrid_dcn.traffic.matrices import (
    read_array,
    read_bare_matrices,
    read_coflows,
    read_labelled_matrix,
)
from hybrid_dcn.traffic.racks import FORMULA, RackFinder
from hybrid_dcn.traffic.series import Reading, Records, Series, of_matrices, of_records
from hybrid_dcn.traffic.table import Source
from topologies import Fabric


def read_series(path: str | Path, fabric: Fabric, reading: Reading | None = None) -> Series:
    """The contents decide the format, and not the name. A single demand is a series of one."""
    source, reading = Source.read(Path(path)), reading or Reading()
    finder = RackFinder(fabric, reading.hosts_per_rack)
    kind, found, period_s = _contents(source, finder, reading)
    reading = replace(reading, interval_s=reading.interval_s or period_s)
    if isinstance(found, np.ndarray):
        if finder.numbers_disagree():
            source.note("rows and columns follow the fabric's order of racks, not their numbers")
        series = of_matrices(found, reading)
    else:
        try:
            series = of_records(found, finder.count, reading)
        except InputError as error:
            raise source.mistake(str(error)) from None
    assumed = (*source.notes, *series.assumed)
    return replace(series, layout=f"{kind}, {series.layout}", assumed=assumed)


def _contents(
    source: Source, finder: RackFinder, reading: Reading
) -> tuple[str, Records | np.ndarray, float | None]:
    """The format in words, what the file holds, and the period's length if the file states it."""
    refuse_other_formats(source)
    if (array := read_array(source, finder.count)) is not None:
        return "an array", array, None
    if found := find_table(source, finder, reading.columns, bool(reading.unit)):
        return found.kind, records_of(found.table, finder, reading), found.period_s
    if records := read_coflows(source, finder.count):
        return "coflows", records, None
    if records := read_labelled_matrix(source, finder):
        return "a labelled matrix", records, None
    if (array := read_bare_matrices(source, finder.count)) is not None:
        return "bare matrices", array, None
    raise source.mistake(
        "found no header with src, dst and bytes, and no matrix; a table's columns can be named "
        f"with --columns. What can be read: {READ}",
        1,
    )


def as_cells(names: Sequence[str]) -> np.ndarray:
    """A name that a spreadsheet would run as a formula is written after an apostrophe."""
    return np.array([f"'{name}" if FORMULA.match(name) else name for name in names], object)


def write_series(file: TextIO, names: Sequence[str], matrices: np.ndarray, period_s: float) -> None:
    """CSV in whole bytes."""
    size = np.rint(matrices).astype(np.int64)
    listed = size > 0
    listed[:, 0, 1] |= ~listed.any(axis=(1, 2))  # an idle step keeps its place
    step, src, dst = np.nonzero(listed)
    labels = as_cells(names)
    rows = {"src": labels[src], "dst": labels[dst], "bytes": size[listed]}
    times = {"time": np.round(step * period_s, 6)} if len(matrices) > 1 else {}
    pd.DataFrame(times | rows).to_csv(file, index=False, float_format="%.15g", lineterminator="\n")
