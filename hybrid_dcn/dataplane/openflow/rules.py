"""The rules and groups of one switch.

A packet from a host is matched on its IP destination, counted, and given its rack's label as
destination MAC. Every later hop follows the label. Each rack has two: the planned label follows the
plan, and the fixed one follows the fixed links' shortest paths and never changes back.

The *full* pipeline falls from the first to the second by itself, through fast-failover groups, and
a new plan rewrites groups and no rules. The *plain* pipeline has only select groups whose buckets
only output. It leaves falling back to the controller, which adds one rule that relabels. The
*single-path* pipeline is the plain one with its groups taken out by `installed`.

Open vSwitch caches a select group's choices apart from the way into it, so emptying a group drops
packets until both have changed. When a route that was used is withdrawn, its planned group
therefore relabels packets and sends them by the fixed links.

A fibre that is moved behind the controller's back could close a loop. If every rack is full, each
packet is stamped with the rack that its circuit should lead to, and takes the fixed links if it
comes out elsewhere. Otherwise a rack that passes on a packet from a circuit lowers its TTL, or, if
it cannot, counts such hops in the source MAC.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.capabilities import DEC_TTL, Capabilities
from hybrid_dcn.dataplane.openflow.host_rules import HostRules
from hybrid_dcn.dataplane.openflow.labels import Label
from hybrid_dcn.dataplane.openflow.messages import (
    IN_PORT,
    PUNT,
    Action,
    Bucket,
    FailoverGroup,
    Group,
    Match,
    Rule,
    SelectGroup,
    Stamps,
)
from hybrid_dcn.domain.host import Address, Host
from topologies import Fabric

Entry = Rule | Group

# Priorities, highest first. `host_rules` has more. Other apps' rules go above or below these.
PROBES = 20_600
WITHDRAWN = 20_430
FROM_FIXED_LINK = 20_420
FROM_CIRCUIT = 20_410
ROUTE = 20_400

# After this many relays from circuit to plan, a packet takes the fixed links. More would allow
# longer optical paths, for one more rule for each rack on switches that cannot lower the TTL.
HOP_MACS = tuple(f"0e:78:05:00:00:{hops:02x}" for hops in (1, 2, 3))

# Adding this again makes Open vSwitch bring its flow counters up to date.
REFRESH = Rule(0, 1, (("eth_type", packets.PROBE), ("eth_dst", "0e:78:00:00:00:00")))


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
    capabilities: Capabilities
    fixed_ports: tuple[int, ...]
    has_circuits: bool
    stamps: bool = True  # every rack can stamp what it sends into a circuit

    @cached_property
    def fast_failover(self) -> bool:
        return self.capabilities.pipeline == "full"

    @property
    def one_table(self) -> bool:
        return self.capabilities.one_table

    @cached_property
    def hosts(self) -> HostRules:
        able = self.capabilities.highest_meter, self.capabilities.in_port
        return HostRules(self.fabric, self.labels, self.switch, self.one_table, self.enter, *able)

    def base(self) -> Iterator[Entry]:
        """What changes with neither the hosts nor the routes."""
        yield Rule(
            0, PROBES, (("eth_dst", packets.NEAREST_BRIDGE), ("eth_type", packets.PROBE)), PUNT
        )
        if self.switch in self.fabric.racks:
            yield REFRESH
            heartbeat = (*_planned(self.labels[self.switch]), ("eth_type", packets.PROBE))
            yield Rule(0, PROBES, heartbeat, counts=self.switch)
            yield from self.hosts.base()

    def enter(self, rack: str) -> tuple[Action, ...]:
        """What sends a packet from one of this switch's hosts on its way to another rack."""
        label = self.labels[rack]
        group = label.ingress_group if self.fast_failover else label.planned_group
        return Action("eth_dst", label.planned_mac), Action("group", group)

    def steering(
        self, steers: Iterable[Steer], direct: dict[str, tuple[int, ...]]
    ) -> Iterator[Entry]:
        """`direct` has the ports of the circuits to each rack. Without one, fixed links serve."""
        for source, host, optical in steers:
            label, ports = self.labels[host.rack], direct.get(host.rack) if optical else None
            actions = _by_fixed_links(label)
            if ports:
                yield SelectGroup(
                    label.direct_group, _slots(ports)[: self.capabilities.buckets or 1]
                )
                actions = Action("eth_dst", label.planned_mac), Action("group", label.direct_group)
            yield from self.hosts.steered(source, host, actions)

    def route(
        self, rack: str, planned: SelectGroup, fixed: tuple[int, ...], used: bool
    ) -> Iterator[Entry]:
        """While `planned` has no live bucket, packets take the `fixed` ports.

        `used` says that the switch's planned group has buckets now.
        """
        label = self.labels[rack]
        fixed = self._fitted(label, fixed)
        if self.fast_failover:
            yield from self.plan_groups(rack, planned, fixed, used)
            yield from _entry_groups(label, self.switch in self.fabric.racks)
            yield from _fixed_route(label, fixed)
            yield from _turning_back(label, fixed)
            yield from self.transit(label, besides=fixed)
            return
        # A group may not be empty. With no route it keeps some port, and the rules drop.
        group, rule = _fixed_route(label, fixed or self.fixed_ports[:1])
        yield group
        yield planned if planned.ports else group._replace(id=planned.id)
        yield rule if fixed else dropping(rule)
        yield from self.transit(label)
        if not planned.ports:
            yield withdrawn_rule(label) if fixed else dropping(withdrawn_rule(label))

    def plan_groups(
        self, rack: str, planned: SelectGroup, fixed: tuple[int, ...], used: bool
    ) -> tuple[SelectGroup, FailoverGroup]:
        """The part of `route` that the plan changes, with fast failover."""
        label = self.labels[rack]
        withdrawn = used and bool(fixed) and not planned.ports
        if withdrawn:
            planned = SelectGroup(planned.id, self._fitted(label, fixed), label.fixed_mac)
        return planned, _return_group(label, withdrawn)

    def _fitted(self, label: Label, fixed: tuple[int, ...]) -> tuple[int, ...]:
        if 1 < self.capabilities.buckets < len(fixed):
            start = label.fixed_group % len(fixed)
            return tuple(sorted((fixed * 2)[start : start + self.capabilities.buckets]))
        return fixed

    def transit(self, label: Label, besides: tuple[int, ...] = ()) -> tuple[Rule, ...]:
        """The rules that pass on packets with the planned label. The first leads to the plan."""
        group = label.entry_group if self.fast_failover else label.planned_group
        if not self.has_circuits:
            return _following(label, group, None)
        if self.stamps and self.fast_failover:
            guard = _checking_stamp(label, group, self.labels[self.switch].stamp_mac)
        else:
            guard = (_lowering_ttl if self.capabilities.dec_ttl else _counting_hops)(label, group)
        trusted = tuple(port for port in self.fixed_ports if port not in besides)
        return *_following(label, group, trusted), *guard

    def planned_group(self, rack: str, ports: Sequence[int], stamps: Stamps) -> SelectGroup:
        """`ports` has one for each slot."""
        stamps = stamps if ports and self.stamps and self.fast_failover else ()
        return SelectGroup(self.labels[rack].planned_group, _slots(ports), None, stamps)


