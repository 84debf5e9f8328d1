"""The rules of a rack's switch that face its hosts: the ways into the fabric, and out of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address

from hybrid_dcn.dataplane.openflow import packets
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
from hybrid_dcn.domain.host import Address, Host
from topologies import Fabric

ANSWER = 20_900
NEIGHBOURS = 20_890
NO_MULTICAST = 20_850
HAIRPIN = 20_830
STEERED = 20_825
TO_HOST = 20_820
TO_SUBNET = 20_810
TO_GATEWAY = 20_800
FROM_HOST = 20_700
DELIVER = 20_520
DELIVER_UNKNOWN = 20_510
DELIVER_GATEWAY = 20_500
DELIVER_STRAY = 20_490


def delivery(host: Host, port: int | None = None) -> tuple[Action, ...]:
    tag = (Action("push_vlan"), Action("vlan_vid", VLAN_PRESENT | host.vlan)) if host.vlan else ()
    macs = Action("eth_dst", host.mac), Action("eth_src", FABRIC_MAC)
    return (*macs, *tag, Action("output", port or host.port))


def read_host(rack: str, rule: RuleStats) -> Host | None:
    """The host that an installed rule delivers to, if it is such a rule."""
    address, done = rule.match.get("ipv4_dst") or rule.match.get("ipv6_dst"), dict(rule.actions)
    if "eth_dst" not in rule.match or "eth_src" not in done or not isinstance(address, str):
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

    def base(self) -> Iterator[Rule]:
        rack = self.fabric.racks[self.switch]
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

    def host(self, host: Host) -> Iterator[Rule]:
        to_host = _to_host(host.address)
        if host.rack == self.switch:
            yield from self._delivery(host, to_host, TO_HOST, DELIVER)
            back = Rule(1, HAIRPIN, to_host, delivery(host, IN_PORT))
            yield from self._from_hosts(back, only_port=host.port)
        elif host.rack != self.fabric.home_of(host.address):
            yield from self._from_hosts(self._towards(host.rack, TO_HOST, to_host))

    def gateway(self, address: Address, host: Host | None) -> Iterator[Rule]:
        """The default route: whatever is for no rack's subnet goes to this router."""
        anywhere = (("eth_type", packets.IPV4 if address.version == 4 else packets.IPV6),)
        rack = host.rack if host else self.fabric.home_of(address) or self.switch
        if host and rack == self.switch:
            yield from self._delivery(host, anywhere, TO_GATEWAY, DELIVER_GATEWAY)
            return
        yield from self._from_hosts(self._towards(rack, TO_GATEWAY, anywhere))

    def steered(self, source: Address, host: Host, actions: tuple[Action, ...]) -> Iterator[Rule]:
        """Rules that give one host's packets for another `actions` in place of `enter`'s."""
        match = (*_to_host(host.address), (f"ipv{source.version}_src", str(source)))
        return self._from_hosts(Rule(1, STEERED, match, actions, counts=host.rack))

    @property
    def _arrived(self) -> Match:
        return (("eth_dst", (self.labels[self.switch].planned_mac, OWN_LABELS_MASK)),)

    def _towards(self, rack: str, priority: int, match: Match) -> Rule:
        if rack == self.switch:
            return Rule(1, priority, match, PUNT)
        return _entering(rack, priority, match, self.enter(rack))

    def _delivery(self, host: Host, match: Match, local: int, remote: int) -> Iterator[Rule]:
        yield from self._from_hosts(Rule(1, local, match, delivery(host)))
        yield Rule(0, remote, self._arrived + match, delivery(host))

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


@lru_cache(maxsize=1 << 14)
def _entering(rack: str, priority: int, match: Match, actions: tuple[Action, ...]) -> Rule:
    return Rule(1, priority, match, actions, counts=rack)
