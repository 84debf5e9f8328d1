"""The bytes that each rack sent to each other, from the switches' rule counters."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.measurement import Tally
from hybrid_dcn.dataplane.openflow.forwarder import Forwarder
from hybrid_dcn.dataplane.openflow.messages import RuleStats
from hybrid_dcn.dataplane.openflow.rules import REFRESH
from hybrid_dcn.dataplane.openflow.switches import Switches
from topologies import Fabric

UNSUPPORTED = 2**64 - 1
REFRESH_WAIT_S = 0.02
RACKS_AT_ONCE = 32  # more replies than this at one time would hold up everything else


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
                sent[self._fabric.index[rack.rack]] += rule.bytes - before.bytes
            elif before or rule.age_s <= self._clock.now - heard:  # counting from zero
                sent[self._fabric.index[rack.rack]] += rule.bytes
        total = np.array(sent, float)
        return Tally(total, total / max(asked_at - heard, 1e-3))
