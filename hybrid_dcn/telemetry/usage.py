"""Each VM's CPU and I/O in each period, from collectd readings that may be late or repeated."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from hybrid_dcn.domain.vm_series import Metric, SeriesKey
from hybrid_dcn.telemetry.collectd import Reading
from topologies.telemetry import Telemetry

MAX_STREAMS = 1_000_000
MAX_NAME = 128
FORGET_S = 600.0  # a counter that is silent this long is dropped, to bound memory


class Conversion(NamedTuple):
    """A reading stands for `base + factor * x`, where x is its value or its rate of growth."""

    metric: Metric
    is_total: bool
    base: float
    factor: float


_CONVERSIONS = {
    ("cpu", "cpu", "idle"): Conversion("cpu", True, 100, -1),  # 100 jiffies a second
    ("cpu", "percent", "idle"): Conversion("cpu", False, 100, -1),
    ("cpu", "cpu", "wait"): Conversion("cpu", True, 0, -1),  # waiting for a disk is idle too
    ("cpu", "percent", "wait"): Conversion("cpu", False, 0, -1),
    ("cpu", "percent", "active"): Conversion("cpu", False, 0, 1),
    ("disk", "disk_octets", ""): Conversion("io", True, 0, 1),
    ("virt", "virt_vcpu", ""): Conversion("cpu", True, 0, 1e-7),  # nanoseconds
    ("virt", "disk_octets", ""): Conversion("io", True, 0, 1),
}
# Beyond these, a counter has jumped. Short intervals carry a CPU somewhat past 0 and 100.
_POSSIBLE = {"cpu": (-200, 200), "io": (0, 1e12)}
# Partitions and stacked devices, whose bytes a whole disk has counted already.
_NOT_A_DISK = re.compile(r"(sd|hd|vd|xvd)[a-z]+\d+|.*\dp\d+|(dm-|md|loop|ram|zram|bcache|drbd)\d+")


@dataclass(slots=True)
class _Stream:
    """The readings of one counter: a core's idle or waiting time, or a disk's bytes."""

    metric: Metric
    time_s: float  # by the sender's clock
    total: float
    heard_s: float
    sums: dict[int, tuple[float, int]] = field(default_factory=dict)  # by period
    last_period: int = -1  # the last closed one in which it had a value


@dataclass(slots=True)
class _Clock:
    """How far a sender's clock is behind ours, estimated as the least delay of its readings."""

    offset_s: float
    confirmed_s: float


class Usage:
    def __init__(self, settings: Telemetry, counts: Counter[str]) -> None:
        self._period_s, self._lateness_s = settings.period_s, settings.lateness_s
        self._longest_gap_s = settings.period_s + settings.lateness_s
        self._counts = counts
        self._streams: dict[tuple[str, ...], _Stream] = {}
        self._clocks: dict[tuple[str, bool], _Clock] = {}
        self._closed = -1

    def add(self, readings: Iterable[Reading], now_s: float) -> None:
        for reading in readings:
            state = reading.type_instance
            if reading.plugin == "virt":  # with PluginInstanceFormat, the host is the hypervisor
                state, reading = "", reading._replace(host=reading.plugin_instance or reading.host)
            conversion = _CONVERSIONS.get((reading.plugin, reading.type, state))
            if conversion and not (
                reading.plugin == "disk" and _is_stacked(reading.plugin_instance)
            ):
                self._counts[self._add(reading, conversion, now_s)] += 1

    def close(self, period: int, now_s: float) -> dict[SeriesKey, float]:
        """CPU is the mean of a VM's cores, and I/O the sum of its disks."""
        self._closed = period
        totals = defaultdict[tuple[Metric, str, str], float](float)
        parts = Counter[tuple[Metric, str, str]]()
        for (host, plugin, *_, state), stream in self._streams.items():
            source = stream.metric, host, plugin
            if period in stream.sums:
                total, count = stream.sums.pop(period)
                totals[source] += total / count
                parts[source] += state != "wait"
                stream.last_period = period
            elif stream.metric == "io" and stream.last_period == period - 1:
                totals[source] = math.nan  # without this disk the sum is too low
        samples: dict[SeriesKey, float] = {}
        for source, total in totals.items():
            metric, host, _ = source  # a guest and its hypervisor may both report: one is enough
            if parts[source] and not math.isnan(total):
                value = total if metric == "io" else min(max(total / parts[source], 0), 100)
                samples[SeriesKey(metric, host)] = value
        self._forget(now_s - max(FORGET_S, 2 * self._longest_gap_s))
        return samples

    def _add(self, reading: Reading, conversion: Conversion, now_s: float) -> str:
        """Returns the name of the count that this reading adds to."""
        value, stream = sum(reading.values), self._streams.get(reading[:5])
        if not reading.values or not math.isfinite(value + reading.time_s):
            return "readings_without_value"
        if stream is None:
            if len(self._streams) >= MAX_STREAMS or not _is_named(reading):
                return "readings_refused"
            stream = self._streams[reading[:5]] = _Stream(
                conversion.metric, -math.inf, value, now_s
            )
        elapsed_s, growth = reading.time_s - stream.time_s, value - stream.total
        # Old times that go on for long are a clock that was set back, and not repeats.
        if elapsed_s <= 0 and now_s - stream.heard_s <= self._longest_gap_s:
            return "readings_repeated"
        stream.time_s, stream.total, stream.heard_s = reading.time_s, value, now_s
        period = int(self._our_time(reading, now_s) // self._period_s)
        if conversion.is_total:
            if not 0 < elapsed_s <= 2 * self._longest_gap_s:
                return "readings_starting"
            if growth < 0:
                return "counter_resets"
            value = growth / elapsed_s
        value = conversion.base + conversion.factor * value
        least, most = _POSSIBLE[conversion.metric]
        if not least <= value <= most:
            return "counter_resets"
        if period <= self._closed:
            return "readings_late"
        total, count = stream.sums.get(period, (0.0, 0))
        stream.sums[period] = total + value, count + 1
        return "readings"

    def _our_time(self, reading: Reading, now_s: float) -> float:
        sender = reading.host, reading.plugin == "virt"  # a guest's clock is not its hypervisor's
        delay_s, clock = now_s - reading.time_s, self._clocks.get(sender)
        if clock is None or now_s - clock.confirmed_s > self._longest_gap_s:
            in_step = 0 <= delay_s <= self._lateness_s
            clock = self._clocks[sender] = _Clock(0 if in_step else delay_s, now_s)
        if delay_s <= clock.offset_s + self._lateness_s:
            clock.offset_s, clock.confirmed_s = min(clock.offset_s, delay_s), now_s
        return now_s - (delay_s - clock.offset_s)

    def _forget(self, before_s: float) -> None:
        for name in [name for name, stream in self._streams.items() if stream.heard_s < before_s]:
            del self._streams[name]
        self._clocks = {name: c for name, c in self._clocks.items() if c.confirmed_s >= before_s}


@lru_cache(maxsize=1024)
def _is_stacked(device: str) -> bool:
    return len(device) > MAX_NAME or bool(_NOT_A_DISK.fullmatch(device))


def _is_named(reading: Reading) -> bool:
    short = max(map(len, reading[:5])) <= MAX_NAME
    return short and bool(reading.host) and reading.host.isprintable()
