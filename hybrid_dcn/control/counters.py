"""Two sources of the bytes that each rack sent to each other: rule counters, or sFlow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hybrid_dcn.control.clock import Clock
from hybrid_dcn.control.forwarder import Forwarder
from hybrid_dcn.control.switches import Switches
from hybrid_dcn.control.tasks import Task, Until
from hybrid_dcn.forwarding.messages import RuleStats
from hybrid_dcn.forwarding.rules import REFRESH
from topologies import Fabric

if TYPE_CHECKING:
    from hybrid_dcn.telemetry.flows import RackTraffic

UNSUPPORTED = 2**64 - 1
REFRESH_WAIT_S = 0.02
RACKS_AT_ONCE = 32  # more replies than this at one time would hold up everything else
SILENT_AGENT_S = 60.0

Caller = Callable[[Any], Task[Any]]


class Tally(NamedTuple):
    """What one rack sent to each, since it was last heard from."""

    bytes: np.ndarray
    bytes_per_s: np.ndarray


@dataclass(frozen=True)
class ReadSamples:
    """-> `RackTraffic`, or None."""


class RuleCounters:
    """Each byte is counted once, by the rule that labels it where it enters."""

    def __init__(
        self, fabric: Fabric, clock: Clock, switches: Switches, forwarder: Forwarder
    ) -> None:
        self._fabric, self._clock, self._switches = fabric, clock, switches
        self._forwarder, self._started = forwarder, clock.now
        self._last: dict[str, tuple[float, dict[int, RuleStats]]] = {}

    def read(self, switches: list[str], timeout_s: float) -> Task[dict[int, Tally]]:
        racks = [name for name in switches if name in self._fabric.racks]
        for name in racks:
            self._switches.send(name, [REFRESH])
        yield from self._switches.ask(racks, "barrier", timeout_s)
        yield Until(deadline=self._clock.now + REFRESH_WAIT_S)
        tallies = {}
        for start in range(0, len(racks), RACKS_AT_ONCE):
            asked_at, some = self._clock.now, racks[start : start + RACKS_AT_ONCE]
            for name, rules in (yield from self._switches.ask(some, "counters", timeout_s)).items():
                tallies[self._fabric.index[name]] = self._tally(name, rules, asked_at)
        return tallies

    def _tally(self, name: str, rules: list[RuleStats], asked_at: float) -> Tally:
        heard, last = self._last.get(name, (self._started, {}))
        self._last[name] = asked_at, {rule.cookie: rule for rule in rules}
        switch = self._forwarder.programmed.get(name)
        counted = switch.installed.counted if switch else {}
        sent = [0] * len(self._fabric.racks)
        for rule in rules:
            before, rack = last.get(rule.cookie), counted.get(rule.cookie)
            if rack is None or rule.bytes == UNSUPPORTED:
                continue
            if before and rule.bytes >= before.bytes and rule.age_s >= before.age_s:
                sent[self._fabric.index[rack]] += rule.bytes - before.bytes
            elif before or rule.age_s <= self._clock.now - heard:  # counting from zero
                sent[self._fabric.index[rack]] += rule.bytes
        total = np.array(sent, float)
        return Tally(total, total / max(asked_at - heard, 1e-3))


class Samples:
    """For switches whose counters are poor."""

    def __init__(self, clock: Clock, call: Caller) -> None:
        self._clock, self._call = clock, call
        self._last: tuple[float, RackTraffic] | None = None

    def read(self, _switches: list[str], _timeout_s: float) -> Task[dict[int, Tally]]:
        traffic: RackTraffic | None = yield from self._call(ReadSamples())
        if traffic is None:
            return {}
        last, self._last = self._last, (self._clock.now, traffic)
        if last is None or last[1].started_s != traffic.started_s:
            return {}
        sent, seconds = traffic.total_bytes - last[1].total_bytes, self._clock.now - last[0]
        heard = np.flatnonzero(traffic.silent_s < SILENT_AGENT_S).tolist()
        return {rack: Tally(sent[rack], sent[rack] / max(seconds, 1e-3)) for rack in heard}
