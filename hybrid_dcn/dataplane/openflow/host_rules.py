"""The rules of a rack's switch that face its hosts: an Ethernet switch, and a router.

A frame from a host port, untagged or with a listed tag, takes the first of these that fits:

1. ARP, neighbour discovery and DHCP are flooded in their VLAN, and copied to the controller.
2. Other broadcast and multicast is flooded. A frame for a known station goes to its port.
3. An IP packet for another rack is counted, and enters the fabric. This looks at no MAC, since
   hosts keep the MAC of a neighbour that has migrated.
4. What is sent to the fabric's MAC is routed in the rack, or else goes to the controller.
5. The rest is flooded.

The VLAN tag crosses the fabric untouched. VLANs are isolated where a packet is delivered: a host
has delivery rules only for the VLANs that are joined to its own. The TTL falls on entering the
fabric, and on delivery. With two tables, table 0 checks the port and the tag, and table 1 does the
rest. With one, each rule that does not match a unicast MAC is repeated for each port and tag.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from ipaddress import ip_address

from hybrid_dcn.dataplane.openflow import answers, ip, packets
from hybrid_dcn.dataplane.openflow.dhcp import SERVER_PORT
from hybrid_dcn.dataplane.openflow.host_table import Answer, HostTable, Section
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC, OWN_LABELS_MASK, Label
from hybrid_dcn.dataplane.openflow.messages import (
    IN_PORT,
    PUNT,
    VLAN_PRESENT,
    Action,
    Match,
    Rule,
    RuleStats,
)
from hybrid_dcn.dataplane.openflow.storms import Meters
from hybrid_dcn.domain.host import Address, Host, Station
from topologies import Fabric, Rack
from topologies.addressing import UNTAGGED, Prefix, Route

# Priorities of what comes from hosts, highest first.
ANSWER = 20_898
ROUTER_ANSWER = 20_896
NEIGHBOUR_FOR_US = 20_895
BOUND = 20_894
GUARDED = 20_892
NEIGHBOURS = 20_890
SPANNING_TREE = 20_856
LINK_PROTOCOLS = 20_854
BROADCAST = 20_852
MULTICAST = 20_850
TO_STATION = 20_840
STEERED = 20_825  # and the four above it
TO_HOST = 20_820  # each of these two has its hairpin rule one above it
TO_SUBNET = 20_810
TO_ROUTE = 20_740  # and 2 more for each route that contains it
TO_ROUTER = 20_730
UNKNOWN_STATION = 20_720
METERED = 20_710
FROM_HOST = 20_700
# Of what arrives from the fabric.
DELIVER = 20_530
DELIVER_UNKNOWN = 20_520
DELIVER_ROUTE = 20_500  # and 1 more for each route that contains it
DELIVER_STRAY = 20_490

_DEC_TTL = Action("dec_ttl")
_FOR_US: Match = (("eth_dst", FABRIC_MAC),)
_TO_ALL: Match = (("eth_dst", packets.BROADCAST),)
_ARP: Match = (("eth_type", packets.ARP),)
_SOLICITATION = packets.discovery_match(packets.SOLICITATION)
_ADVERTISEMENT = packets.discovery_match(packets.ADVERTISEMENT)
_ANY_TAG = -1  # in place of a VLAN


def read_host(rack: str, rule: RuleStats) -> Host | None:
    """The host that an installed rule delivers to, if it is such a rule."""
    address, done = rule.match.get("ipv4_dst") or rule.match.get("ipv6_dst"), dict(rule.actions)
    arrives = isinstance(rule.match.get("eth_dst"), tuple)
    if not arrives or "eth_src" not in done or not isinstance(address, str):
        return None
    vlan = done.get("vlan_vid", 0) & 0xFFF or None
    return Host(ip_address(address), done["eth_dst"], rack, done["output"], vlan)


@dataclass(frozen=True)
class HostRules:
    fabric: Fabric
    labels: dict[str, Label]
    switch: str
    one_table: bool
    enter: Callable[[str], tuple[Action, ...]]  # the actions that send a packet to a rack
    highest_meter: int = 0
    in_port: bool = True

    @cached_property
    def meters(self) -> Meters:
        return Meters(self._rack, self.highest_meter)

    def base(self) -> Iterator[Rule]:
        """What does not change with the hosts."""
        if not self.one_table:
            yield from self._admission()
        for vlan in self._vlans:
            yield from self._switching(vlan)
            yield from self._guards(vlan)
            yield self._by_mac(TO_ROUTER, vlan, _FOR_US, PUNT)
        for name, other in self.fabric.racks.items():
            for subnet in other.subnets if name != self.switch else ():
                yield from self.entering(_to(subnet), self.enter(name), name, TO_SUBNET)
        for subnet in self._rack.subnets:
            for vlan in self._vlans if self.fabric.all_routes else ():
                yield self._by_mac(TO_SUBNET, vlan, _FOR_US + _to(subnet), PUNT)
            yield Rule(
                0, DELIVER_UNKNOWN, self._arrived + _to(subnet), PUNT, meter=self.meters.arrivals
            )
        yield Rule(0, DELIVER_STRAY, self._arrived, PUNT, meter=self.meters.arrivals)

    def section(self, section: Section, table: HostTable) -> Iterator[Rule]:
        """The rules for one part of the host table: none, if that part is gone."""
        if isinstance(section, Route):
            yield from self._route(section, table)
        elif isinstance(section, Answer):
            if section in table.answers[self.switch]:
                asker = table.known[section.asker]
                rule = Rule(1, ANSWER, *answers.reply_to(asker, section.wanted), optional=True)
                yield from self._from_hosts(rule, asker.vlan or UNTAGGED, asker.port)
        elif isinstance(section, Station):
            if section.rack == self.switch and section in table.stations:
                out = Action("output", next(iter(table.stations[section].values())).port)
                match = (("eth_dst", section.mac),)
                yield self._by_mac(TO_STATION, section.vlan or UNTAGGED, match, (out,))
        elif host := table.known.get(section):
            yield from self._host(host)

    def entering(
        self, match: Match, actions: tuple[Action, ...], rack: str, priority: int = STEERED
    ) -> Iterator[Rule]:
        """Rules that count hosts' IP packets as bound for `rack`, and give them `actions`."""
        return self._from_hosts(_entering(rack, priority, match, actions))

    def steered(self, source: Address, host: Host, actions: tuple[Action, ...]) -> Iterator[Rule]:
        """Rules that give one host's packets for another `actions` in place of `enter`'s."""
        match = (*_to_host(host.address), (f"ipv{source.version}_src", str(source)))
        return self.entering(match, actions, host.rack)

    @property
    def _rack(self) -> Rack:
        return self.fabric.racks[self.switch]

    @cached_property
    def _vlans(self) -> tuple[int, ...]:
        return UNTAGGED, *dict.fromkeys(self._rack.vlans)

    @cached_property
    def _arrived(self) -> Match:
        return (("eth_dst", (self.labels[self.switch].planned_mac, OWN_LABELS_MASK)),)

    @cached_property
    def _flood(self) -> tuple[Action, ...]:
        """A switch leaves out the port that the frame came in on."""
        return tuple(Action("output", port) for port in self._rack.host_ports)

    @cached_property
    def _has_ipv6(self) -> bool:
        return any(subnet.version == 6 for subnet in self._rack.subnets)

    @cached_property
    def _copied(self) -> list[Match]:
        """What the controller gets a copy of."""
        kinds = [_ARP, (("eth_type", packets.RARP),)]
        if self._has_ipv6:
            router = packets.discovery_match(packets.ROUTER_SOLICITATION)
            kinds += [_SOLICITATION, _ADVERTISEMENT, router]
        if self.fabric.dhcp_servers:
            dhcp = ("eth_type", packets.IPV4), ("ip_proto", ip.UDP), ("udp_dst", SERVER_PORT)
            kinds.append(_TO_ALL + dhcp)
        return kinds

    def _admission(self) -> Iterator[Rule]:
        """Table 0: the ports and tags that hosts may use, and each port's rate limits."""
        for port in self._rack.host_ports:
            punts, broadcasts = self.meters.punts(port), self.meters.broadcasts(port)
            for vlan in self._vlans:
                way = (("in_port", port), *_tagged(vlan))
                yield Rule(0, FROM_HOST, way, goto=1)
                if punts:
                    yield Rule(0, METERED, way + _TO_ALL, goto=1, meter=broadcasts)
                    for kind in self._copied:
                        yield Rule(0, METERED + 1, way + kind, goto=1, meter=punts)

    def _switching(self, vlan: int) -> Iterator[Rule]:
        group_bit = "01:00:00:00:00:00"
        rules = [Rule(1, NEIGHBOURS, kind, self._flood + PUNT) for kind in self._copied]
        for reply in (_ARP, _ADVERTISEMENT) if self._has_ipv6 else (_ARP,):
            rules.append(Rule(1, NEIGHBOUR_FOR_US, _FOR_US + reply, PUNT))
        if self.one_table and self.meters.to_router:
            rules.append(Rule(1, BROADCAST, _TO_ALL, self._flood))
        if vlan == UNTAGGED:  # so that a bridge with two cables to the rack can find its loop
            rules.append(Rule(1, SPANNING_TREE, (("eth_dst", "01:80:c2:00:00:00"),), self._flood))
        rules += [
            Rule(1, LINK_PROTOCOLS, (("eth_dst", ("01:80:c2:00:00:00", "ff:ff:ff:ff:ff:f0")),)),
            Rule(1, MULTICAST, (("eth_dst", (group_bit, group_bit)),), self._flood),
            Rule(1, UNKNOWN_STATION, (), self._flood),
        ]
        for rule in rules:
            yield from self._from_hosts(rule, vlan)

    def _guards(self, vlan: int) -> Iterator[Rule]:
        """No host gets to tell its neighbours that it has a router's or a bound address."""
        for subnet in self.fabric.subnets[self.switch]:
            if subnet.router and subnet.serves(vlan):
                for claim in self._claims(subnet.router):
                    yield from self._from_hosts(Rule(1, GUARDED, claim, PUNT, optional=True), vlan)
                if subnet.router.version == 4:
                    reply = answers.reply_to_anyone(subnet.router)
                    yield from self._from_hosts(Rule(1, ROUTER_ANSWER, *reply, optional=True), vlan)
        for address, ports in self.fabric.bindings.items():
            own = {port.number for port in ports if port.switch == self.switch}
            concerned = own or self.fabric.home_of(address) == self.switch
            for claim in self._claims(address) if concerned else ():
                allowed = Rule(1, BOUND, claim, self._flood + PUNT, optional=True)
                for port in sorted(own):
                    yield from self._from_hosts(allowed, vlan, port)
                yield from self._from_hosts(Rule(1, GUARDED, claim, PUNT, optional=True), vlan)

    def _claims(self, address: Address) -> list[Match]:
        if address.version == 4:
            return [(*_ARP, ("arp_spa", str(address)))]
        as_sender, as_target = ("ipv6_src", str(address)), ("ipv6_nd_target", str(address))
        return [(*_SOLICITATION, as_sender), (*_ADVERTISEMENT, as_target)] * self._has_ipv6

    def _host(self, host: Host) -> Iterator[Rule]:
        match, joined = _to_host(host.address), self.fabric.joined_to(host.vlan)
        if host.rack == self.switch:
            for vlan in _merged(joined & {UNTAGGED, *self.fabric.vlans}, self.fabric.vlans):
                yield Rule(0, DELIVER, self._arrived + _tagged(vlan) + match, _delivery(host, vlan))
            local = [vlan for vlan in self._vlans if vlan in joined]
            for vlan in local if self.one_table else _merged(local, self._rack.vlans):
                yield from self._routed_here(host, TO_HOST, vlan, match)
        elif host.rack != self.fabric.home_of(host.address):
            yield from self.entering(match, self.enter(host.rack), host.rack, TO_HOST)

    def _route(self, route: Route, table: HostTable) -> Iterator[Rule]:
        """A rack uses a next hop of its own. Those with none are shared out among the others.

        While none is known, packets go to the rack where one belongs. That switch may have lost
        only its controller, and still have the rule.
        """
        depth, match = self.fabric.route_depths[route.to], _to(route.to)
        priority, homes = TO_ROUTE + 2 * depth, [self.fabric.home_of(a) or "" for a in route.via]
        for vlan in (UNTAGGED, *sorted(self.fabric.vlans)):
            hops, arrived = table.next_hops(route, vlan), self._arrived + _tagged(vlan) + match
            own = next((host for host in hops if host.rack == self.switch), None)
            if own:
                yield Rule(0, DELIVER_ROUTE + depth, arrived, _delivery(own, vlan))
            elif self.switch in homes:
                yield Rule(0, DELIVER_ROUTE + depth, arrived, PUNT, meter=self.meters.arrivals)
            if vlan not in self._vlans:
                continue
            rack = hops[self.fabric.index[self.switch] % len(hops)].rack if hops else homes[0]
            if own:
                yield from self._routed_here(own, priority, vlan, match)
            elif rack == self.switch:
                yield self._by_mac(priority, vlan, _FOR_US + match, PUNT)
            else:
                rule = _entering(rack, priority, _FOR_US + match, self.enter(rack))
                yield from self._from_hosts(rule, vlan)

    def _routed_here(self, host: Host, priority: int, vlan: int, match: Match) -> Iterator[Rule]:
        """A switch sends nothing back out of the port that it came in on, except by IN_PORT."""
        yield self._by_mac(priority, vlan, _FOR_US + match, _delivery(host, vlan))
        hairpin = (("in_port", host.port), *_FOR_US, *match)
        back = _delivery(host, vlan, IN_PORT) if self.in_port else PUNT
        yield self._by_mac(priority + 1, vlan, hairpin, back)

    def _by_mac(self, priority: int, vlan: int, match: Match, actions: tuple[Action, ...]) -> Rule:
        """No frame from the fabric has a host's or the router's MAC, so no port need be named."""
        meter = self.meters.to_router if actions == PUNT else 0
        return Rule(int(not self.one_table), priority, _tagged(vlan) + match, actions, meter=meter)

    def _from_hosts(
        self, rule: Rule, vlan: int | None = None, port: int | None = None
    ) -> Iterator[Rule]:
        """A rule of table 1, for every VLAN and port unless one is given."""
        if not self.one_table:
            way = (("in_port", port),) * bool(port) + (() if vlan is None else _tagged(vlan))
            yield replace(rule, match=way + rule.match) if way else rule
            return
        for number in (port,) if port else self._rack.host_ports:
            meter = self.meters.punts(number) if PUNT[0] in rule.actions else 0
            meter = self.meters.broadcasts(number) if rule.priority == BROADCAST else meter
            for each in self._vlans if vlan is None else (vlan,):
                match = (("in_port", number), *_tagged(each), *rule.match)
                yield replace(rule, table=0, match=match, meter=meter)


