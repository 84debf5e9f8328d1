"""Reading a demand or a series from any file that we know, and writing one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.traffic.long_table import read_long_table
from hybrid_dcn.traffic.matrices import (
    read_array,
    read_bare_matrices,
    read_coflows,
    read_labelled_matrix,
)
from hybrid_dcn.traffic.racks import RackFinder
from hybrid_dcn.traffic.series import Reading, Records, Series, of_matrices, of_records
from hybrid_dcn.traffic.table import Source
from topologies import Fabric


def read_series(path: str | Path, fabric: Fabric, reading: Reading | None = None) -> Series:
    """The contents decide the format, and not the name. A single demand is a series of one."""
    source, reading = Source.read(Path(path)), reading or Reading()
    finder = RackFinder(fabric, reading.hosts_per_rack)
    found = _contents(source, finder, reading)
    if isinstance(found, np.ndarray):
        return of_matrices(found, reading)
    try:
        return of_records(found, finder.count, reading)
    except InputError as error:
        raise source.mistake(str(error)) from None


def _contents(source: Source, finder: RackFinder, reading: Reading) -> Records | np.ndarray:
    if (array := read_array(source, finder.count)) is not None:
        return array
    records = (
        read_long_table(source, finder, reading.columns)
        or read_coflows(source, finder.count)
        or read_labelled_matrix(source, finder)
    )
    if records:
        return records
    if (array := read_bare_matrices(source, finder.count)) is not None:
        return array
    if any("Src IP Addr" in line for line in source.head):
        raise source.mistake("nfdump's default listing rounds its bytes; export with `-o csv`")
    raise source.mistake("found no header with src, dst and bytes, and no matrix; see --columns", 1)


def write_series(file: TextIO, names: Sequence[str], matrices: np.ndarray, period_s: float) -> None:
    """CSV in whole bytes. Racks go by number if a name would be a formula in a spreadsheet."""
    size = np.rint(matrices).astype(np.int64)
    listed = size > 0
    listed[:, 0, 1] |= ~listed.any(axis=(1, 2))  # an idle step keeps its place
    step, src, dst = np.nonzero(listed)
    safe = not any(name.startswith(("=", "+", "-", "@")) for name in names)
    labels = np.array(names) if safe else np.arange(len(names))
    rows = {"src": labels[src], "dst": labels[dst], "bytes": size[listed]}
    times = {"time": np.round(step * period_s, 6)} if len(matrices) > 1 else {}
    pd.DataFrame(times | rows).to_csv(file, index=False, float_format="%.15g", lineterminator="\n")
