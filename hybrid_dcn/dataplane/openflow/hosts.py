"""Where the hosts are. The controller answers their ARP itself, so nothing is ever flooded."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.answers import ANSWER_IDLE_S, answer_rule
from hybrid_dcn.dataplane.openflow.host_rules import delivery
from hybrid_dcn.dataplane.openflow.messages import Action, PacketOut
from hybrid_dcn.dataplane.openflow.packets import Frame
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.host import Address, Host
from topologies import Fabric, Port

log = logging.getLogger(__name__)

MOST_HOSTS_A_RACK = 4096
MOST_ANSWERS_A_RACK = 1024
MOST_SEARCHES = 1024
HELD_FRAMES = 16  # for each host that is being looked for
ASK_AGAIN_S = 0.5
GIVE_UP_S = 3.0


@dataclass
class _Search:
    started: float
    asked: float = float("-inf")
    held: list[Frame] = field(default_factory=list)


class Hosts:
    def __init__(
        self,
        fabric: Fabric,
        clock: Clock,
        switches: Switches,
        on_change: Callable[[Address, Host | None, set[str]], None],
    ) -> None:
        self._fabric, self._clock, self._switches = fabric, clock, switches
        self._on_change = on_change
        self.known: dict[Address, Host] = {}
        self._in_rack: dict[str, dict[Address, None]] = {rack: {} for rack in fabric.racks}
        self._answers: dict[str, dict[tuple[Host, Address], float]] = {r: {} for r in fabric.racks}
        self._searches: dict[Address, _Search] = {}

    def adopt(self, hosts: Iterable[Host]) -> None:
        """Hosts that an earlier controller left rules for."""
        for host in hosts:
            if host.address not in self.known and self._may_be(host):
                self.learn(host)

    def learn(self, host: Host) -> None:
        old = self.known.get(host.address)
        if old == host:
            return
        if old:
            del self._in_rack[old.rack][old.address]
        neighbours = self._in_rack[host.rack]
        if len(neighbours) >= MOST_HOSTS_A_RACK:
            oldest = next(iter(neighbours))  # it is looked for again when traffic comes for it
            del neighbours[oldest], self.known[oldest]
            self._on_change(oldest, None, {host.rack})
        self.known[host.address], neighbours[host.address] = host, None
        log.debug("host %s is at %s:%d", host.address, host.rack, host.port)
        self._on_change(host.address, host, {host.rack, (old or host).rack})
        search = self._searches.pop(host.address, None)
        for frame in search.held if search else ():
            self._deliver(frame, host)

    def on_frame(self, port: Port, frame: Frame) -> None:
        """Raises struct.error for a frame that is cut short."""
        if port.number in self._fabric.racks[port.switch].host_ports:
            if frame.kind == packets.RARP:  # a VM that has just migrated here
                for host in [h for h in self.known.values() if h.mac == frame.source]:
                    self._saw(host.address, port, frame)
            elif neighbour := packets.read_neighbour(frame):
                self._on_neighbour(port, frame, neighbour)
                return
        if destination := packets.ip_destination(frame):
            self._forward(frame, destination)

    def _on_neighbour(self, port: Port, frame: Frame, neighbour: packets.Neighbour) -> None:
        sender, wanted = neighbour
        self._saw(sender, port, frame)
        # A host that checks whether its own address is free must hear nothing.
        if wanted is None or wanted == sender or sender.is_unspecified:
            return
        if self._fabric.home_of(wanted):
            self._send(port, packets.answer(frame, sender, wanted))
            if sender in self.known:
                self._leave_answer(self.known[sender], wanted)

    def _leave_answer(self, asker: Host, wanted: Address) -> None:
        """So that the switch can answer the same question while the controller is away."""
        left, now = self._answers[asker.rack], self._clock.now
        left.pop((asker, wanted), None)
        while left and next(iter(left.values())) < now - ANSWER_IDLE_S:
            del left[next(iter(left))]
        if len(left) < MOST_ANSWERS_A_RACK:
            left[asker, wanted] = now
            self._switches.send(asker.rack, [answer_rule(asker, wanted)])

    def _saw(self, address: Address, port: Port, frame: Frame) -> None:
        host = Host(address, frame.source, port.switch, port.number, frame.vlan)
        if self._may_be(host):
            self.learn(host)

    def _may_be(self, host: Host) -> bool:
        rack = self._fabric.racks.get(host.rack)
        unicast = int(host.mac[:2], 16) % 2 == 0
        placed = rack and host.port in rack.host_ports and host.vlan in (None, *rack.vlans)
        return bool(unicast and placed and self._fabric.home_of(host.address))

    def _forward(self, frame: Frame, destination: Address) -> None:
        """A packet that found no rule: its host is silent, or has only just been placed."""
        if not self._fabric.home_of(destination):
            routers = [a for a in self._fabric.gateways if a.version == destination.version]
            if not routers:
                return
            destination = routers[0]
        if host := self.known.get(destination):
            self._deliver(frame, host)
        else:
            self._look_for(destination, frame)

    def _look_for(self, address: Address, frame: Frame) -> None:
        now, home = self._clock.now, self._fabric.home_of(address) or ""
        search = self._searches.get(address)
        if search is None or now > search.started + GIVE_UP_S:
            self._searches.pop(address, None)
            if len(self._searches) >= MOST_SEARCHES:
                del self._searches[next(iter(self._searches))]
            search = self._searches[address] = _Search(now)
        if len(search.held) < HELD_FRAMES:
            search.held.append(frame)
        if now >= search.asked + ASK_AGAIN_S:
            search.asked, rack = now, self._fabric.racks[home]
            everywhere = tuple(Action("output", number) for number in rack.host_ports)
            frames = (packets.question(address, vlan).pack() for vlan in (None, *rack.vlans))
            self._switches.send(home, (PacketOut(data, everywhere) for data in frames))

    def _deliver(self, frame: Frame, host: Host) -> None:
        untagged = frame._replace(vlan=None).pack()
        self._switches.send(host.rack, [PacketOut(untagged, delivery(host))])

    def _send(self, port: Port, frame: Frame) -> None:
        self._switches.send(
            port.switch, [PacketOut(frame.pack(), (Action("output", port.number),))]
        )