def _delivery(host: Host, vlan: int, port: int | None = None) -> tuple[Action, ...]:
    """For a packet in `vlan`. A tag is rewritten in place, which keeps its priority."""
    if host.vlan:
        push = (Action("push_vlan"),) * (vlan == UNTAGGED)
        tag = (*push, Action("vlan_vid", VLAN_PRESENT | host.vlan))
    else:
        tag = (Action("pop_vlan"),) * (vlan != UNTAGGED)
    macs = Action("eth_dst", host.mac), Action("eth_src", FABRIC_MAC)
    return (_DEC_TTL, *macs, *tag, Action("output", port or host.port))


def _merged(vlans: Collection[int], possible: Collection[int]) -> list[int]:
    """One rule serves for every tag, if all that are possible are among them."""
    if len(possible) > 1 and set(possible) <= set(vlans):
        return [UNTAGGED] * (UNTAGGED in vlans) + [_ANY_TAG]
    return sorted(vlans)


def _tagged(vlan: int) -> Match:
    if vlan == _ANY_TAG:
        return (("vlan_vid", (VLAN_PRESENT, VLAN_PRESENT)),)
    return (("vlan_vid", vlan and VLAN_PRESENT | vlan),)


@lru_cache(maxsize=1 << 14)
def _to(prefix: Prefix) -> Match:
    kind, (field, address) = _to_host(prefix.network_address)
    if not prefix.prefixlen:
        return (kind,)
    return kind, (field, address if prefix.num_addresses == 1 else (address, str(prefix.netmask)))


def _to_host(address: Address) -> Match:
    version = address.version
    return ("eth_type", packets.IP_KINDS[version]), (f"ipv{version}_dst", str(address))


# Most switches get the same rule for a rack, so each is built, and later encoded, once.
@lru_cache(maxsize=1 << 14)
def _entering(rack: str, priority: int, match: Match, actions: tuple[Action, ...]) -> Rule:
    return Rule(1, priority, match, (_DEC_TTL, *actions), counts=rack)
