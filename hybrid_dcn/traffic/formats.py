"""Finds the table of pairs or flows in a file, whichever program wrote it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from hybrid_dcn.traffic import json_tables
from hybrid_dcn.traffic.columns import heading_of, key_of, roles_of, time_candidates
from hybrid_dcn.traffic.racks import UNKNOWN, RackFinder
from hybrid_dcn.traffic.table import Source, Table, split
from topologies.sndlib import is_sndlib, read_sndlib

READ = (
    "tables of src, dst and bytes, matrices, JSON records, JSON Lines, NumPy arrays, Prometheus "
    "answers, SNDlib, coflows, htsim, and the exports of nfdump, sflowtool, goflow2, pmacct, Zeek, "
    "Wireshark and VPC flow logs"
)
_NOT_READ = {  # by how a file starts
    rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\x4d\x3c\xb2\xa1|\n\r\r\n": (
        "a packet capture; export its conversations from Wireshark as CSV"
    ),
    rb"\x0c\xa5[\x01\x02]\x00": "an nfcapd file; export it with `nfdump -r FILE -o json`",
    rb"PAR1\x15": "a Parquet file; export it as CSV",
    rb"SQLite format": "an SQLite database; export a table as CSV",
    rb"\x89HDF": "an HDF5 file; save the array with NumPy",
    rb"MATLAB \d\.\d MAT": "a MATLAB file; save the array as CSV",
    rb"\x80[\x02-\x05]": "a Python pickle; save the array with NumPy",
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.*(xl/|Content_Types|opendocument)": "a workbook; save it as CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "packed with bzip2, xz or zstd; unpack it, or use gzip",
    rb".{257}ustar(\x0000|  \x00)": "a tar archive; unpack it",
    rb"\W*<.*<TrafficMatrixFile": "a TOTEM traffic matrix",
    rb"\W*<.*<graphml|\W*graph\s*\[|\W*(strict |di)?graph\b[^\n]*\{": "a graph, which is a fabric",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|!doctype|!DOCTYPE|html)": "XML or HTML",
    rb"DEMANDS \d+\s+label": "a REPETITA demand file",
    rb"# HELP .*\n# TYPE ": "one Prometheus scrape; save the answer of `query_range`",
    rb".*Src IP Addr": "nfdump's default listing, which rounds its bytes; export with `-o json`",
}
_SFLOW_LINE = ["-", "agent", *"-" * 7, "src", "dst", *"---", "sp", "dp", "-"]
_SFLOW_LINE += ["bytes", "-", "sampling_rate"]
_SFLOW_TAGS = ["unixSecondsUTC", "agent", "sourceId", "srcIP", "dstIP", "sampledPacketSize"]
_SFLOW_TAGS += ["meanSkipCount", "TCPSrcPort", "TCPDstPort"]


class Found(NamedTuple):
    kind: str  # the format, in words
    table: Table
    period_s: float | None = None  # where the file states how long its one matrix is


def refuse_other_formats(source: Source) -> None:
    for start, what in _NOT_READ.items():
        if re.match(start, source.data[:2048], re.DOTALL) and not is_sndlib(source.data):
            raise source.mistake(f"this is {what}. What can be read: {READ}")


def find_table(
    source: Source, finder: RackFinder, columns: Sequence[str], unit_given: bool
) -> Found | None:
    """None if the file has no row for each pair or flow."""
    if json_tables.is_prometheus(source):
        return _prometheus(source, columns, unit_given)
    if json_tables.is_json_objects(source):
        table = json_tables.read_records(source, None if columns or unit_given else _is_wanted)
        return Found("JSON records", _checked(_renamed(table, columns), unit_given))
    if is_sndlib(source.data):
        return _sndlib(source)
    if columns and not all("=" in name for name in columns):
        return Found("a table", _named(source, finder, columns))
    for reader in (_sflowtool_tags, _sflowtool_lines, _zeek, _htsim):
        if found := reader(source):
            return found
    return _with_header(source, columns, unit_given)


def _is_wanted(name: str, cell: str) -> bool:
    return bool(roles_of([name]) or time_candidates([name], [cell]))


def _new_names(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    """`--columns` entries like `src=talker` give a role to a column by its name."""
    given = {old.strip(): new.strip() for new, _, old in (c.partition("=") for c in columns)}
    taken = {heading_of(new).role for new in given.values()} - {""}
    return [given.get(name, "-" if heading_of(name).role in taken else name) for name in names]


def _renamed(table: Table, columns: Sequence[str]) -> Table:
    for column in columns:
        if column.partition("=")[2].strip() not in table.names:
            cause = f"--columns takes entries like src=NAME here, and {column!r} names no field"
            raise table.source.mistake(cause)
    return replace(table, names=tuple(_new_names(table.names, columns)))


def _checked(table: Table, unit_given: bool) -> Table:
    names = _with_amount(table.names, unit_given)
    if missing := [role for role in ("src", "dst", "bytes") if role not in roles_of(names)]:
        raise table.source.mistake(
            f"no field is known to hold {' or '.join(missing)}; "
            f"name it like --columns {missing[0]}=NAME"
        )
    return replace(table, names=names)


def _with_amount(names: Sequence[str], unit_given: bool) -> tuple[str, ...]:
    """A column such as `value` holds the amount once `--unit` has said what it is in."""
    roles = roles_of(names)
    place = roles.get("value") if unit_given and "bytes" not in roles else None
    return tuple("size" if at == place else name for at, name in enumerate(names))


def _read(source: Source, first_line: int, separator: str, names: Sequence[str]) -> Table:
    rows = (split(line, separator) for line in source.head[first_line - 1 :])
    first_row = next((row for row in rows if any(row)), [])
    only = sorted({*roles_of(names).values(), *time_candidates(names, first_row)})
    return source.table(first_line, separator, names, only)


def _with_header(source: Source, columns: Sequence[str], unit_given: bool) -> Found | None:
    for line, separator, written in source.headers():
        names = _with_amount(_new_names(written, columns), unit_given)
        roles = roles_of(names)
        if not {"src", "dst"} <= roles.keys():
            continue
        if "bytes" not in roles:
            cause = "one column must hold the amount; call it bytes, or a unit such as GB or Mbit/s"
            raise source.mistake(f"{cause}, or name it like --columns bytes=NAME", line)
        keys = [key_of(name) for name in names]
        for place in roles.values():
            if keys.count(keys[place]) > 1:
                raise source.mistake(f"two columns are called {names[place]!r}", line)
        table = _read(source, line + 1, separator, names)
        table = _renamed(replace(table, names=tuple(written)), columns)
        return Found("a table", replace(_without_other_headers(table), names=names))
    return None


def _without_other_headers(table: Table) -> Table:
    """Files that were joined repeat their header, and nfdump ends each with a summary."""
    if table.cells.empty:
        return table
    first, last = (table.cells[table.cells.columns[at]].to_numpy() for at in (0, -2))
    names = [table.names[table.cells.columns[at]] for at in (0, -2)]
    other = (first == names[0]) & (last == names[1])
    if key_of(names[0]) in ("ts", "firstseen", "routerip"):
        summary = first == "Summary"
        for _ in range(2):
            summary[1:] |= summary[:-1].copy()
        other |= summary | (first == "No matching flows")
    return table.rows(~other) if other.any() else table


def _named(source: Source, finder: RackFinder, columns: Sequence[str]) -> Table:
    """The rows start at the first line with an amount or a rack in its place."""
    roles = roles_of(columns)
    if not {"src", "dst", "bytes"} <= roles.keys():
        raise source.mistake("--columns must name src, dst and bytes (or a unit, such as mbps)")
    fitting = [found for found in source.headers() if len(found[2]) == len(columns)]
    if fitting:
        likeliest = max(fitting, key=lambda found: sum(f[1] == found[1] for f in fitting))[1]
        for line, separator, cells in source.headers():
            src, amount = ((cells + [""] * len(columns))[roles[r]] for r in ("src", "bytes"))
            has_amount = len(cells) == len(columns) and re.match(r"[-+.]?\d", amount)
            if separator == likeliest and (has_amount or finder.find(src) != UNKNOWN):
                return _read(source, line, separator, columns)
    raise source.mistake(f"no early line has the {len(columns)} cells that --columns names")


def _sflowtool_lines(source: Source) -> Found | None:
    if not any(line.startswith(("FLOW,", "CNTR,")) for line in source.head):
        return None
    only = sorted({0, *roles_of(_SFLOW_LINE).values()})
    table = source.table(1, ",", [*_SFLOW_LINE, *"-" * 8], only)
    source.note(
        "`sflowtool -l` does not say which port took a sample, so a switch that samples both "
        "ingress and egress counts twice; its default output does say"
    )
    return Found("sflowtool -l", table.rows(table.cells[0].to_numpy() == "FLOW"))


def _sflowtool_tags(source: Source) -> Found | None:
    """Its default output: a line for each field, where the datagram's fields come first."""
    if not any(line.startswith("startDatagram") for line in source.head):
        return None
    rows, fields = {}, dict.fromkeys(_SFLOW_TAGS, "")
    for number, line in enumerate(source.lines(), 1):
        tag, _, value = line.strip().partition(" ")
        if tag == "startSample":
            fields |= dict.fromkeys(_SFLOW_TAGS[2:], "")
        elif tag == "endSample" and fields["sampledPacketSize"]:
            rows[number] = tuple(fields.values())
        elif (tag := tag.replace("UDP", "TCP").removesuffix("6")) in fields:
            fields[tag] = value
    return Found("sflowtool", source.table_of(_SFLOW_TAGS, list(rows.values()), list(rows)))


