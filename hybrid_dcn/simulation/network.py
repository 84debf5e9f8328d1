"""Simulated switches joined by links and light paths, with one host in each rack."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.domain.host import Host
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.simulation.switch import FRAME_BYTES, Headers, SimulatedSwitch, number
from topologies import Fabric, Port

Pair = tuple[str, str]


@dataclass
class Trace:
    """Where one rack's packets for another go, in shares of them."""

    delivered: float = 0.0
    loops: bool = False  # for ever; what a falling TTL ends is only not delivered
    sent: defaultdict[Port, float] = field(default_factory=lambda: defaultdict(float))


@dataclass
class Rates:
    """In bytes a second."""

    sent: dict[Pair, float] = field(default_factory=dict)
    delivered: dict[Pair, float] = field(default_factory=dict)
    ports: defaultdict[Port, float] = field(default_factory=lambda: defaultdict(float))


class SimulatedNetwork:
    """The switches and their links. Their messages for the controller collect in `events`."""

    def __init__(self, fabric: Fabric, description: str = "simulated") -> None:
        self.fabric = fabric
        self.events: list[m.SwitchEvent] = []
        self.hosts = {
            name: Host(
                rack.subnet[1], f"02:00:00:00:{n.to_bytes(2).hex(':')}", name, rack.host_ports[0]
            )
            for n, (name, rack) in enumerate(fabric.racks.items())
        }
        self.frame_bytes: dict[Pair, int] = {}  # of the pairs whose frames are not full
        self._gbps = fabric.port_gbps
        numbers = defaultdict(list, {name: list(r.host_ports) for name, r in fabric.racks.items()})
        for port in self._gbps:
            numbers[port.switch].append(port.number)
        self.switches = {
            name: SimulatedSwitch(switch.dpid or 0, numbers[name], description)
            for name, switch in fabric.nodes.items()
        }
        for name, rack in fabric.racks.items():
            self.switches[name].up |= dict.fromkeys(rack.host_ports, True)
        self._far: dict[Port, Port] = {}
        self._learnt: dict[tuple[str, int], int] = {}  # by Ethernet switch and MAC
        self._traces: dict[Pair, Trace] = {}
        self.connect([path for k in fabric.links if not k.via for path in ((k.a, k.b), (k.b, k.a))])
        self.events.clear()

    def connect(self, paths: Iterable[tuple[Port, Port]]) -> None:
        """Exactly these one-way paths carry frames. A port is up while one reaches it."""
        before, self._far = set(self._far.values()), dict(paths)
        self._traces.clear()
        for port in sorted(before ^ set(self._far.values())):
            switch, up = self.switches[port.switch], port not in before
            switch.up[port.number] = up
            if self.fabric.nodes[port.switch].managed:
                self.events.append(m.PortChanged(switch.dpid, m.PortState(port.number, up)))

    @property
    def paths(self) -> Mapping[Port, Port]:
        return self._far

    def apply(self, name: str, message: m.Message, now: float) -> None:
        if isinstance(message, m.PacketOut):
            for kind, value in message.actions:
                if kind == "output":
                    self._emit(Port(name, value), message.frame)
            return
        if self.switches[name].is_rerouted_by(message):
            self._traces.clear()
        if answer := self.switches[name].apply(message, now):
            self.events.append(answer)

    def announce(self, rack: str) -> None:
        """The rack's host sends a gratuitous ARP."""
        host = self.hosts[rack]
        frame = packets.announcement(host.address, host.mac, host.vlan)
        self._punt(host.attachment, frame._replace(source=host.mac))

    def to_host(self, port: Port, frame: packets.Frame) -> None:
        """The controller has sent a frame out of a host port. The host there answers ARP."""
        host, asked = self.hosts[port.switch], packets.read_neighbour(frame)
        if asked and (asked.wanted, port, frame.vlan) == (host.address, host.attachment, host.vlan):
            self._punt(port, packets.answer(frame, asked.sender, host.address, host.mac))

    def trace(self, source: str, destination: str) -> Trace:
        if (source, destination) not in self._traces:
            trace = self._traces[source, destination] = Trace()
            self._follow(source, self._first_packet(source, destination), 1, {}, destination, trace)
        return self._traces[source, destination]

    def share_out(self, wanted_bytes_per_s: Mapping[Pair, float]) -> Rates:
        """The pairs' rates. A pair whose busiest link is overloaded is slowed down to fit."""
        traces = {pair: self.trace(*pair) for pair in wanted_bytes_per_s}
        offered: defaultdict[Port, float] = defaultdict(float)
        for pair, trace in traces.items():
            for port, share in trace.sent.items():
                offered[port] += share * wanted_bytes_per_s[pair] * GBIT_PER_BYTE / self._gbps[port]
        rates = Rates()
        for pair, trace in traces.items():
            slowdown = max([1, *(offered[port] for port in trace.sent)])
            rates.sent[pair] = rate = wanted_bytes_per_s[pair] / slowdown
            rates.delivered[pair] = rate * trace.delivered
            for port, share in trace.sent.items():
                rates.ports[port] += share * rate
        return rates

    def count(self, rates: Rates, seconds: float) -> None:
        """Advance the switches' counters."""
        for pair, rate in rates.sent.items():
            switch, sent = self.switches[pair[0]], rate * seconds
            frame_bytes = self.frame_bytes.get(pair, FRAME_BYTES)
            switch.forward(self._first_packet(*pair), sent, frame_bytes)
            received = switch.received[self.hosts[pair[0]].port]
            received[:] = received[0] + sent, received[1] + sent / frame_bytes
        for port, rate in rates.ports.items():
            self._count_sent(port, rate * seconds, FRAME_BYTES)

    def _count_sent(self, port: Port, sent: float, frame_bytes: int) -> None:
        switch = self.switches[port.switch]
        switch.sent_bytes[port.number] += sent
        switch.sent_packets[port.number] += sent / frame_bytes

    def _first_packet(self, source: str, destination: str) -> Headers:
        sender, receiver = self.hosts[source], self.hosts[destination]
        addresses = {"ipv4_src": int(sender.address), "ipv4_dst": int(receiver.address)}
        link = {"in_port": sender.port, "eth_dst": number(FABRIC_MAC), "eth_type": packets.IPV4}
        return link | addresses | {"ttl": 64}

    def _follow(
        self,
        name: str,
        headers: Headers,
        share: float,
        seen: dict[tuple[object, ...], int],
        rack: str,
        trace: Trace,
    ) -> None:
        state = name, headers["in_port"], headers["eth_dst"], headers.get("eth_src")
        if state in seen:
            trace.loops |= seen[state] == headers["ttl"]
            return
        if self.fabric.nodes[name].managed:
            outputs: Iterable[tuple[float, int, Headers]] = self.switches[name].forward(headers)
        else:
            known = self._learnt.get((name, headers["eth_dst"]))
            ports = [known] if known else self.switches[name].up
            outputs = [(1, out, headers) for out in ports if out != headers["in_port"]]
        passed = seen | {state: headers["ttl"]}
        for part, out, sent in outputs:
            port = Port(name, out)
            if port == (rack, self.hosts[rack].port):
                trace.delivered += share * part
            elif port in self._gbps:
                trace.sent[port] += share * part
                if far := self._far.get(port):
                    onward = sent | {"in_port": far.number}
                    self._follow(far.switch, onward, share * part, passed, rack, trace)

    def _emit(self, port: Port, data: bytes) -> None:
        frame, far = packets.Frame.parse(data), self._far.get(port)
        if self.switches[port.switch].up.get(port.number):
            self._count_sent(port, len(data), len(data))
        if port not in self._gbps and port.switch in self.hosts:
            self.to_host(port, frame)
        if far and self.fabric.nodes[far.switch].managed:
            self._punt(far, frame)
        elif far and frame.source != frame.destination:
            if out := self._learnt.get((far.switch, number(frame.destination))):
                self._emit(Port(far.switch, out), data)
        elif far:
            self._learnt[far.switch, number(frame.source)] = far.number
            self._traces.clear()

    def _punt(self, port: Port, frame: packets.Frame) -> None:
        switch = self.switches[port.switch]
        headers = {
            "in_port": port.number,
            "eth_type": frame.kind,
            "eth_dst": number(frame.destination),
        }
        size = len(frame.pack())
        if any(output.port == m.CONTROLLER for output in switch.forward(headers, size, size)):
            self.events.append(m.PacketIn(switch.dpid, port.number, frame.pack()))
