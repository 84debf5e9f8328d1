"""Files that hold whole matrices: square or flattened text, JSON and NumPy. Also coflows."""

from __future__ import annotations

import io
import json
import math
import re
import zipfile
from typing import IO

import numpy as np

from hybrid_dcn.traffic.cells import amounts
from hybrid_dcn.traffic.columns import heading_of
from hybrid_dcn.traffic.racks import UNKNOWN, RackFinder
from hybrid_dcn.traffic.series import MAX_CELLS, Records
from hybrid_dcn.traffic.table import Source, Table, split
from hybrid_dcn.traffic.units import BYTES, Unit, unit_of

MAX_JSON_BYTES = 32 << 20
MAX_COFLOW_PAIRS = 20_000_000
_JSON_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*[\[\d]")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,eE+-]*")


def read_array(source: Source, racks: int) -> np.ndarray | None:
    """None if the file is neither NumPy's nor JSON."""
    try:
        if source.data.startswith(b"\x93NUMPY"):
            array = _npy(io.BytesIO(source.data))
        elif source.data.startswith(b"PK\x03\x04"):
            array = _npz(zipfile.ZipFile(io.BytesIO(source.data)))
        elif _JSON_ARRAY.match(source.data):
            if len(source.data) > MAX_JSON_BYTES:
                raise ValueError(f"the limit for JSON is {MAX_JSON_BYTES >> 20} MB")
            array = np.array(json.load(source.lines()), float)
        else:
            return None
    except (ValueError, TypeError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        raise source.mistake(str(error)) from None
    if (array.shape[-2:] != (racks, racks) and array.shape[-1:] != (racks**2,)) or not array.size:
        raise source.mistake(f"an array of shape {array.shape} is not matrices for {racks} racks")
    if len(wrong := np.argwhere(~((array >= 0) & (array < 1e30)))):
        place = tuple(wrong[0].tolist())
        raise source.mistake(f"{array[place]} at {list(place)} is not a number of zero or more")
    return array.reshape(-1, racks, racks)


def _npy(file: IO[bytes]) -> np.ndarray:
    """The header is checked first, since a few bytes can ask for any amount of memory."""
    older = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if older else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    if math.prod(shape) > MAX_CELLS or dtype.kind not in "iuf":
        raise ValueError(f"expected at most {MAX_CELLS:,} numbers, not {shape} of {dtype}")
    file.seek(0)
    return np.lib.format.read_array(file).astype(float, copy=False)


def _npz(archive: zipfile.ZipFile) -> np.ndarray:
    names = archive.namelist()
    if len(names) != 1 or not names[0].endswith(".npy"):
        raise ValueError("an archive must hold one NumPy array; save a spreadsheet as CSV")
    return _npy(archive.open(names[0]))


def read_labelled_matrix(source: Source, finder: RackFinder) -> Records | None:
    """Senders down the side and receivers along the top, in any order. An empty cell is zero."""
    for line, separator, names in source.headers():
        named = sum(finder.named(name) != UNKNOWN for name in names)
        by_name = named > 1 and named > sum(map(bool, map(_NUMBER.fullmatch, names)))
        has_corner = finder.find(names[0]) == UNKNOWN and not _is_amount(names[0])
        after_corner = has_corner and all(finder.find(name) >= 0 for name in names[1:])
        if by_name or (after_corner and _labels_follow(source, line, separator, finder)):
            if separator == " " and finder.named(names[0]) != UNKNOWN:
                names = ["", *names]
            return _labelled(source.table(line + 1, separator, names), finder, line)
    return None


def _labels_follow(source: Source, line: int, separator: str, finder: RackFinder) -> bool:
    """Tells a header such as `src,r1` or `,0,1,2` from a title that ends in a rack's number."""
    header, *rows = (split(text, separator) for text in source.head[line - 1 :] if text.strip())
    return bool(rows) and len(rows[0]) == len(header) and finder.find(rows[0][0]) >= 0


def _labelled(table: Table, finder: RackFinder, line: int) -> Records:
    """A pivot table lists only the racks that send or receive, so it need not be square."""
    table, mistake = table.without_empty_rows(), table.source.mistake
    if table.cells.empty:
        raise mistake("there are no rows of traffic")
    found = np.array([finder.find(name) for name in table.names])
    places, labels = np.flatnonzero(found >= 0).tolist(), None
    for place in np.flatnonzero(found < 0).tolist():
        column = table.column(place)
        if not labels and any(column.text) and (place == 0 or finder.named(column.text[0]) >= 0):
            labels = column
        elif any(map(_NUMBER.fullmatch, column.text)):
            raise mistake(f"{column.name!r} heads a column of numbers, and is not a rack", line)
    across = found[places]
    down = finder.racks(labels) if labels else across
    if len(down) != len(table.cells):
        raise mistake("a matrix with no labels down the side needs a row for each column", line)
    for racks, part in ((down[down >= 0], "rows"), (across, "columns")):
        if len(set(racks)) < len(racks):
            raise mistake(f"a rack has two {part}; for a series, use time,src,dst,bytes", line)
    size = amounts(table.block(places), blank=0).ravel()
    src, dst = down.repeat(len(across)), np.tile(across, len(down))
    if labels and heading_of(labels.name).role == "dst":
        table.source.note(f"{labels.name!r} heads the side, so the senders are along the top")
        src, dst = dst, src
    try:
        unit = unit_of(labels.name) if labels else None
    except ValueError as error:
        raise mistake(f"the corner cell {error}", line) from None
    return Records(src, dst, size, unit or BYTES)


def read_bare_matrices(source: Source, racks: int) -> np.ndarray | None:
    """Numbers alone: a line for each rack, or a whole matrix a line. None if no line is numbers."""
    other = None
    for line, separator, cells in source.headers():
        cells = cells if cells[-1] else cells[:-1]
        if len(cells) < 2 or sum(not _is_amount(cell) for cell in cells) * 2 >= len(cells):
            continue
        if other and other[0] < line:
            break
        if len(cells) not in (racks, racks**2):
            other = line, cells
            continue
        table = source.table(line, separator, [""] * len(cells)).without_empty_rows()
        size = amounts(table.block(range(len(cells))))
        counts_up = size[0, 0] in (0, 1) and (np.diff(size[0]) == 1).all()
        if counts_up and len(size) > 1 and size[1:].size % racks**2 == 0:
            source.note(f"line {line} counts up from {size[0, 0]:g}, and is taken as a header")
            size = size[1:]
        if size.size % racks**2:
            raise source.mistake(f"{len(size)} rows do not make whole matrices of {racks} racks")
        return size.reshape(-1, racks, racks)
    if other and all(map(_is_amount, other[1])):
        cause = f"{len(other[1])} numbers are neither a row nor a matrix for {racks} racks"
        raise source.mistake(f"{cause}; for a table, give --columns like src,dst,bytes", other[0])
    return None


def _is_amount(cell: str) -> bool:
    """Or what stands for a missing one, so that such a row is refused and not taken for a title."""
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in ("nan", "inf", "na", "n/a", "null", "-")


def read_coflows(source: Source, racks: int) -> Records | None:
    """The coflow benchmark. Each reducer's megabytes come evenly from the coflow's mappers."""
    head = [line for line in source.head if line.strip()]
    if len(head) < 2 or not (re.fullmatch(r"\s*\d+\s+\d+\s*", head[0]) and ":" in head[1]):
        return None
    coflows, pairs = [], 0
    for number, line in enumerate(source.lines(), 1):
        if number > source.head.index(head[0]) + 1 and line.strip():
            try:
                coflows.append(_coflow(line.split(), racks, MAX_COFLOW_PAIRS - pairs))
            except (ValueError, IndexError) as error:
                raise source.mistake(f"not a coflow: {error}", number) from None
            pairs += len(coflows[-1][0])
    src, dst, megabytes, arrival_s = map(np.concatenate, zip(*coflows, strict=True))
    return Records(src, dst, megabytes, Unit("MB", 1e6), arrival_s, arrival_s, are_flows=True)


def _coflow(fields: list[str], racks: int, room: int) -> tuple[np.ndarray, ...]:
    """Id, arrival in ms, the count of mappers, their racks, the count of reducers, rack:MB each."""
    arrival_s, mappers = float(fields[1]) / 1e3, np.array(fields[3 : 3 + int(fields[2])], np.int64)
    count, *shares = fields[3 + len(mappers) :]
    if int(count) != len(shares) or not (len(mappers) and shares):
        raise ValueError("the counts do not match the mappers and reducers listed")
    if len(mappers) * len(shares) > room:
        raise ValueError(f"the limit is {MAX_COFLOW_PAIRS:,} pairs of a mapper and a reducer")
    reducers, megabytes = np.array([share.split(":") for share in shares], float).T
    if not all(0 <= rack < racks for rack in (*mappers, *reducers)):
        raise ValueError(f"it names a rack beyond the fabric's {racks}")
    if not all(0 <= value < 1e18 for value in (arrival_s, *megabytes)):
        raise ValueError("a size or a time is not a number of zero or more")
    dst = np.tile(reducers.astype(np.int64), len(mappers))
    size = np.tile(megabytes / len(mappers), len(mappers))
    return mappers.repeat(len(shares)), dst, size, np.full(len(dst), arrival_s)
