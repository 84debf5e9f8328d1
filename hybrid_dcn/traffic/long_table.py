"""Tables with a row for each pair or flow: our own CSV, and nfdump's and sflowtool's output."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hybrid_dcn.traffic.cells import amounts, seconds
from hybrid_dcn.traffic.racks import RackFinder
from hybrid_dcn.traffic.series import BYTES_PER_UNIT, Records
from hybrid_dcn.traffic.table import Column, Source, Table

# Each role's spellings, in lower case and with only letters and digits. The first found is used.
_SPELLINGS = {
    "src": "src source from srcrack sourcerack sa srcaddr srcip sourceip",
    "dst": "dst destination dest to dstrack destinationrack da dstaddr dstip destinationip",
    "bytes": "bytes numbytes octets ibyt inbytes size volume pdfnumbytes sampledpacketsize",
    "time": "time timestamp datetime times seconds ts firstseen start starttime unixsecondsutc "
    "localtime",
    "date": "date",
    "end": "end endtime te lastseen",
    "duration": "duration td",
    "reply": "obyt outbytes",
    "sampling": "samplingrate meanskipcount",
    "exporter": "agent exporter ra",
    "src_port": "sp srcport tcpsrcport",
    "dst_port": "dp dstport tcpdstport",
}
_SFLOW_LINE = ["kind", "agent", *"-" * 7, "src", "dst", *"---", "sp", "dp", "-"]
_SFLOW_LINE += ["bytes", "-", "sampling_rate"]
_SFLOW_TAGS = ["unixSecondsUTC", "agent", "srcIP", "dstIP", "sampledPacketSize", "meanSkipCount"]
_SFLOW_TAGS += ["TCPSrcPort", "TCPDstPort"]


def read_long_table(source: Source, finder: RackFinder, columns: Sequence[str]) -> Records | None:
    """None if the file is not laid out this way."""
    table = _named(source, columns) if columns else _sflowtool(source) or _with_header(source)
    if table is None:
        return None
    table = table.without_empty_rows()
    if table.cells.empty:
        raise source.mistake("there are no rows of traffic")
    return _records(table, finder)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _roles(names: Sequence[str]) -> dict[str, int]:
    keys = [_key(name) for name in names]
    roles = {}
    for role, spellings in _SPELLINGS.items():
        if found := [keys.index(word) for word in spellings.split() if word in keys]:
            roles[role] = found[0]
    in_units = [place for place, name in enumerate(names) if _unit(name)]
    if "bytes" not in roles and len(in_units) == 1:
        roles["bytes"] = in_units[0]
    if "time" not in roles and "date" in roles:
        roles["time"] = roles.pop("date")
    return roles


def _unit(name: str) -> str | None:
    """Of a column called `gbps`, `rate_mbps` or `Traffic (GB)`."""
    words = re.findall(r"[a-z]+", name.casefold().replace("bit/s", "bps"))
    return words[-1] if words and words[-1] in BYTES_PER_UNIT else None


def _read(source: Source, first_line: int, separator: str, names: Sequence[str]) -> Table:
    return source.table(first_line, separator, names, sorted(set(_roles(names).values())))


def _with_header(source: Source) -> Table | None:
    for line, separator, names in source.headers():
        roles = _roles(names)
        if not {"src", "dst"} <= roles.keys():
            continue
        if "bytes" not in roles:
            cause = "one column must hold the amount; call it bytes, or a unit such as gb or mbps"
            raise source.mistake(cause, line)
        keys = [_key(name) for name in names]
        for place in roles.values():
            if keys.count(keys[place]) > 1:
                raise source.mistake(f"two columns are called {names[place]!r}", line)
        table = _read(source, line + 1, separator, names)
        return _without_nfdump_summary(table) if {"ts", "firstseen"} & set(keys) else table
    return None


def _without_nfdump_summary(table: Table) -> Table:
    """Exports that were joined have a summary and another header in the middle, too."""
    first = table.cells[table.cells.columns[0]].to_numpy()
    summary = first == "Summary"
    for _ in range(2):
        summary[1:] |= summary[:-1].copy()
    return table.rows(~(summary | np.isin(first, [table.names[0], "No matching flows"])))


def _named(source: Source, columns: Sequence[str]) -> Table:
    roles = _roles(columns)
    if not {"src", "dst", "bytes"} <= roles.keys():
        raise source.mistake("--columns must name src, dst and bytes (or a unit, such as mbps)")
    for line, separator, cells in source.headers():
        if len(cells) == len(columns) and re.match(r"[-+.]?\d", cells[roles["bytes"]]):
            return _read(source, line, separator, columns)
    raise source.mistake(f"no early line has the {len(columns)} cells that --columns names")


def _sflowtool(source: Source) -> Table | None:
    if any(line.startswith("startDatagram") for line in source.head):
        return _sflowtool_tags(source)
    if not any(line.startswith(("FLOW,", "CNTR,")) for line in source.head):
        return None
    only = sorted({0, *_roles(_SFLOW_LINE).values()})
    table = source.table(1, ",", [*_SFLOW_LINE, *"-" * 8], only)
    return _only_ip(table.rows(table.cells[0].to_numpy() == "FLOW"))


def _sflowtool_tags(source: Source) -> Table:
    """Its default output: a line for each field, where the datagram's fields come first."""
    rows, fields = {}, dict.fromkeys(_SFLOW_TAGS, "")
    for number, line in enumerate(source.lines(), 1):
        tag, _, value = line.strip().partition(" ")
        if tag == "startSample":
            fields |= dict.fromkeys(_SFLOW_TAGS[2:], "")
        elif tag == "endSample" and fields["sampledPacketSize"]:
            rows[number] = tuple(fields.values())
        elif (tag := tag.replace("UDP", "TCP").removesuffix("6")) in fields:
            fields[tag] = value
    cells = pd.DataFrame(list(rows.values()), list(rows), range(len(fields)), dtype=object)
    return _only_ip(Table(source, " ", tuple(fields), cells))


