"""The rack-to-rack matrix and the links' loads, from the switches' counters."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from hybrid_dcn.base.tasks import Task
from hybrid_dcn.dataplane.interface import Context
from hybrid_dcn.dataplane.measurement import Measurement, PortFaults
from hybrid_dcn.dataplane.openflow.counters import UNSUPPORTED, RuleCounters
from hybrid_dcn.dataplane.openflow.forwarder import Forwarder
from hybrid_dcn.dataplane.openflow.messages import PortCounters
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.dataplane.samples import Samples
from hybrid_dcn.domain.emulated import scale_of
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from topologies import Port


def _faults(replies: dict[str, list[PortCounters]]) -> dict[Port, PortFaults]:
    return {
        Port(name, number): PortFaults(*(None if n == UNSUPPORTED else n for n in faults))
        for name, counters in replies.items()
        for number, _, faults, *_ in counters
    }


class TrafficMonitor:
    def __init__(self, context: Context, switches: Switches, forwarder: Forwarder) -> None:
        self._fabric, self._clock, self._switches = context.fabric, context.clock, switches
        self._forwarder, self._trunks = forwarder, forwarder.trunks
        self._counters = RuleCounters(context.fabric, context.clock, switches, forwarder)
        telemetry = context.fabric.telemetry
        self._samples = Samples(context) if telemetry and telemetry.sflow.rack_matrix else None
        self._ports: dict[Port, tuple[float, int]] = {}
        self.latest = Measurement.empty(self._trunks)

    def poll(self) -> Task[Measurement]:
        timeout_s = max(self._fabric.control.period_s, 2)
        programmed = [name for name, s in self._forwarder.programmed.items() if s.complete]
        if self._samples:
            tallies = yield from self._samples.read()
        else:
            tallies = yield from self._counters.read(programmed, timeout_s)
        ports = yield from self._switches.ask(programmed, "port_counters", timeout_s)
        measured = self.latest.updated(self._trunks, tallies, self._loads(ports))
        self.latest = replace(measured, port_faults=partial(_faults, ports))
        return self.latest

    def _loads(self, replies: dict[str, list[PortCounters]]) -> np.ndarray:
        now, trunks, loads = self._clock.now, self._trunks, np.zeros(len(self._trunks.ports))
        for name, counters in replies.items():
            for number, sent, *_ in counters:
                port = Port(name, number)
                if port in trunks.index and sent != UNSUPPORTED:
                    heard, before = self._ports.get(port, (now, sent))
                    self._ports[port] = now, sent
                    loads[trunks.index[port]] = max(sent - before, 0) / max(now - heard, 1e-3)
        return loads * GBIT_PER_BYTE / (trunks.gbps * scale_of(self._switches.emulation))