def _zeek(source: Source) -> Found | None:
    for number, line in enumerate(source.head, 1):
        if line.startswith("#fields\t"):
            names = line.split("\t")[1:]
            table = source.table(number + 1, "\t", [*names, "-"], [0, *roles_of(names).values()])
            rows = table.rows(~table.cells[0].str.startswith("#").to_numpy(bool))
            return Found("a Zeek log", _checked(rows, False))
    return None


def _htsim(source: Source) -> Found | None:
    """A connection matrix: `0->1 id 1 start 0 size 2000000`, with hosts by number."""
    if not re.match(r"\s*Nodes \d+\s+Connections \d+", "\n".join(source.head)):
        return None
    rows = {}
    for number, line in enumerate(source.lines(), 1):
        if "->" in line:
            ends, *words = line.split()
            fields = dict(zip(words[::2], words[1::2], strict=False))
            rows[number] = (*ends.partition("->")[::2], fields.get("size", ""), "0")
    source.note("htsim's start times and triggers are not read; every flow starts at once")
    names = ["src", "dst", "size", "arrival"]
    return Found("htsim", source.table_of(names, list(rows.values()), list(rows)))


def _sndlib(source: Source) -> Found:
    try:
        meta, _, _, demands = read_sndlib(source.data)
    except ValueError as error:
        raise source.mistake(f"cannot be read as SNDlib: {error}") from None
    rate = re.fullmatch(r"([KMG]?)BITPERSEC", meta.get("unit", ""))
    if not rate:
        source.note("the file gives no unit that is known; taking the demands as Mbit/s")
    minutes = re.fullmatch(r"([1-9]\d*) ?min", meta.get("granularity", ""))
    table = source.table_of(["source", "target", f"{rate[1] if rate else 'M'}bit/s"], demands)
    return Found("SNDlib", table, 60.0 * int(minutes[1]) if minutes else None)


