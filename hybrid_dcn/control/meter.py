"""The rack-to-rack matrix and the links' loads, from the switches' counters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hybrid_dcn.control.clock import Clock
from hybrid_dcn.control.counters import UNSUPPORTED, Caller, RuleCounters, Samples
from hybrid_dcn.control.forwarder import Forwarder
from hybrid_dcn.control.switches import Switches
from hybrid_dcn.control.tasks import Task
from hybrid_dcn.control.wiring import Wiring
from hybrid_dcn.forwarding.messages import PortCounters
from hybrid_dcn.planning.network import GBIT_PER_BYTE
from hybrid_dcn.planning.plan import Plan
from hybrid_dcn.traffic.estimation import held_back, natural_demand
from topologies import Fabric, Port

SATURATED = 0.85
IDLE = 0.05  # of a rack's fixed links; below this everywhere, no circuit would help
IMPOSSIBLE = 100  # times a rack's uplinks
STALE_PERIODS = 5


@dataclass(frozen=True, eq=False)
class Measurement:
    total_bytes: np.ndarray  # [racks, racks] since the controller started
    rates: np.ndarray  # [racks, racks] bytes a second in the last period
    estimated: np.ndarray  # the same, had no link been full
    loads: np.ndarray  # [lanes] as shares of their rates


class Meter:
    def __init__(
        self, fabric: Fabric, clock: Clock, switches: Switches, forwarder: Forwarder, call: Caller
    ) -> None:
        self._fabric, self._clock, self._switches = fabric, clock, switches
        self._forwarder, self._lanes = forwarder, forwarder.lanes
        self._source: RuleCounters | Samples = RuleCounters(fabric, clock, switches, forwarder)
        if fabric.telemetry and fabric.telemetry.sflow.rack_matrix:
            self._source = Samples(clock, call)
        self._missed = np.zeros(len(fabric.racks), int)
        self._ports: dict[Port, tuple[float, int]] = {}
        racks, lanes = len(fabric.racks), self._lanes
        self._uplinks = lanes.reduce(np.add, lanes.gbps)[:racks] / GBIT_PER_BYTE
        self._fixed_uplinks = (
            lanes.reduce(np.add, lanes.gbps * ~lanes.optical)[:racks] / GBIT_PER_BYTE
        )
        hosts = [(r.host_gbps or np.inf) * len(r.host_ports) for r in fabric.racks.values()]
        self._rack_limit = np.minimum(self._uplinks, np.array(hosts) / GBIT_PER_BYTE)
        nothing = np.zeros((racks, racks))
        self.latest = Measurement(nothing, nothing, nothing, np.zeros(len(lanes.ports)))

    @property
    def scale(self) -> float:
        emulation = self._switches.emulation
        return emulation.scale if emulation else 1.0

    def poll(self, plan: Plan | None, wires: Wiring) -> Task[np.ndarray | None]:
        """The demand of one period, at the fabric file's rates. None when there is hardly any."""
        timeout_s = max(self._fabric.control.period_s, 2)
        programmed = [name for name, s in self._forwarder.programmed.items() if s.complete]
        tallies = yield from self._source.read(programmed, timeout_s)
        loads = self._loads((yield from self._switches.ask(programmed, "port_counters", timeout_s)))
        total, rates = self.latest.total_bytes.copy(), self.latest.rates.copy()
        for rack, (sent, rate) in tallies.items():
            possible = rate <= IMPOSSIBLE * self._uplinks[rack]
            total[rack] += sent * possible
            rates[rack], self._missed[rack] = rate * possible, -1
        self._missed += 1
        rates[self._missed > STALE_PERIODS] = 0  # until then, a missed poll repeats the last rate
        estimated = self._estimate(rates, loads, plan, wires) if plan else rates
        self.latest = Measurement(total, rates, estimated, loads)
        busiest = np.maximum(estimated.sum(axis=0), estimated.sum(axis=1)) / self.scale
        if (busiest < IDLE * self._fixed_uplinks).all():
            return None
        return estimated * self._fabric.control.period_s / self.scale

    def _loads(self, replies: dict[str, list[PortCounters]]) -> np.ndarray:
        now, lanes, loads = self._clock.now, self._lanes, np.zeros(len(self._lanes.ports))
        for name, counters in replies.items():
            for number, sent in counters:
                port = Port(name, number)
                if port in lanes.index and sent != UNSUPPORTED:
                    heard, before = self._ports.get(port, (now, sent))
                    self._ports[port] = now, sent
                    loads[lanes.index[port]] = max(sent - before, 0) / max(now - heard, 1e-3)
        return loads * GBIT_PER_BYTE / (lanes.gbps * self.scale)

    def _estimate(
        self, rates: np.ndarray, loads: np.ndarray, plan: Plan, wires: Wiring
    ) -> np.ndarray:
        lanes, full = self._lanes, loads >= SATURATED
        if not full.any():
            return rates
        arcs = lanes.node[full] * lanes.nodes + lanes.peers(wires)[full]
        saturated = np.isin(plan.tail.astype(np.int64) * lanes.nodes + plan.head, arcs)
        return natural_demand(
            rates, held_back(plan, rates, saturated), self._rack_limit * self.scale
        )