def _only_ip(table: Table) -> Table:
    """ARP, LLDP and the like are sampled too."""
    return table.rows(~table.cells[_roles(table.names)["src"]].isin(["", "-"]).to_numpy())


def _records(table: Table, finder: RackFinder) -> Records:
    roles = _roles(table.names).items()
    column = {role: table.column(place, repeats=role != "bytes") for role, place in roles}
    src, dst = finder.racks(column["src"]), finder.racks(column["dst"])
    size, start_s, end_s = amounts(column["bytes"]), *_span(column)
    if "sampling" in column:  # nfdump has no such column: its collector has multiplied already
        size = size * amounts(column["sampling"])
    counted = _counted_once(column, src * (finder.count + 1) + dst, size)
    notes: tuple[str, ...] = ()
    if not counted.all():
        notes = (f"left out {size[~counted].sum():,.0f} bytes that other exporters also saw",)
    unit = _unit(column["bytes"].name) or "bytes"
    if "reply" in column and (reply := amounts(column["reply"], blank=0)).any():
        src, dst = np.r_[src, dst], np.r_[dst, src]
        size, counted = np.r_[size, reply], np.tile(counted, 2)
        start_s, end_s = (None if each is None else np.tile(each, 2) for each in (start_s, end_s))
    return Records(src, dst, size * counted, unit, start_s, end_s, notes)


def _span(column: dict[str, Column]) -> tuple[np.ndarray | None, np.ndarray | None]:
    if "time" not in column:
        return None, None
    time = column["time"]
    if "date" in column and all(re.match(r"\d\d?:", text) for text in time.text):
        date = column["date"]
        codes, text = pd.factorize(date.text[date.codes] + " " + time.text[time.codes])
        time = replace(time, text=text, codes=codes)
    start_s = seconds(time)
    if "duration" in column:  # nfdump's is finer than its end time
        return start_s, start_s + amounts(column["duration"])
    if "end" in column:
        end, end_s = column["end"], seconds(column["end"])
        if (end_s < start_s).any():
            line = end.table.cells.index[np.argmax(end_s < start_s)]
            raise end.table.source.mistake("the flow ends before it starts", line)
        return start_s, end_s
    return start_s, start_s if "sampling" in column else None


def _counted_once(column: dict[str, Column], pair: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Where several switches on a path report a flow, its racks keep the one that saw most."""
    if "exporter" not in column or len(column["exporter"].text) == 1:
        return np.ones(len(pair), bool)
    flow = [role for role in ("src", "dst", "src_port", "dst_port") if role in column]
    rows = pd.DataFrame({role: column[role].codes for role in (*flow, "exporter")})
    rows["pair"], rows["size"] = pair, size
    repeated = rows["pair"][rows.groupby(flow)["exporter"].transform("nunique") > 1]
    seen = rows.groupby(["pair", "exporter"], as_index=False)["size"].sum()
    fullest = seen.sort_values("size", kind="stable").groupby("pair")["exporter"].last()
    return (
        ~rows["pair"].isin(repeated) | (rows["exporter"] == rows["pair"].map(fullest))
    ).to_numpy()
