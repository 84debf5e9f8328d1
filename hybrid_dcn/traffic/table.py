"""Delimited text, plain or gzipped, as cells that remember their line."""

from __future__ import annotations

import csv
import gzip
import io
import re
import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from hybrid_dcn.base.errors import InputError

MAX_BYTES = 512 << 20
MAX_LINES = 8_000_000
HEAD_LINES = 50  # a header must be among these
SEPARATORS = (",", ";", "\t", "|", " ")


@dataclass(frozen=True, eq=False)
class Source:
    """A file's bytes, and the assumptions that its readers have had to make."""

    path: Path
    data: bytes
    row_word: str = "line"  # what a message calls the place of a mistake
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Source:
        too_large = InputError(f"{path}: the limit is {MAX_BYTES >> 20} MB, unpacked; split it up")
        try:
            if path.stat().st_size > MAX_BYTES:
                raise too_large
            with path.open("rb") as file:
                data = file.read(path.stat().st_size + 1 if path.is_file() else MAX_BYTES + 1)
            if data.startswith(b"\x1f\x8b"):
                if gzip.GzipFile(fileobj=io.BytesIO(data)).seek(MAX_BYTES + 1) > MAX_BYTES:
                    raise too_large
                data = gzip.decompress(data)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
        if len(data) > MAX_BYTES:
            raise too_large
        return cls(path, data)

    def lines(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.data), "utf-8-sig", errors="replace")

    @cached_property
    def head(self) -> list[str]:
        """The first lines, having made sure that this is text of a size that can be read."""
        if b"\0" in self.data[:4096]:
            raise self.mistake("this is not UTF-8 text; save it as CSV in UTF-8")
        if max(self.data.count(b"\n"), self.data.count(b"\r")) > MAX_LINES:
            raise self.mistake(f"the limit is {MAX_LINES:,} lines; split it up")
        head = [line.rstrip("\n") for line in islice(self.lines(), HEAD_LINES)]
        if not any(line.strip() for line in head):
            raise self.mistake("the file is empty")
        return head

    def headers(self) -> Iterator[tuple[int, str, list[str]]]:
        """Each early line, by number, split at each separator that it has."""
        for number, line in enumerate(self.head, 1):
            for separator in SEPARATORS:
                if separator in line.strip():
                    yield number, separator, split(line, separator)

    def table(
        self, first_line: int, separator: str, names: Sequence[str], only: Sequence[int] = ()
    ) -> Table:
        """The rows from `first_line` on. With `only`, the other columns are left unread."""
        text = self.lines()
        for _ in range(first_line - 1):
            text.readline()
        # The header is ours, with a spare column, so that no row's width can shift the others.
        header = separator.join(map(str, range(len(names) + 1)))
        try:
            warnings.filterwarnings("ignore", "Length of header", pd.errors.ParserWarning)
            cells = pd.read_csv(
                _Prefixed(header + "\n", text),
                sep=r"\s+" if separator == " " else separator,
                usecols=[*only, len(names)] if only else None,
                dtype=object,
                index_col=False,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError as error:
            found = re.search(r"(line|row) (\d+)", str(error))
            line = int(found[2]) + first_line - 1 - (found[1] == "line") if found else None
            cause = "a quote is never closed" if "EOF" in str(error) else "there are too many cells"
            raise self.mistake(cause, line) from None
        cells.index += first_line
        cells.columns = cells.columns.astype(int)
        table = Table(self, separator, tuple(names), cells)
        spare = table.column(len(names))
        spare.refuse(spare.text != "", "is beyond the last column; is there a stray separator?")
        return table

    def table_of(
        self,
        names: Sequence[str],
        rows: Sequence[Sequence[str]] | np.ndarray,
        lines: Sequence[int] = (),
    ) -> Table:
        """From rows that another parser has found. Without `lines`, they count as records."""
        cells = pd.DataFrame(rows, lines or range(1, len(rows) + 1), range(len(names)), object)
        return Table(self if lines else replace(self, row_word="record"), "", tuple(names), cells)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def mistake(self, cause: str, line: int | None = None) -> InputError:
        place = f", {self.row_word} {line}" if line else ""
        return InputError(f"{self.path}{place}: {cause}")


class _Prefixed(io.TextIOBase):
    """A stream with some text put before it."""

    def __init__(self, first: str, rest: io.TextIOBase) -> None:
        self._first, self._rest = first, rest

    def read(self, size: int | None = -1) -> str:
        first, self._first = self._first, ""
        return first + self._rest.read(size or -1)


@dataclass(frozen=True, eq=False)
class Column:
    """Row `n` holds `text[codes[n]]`. Most columns repeat a few values, which are parsed once."""

    table: Table
    name: str
    text: np.ndarray
    codes: np.ndarray

    def refuse(self, wrong: np.ndarray, cause: str) -> None:
        """Raises for the first row whose text is marked in `wrong`."""
        if wrong.any():
            self.refuse_rows(np.asarray(wrong)[self.codes], cause)

    def refuse_rows(self, wrong: np.ndarray, cause: str) -> None:
        """As `refuse`, where `wrong` has the shape of `codes`."""
        if wrong.any():
            first = np.argwhere(wrong)[0]
            row, text = first[0], self.text[self.codes[tuple(first)]]
            cell = repr(text[:60]) if text else "an empty cell"
            place = f"{cell} under {self.name[:60]!r}" if self.name else cell
            raise self.table.source.mistake(f"{place} {cause}", self.table.cells.index[row])

    def among(self, texts: Collection[str]) -> np.ndarray:
        """Which rows hold one of these."""
        return pd.Series(self.text, dtype=object).isin(texts).to_numpy()[self.codes]

    def blanked(self, mark: str) -> Column:
        """With an empty cell wherever this mark stands."""
        return replace(self, text=np.where(self.text == mark, "", self.text))

    def with_cells(self, cells: np.ndarray) -> Column:
        """The same column with other text in each row."""
        codes, text = pd.factorize(cells)
        return replace(self, text=text, codes=codes)

    @property
    def cells(self) -> np.ndarray:
        return self.text[self.codes]


@dataclass(frozen=True, eq=False)
class Table:
    source: Source
    separator: str
    names: tuple[str, ...]
    cells: pd.DataFrame  # of text; rows by line number, columns by position

    def column(self, position: int, repeats: bool = True) -> Column:
        """With `repeats`, equal cells share one text. Finding them is wasted on most amounts."""
        name = self.names[position] if position < len(self.names) else ""
        return self._column(name, self.cells[position].to_numpy(), repeats)

    def block(self, positions: Sequence[int]) -> Column:
        """Several columns of amounts as one, whose `codes` are [rows, columns]."""
        return self._column("", self.cells[list(positions)].to_numpy(), repeats=False)

    def first_row(self) -> list[str]:
        row = self.cells.iloc[0] if len(self.cells) else {}
        return [row.get(place, "").strip() for place in range(len(self.names))]

    def without_empty_rows(self) -> Table:
        empty = self
        for position in self.cells.columns:
            column = empty.column(position, repeats=False)
            empty = empty.rows((column.text == "")[column.codes])
            if empty.cells.empty:
                return self
        return self.rows(~self.cells.index.isin(empty.cells.index))

    def rows(self, keep: np.ndarray) -> Table:
        return Table(self.source, self.separator, self.names, self.cells[keep])

    def _column(self, name: str, cells: np.ndarray, repeats: bool) -> Column:
        codes, text = (
            pd.factorize(cells.ravel()) if repeats else (np.arange(cells.size), cells.ravel())
        )
        stripped = np.fromiter(map(str.strip, text), object, len(text))
        return Column(self, name, stripped, codes.reshape(cells.shape))


def split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    if '"' in line and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]