def fixed_rule(label: Label) -> Rule:
    return Rule(0, ROUTE, (("eth_dst", label.fixed_mac),), (Action("group", label.fixed_group),))


def withdrawn_rule(label: Label) -> Rule:
    """Overrides the plan on a switch with no fast failover."""
    return Rule(0, WITHDRAWN, _planned(label), _by_fixed_links(label), before_groups=True)


def dropping(rule: Rule) -> Rule:
    return replace(rule, actions=(), before_groups=True)


# Most switches get the same entries for a rack, so each is built, and later encoded, once.
_cached = lru_cache(maxsize=1 << 14)


@_cached
def _fixed_route(label: Label, ports: tuple[int, ...]) -> tuple[SelectGroup, Rule]:
    return SelectGroup(label.fixed_group, ports), fixed_rule(label)


@_cached
def _following(label: Label, group: int, trusted: tuple[int, ...] | None) -> tuple[Rule, ...]:
    """What comes by the `trusted` ports follows the plan; with None, whatever comes does."""
    onward = (Action("group", group),)
    if trusted is None:
        return (Rule(0, ROUTE, _planned(label), onward),)
    return tuple(
        Rule(0, FROM_FIXED_LINK, (("in_port", n), *_planned(label)), onward) for n in trusted
    )


@_cached
def _turning_back(label: Label, fixed: tuple[int, ...]) -> tuple[Rule, ...]:
    """What comes by one of the `fixed` ports may have to go back through it."""
    back = (Action("group", label.return_group),)
    matches = ((("in_port", n), *_planned(label)) for n in fixed)
    return tuple(Rule(0, FROM_FIXED_LINK, match, back, before_groups=True) for match in matches)


