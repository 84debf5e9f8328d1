"""The rules and groups of one switch.

A packet from a host is matched on its IP destination, counted, and given its rack's label as
destination MAC. Every later hop follows the label. Replanning rewrites select groups alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address
from typing import Any, NamedTuple

from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC, OWN_LABELS_MASK, Label
from hybrid_dcn.dataplane.openflow.messages import (
    CONTROLLER,
    IN_PORT,
    VLAN_PRESENT,
    Action,
    Bucket,
    FailoverGroup,
    Group,
    Rule,
    RuleStats,
    SelectGroup,
    Stamps,
)
from hybrid_dcn.domain.host import Address
from topologies import Fabric

Entry = Rule | Group
Match = tuple[tuple[str, Any], ...]

# Priorities, highest first. Other apps' rules go above or below these.
ANSWER = 20_900
NEIGHBOURS = 20_890
NO_MULTICAST = 20_850
HAIRPIN = 20_830
STEERED = 20_825
TO_HOST = 20_820
TO_SUBNET = 20_810
TO_GATEWAY = 20_800
FROM_HOST = 20_700
PROBES = 20_600
DELIVER = 20_520
DELIVER_UNKNOWN = 20_510
DELIVER_GATEWAY = 20_500
DELIVER_STRAY = 20_490
FROM_FIXED_LINK = 20_420
FROM_CIRCUIT = 20_410
ROUTE = 20_400

PUNT = (Action("output", CONTROLLER),)
# Adding this again makes Open vSwitch bring its flow counters up to date.
REFRESH = Rule(0, 1, (("eth_type", packets.PROBE), ("eth_dst", "0e:78:00:00:00:00")))


class Host(NamedTuple):
    address: Address
    mac: str
    rack: str
    port: int
    vlan: int | None = None

    def delivery(self, port: int | None = None) -> tuple[Action, ...]:
        tag = (
            (Action("push_vlan"), Action("vlan_vid", VLAN_PRESENT | self.vlan)) if self.vlan else ()
        )
        macs = Action("eth_dst", self.mac), Action("eth_src", FABRIC_MAC)
        return (*macs, *tag, Action("output", port or self.port))

    @classmethod
    def read(cls, rack: str, rule: RuleStats) -> Host | None:
        """The host that an installed rule delivers to, if it is such a rule."""
        address, done = rule.match.get("ipv4_dst") or rule.match.get("ipv6_dst"), dict(rule.actions)
        if "eth_dst" not in rule.match or "eth_src" not in done or not isinstance(address, str):
            return None
        vlan = done.get("vlan_vid", 0) & 0xFFF or None
        return cls(ip_address(address), done["eth_dst"], rack, done["output"], vlan)


class Steer(NamedTuple):
    """One host's traffic to another, sent over their racks' circuit or kept to the fixed links."""

    source: Address
    destination: Host
    optical: bool


@dataclass(frozen=True)
class Pipeline:
    fabric: Fabric
    labels: dict[str, Label]
    switch: str
    one_table: bool
    fast_failover: bool
    fixed_ports: tuple[int, ...] | None  # None on a switch that has no other kind

    def base(self) -> Iterator[Entry]:
        """What changes with neither the hosts nor the routes."""
        yield Rule(
            0, PROBES, (("eth_dst", packets.NEAREST_BRIDGE), ("eth_type", packets.PROBE)), PUNT
        )
        rack = self.fabric.racks.get(self.switch)
        if rack is None:
            return
        yield REFRESH
        for match, untag in self._arrivals():
            yield from self._neighbour_rules(match)
            yield (
                Rule(0, FROM_HOST, match) if self.one_table else Rule(0, FROM_HOST, match, untag, 1)
            )
        multicast = ("01:00:00:00:00:00", "01:00:00:00:00:00")
        yield from self._from_hosts(Rule(1, NO_MULTICAST, (("eth_dst", multicast),)))
        for name, other in self.fabric.racks.items():
            for subnet in other.subnets:
                yield from self._from_hosts(self._towards(name, TO_SUBNET, _to(subnet)))
        for subnet in rack.subnets:
            yield Rule(0, DELIVER_UNKNOWN, self._arrived + _to(subnet), PUNT)
        yield Rule(0, DELIVER_STRAY, self._arrived, PUNT)

    def host(self, host: Host) -> Iterator[Entry]:
        to_host = _to_host(host.address)
        if host.rack == self.switch:
            yield from self._delivery(host, to_host, TO_HOST, DELIVER)
            back = Rule(1, HAIRPIN, to_host, host.delivery(IN_PORT))
            yield from self._from_hosts(back, only_port=host.port)
        elif host.rack != self.fabric.home_of(host.address):
            yield from self._from_hosts(self._towards(host.rack, TO_HOST, to_host))

    def gateway(self, address: Address, host: Host | None) -> Iterator[Entry]:
        """The default route: whatever is for no rack's subnet goes to this router."""
        anywhere = (("eth_type", packets.IPV4 if address.version == 4 else packets.IPV6),)
        rack = host.rack if host else self.fabric.home_of(address) or self.switch
        if host and rack == self.switch:
            yield from self._delivery(host, anywhere, TO_GATEWAY, DELIVER_GATEWAY)
            return
        yield from self._from_hosts(self._towards(rack, TO_GATEWAY, anywhere))

    def steering(
        self, steers: Iterable[Steer], direct: dict[str, tuple[int, ...]]
    ) -> Iterator[Entry]:
        """`direct` has the ports of the circuits to each rack. Without one, fixed links serve."""
        for source, host, optical in steers:
            label, ports = self.labels[host.rack], direct.get(host.rack) if optical else None
            actions = _by_fixed_links(label)
            if ports:
                yield SelectGroup(label.direct_group, _slots(ports))
                actions = Action("eth_dst", label.planned_mac), Action("group", label.direct_group)
            match = (*_to_host(host.address), (f"ipv{source.version}_src", str(source)))
            yield from self._from_hosts(Rule(1, STEERED, match, actions, counts=host.rack))

    def route(self, rack: str, planned: SelectGroup, fixed: tuple[int, ...]) -> Iterator[Entry]:
        """While `planned` has no live bucket, packets take the `fixed` ports."""
        label = self.labels[rack]
        back: tuple[Action, ...]
        if self.fast_failover:
            yield planned
            yield from _failover_groups(label)
            if self.switch in self.fabric.racks:
                yield _failover_groups(label)[0]._replace(id=label.ingress_group)
            onward, back = label.entry_group, (Action("group", label.return_group),)
        elif planned.ports:
            yield planned
            onward, back = planned.id, ()
        else:
            yield SelectGroup(planned.id, fixed, relabel=label.fixed_mac)
            onward, back = planned.id, _back(label)
        yield from _fixed_route(label, fixed)
        yield from _planned_route(label, onward, back, fixed, self.fixed_ports)
        if self.fixed_ports is not None:
            match = ("eth_dst", label.planned_mac), ("eth_src", self.labels[self.switch].stamp_mac)
            yield Rule(0, FROM_CIRCUIT, match, (Action("group", onward),))

    def planned_group(self, rack: str, ports: Sequence[int], stamps: Stamps) -> SelectGroup:
        """`ports` has one for each slot. With fast failover, a new plan changes only this."""
        group = self.labels[rack].planned_group
        return SelectGroup(group, _slots(ports), None, stamps if ports else ())

    @property
    def _arrived(self) -> Match:
        return (("eth_dst", (self.labels[self.switch].planned_mac, OWN_LABELS_MASK)),)

    def _towards(self, rack: str, priority: int, match: Match) -> Rule:
        if rack == self.switch:
            return Rule(1, priority, match, PUNT)
        return _entering(self.labels[rack], rack, priority, match, self.fast_failover)

    def _delivery(self, host: Host, match: Match, local: int, remote: int) -> Iterator[Rule]:
        yield from self._from_hosts(Rule(1, local, match, host.delivery()))
        yield Rule(0, remote, self._arrived + match, host.delivery())

    def _arrivals(self, only_port: int | None = None) -> Iterator[tuple[Match, tuple[Action, ...]]]:
        """Each way in from a host, with what strips its tag. The fabric carries no tags."""
        rack = self.fabric.racks[self.switch]
        for port in (only_port,) if only_port else rack.host_ports:
            yield (("in_port", port), ("vlan_vid", 0)), ()
            for vlan in rack.vlans:
                yield (("in_port", port), ("vlan_vid", VLAN_PRESENT | vlan)), (Action("pop_vlan"),)

    def _from_hosts(self, rule: Rule, only_port: int | None = None) -> Iterator[Rule]:
        """A rule of the hosts' table; on a switch with one table, a copy for each way in."""
        if not self.one_table:
            port: Match = (("in_port", only_port),) if only_port else ()
            yield replace(rule, match=port + rule.match) if port else rule
            return
        for match, untag in self._arrivals(only_port):
            actions = untag + rule.actions if rule.actions else ()
            yield replace(rule, table=0, match=match + rule.match, actions=actions)

    def _neighbour_rules(self, arrival: Match) -> Iterator[Rule]:
        kinds: list[Match] = [(("eth_type", packets.ARP),), (("eth_type", packets.RARP),)]
        if self.fabric.racks[self.switch].subnet6:
            kinds += map(packets.discovery_match, (packets.SOLICITATION, packets.ADVERTISEMENT))
        return (Rule(0, NEIGHBOURS, arrival + kind, PUNT) for kind in kinds)


