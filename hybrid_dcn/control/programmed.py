"""One switch as the forwarder programs it: read back on connecting, then kept up to date."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from hybrid_dcn.control.switches import Connection
from hybrid_dcn.forwarding.installed import Installed
from hybrid_dcn.forwarding.labels import Label, is_our_group
from hybrid_dcn.forwarding.lanes import NOWHERE, Lanes
from hybrid_dcn.forwarding.messages import Group, GroupFeatures, RuleStats, SelectGroup
from hybrid_dcn.forwarding.packets import Address
from hybrid_dcn.forwarding.rules import Host, Pipeline, Steer
from hybrid_dcn.forwarding.slots import Tables
from topologies import Fabric, Port

# A switch that will not say is taken at the fabric file's word, or else as capable.
_CAPABLE = GroupFeatures(select=True, fast_failover=True, max_groups=1 << 30)


class Unfit(Exception):
    """The switch lacks something that forwarding cannot do without."""


def pipeline_for(fabric: Fabric, labels: dict[str, Label], connection: Connection) -> Pipeline:
    """The richest pipeline that the switch can hold. The fabric file overrules what it reports."""
    switch, features = fabric.nodes[connection.name], connection.features or _CAPABLE
    groups, racks = switch.max_groups or features.max_groups, len(fabric.racks)
    if not features.select:
        raise Unfit("it has no select groups")
    if groups < 2 * racks:
        raise Unfit(f"it holds {groups} groups, and {racks} racks need {2 * racks}")
    failover = features.fast_failover if switch.fast_failover is None else switch.fast_failover
    one_table = (switch.tables or connection.tables) < 2
    return Pipeline(fabric, labels, connection.name, one_table, failover and groups >= 4 * racks)


class Programmed:
    def __init__(
        self,
        connection: Connection,
        pipeline: Pipeline,
        lanes: Lanes,
        slots: int,
        rules: list[RuleStats],
        groups: list[Group],
    ) -> None:
        self.connection, self._pipeline, self._lanes = connection, pipeline, lanes
        self.installed = Installed(
            (rule.cookie for rule in rules), (g for g in groups if is_our_group(g.id))
        )
        self.complete = False  # the switch has confirmed every section
        self.takes_hosts = False  # their rules lead to the routes, which must come first
        self.node = pipeline.fabric.index[connection.name]
        self._racks = list(pipeline.fabric.racks)
        self._own = lanes.of(self.node)
        self._numbers = np.array([port.number for port in lanes.ports[self._own]])
        self._unwritten = np.arange(lanes.racks) != self.node
        self.planned = np.full((lanes.racks, slots), NOWHERE, np.int32)
        self.fixed = np.zeros((len(self._numbers), lanes.racks), np.int16)
        if self.installed.groups:
            self._adopt()

    def write_fixed(self, rows: np.ndarray, routes: np.ndarray) -> None:
        """Take this switch's part of the fabric's routes, for the rows of one round."""
        new = routes[self._own]
        racks = rows[self.node] & (self._unwritten | (new != self.fixed).any(axis=0))
        self.fixed[:, racks] = new[:, racks]
        self._unwritten &= ~racks
        self._write_routes(np.flatnonzero(racks))

    def write_planned(self, rows: np.ndarray, tables: Tables) -> None:
        table = tables[self.node]
        changed = np.flatnonzero(rows[self.node] & (table != self.planned).any(axis=1))
        self.planned[changed] = table[changed]
        if not self._pipeline.fast_failover:
            self._write_routes(changed)
            return
        for rack, ports in zip(changed, self._planned_ports(changed), strict=True):
            self.installed.put_group(self._pipeline.planned_group(self._racks[rack], ports))

    def write_rest(self, hosts: dict[Address, Host]) -> None:
        """The routes that no round could change, and all that leads to the routes."""
        self._write_routes(np.flatnonzero(self._unwritten))
        self._unwritten[:] = False
        self.takes_hosts = True
        self.installed.put("base", self._pipeline.base())
        for address in (*hosts, *self._pipeline.fabric.gateways):
            self.write_host(address, hosts.get(address))
        self.installed.sweep()

    def write_host(self, address: Address, host: Host | None) -> None:
        if self.node < self._lanes.racks:
            self.installed.put(address, self._pipeline.host(host) if host else ())
            if address in self._pipeline.fabric.gateways:
                self.installed.put(("gateway", address), self._pipeline.gateway(address, host))

    def write_steering(self, steers: dict[str, list[Steer]], peers: np.ndarray) -> None:
        """`peers` has the rack at the far end of each circuit that may be used."""
        direct: dict[str, tuple[int, ...]] = {}
        for number, peer in zip(self._numbers.tolist(), peers[self._own], strict=True):
            if peer != NOWHERE:
                direct[self._racks[peer]] = (*direct.get(self._racks[peer], ()), number)
        own = steers.get(self.connection.name, ())
        self.installed.put("steering", self._pipeline.steering(own, direct))

    def _write_routes(self, racks: np.ndarray) -> None:
        for rack, ports in zip(racks.tolist(), self._planned_ports(racks), strict=True):
            fixed = tuple(self._numbers[self.fixed[:, rack] > 0].tolist())
            self.installed.put(rack, self._pipeline.route(self._racks[rack], ports, fixed))

    def _planned_ports(self, racks: np.ndarray) -> Iterable[list[int]]:
        rows = self.planned[racks]
        ports = self._numbers[(rows - self._own.start).clip(0)].tolist()
        return (row if used else [] for row, used in zip(ports, rows[:, 0] != NOWHERE, strict=True))

    def _adopt(self) -> None:
        """Carry on from the routes that the switch has, so that a restart moves no traffic."""
        for rack in np.flatnonzero(self._unwritten):
            label = self._pipeline.labels[self._racks[rack]]
            if planned := self._lanes_in(label.planned_group):
                self.planned[rack] = np.resize(planned, self.planned.shape[1])
            fixed = np.array(self._lanes_in(label.fixed_group), int)
            self.fixed[fixed - self._own.start, rack] = 1

    def _lanes_in(self, group_id: int) -> list[int]:
        group, name = self.installed.groups.get(group_id), self.connection.name
        direct = group.ports if isinstance(group, SelectGroup) and not group.relabel else ()
        lanes = (self._lanes.index.get(Port(name, number)) for number in direct)
        return [lane for lane in lanes if lane is not None]
