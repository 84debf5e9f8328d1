"""From a table with a row for each pair, flow or sampled packet to records of traffic."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from hybrid_dcn.traffic import exporters
from hybrid_dcn.traffic.cells import amounts, numbers
from hybrid_dcn.traffic.columns import CALENDAR, heading_of, key_of, roles_of, time_candidates
from hybrid_dcn.traffic.periods import is_uneven
from hybrid_dcn.traffic.racks import OUTSIDE, UNKNOWN, RackFinder
from hybrid_dcn.traffic.series import Reading, Records
from hybrid_dcn.traffic.table import Column, Table
from hybrid_dcn.traffic.times import CLOCK, DAY_S, EARLIEST_UNIX_S, HOUR_S, seconds, with_date
from hybrid_dcn.traffic.units import BYTES, Unit, unit_of

ABSENT = ("", "-")
_FLOW_ROLES = {"end", "duration", "sampling", "src_port", "exporter"}
_DIRECTIONS = {"ingress", "egress", "in", "out", "input", "output", "i", "e", "0", "1", ""}
_PARTS_S = {"day": DAY_S, "hour": HOUR_S, "minute": 60, "second": 1}
LEAST_ROWS_TO_SEE_SAMPLING = 100


def records_of(table: Table, finder: RackFinder, reading: Reading) -> Records:
    table = table.without_empty_rows()
    if table.cells.empty:
        raise table.source.mistake("there are no rows of traffic")
    return _LongTable(table, finder, reading).records()


class _LongTable:
    def __init__(self, table: Table, finder: RackFinder, reading: Reading) -> None:
        self._table, self._finder, self._reading = table, finder, reading
        self._roles, self._note = roles_of(table.names), table.source.note
        self._times = time_candidates(table.names, table.first_row())
        if not self._times and "end" in self._roles:
            self._times = [self._roles.pop("end")]
        self._is_export = not _FLOW_ROLES.isdisjoint(self._roles)
        self._read: dict[int, Column] = {}

    def records(self) -> Records:
        (src, no_src), (dst, no_dst) = self._racks("src"), self._racks("dst")
        unaddressed = no_src & no_dst  # ARP, LLDP and the like, or a log's idle interval
        self._end("src").refuse_rows(no_src & ~no_dst, "is not a rack or an address")
        self._end("dst").refuse_rows(no_dst & ~no_src, "is not a rack or an address")
        pair = (src + 1) * (self._finder.count + 1) + dst + 1
        start_s, counts_steps = self._start(pair)
        end_s = self._end_s(start_s)
        unit, factor = self._unit()
        factor = factor * self._sampling()
        size = self._amounts("bytes", unaddressed) * factor
        if unit.is_rate and start_s is None and "duration" in self._roles:
            start_s = np.zeros(len(size))
            end_s = self._end_s(start_s)
        if unit.is_rate and start_s is not None and end_s is not None:
            erased = ~(end_s > start_s) & (size > 0)
            self._column("bytes").refuse_rows(erased, "is a rate, and its row lasts no time")
        repeated = ~self._counted_once(pair, size, start_s, end_s)
        if "reply" in self._roles and (reply := self._amounts("reply", None) * factor).any():
            src, dst, size = np.r_[src, dst], np.r_[dst, src], np.r_[size, reply]
            repeated, unaddressed = np.tile(repeated, 2), np.tile(unaddressed, 2)
            start_s, end_s = (t if t is None else np.tile(t, 2) for t in (start_s, end_s))
        left_out = {"with no IP address": unaddressed, "that other exporters also saw": repeated}
        self._note_other_amounts()
        used = ", ".join(self._read[place].name for place in sorted(self._read))
        return Records(
            src,
            dst,
            size,
            unit,
            start_s,
            end_s,
            counts_steps=counts_steps,
            are_flows=self._are_flows(start_s),
            left_out=left_out,
            columns=used,
        )

    def _column(self, role: str) -> Column:
        return self._at(self._roles[role], repeats=role not in ("bytes", "reply"))

    def _at(self, place: int, repeats: bool = True) -> Column:
        if place not in self._read:
            self._read[place] = self._table.column(place, repeats)
        return self._read[place]

    def _end(self, role: str) -> Column:
        """Some programs put IPv6 addresses in a column of their own."""
        column = self._column(role)
        if f"{role}6" in self._roles and (absent := column.among(ABSENT)).any():
            merged = np.where(absent, self._column(f"{role}6").cells, column.cells)
            column = self._read[self._roles[role]] = column.with_cells(merged)
        return column

    def _racks(self, role: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row's rack, and whether it has no address. Only a flow export may have such rows."""
        column = self._end(role)
        marks = [mark for mark in ABSENT if self._is_export and self._finder.named(mark) == UNKNOWN]
        absent = column.among(marks)
        return np.where(absent, OUTSIDE, self._finder.racks(column, marks)), absent

    def _amounts(self, role: str, may_lack: np.ndarray | None) -> np.ndarray:
        """A row may lack an amount if it is marked in `may_lack`, or if Zeek wrote `-` for it."""
        column = self._column(role)
        if not self._is_export and may_lack is not None:
            return amounts(column)
        if may_lack is not None:
            column.refuse_rows(column.among([""]) & ~may_lack, "is not a number")
            if unmeasured := np.count_nonzero(column.among(["-"]) & ~may_lack):
                self._note(f"{unmeasured:,} of the rows have no amount, and count as no traffic")
        return amounts(column.blanked("-"), blank=0)

    def _unit(self) -> tuple[Unit, np.ndarray | float]:
        """The amounts' unit, and a factor for each row where a column gives each its own."""
        name = self._column("bytes").name
        try:
            named = unit_of(name)
        except ValueError as error:
            if not self._reading.unit:
                raise self._table.source.mistake(f"{name!r} {error}, or give --unit") from None
            named = None
        if given := self._reading.given_unit:
            if named not in (None, BYTES, given):
                self._note(f"--unit {given.name} overrules the unit of {name!r}")
            return given, 1.0
        if "unit" not in self._roles:
            return named or BYTES, 1.0
        column, units = self._column("unit"), list[Unit]()
        if named and "bytes" not in roles_of([column.text[0]]):  # such as a business unit
            return named, 1.0
        for text in column.text:
            try:
                unit = unit_of(text)
            except ValueError as error:
                column.refuse(column.text == text, str(error))
            if not unit or (units and unit.is_rate != units[0].is_rate):
                column.refuse(column.text == text, "is no unit, or mixes rates with amounts")
            units.append(unit or BYTES)
        return units[0], np.array([unit.size / units[0].size for unit in units])[column.codes]

    def _sampling(self) -> np.ndarray | float:
        """nfdump has no such column: its collector has multiplied already."""
        if "sampling" not in self._roles:
            return 1.0
        column = self._column("sampling")
        rate = amounts(column.blanked("-"), blank=0)
        column.refuse_rows((rate > 0) & (rate < 1), "is below 1; give N where 1 in N is sampled")
        if unknown := np.count_nonzero(rate == 0):
            self._note(f"{unknown:,} of the rows have no sampling rate, and count as not sampled")
        return np.maximum(rate, 1)

    def _start(self, pair: np.ndarray) -> tuple[np.ndarray | None, bool]:
        """Each row's time, from the first column that varies; and if it only counts steps."""
        varying = (p for p in self._times if len(self._table.column(p).text) > 1)
        place = next(varying, self._times[0] if self._times else None)
        start_s = self._with_calendar(None if place is None else self._at(place), pair)
        if start_s is not None and np.nanmax(start_s, initial=0) > EARLIEST_UNIX_S:
            if self._is_export:  # an exporter with no time to give writes the start of 1970
                start_s = np.where(start_s < 2 * DAY_S, np.nan, start_s)
        elif start_s is not None and np.isnan(start_s).all():
            start_s = None
        if start_s is not None and np.nanmin(start_s) < np.nanmax(start_s):
            return start_s, False
        for role in self._roles.keys() & {"step"} or self._roles.keys() & {"month"}:
            if len(self._table.column(self._roles[role]).text) > 1:
                steps = seconds(column := self._column(role), series=pair)
                return steps, bool(steps.max() < EARLIEST_UNIX_S and ":" not in column.text[0])
        constant = self._roles.get("date") if place is None else place
        self._note_no_times(pair, self._table.names[constant] if constant is not None else None)
        return start_s, False

    def _with_calendar(self, time: Column | None, pair: np.ndarray) -> np.ndarray | None:
        """A time may be spread over columns, such as `date` and `time`, or `day` and `hour`."""
        parts = [role for role in CALENDAR if role in self._roles]
        if time and "date" in parts and CLOCK.match(time.text[0]):
            return seconds(with_date(self._column("date"), time), series=pair)
        total_s = None
        if time:
            is_clock = bool(CLOCK.match(time.text[0]))
            total_s = seconds(time, heading_of(time.name).unit_s, pair, self._is_export)
            if is_clock and "day" in parts:
                total_s %= DAY_S
            if np.nanmax(total_s, initial=0) > DAY_S:
                return total_s
            if is_clock or np.nanmax(total_s, initial=0) >= 60:
                parts = [role for role in parts if role in CALENDAR[:4]]
        if {"year", "month", "day"} <= set(parts) and "date" not in parts:
            year, month, day = (self._column(role) for role in CALENDAR[1:4])
            date = day.with_cells(year.cells + "-" + month.cells + "-" + day.cells)
            found, parts = [seconds(date)], parts[3:]
        elif "date" in parts:
            found = [seconds(self._column("date"), series=pair)]
            parts = [
                role for role in parts if role in CALENDAR[4:] and not (found[0] % DAY_S).any()
            ]
        else:
            found = []
        for role in (role for role in parts if role in _PARTS_S):
            column = self._column(role)
            is_count = not any(mark in column.text[0][1:] for mark in "-/:")
            found.append(numbers(column) * _PARTS_S[role] if is_count else seconds(column))
        found += [] if total_s is None else [total_s]
        return np.sum(found, axis=0) if found else None

    def _note_no_times(self, pair: np.ndarray, constant: str | None) -> None:
        """Rows of one pair add up, which is wrong if an unknown column tells them apart."""
        if len(np.unique(pair)) == len(pair) or (self._is_export and not self._reading.interval_s):
            return
        known = self._roles.values()
        unread = [n for at, n in enumerate(self._table.names) if at not in known and n.strip("- ")]
        if constant:
            self._note(f"every row has the same time under {constant!r}, so this is one matrix")
        elif unread or self._reading.interval_s:
            among = f" among {', '.join(map(repr, unread[:8]))}" if unread else ""
            self._note(
                f"no time column was found{among}, so this is one matrix; "
                "name one like --columns time=NAME"
            )

    def _note_other_amounts(self) -> None:
        if self._is_export:  # its other amounts are parts or totals of the one that is read
            return
        names = self._table.names
        unread = (name for at, name in enumerate(names) if at not in self._read)
        if others := [name for name in unread if "bytes" in roles_of([name])]:
            chosen = names[self._roles["bytes"]]
            self._note(f"the amounts are those under {chosen!r}, and {others[0]!r} is not read")

    def _end_s(self, start_s: np.ndarray | None) -> np.ndarray | None:
        """None unless the rows are flows or packets, which form a series only when binned."""
        if start_s is None:
            return None
        if "duration" in self._roles:  # nfdump's is finer than its end time
            column = self._column("duration")
            if CLOCK.fullmatch(column.text[0]):
                lasted = pd.to_timedelta(column.text, errors="coerce").total_seconds().to_numpy()
                column.refuse(np.isnan(lasted), "is not a duration like 00:01:30")
                return start_s + lasted[column.codes]
            return start_s + amounts(column.blanked("-"), blank=0) * heading_of(column.name).unit_s
        if "end" in self._roles:
            column = self._column("end")
            end_s = seconds(column, heading_of(column.name).unit_s, gaps=True)
            if CLOCK.fullmatch(column.text[0]):
                return start_s + (end_s - start_s) % DAY_S
            unfinished = np.isnan(end_s) | ((end_s < 2 * DAY_S) & (start_s > EARLIEST_UNIX_S))
            column.refuse_rows((end_s < start_s) & ~unfinished, "is before the flow starts")
            return np.where(unfinished, start_s, end_s)
        return start_s if "sampling" in self._roles or self._time_is("arrival") else None

    def _time_is(self, *words: str) -> bool:
        return "time" in self._roles and key_of(self._table.names[self._roles["time"]]).startswith(
            words
        )

    def _are_flows(self, start_s: np.ndarray | None) -> bool:
        """A row is one connection if it has ports or a start of its own, and is not a sample."""
        listed = "src_port" in self._roles or self._time_is("arrival")
        starts = not {"end", "duration"}.isdisjoint(self._roles) or self._time_is("start")
        scattered = starts and start_s is not None and is_uneven(start_s)
        return (listed or scattered) and not self._is_sampled

    @cached_property
    def _is_sampled(self) -> bool:
        """A collector that has multiplied by the sampling rate leaves it as a common factor."""
        if "sampling" in self._roles:
            return bool(np.max(self._sampling()) > 1)
        if "packets" not in self._roles or len(self._table.cells) < LEAST_ROWS_TO_SEE_SAMPLING:
            return False
        counts = [int(t) for t in self._table.column(self._roles["packets"]).text if t.isdecimal()]
        return len(counts) > 2 and np.gcd.reduce(np.array(counts, object)) > 1

    def _counted_once(
        self,
        pair: np.ndarray,
        size: np.ndarray,
        start_s: np.ndarray | None,
        end_s: np.ndarray | None,
    ) -> np.ndarray:
        everything = np.ones(len(pair), bool)
        if self._reading.one_exporter:
            return everything
        points: list[str] = [role for role in ("exporter", "sampler") if role in self._roles]
        if "direction" in self._roles:
            words = self._table.column(self._roles["direction"]).text
            points += ["direction"] * ({word.lower() for word in words} <= _DIRECTIONS)
        flow_roles = ("src", "dst", "src_port", "dst_port")
        if points and (point := self._codes(points)).any():
            if self._is_sampled:
                return exporters.once_a_path(self._codes(flow_roles), point, size, pair)
            start_s = np.zeros(len(pair)) if start_s is None else start_s
            end_s = start_s if end_s is None else end_s
            return exporters.once_a_flow(self._codes(flow_roles), point, size, start_s, end_s)
        if "exporter" in points or "sampler" in points or start_s is None or end_s is None:
            return everything
        if "sampling" in self._roles:
            self._check_samples_of_no_exporter(self._codes(flow_roles), size, start_s)
        if "src_port" in self._roles:
            return exporters.without_overlaps(self._codes(flow_roles), start_s, end_s)
        return everything

    def _check_samples_of_no_exporter(
        self, flow: np.ndarray, size: np.ndarray, start_s: np.ndarray
    ) -> None:
        """Nothing tells whether two equal samples are from one switch or from two."""
        twice = pd.DataFrame({"flow": flow, "size": size, "time": start_s}).duplicated().to_numpy()
        twice = twice & ~self._end("src").among(ABSENT)
        if twice.any() and key_of(self._column("sampling").name) == "meanskipcount":
            raise self._table.source.mistake(
                "this sample repeats, and no column names its exporter, so a flow that crosses "
                "several switches would count once for each; add agent,sourceId to sflowtool's -L "
                "and to --columns, or give --one-exporter if each packet passes one sampler",
                self._table.cells.index[twice.argmax()],
            )
        self._note("no column names the exporter, so a flow sampled at two switches counts twice")

    def _codes(self, roles: Iterable[str]) -> np.ndarray:
        """A number for each combination of values in these columns."""
        codes = np.zeros(len(self._table.cells), np.int64)
        for column in (self._column(role) for role in roles if role in self._roles):
            codes = pd.factorize(codes * len(column.text) + column.codes)[0]
        return codes