def _prometheus(source: Source, columns: Sequence[str], unit_given: bool) -> Found:
    """An answer does not say its unit, unless the metric's name is kept and ends in one."""
    table = _renamed(json_tables.read_prometheus(source), columns)
    if not {"src", "dst"} <= roles_of(table.names).keys():
        raise source.mistake(
            "this Prometheus answer has no labels for src and dst; query `sum by (src, dst)`, "
            "or name them like --columns src=LABEL,dst=LABEL"
        )
    metrics = [""]
    if json_tables.METRIC_NAME in table.names:
        metrics = table.column(table.names.index(json_tables.METRIC_NAME)).text.tolist()
    if len(metrics) > 1:
        raise source.mistake(f"the answer mixes {len(metrics)} metrics; query one")
    if metrics[0].endswith(("_total", "Octets")):
        raise source.mistake(f"{metrics[0]} is a running total; query its rate(), and give --unit")
    if not unit_given and "bytes" not in roles_of(metrics):
        raise source.mistake("a Prometheus answer has no unit; give one, like --unit bytes/s")
    amount = "size" if unit_given else metrics[0]
    cells = table.cells.replace({len(table.names) - 1: {"NaN": "0"}})
    if not cells.equals(table.cells):
        source.note("samples that are NaN count as no traffic")
    return Found("Prometheus", replace(table, cells=cells, names=(*table.names[:-1], amount)))
