"""Everything that the controller does for hosts. Each frame that a switch copies to it comes here.

Hosts are learned from their ARP and neighbour discovery. A new address in its own rack is believed
at once; anything else is a claim for `claims` to decide. Within a rack and a VLAN, hosts answer
each other. The controller answers only for the fabric's routers, and for hosts that it knows to
be alive somewhere else, so an unused address gets no answer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task
from hybrid_dcn.base.timers import Timers, TokenBucket
from hybrid_dcn.dataplane.openflow import packets, storms
from hybrid_dcn.dataplane.openflow.ageing import QUESTIONS_PER_S, Ageing
from hybrid_dcn.dataplane.openflow.claims import WATCH_S, Claims
from hybrid_dcn.dataplane.openflow.host_rules import read_host
from hybrid_dcn.dataplane.openflow.host_table import HostTable, OnChange
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.messages import RuleStats
from hybrid_dcn.dataplane.openflow.neighbours import Neighbours
from hybrid_dcn.dataplane.openflow.packets import Frame, Neighbour
from hybrid_dcn.dataplane.openflow.router import Router
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.host import Address, AddressConflict, Host, Station
from topologies import Fabric, Port

# New hosts on one port that are taken at their word. Beyond this, each must first answer us.
TRUSTED_PER_S, TRUSTED_BURST = 1, 32
SEEK_NEXT_HOPS_S = 2.0
ADVERTISE_S = 200.0
CROWDED_S = 60.0  # after a switch last refused a rule
MOST_PROBLEMS = 8  # conflicts that health lists
_OUR_MACS = FABRIC_MAC[:6]


class Hosts:
    def __init__(
        self,
        fabric: Fabric,
        clock: Clock,
        switches: Switches,
        on_change: OnChange,
        is_gone: Callable[[str], bool],
    ) -> None:
        self._fabric, self._clock, self._switches = fabric, clock, switches
        self._timers = timers = Timers(clock)
        self.table = table = HostTable(fabric, on_change)
        self.known = table.known
        self._neighbours = neighbours = Neighbours(fabric, switches, table, timers)
        self._claims = Claims(fabric, clock, table, timers, neighbours, self._accept)
        self._ageing = Ageing(clock, table, timers, neighbours, is_gone)
        self._router = Router(fabric, clock, table, neighbours)
        self._trust: defaultdict[Port, TokenBucket] = defaultdict(
            lambda: TokenBucket(clock, TRUSTED_PER_S, TRUSTED_BURST)
        )
        self._refused_at: dict[str, float] = {}

    @property
    def conflicts(self) -> list[AddressConflict]:
        """The newest first."""
        return list(reversed(self._claims.conflicts.values()))

    def problems(self) -> list[str]:
        recent = [c for c in self.conflicts if self._clock.now < c.last_s + WATCH_S]
        return [str(c) for c in sorted(recent, key=lambda c: c.first_s)[:MOST_PROBLEMS]]

    def run(self) -> Task[None]:
        if self.table.routes_via:
            self._seek_next_hops()
        self._timers.after(ADVERTISE_S, self._advertise_everywhere)
        return self._timers.run()

    def adopt(self, switch: str, rules: Iterable[RuleStats]) -> None:
        """A switch has connected. Take over the hosts that it has rules for."""
        if switch not in self._fabric.racks:
            return
        for host in filter(None, (read_host(switch, rule) for rule in rules)):
            new = host.address not in self.known and switch not in self.table.crowded
            routed = self.table.key_of(host) == host.address
            if new and routed and self._may_be(host) and not self._fixed_owner(host):
                self._accept(host)
        self._advertise(switch)

    def forget(self, address: Address) -> bool:
        """False if it was not known."""
        was_known = address in self.known
        self._claims.abandon(address)
        self._ageing.forget(address)
        return was_known

    def make_room(self, switch: str) -> None:
        """It refused a rule. In case it is full, give up what it can do without."""
        if switch in self._fabric.racks:
            self._refused_at[switch] = now = self._clock.now
            self._timers.after(CROWDED_S, partial(self._end_crowding, switch, now))
            self.table.set_crowded(switch, True)
            for host in self.table.in_rack(switch):
                self._ageing.check_now(self.table.key_of(host))

    def on_port_down(self, port: Port) -> None:
        """Its hosts may have a backup port, and its routers a stand-in."""
        for host in self.table.in_rack(port.switch) if self.is_host_port(port) else ():
            if host.port == port.number:
                if host.address in self.table.replaceable:
                    self._ageing.forget(self.table.key_of(host))
                self._neighbours.ask_around(host.address)

    def is_host_port(self, port: Port) -> bool:
        rack = self._fabric.racks.get(port.switch)
        return bool(rack and port.number in rack.host_ports)

    def mute(self, port: Port, frame: Frame) -> None:
        """The port sends more than a meter would have let through."""
        if self.is_host_port(port):
            self._switches.send(port.switch, [storms.muting(port.number, frame)])

    def on_frame(self, port: Port, frame: Frame) -> None:
        """Raises struct.error for a frame that is cut short."""
        if not self.is_host_port(port):
            labelled = frame.destination.startswith(_OUR_MACS) and port in self._fabric.port_gbps
            if labelled and frame.kind in packets.IP_KINDS.values():
                self._router.on_packet(port, frame, from_host=False)
        elif frame.vlan not in (None, *self._fabric.racks[port.switch].vlans):
            return  # some other app's
        elif frame.kind == packets.RARP:  # a VM that has just migrated here
            self._follow(Station(port.switch, frame.vlan, frame.source), port.number, None)
        elif neighbour := packets.read_neighbour(frame):
            self._on_neighbour(port, frame, neighbour)
        elif packets.discovery_kind(frame) == packets.ROUTER_SOLICITATION:
            self._router.advertise(port.switch, frame.vlan, port.number)
        elif frame.kind in packets.IP_KINDS.values():
            self._router.on_packet(port, frame, from_host=True)

    def _on_neighbour(self, port: Port, frame: Frame, neighbour: Neighbour) -> None:
        sender, mac, wanted = neighbour
        asker = Host(sender, mac, port.switch, port.number, frame.vlan)
        if not self._may_be(asker):
            return
        if not sender.is_unspecified:
            self._hear(asker, answered=wanted is None and frame.destination == FABRIC_MAC)
        if wanted is None or wanted == sender:
            return
        reply = partial(self._neighbours.send, port.switch, ports=[port.number])
        if self._router.is_own(wanted):
            subnet = self._fabric.subnet_of(wanted)
            if not subnet or subnet.serves(frame.vlan):
                reply(packets.answer(frame, sender, wanted))
            return

        def answer_for(host: Host | None) -> None:
            elsewhere = host and host.segment != asker.segment and host.mac != mac
            if host and elsewhere and self.table.can_reach(frame.vlan, host):
                reply(packets.answer(frame, sender, host.address))
                if self.known.get(sender) == asker:
                    self.table.add_answer(asker, host.address)

        # A host that checks whether an address is free needs the truth of this very moment.
        if (
            wanted in self.known
            and not sender.is_unspecified
            and not self._ageing.is_doubted(wanted)
        ):
            answer_for(self.known[wanted])
        else:
            self._neighbours.find(wanted, port, answer_for, skip=asker.segment)

    def _hear(self, host: Host, answered: bool) -> None:
        if owner := self._fixed_owner(host):
            self._claims.record(host, owner)
            return
        key = self.table.key_of(host)
        old = self.table.get(key)
        if isinstance(key, Station):
            self._hear_unrouted(host, old, answered)
            return
        if old == host:
            self._ageing.heard(key)
            self._neighbours.heard(host)
        elif not self.table.has_room(host.attachment):
            return
        if self._claims.is_contested(key) or (
            old != host and (old or not self.table.is_home(host))
        ):
            self._claims.hear(host, answered)
        elif old is None:
            self._admit(host, answered)
        if old and old.mac == host.mac and old != host and self.known.get(key) == host:
            self._follow(host.station, host.port, old.rack)

    def _hear_unrouted(self, host: Host, old: Host | None, answered: bool) -> None:
        """Only its station matters, which any one of its addresses vouches for."""
        others = self.table.stations.get(host.station, {})
        if any(other.port != host.port for other in others.values()):
            self._follow(host.station, host.port, host.rack)
        elif old:
            self._accept(host)
        elif not others and self.table.has_room(host.attachment):
            self._admit(host, answered)

    def _admit(self, host: Host, answered: bool) -> None:
        if answered or self._trust[host.attachment].take():
            self._accept(host)
        else:
            self._neighbours.ask(host)

    def _follow(self, station: Station, port: int, came_from: str | None) -> None:
        """A machine has moved, from that rack if it is known, and takes its addresses with it."""
        for old in self.table.with_mac(station.mac):
            if came_from not in (None, old.rack):
                continue  # VRRP, for one, uses the same MAC in every segment
            host = old._replace(rack=station.rack, port=port, vlan=station.vlan)
            if old.vlan != host.vlan or host == self.table.get(self.table.key_of(host)):
                continue
            if isinstance(self.table.key_of(old), Station):
                self._ageing.forget(old.station)
            elif not self._fixed_owner(host) and self.table.has_room(host.attachment):
                self._claims.hear(host, answered=False)

    def _accept(self, host: Host) -> None:
        key = self.table.key_of(host)
        self.table.put(host)
        self._ageing.heard(key)
        if isinstance(key, Station):
            return
        self._neighbours.heard(host)
        if not self.table.is_home(host):
            self._redirect(host)

    def _redirect(self, host: Host) -> None:
        """It may still hold the MAC of a router that it has left behind."""
        subnet = self._fabric.subnet_of(host.address)
        for address in self.table.routes_via:
            router = self.known.get(address)
            if subnet and address in subnet.subnet and router and router.segment != host.segment:
                frame = packets.announcement(address, FABRIC_MAC, host.vlan)
                self._neighbours.send(host.rack, frame._replace(destination=host.mac), [host.port])

    def _may_be(self, host: Host) -> bool:
        placed = self.is_host_port(host.attachment)
        placed &= host.vlan in (None, *self._fabric.racks[host.rack].vlans)
        ours = host.mac.startswith(_OUR_MACS) or not any(packets.mac_bytes(host.mac))
        return placed and not ours and not packets.is_multicast(host.mac)

    def _fixed_owner(self, host: Host) -> str | None:
        """Who has this address by the fabric file, if that is not this host."""
        if self._router.is_own(host.address):
            return "the fabric's router (the rack's `router` key gives that another address)"
        ports = self._fabric.bindings.get(host.address)
        if ports and host.attachment not in ports:
            return f"its binding to {' and '.join(map(str, ports))}"
        return None

    def _end_crowding(self, rack: str, refused_at: float) -> None:
        if self._refused_at[rack] == refused_at:
            self.table.set_crowded(rack, False)

    def _seek_next_hops(self) -> None:
        """They may never speak first, and a route is no use until one of its hosts is known."""
        missing = [address for address in self.table.routes_via if address not in self.known]
        for address in missing:
            self._neighbours.ask_around(address)
        delay_s = max(SEEK_NEXT_HOPS_S, len(missing) / QUESTIONS_PER_S)
        self._timers.after(delay_s, self._seek_next_hops)

    def _advertise(self, rack: str) -> None:
        for vlan in (None, *self._fabric.racks[rack].vlans):
            self._router.advertise(rack, vlan)

    def _advertise_everywhere(self) -> None:
        for rack in self._fabric.racks:
            self._advertise(rack)
        self._timers.after(ADVERTISE_S, self._advertise_everywhere)
