"""The VM-to-VM and rack-to-rack matrices, from sFlow's sampled packets.

Every switch on a path samples the same traffic, so a packet counts only at the port where it enters
the fabric. Open vSwitch names its ports in its counter samples. Other agents are *configured*: the
fabric file lists their host ports or their uplinks.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.telemetry.sflow import Datagram, Packet
from hybrid_dcn.telemetry.uplinks import UplinkTraffic
from topologies import Fabric, Port
from topologies.telemetry import Telemetry

MAX_AGENTS = 16_384
MAX_PORTS = 262_144
MAX_PAIRS = 200_000
MAX_LOST_IN_A_ROW = 8  # up to this many are made up for by scaling; more count as an outage
RESTART_S = 30.0  # an agent whose start time moves this much has restarted


_AgentName = tuple[str, bytes, int]  # the sender, the agent and the sub-agent


class RackTraffic(NamedTuple):
    total_bytes: np.ndarray  # [racks, racks], growing from the collector's start
    silent_s: np.ndarray  # [racks] since each rack's agent was heard; infinite for never
    started_s: float  # when this changes, the totals have begun again
    # The rest is counted only in a BGP fabric.
    port_bytes: Mapping[Port, int] = {}  # what each port to or from a rack has sent, in all
    bucket_bytes: Mapping[tuple[int, int, int], int] = {}  # by src, dst, flow hash; since last read
    unknown_ifindexes: Mapping[int, int] = {}  # by rack: an uplink in use that the file lacks


@dataclass(slots=True)
class _Agent:
    sequence: int
    booted_s: float
    heard_s: float
    steady_since_s: float  # its samples have been whole since then
    rack: int | None = None


@dataclass(slots=True)
class _Pair:
    agent: _Agent
    heard_s: float


class Flows:
    def __init__(
        self, fabric: Fabric, settings: Telemetry, counts: Counter[str], now_s: float
    ) -> None:
        self._settings, self._counts, self._started_s = settings, counts, now_s
        racks = list(fabric.racks.values())
        self._fabric = fabric
        self._host_ports = {
            (rack.dpid, port): index for index, rack in enumerate(racks) for port in rack.host_ports
        }
        self._configured = {
            address.packed: (agent, fabric.index[agent.rack])
            for address, agent in settings.sflow.agents.items()
        }
        self._names = {ip.packed: vm for vm, owned in settings.vms.items() for ip in owned}
        self._home = lru_cache(maxsize=65_536)(self._find_home)
        self._agents: dict[_AgentName, _Agent] = {}
        self._ingress_racks: dict[tuple[_AgentName, int], int] = {}  # by ifIndex: the rack
        self._source_racks: dict[bytes, int] = {}
        self._pairs: dict[SeriesKey, _Pair] = {}
        self._bytes: dict[int, Counter[SeriesKey]] = defaultdict(Counter)  # by period
        self._rack_bytes = np.zeros((len(racks), len(racks)))
        self._rack_heard_s = np.full(len(racks), -np.inf)
        self._uplinks = UplinkTraffic(fabric) if fabric.dataplane == "bgp" else None

    def add(self, datagram: Datagram, sender: str, now_s: float) -> None:
        name = sender, datagram.agent, datagram.sub_agent
        weight = self._track_sequence(name, datagram, now_s)
        if not weight:
            return
        agent = self._agents[name]
        self._learn_ports(name, datagram, now_s)
        configured, configured_rack = self._configured.get(datagram.agent, (None, None))
        for packet in datagram.packets:
            rack = self._ingress_racks.get((name, packet.ifindex))
            if configured:
                enters = packet.ifindex and configured.faces_hosts(packet.ifindex)
                rack = configured_rack if enters else None
                if self._uplinks and configured_rack is not None:
                    self._uplinks.count_ports(configured_rack, packet, weight)
            if rack is None:
                self._counts["packets_in_transit"] += 1
            else:
                self._count(packet, weight, rack, agent, now_s)
        if configured:
            agent.rack = configured_rack
        if agent.rack is not None:
            self._rack_heard_s[agent.rack] = now_s

    def close(self, period: int, now_s: float) -> dict[SeriesKey, float]:
        """Ends a period. A pair whose agent was not heard throughout it is left out, not zero."""
        period_s, sent = self._settings.period_s, self._bytes.pop(period, Counter())
        start_s = period * period_s
        samples = {
            key: sent[key] / period_s
            for key, pair in self._pairs.items()
            if pair.agent.steady_since_s <= start_s and pair.agent.heard_s >= start_s + period_s
        }
        before_s = now_s - max(self._settings.day_s, 2 * period_s + self._settings.lateness_s)
        self._pairs = {key: p for key, p in self._pairs.items() if p.heard_s >= before_s}
        self._agents = {name: a for name, a in self._agents.items() if a.heard_s >= before_s}
        return samples

    def racks(self, now_s: float) -> RackTraffic:
        totals = self._rack_bytes.copy(), now_s - self._rack_heard_s, self._started_s
        return (
            RackTraffic(*totals, *self._uplinks.take()) if self._uplinks else RackTraffic(*totals)
        )

    def _track_sequence(self, name: _AgentName, datagram: Datagram, now_s: float) -> int:
        """How many datagrams this one stands for: itself and those just lost. 0 for an old one."""
        booted_s, agent = now_s - datagram.uptime_ms / 1000, self._agents.get(name)
        if agent is None:
            if len(self._agents) >= MAX_AGENTS:
                self._counts["agents_refused"] += 1
                return 0
            agent = self._agents[name] = _Agent(datagram.sequence - 1, booted_s, now_s, now_s)
        step = (datagram.sequence - agent.sequence) % 2**32
        if not 0 < step < 2**31 and abs(booted_s - agent.booted_s) < RESTART_S:
            self._counts["datagrams_repeated"] += 1
            return 0
        if not 0 < step <= MAX_LOST_IN_A_ROW + 1:
            self._counts["agent_outages"] += 1
            agent.steady_since_s, step = now_s, 1
        self._counts["datagrams_lost"] += step - 1
        agent.sequence, agent.booted_s, agent.heard_s = datagram.sequence, booted_s, now_s
        return step

    def _learn_ports(self, name: _AgentName, datagram: Datagram, now_s: float) -> None:
        agent = self._agents[name]
        for ifindex, dpid, port in datagram.ports:
            rack = self._host_ports.get((dpid, port))
            if rack is None:
                self._ingress_racks.pop((name, ifindex), None)
                continue
            agent.rack = rack
            if (
                self._ingress_racks.get((name, ifindex)) != rack
                and len(self._ingress_racks) < MAX_PORTS
            ):
                self._ingress_racks[name, ifindex] = rack
                agent.steady_since_s = now_s  # what came in here until now went uncounted

    def _count(self, packet: Packet, weight: int, rack: int, agent: _Agent, now_s: float) -> None:
        self._counts["packets"] += 1
        size = weight * packet.frame_bytes * packet.sampling_rate
        (source, _), (destination, home) = self._home(packet.source), self._home(packet.destination)
        has_room = packet.source in self._source_racks or len(self._source_racks) < MAX_PAIRS
        if source and has_room and not self._uplinks:  # routers go by the subnet alone
            self._source_racks[packet.source] = rack  # a VM keeps its address when it moves
        far_rack = self._source_racks.get(packet.destination, home)
        if far_rack is not None and far_rack != rack:
            self._rack_bytes[rack, far_rack] += size
            if self._uplinks:
                self._uplinks.count_flow(rack, far_rack, packet, size)
        if not source or not destination or source == destination:
            return
        key = SeriesKey("traffic", source, destination)
        if key in self._pairs or len(self._pairs) < MAX_PAIRS:
            self._pairs[key] = _Pair(agent, now_s)
            self._bytes[int(now_s // self._settings.period_s)][key] += size
        else:
            self._counts["pairs_refused"] += 1

    def _find_home(self, packed: bytes) -> tuple[str | None, int | None]:
        """An address's VM and its subnet's rack. An unlisted VM goes by its address."""
        address = ip_address(packed)
        home = self._fabric.home_of(address)
        rack = None if home is None else self._fabric.index[home]
        return self._names.get(packed, None if rack is None else str(address)), rack