@_cached
def _checking_stamp(label: Label, group: int, stamp: str) -> tuple[Rule, ...]:
    stamped = Rule(
        0, FROM_CIRCUIT, (*_planned(label), ("eth_src", stamp)), (Action("group", group),)
    )
    return stamped, _otherwise_fixed(label)


@_cached
def _lowering_ttl(label: Label, group: int) -> tuple[Rule, ...]:
    matches = ((*_planned(label), ("eth_type", kind)) for kind in (packets.IPV4, packets.IPV6))
    rules = (Rule(0, FROM_CIRCUIT, match, (DEC_TTL, Action("group", group))) for match in matches)
    return *rules, _otherwise_fixed(label)


@_cached
def _counting_hops(label: Label, group: int) -> tuple[Rule, ...]:
    def counted(mac: str) -> tuple[Action, ...]:
        return Action("eth_src", mac), Action("group", group)

    def having(mac: str, actions: tuple[Action, ...]) -> Rule:
        return Rule(0, FROM_CIRCUIT, (*_planned(label), ("eth_src", mac)), actions)

    return (
        having(HOP_MACS[-1], _by_fixed_links(label)),
        *(having(mac, counted(following)) for mac, following in pairwise(HOP_MACS)),
        Rule(0, ROUTE, _planned(label), counted(HOP_MACS[0])),
    )


@_cached
def _otherwise_fixed(label: Label) -> Rule:
    return Rule(0, ROUTE, _planned(label), _by_fixed_links(label))


def _planned(label: Label) -> Match:
    return (("eth_dst", label.planned_mac),)


@_cached
def _entry_groups(label: Label, has_hosts: bool) -> tuple[FailoverGroup, ...]:
    buckets = _into_plan(label), Bucket(_by_fixed_links(label), watch_group=label.fixed_group)
    ids = label.entry_group, *[label.ingress_group] * has_hosts
    return tuple(FailoverGroup(group, buckets) for group in ids)


@_cached
def _return_group(label: Label, withdrawn: bool) -> FailoverGroup:
    """A withdrawn route's group might choose the port that the packet came in on."""
    back = Bucket(_back(label), watch_group=label.fixed_group)
    return FailoverGroup(label.return_group, (back,) if withdrawn else (_into_plan(label), back))


def _into_plan(label: Label) -> Bucket:
    return Bucket((Action("group", label.planned_group),), watch_group=label.planned_group)


def _by_fixed_links(label: Label) -> tuple[Action, ...]:
    return Action("eth_dst", label.fixed_mac), Action("group", label.fixed_group)


def _back(label: Label) -> tuple[Action, ...]:
    """A switch drops what is sent out of the port that it came in on, unless by IN_PORT."""
    return Action("eth_dst", label.fixed_mac), Action("output", IN_PORT)


def _slots(ports: Sequence[int]) -> tuple[int, ...]:
    one_way = ports and ports.count(ports[0]) == len(ports)
    return tuple(ports[:1] if one_way else ports)
