"""Talking to hosts: sending them frames, asking who has an address, and waiting to hear."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from hybrid_dcn.base.timers import Timers
from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.host_table import HostTable
from hybrid_dcn.dataplane.openflow.messages import Action, PacketOut
from hybrid_dcn.dataplane.openflow.packets import Frame
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.host import Address, Host
from topologies import Fabric

MOST_SEARCHES = 2048
MOST_SEARCHES_EACH = 64  # for one sender, so that a scan leaves room for the others
MOST_WAITERS = 16  # for each address that is being looked for
SEARCH_GAPS_S = (0.5, 0.5, 1.0, 1.0)  # after each question; in all, as long as Linux waits

Segment = tuple[str, int | None]  # a rack and a VLAN
Waiter = Callable[[Host | None], None]  # told None if nobody answered


@dataclass(eq=False)
class _Search:
    origin: Hashable
    skip: Segment | None
    waiters: list[Waiter] = field(default_factory=list)


class Neighbours:
    def __init__(
        self, fabric: Fabric, switches: Switches, table: HostTable, timers: Timers
    ) -> None:
        self._fabric, self._switches, self._table, self._timers = fabric, switches, table, timers
        self._searches: dict[Address, _Search] = {}
        self._begun: Counter[Hashable] = Counter()

    def can_talk(self, rack: str) -> bool:
        connection = self._switches.online.get(rack)
        return bool(connection and connection.greeted)

    def send(self, rack: str, frame: Frame, ports: Iterable[int] | None = None) -> None:
        """Out of these ports, or else all of the rack's host ports."""
        ports = self._fabric.racks[rack].host_ports if ports is None else ports
        actions = tuple(Action("output", number) for number in ports)
        if actions and self.can_talk(rack):
            self._switches.send(rack, [PacketOut(frame.pack(), actions)])

    def ask(self, host: Host) -> None:
        """Whether it still has its address."""
        self.send(host.rack, self._question(host.address, host.vlan, host.mac), [host.port])

    def ask_around(self, address: Address, skip: Segment | None = None) -> None:
        for (rack, vlan), ports in self._places(address, skip):
            self.send(rack, self._question(address, vlan, None), ports)

    def find(
        self, address: Address, origin: Hashable, waiter: Waiter, skip: Segment | None = None
    ) -> None:
        """Call `waiter` when the host is next heard. `skip` has been asked by a host already."""
        search = self._searches.get(address)
        if search is None:
            busy = len(self._searches) >= MOST_SEARCHES or self._begun[origin] >= MOST_SEARCHES_EACH
            if busy or not any(self._places(address, skip)):
                return
            search = self._searches[address] = _Search(origin, skip)
            self._begun[origin] += 1
            self._go_on(address, search, 0)
        elif search.skip not in (None, skip):
            search.skip = None
            self.ask_around(address)
        if len(search.waiters) < MOST_WAITERS:
            search.waiters.append(waiter)

    def heard(self, host: Host) -> None:
        self._end(host.address, host)

    def _go_on(self, address: Address, search: _Search, asked: int) -> None:
        if self._searches.get(address) is not search:
            return
        if asked == len(SEARCH_GAPS_S):
            self._end(address, None)
            return
        self.ask_around(address, search.skip)
        self._timers.after(SEARCH_GAPS_S[asked], lambda: self._go_on(address, search, asked + 1))

    def _end(self, address: Address, host: Host | None) -> None:
        if search := self._searches.pop(address, None):
            self._begun[search.origin] -= 1
            if not self._begun[search.origin]:
                del self._begun[search.origin]
            for waiter in search.waiters:
                waiter(host)

    def _places(
        self, address: Address, skip: Segment | None
    ) -> Iterator[tuple[Segment, list[int] | None]]:
        """Its bound ports. Else all of its home rack, and the ports where it is and was before."""
        fabric = self._fabric
        subnet, home = fabric.subnet_of(address), fabric.home_of(address)
        if not subnet or not home:
            return
        racks: list[tuple[str, list[int] | None]] = [(home, None)]
        if address in fabric.bindings:
            racks = [(port.switch, [port.number]) for port in fabric.bindings[address]]
        else:
            for host in {self._table.known.get(address), self._table.former.get(address)}:
                if host and host.rack != home and host.segment != skip:
                    yield host.segment, [host.port]
        for rack, ports in racks:
            for vlan in (None, *fabric.racks[rack].vlans):
                if subnet.serves(vlan) and (rack, vlan) != skip:
                    yield (rack, vlan), ports

    def _question(self, address: Address, vlan: int | None, mac: str | None) -> Frame:
        subnet = self._fabric.subnet_of(address)
        return packets.question(address, vlan, subnet.router if subnet else None, mac)
