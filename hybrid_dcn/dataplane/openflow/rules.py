"""The rules and groups of one switch.

A packet from a host is matched on its IP destination, counted, and given its rack's label as
destination MAC. Every later hop follows the label. Replanning rewrites select groups alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.host_rules import HostRules
from hybrid_dcn.dataplane.openflow.labels import Label
from hybrid_dcn.dataplane.openflow.messages import (
    IN_PORT,
    PUNT,
    Action,
    Bucket,
    FailoverGroup,
    Group,
    Rule,
    SelectGroup,
    Stamps,
)
from hybrid_dcn.domain.host import Address, Host
from topologies import Fabric

Entry = Rule | Group

# Priorities, highest first. `host_rules` has more. Other apps' rules go above or below these.
PROBES = 20_600
FROM_FIXED_LINK = 20_420
FROM_CIRCUIT = 20_410
ROUTE = 20_400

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
    one_table: bool
    fast_failover: bool
    fixed_ports: tuple[int, ...] | None  # None on a switch that has no other kind

    @cached_property
    def hosts(self) -> HostRules:
        return HostRules(self.fabric, self.labels, self.switch, self.one_table, self.enter)

    def base(self) -> Iterator[Entry]:
        """What changes with neither the hosts nor the routes."""
        yield Rule(
            0, PROBES, (("eth_dst", packets.NEAREST_BRIDGE), ("eth_type", packets.PROBE)), PUNT
        )
        if self.switch in self.fabric.racks:
            yield REFRESH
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
                yield SelectGroup(label.direct_group, _slots(ports))
                actions = Action("eth_dst", label.planned_mac), Action("group", label.direct_group)
            yield from self.hosts.steered(source, host, actions)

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


# Most switches get the same entries for a rack, so each is built, and later encoded, once.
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