@lru_cache(maxsize=1 << 14)
def _to(network: IPv4Network | IPv6Network) -> Match:
    kind, (field, address) = _to_host(network.network_address)
    whole = network.num_addresses == 1
    return kind, (field, address if whole else (address, str(network.netmask)))


def _to_host(address: Address) -> Match:
    kind = packets.IPV4 if address.version == 4 else packets.IPV6
    return ("eth_type", kind), (f"ipv{address.version}_dst", str(address))


# Most switches get the same entries for a rack, so each is built, and later encoded, once.
@lru_cache(maxsize=1 << 14)
def _entering(label: Label, rack: str, priority: int, match: Match, fast_failover: bool) -> Rule:
    group = label.ingress_group if fast_failover else label.planned_group
    actions = Action("eth_dst", label.planned_mac), Action("group", group)
    return Rule(1, priority, match, actions, counts=rack)


@lru_cache(maxsize=1 << 14)
def _fixed_route(label: Label, ports: tuple[int, ...]) -> tuple[Entry, ...]:
    return (
        SelectGroup(label.fixed_group, ports),
        Rule(0, ROUTE, (("eth_dst", label.fixed_mac),), (Action("group", label.fixed_group),)),
    )


@lru_cache(maxsize=1 << 14)
def _planned_route(
    label: Label,
    group: int,
    back: tuple[Action, ...],
    fixed: tuple[int, ...],
    trusted: tuple[int, ...] | None,
) -> tuple[Rule, ...]:
    """What comes by the `trusted` ports follows the plan; with None, whatever comes does.

    Anything else has come over a fibre that was moved, and following the plan from here could loop.
    What comes by a `fixed` port may have to go `back` through it.
    """
    match, onward = (("eth_dst", label.planned_mac),), (Action("group", group),)
    rules = {n: Rule(0, FROM_FIXED_LINK, (("in_port", n), *match), onward) for n in trusted or ()}
    for n in fixed if back else ():
        rules[n] = Rule(0, FROM_FIXED_LINK, (("in_port", n), *match), back, turns_back=True)
    others = Rule(0, ROUTE, match, onward if trusted is None else _by_fixed_links(label))
    return *rules.values(), others


@lru_cache(maxsize=1 << 14)
def _failover_groups(label: Label) -> tuple[FailoverGroup, ...]:
    planned = Bucket((Action("group", label.planned_group),), watch_group=label.planned_group)
    onward = Bucket(_by_fixed_links(label), watch_group=label.fixed_group)
    return (
        FailoverGroup(label.entry_group, (planned, onward)),
        FailoverGroup(label.return_group, (planned, onward._replace(actions=_back(label)))),
    )


def _by_fixed_links(label: Label) -> tuple[Action, ...]:
    return Action("eth_dst", label.fixed_mac), Action("group", label.fixed_group)


def _back(label: Label) -> tuple[Action, ...]:
    """A switch drops what is sent out of the port that it came in on, unless by IN_PORT."""
    return Action("eth_dst", label.fixed_mac), Action("output", IN_PORT)


def _slots(ports: Sequence[int]) -> tuple[int, ...]:
    one_way = ports and ports.count(ports[0]) == len(ports)
    return tuple(ports[:1] if one_way else ports)
