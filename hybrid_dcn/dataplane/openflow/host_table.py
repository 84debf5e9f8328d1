"""Where the hosts are believed to be. This only holds the facts; `hosts` decides what to believe.

A host with an address of one of the fabric's subnets is *routed*, and is kept by that address. Any
other, such as one that has only a link-local address, is kept by its station, so that its rack
can switch frames to it. Each change names the sections of rules that it outdates.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from hybrid_dcn.dataplane.openflow.packets import LINK_LOCAL
from hybrid_dcn.domain.host import Address, Host, Station
from topologies import Fabric, Port
from topologies.addressing import UNTAGGED, Prefix, Route

MOST_HOSTS_A_RACK = 4096
MOST_HOSTS_A_PORT = 2048  # so that one port cannot take all of its rack's room
MOST_ANSWERS_A_RACK = 1024
MOST_FORMER_PLACES = 4096

Key = Address | Station


class Answer(NamedTuple):
    """A question that a switch answers by itself, so that it needs no controller."""

    asker: Address
    wanted: Address


Section = Address | Station | Answer | Route
# The racks whose switches are concerned, or None for all of them.
OnChange = Callable[[Iterable[Section], Collection[str] | None], None]


class HostTable:
    def __init__(self, fabric: Fabric, on_change: OnChange) -> None:
        self._fabric, self._on_change = fabric, on_change
        self.known: dict[Address, Host] = {}  # the routed hosts
        self.stations: dict[Station, dict[Key, Host]] = {}  # every host, oldest first
        self.former: dict[Address, Host] = {}  # where each was before it last moved or vanished
        self.answers: dict[str, dict[Answer, None]] = {rack: {} for rack in fabric.racks}
        self.crowded: set[str] = set()  # racks whose switches have no room for answers
        self.routes_via: dict[Address, list[Route]] = {}
        for route in fabric.all_routes:
            for address in route.via:
                self.routes_via.setdefault(address, []).append(route)
        self.replaceable = {a for r in fabric.all_routes if len(r.via) > 1 for a in r.via}
        self._with_mac: dict[str, set[Station]] = {}
        self._in_rack: dict[str, dict[Key, Host]] = {rack: {} for rack in fabric.racks}
        self._on_port: Counter[Port] = Counter()
        # By subnet, then by rack and VLAN.
        self._peers: defaultdict[Prefix, dict[tuple[str, int | None], set[Address]]]
        self._peers = defaultdict(dict)
        self._answers_of: dict[Address, dict[Answer, str]] = {}  # as either party, with the rack

    def key_of(self, host: Host) -> Key:
        subnet = self._fabric.subnet_of(host.address)
        return host.address if subnet and subnet.serves(host.vlan) else host.station

    def get(self, key: Key) -> Host | None:
        return self._in_rack[key.rack].get(key) if isinstance(key, Station) else self.known.get(key)

    def in_rack(self, rack: str) -> list[Host]:
        return list(self._in_rack[rack].values())

    def with_mac(self, mac: str) -> list[Host]:
        """In any rack, with the routed hosts that had it and were forgotten."""
        present = map(self.stations.__getitem__, self._with_mac.get(mac, ()))
        gone = (h for h in self.former.values() if h.mac == mac and h.address not in self.known)
        return [*(host for hosts in present for host in hosts.values()), *gone]

    def is_home(self, host: Host) -> bool:
        return self._fabric.home_of(host.address) == host.rack

    def can_reach(self, vlan: int | None, host: Host) -> bool:
        return (vlan or UNTAGGED) in self._fabric.joined_to(host.vlan)

    def next_hops(self, route: Route, vlan: int | None) -> list[Host]:
        """The route's hosts that are alive, and that this VLAN can reach."""
        alive = (self.known[address] for address in route.via if address in self.known)
        return [host for host in alive if self.can_reach(vlan, host)]

    def sections(self, rack: str) -> Iterator[Section]:
        """All that concern one rack's switch. What it can do without comes last."""
        yield from (
            a for a, host in self.known.items() if host.rack == rack or not self.is_home(host)
        )
        yield from dict.fromkeys(host.station for host in self._in_rack[rack].values())
        yield from self._fabric.all_routes
        yield from self.answers[rack]

    def has_room(self, port: Port) -> bool:
        in_rack = len(self._in_rack[port.switch])
        return in_rack < MOST_HOSTS_A_RACK and self._on_port[port] < MOST_HOSTS_A_PORT

    def put(self, host: Host) -> None:
        key = self.key_of(host)
        old = self.get(key)
        if old == host:
            return
        if old:
            self._unlink(key, old)
        self._link(key, host)
        self._report(key, [host, old] if old else [host])
        if not isinstance(key, Station):
            self.remove(host.station)  # the station now has a better reason to be known
            self._add_answers(host)

    def remove(self, key: Key) -> None:
        if old := self.get(key):
            self._unlink(key, old)
            self._report(key, [old])

    def add_answer(self, asker: Host, wanted: Address) -> None:
        answer, left = Answer(asker.address, wanted), self.answers[asker.rack]
        full = len(left) >= MOST_ANSWERS_A_RACK and wanted in self.known  # a gateway's always fits
        if not (answer in left or full or asker.rack in self.crowded):
            left[answer] = None
            for address in filter(self.known.__contains__, answer):
                self._answers_of.setdefault(address, {})[answer] = asker.rack
            self._on_change([answer], [asker.rack])

    def set_crowded(self, rack: str, crowded: bool) -> None:
        """A switch that is short of room gives up its answers, and later gets them back."""
        (self.crowded.add if crowded else self.crowded.discard)(rack)
        if crowded:
            self._drop_answers(dict.fromkeys(self.answers[rack], rack))
            return
        for key, host in self._in_rack[rack].items():
            if not isinstance(key, Station):
                self._add_answers(host)

    def _link(self, key: Key, host: Host) -> None:
        self.stations.setdefault(host.station, {})[key] = self._in_rack[host.rack][key] = host
        self._on_port[host.attachment] += 1
        self._with_mac.setdefault(host.mac, set()).add(host.station)
        if not isinstance(key, Station):
            self.known[key] = host
            self._peers_of(host).setdefault(host.segment, set()).add(key)

    def _unlink(self, key: Key, host: Host) -> None:
        del self.stations[host.station][key], self._in_rack[host.rack][key]
        if not self.stations[host.station]:
            del self.stations[host.station]
            self._with_mac[host.mac].remove(host.station)
            if not self._with_mac[host.mac]:
                del self._with_mac[host.mac]
        self._on_port[host.attachment] -= 1
        if not isinstance(key, Station):
            self._drop_answers(self._answers_of.pop(key, {}))
            del self.known[key]
            self._peers_of(host)[host.segment].remove(key)
            self.former.pop(key, None)
            self.former[key] = host
            if len(self.former) > MOST_FORMER_PLACES:
                del self.former[next(iter(self.former))]

    def _report(self, key: Key, places: list[Host]) -> None:
        """While a host stays at home, no other rack's rules mention it."""
        racks = dict.fromkeys(host.rack for host in places)
        if not isinstance(key, Station):
            self._on_change([key], racks if all(map(self.is_home, places)) else None)
            if key in self.routes_via:
                self._on_change(self.routes_via[key], None)
        self._on_change([host.station for host in places], racks)

    def _peers_of(self, host: Host) -> dict[tuple[str, int | None], set[Address]]:
        subnet = self._fabric.subnet_of(host.address)
        assert subnet
        return self._peers[subnet.subnet]

    def _add_answers(self, host: Host) -> None:
        """For what a host takes to be on its link, but cannot reach with a broadcast."""
        subnet, ipv6 = self._fabric.subnet_of(host.address), host.address.version == 6
        if subnet and subnet.router and (ipv6 or not self.is_home(host)):
            self.add_answer(host, subnet.router)  # at home, one rule answers ARP for all hosts
        if ipv6:
            self.add_answer(host, LINK_LOCAL)
        for (rack, vlan), addresses in self._peers_of(host).items():
            if (rack, vlan) != host.segment and self.can_reach(vlan, host):
                for address in sorted(addresses):
                    self.add_answer(host, address)
                    self.add_answer(self.known[address], host.address)

    def _drop_answers(self, answers: dict[Answer, str]) -> None:
        for answer, rack in answers.items():
            del self.answers[rack][answer]
            for address in answer:
                self._answers_of.get(address, {}).pop(answer, None)
            self._on_change([answer], [rack])
