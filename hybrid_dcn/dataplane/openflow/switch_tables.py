"""One switch's routes as arrays, and the entries that stand for them.

`planned` and `fixed` are taken from what the switch holds when it connects, so that a restart moves
no traffic. Each `write_` method changes them, and leaves the difference in `installed` to be sent.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from hybrid_dcn.dataplane.openflow.capabilities import Capabilities
from hybrid_dcn.dataplane.openflow.host_table import HostTable, Section
from hybrid_dcn.dataplane.openflow.installed import Installed, without_group
from hybrid_dcn.dataplane.openflow.labels import Label, is_our_group
from hybrid_dcn.dataplane.openflow.messages import (
    Group,
    ReportExpired,
    Rule,
    RuleStats,
    SelectGroup,
    Stamps,
)
from hybrid_dcn.dataplane.openflow.rules import (
    Pipeline,
    Steer,
    dropping,
    fixed_rule,
    withdrawn_rule,
)
from hybrid_dcn.dataplane.openflow.slots import Tables
from hybrid_dcn.dataplane.openflow.switches import Connection
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.demand import BUCKETS
from topologies import Fabric, Port


class Unfit(Exception):
    """The switch lacks something that forwarding cannot do without."""


def pipeline_for(
    fabric: Fabric,
    labels: dict[str, Label],
    trunks: Trunks,
    connection: Connection,
    others: Mapping[str, Capabilities],
) -> Pipeline:
    ports = trunks.ports[trunks.of(fabric.index[connection.name])]
    fixed = tuple(port.number for port in ports if port not in fabric.circuit_ports)
    able, optical, stamps = (
        connection.capabilities,
        len(fixed) < len(ports),
        all_stamp(fabric, others),
    )
    return Pipeline(fabric, labels, connection.name, able, fixed, optical, stamps)


def all_stamp(fabric: Fabric, capabilities: Mapping[str, Capabilities]) -> bool:
    return all(
        able.pipeline == "full" for name, able in capabilities.items() if name in fabric.racks
    )


class SwitchTables:
    def __init__(
        self,
        connection: Connection,
        pipeline: Pipeline,
        trunks: Trunks,
        slots: int,
        rules: list[RuleStats],
        groups: list[Group],
    ) -> None:
        self.connection, self.pipeline, self._trunks = connection, pipeline, trunks
        ours = (group for group in groups if is_our_group(group.id))
        self.installed = Installed((rule.cookie for rule in rules), ours, pipeline.capabilities)
        self.complete = False  # the switch has confirmed every section
        self.takes_hosts = False  # their rules lead to the routes, which must come first
        self.node = pipeline.fabric.index[connection.name]
        self._racks = list(pipeline.fabric.racks)
        self._own = trunks.of(self.node)
        self._numbers = np.array([port.number for port in trunks.ports[self._own]])
        self._unwritten = np.arange(trunks.racks) != self.node
        slots = min(slots, pipeline.capabilities.buckets or 1)
        self.planned = np.full((trunks.racks, slots), NOWHERE, np.int32)
        self.fixed = np.zeros((len(self._numbers), trunks.racks), np.int16)
        self._stamps: Stamps = ()  # of the rack that each optical port is taken to reach
        self.traffic = np.zeros(trunks.racks)  # for each rack; the busiest routes are written first
        if rules or self.installed.groups:
            self._adopt()

    @property
    def path_room(self) -> int:
        """How many groups are left for placed paths. None can be had on a poorer switch."""
        pipeline, features = self.pipeline, self.connection.features
        switch = pipeline.fabric.nodes[self.connection.name]
        buckets = min(switch.slots, pipeline.capabilities.buckets)
        if not (pipeline.fast_failover and pipeline.stamps) or buckets < BUCKETS:
            return 0
        groups = switch.max_groups or (features.max_groups if features else 1 << 30)
        return groups - 6 * len(self._racks)

    def write_fixed(self, rows: np.ndarray, routes: np.ndarray) -> None:
        """Take this switch's part of the fabric's routes, for the rows of one round."""
        new = routes[self._own]
        racks = rows[self.node] & (self._unwritten | (new != self.fixed).any(axis=0))
        self.fixed[:, racks] = new[:, racks]
        self._unwritten &= ~racks
        changed = np.flatnonzero(racks)
        self._write_routes(changed[np.argsort(-self.traffic[changed], kind="stable")])

    def write_planned(self, rows: np.ndarray, tables: Tables) -> None:
        table = tables[self.node]
        changed = np.flatnonzero(rows[self.node] & (table != self.planned).any(axis=1))
        changed = changed[np.argsort(-self.traffic[changed], kind="stable")]
        self.planned[changed] = table[changed]
        if not self.pipeline.fast_failover:
            self._write_routes(changed)
            return
        for rack, planned in zip(changed.tolist(), self._planned_groups(changed), strict=True):
            fixed = () if planned.ports else self._fixed_ports(rack)
            name, used = self._racks[rack], self._has_buckets(planned.id)
            for group in self.pipeline.plan_groups(name, planned, fixed, used):
                self.installed.put_group(group)

    def moved_trunks(self, peers: np.ndarray) -> list[int]:
        """The trunks in use that now lead to another rack than their packets are stamped for."""
        if not self.pipeline.stamps:
            return []
        moved = self._stamps_for(peers).items() - self._stamps
        trunks = (
            self._trunks.index[Port(self.connection.name, number)] for number, _ in sorted(moved)
        )
        return [trunk for trunk in trunks if (self.planned == trunk).any()]

    def restamp(self, peers: np.ndarray, stamps: bool) -> None:
        """Only while no group uses the `moved_trunks`. `stamps`: whether every rack can stamp."""
        self._stamps = tuple((dict(self._stamps) | self._stamps_for(peers)).items())
        if stamps != self.pipeline.stamps:
            self.pipeline = replace(self.pipeline, stamps=stamps)
            self._write_routes(np.flatnonzero(np.arange(self._trunks.racks) != self.node))

    def write_rest(self, hosts: HostTable) -> None:
        """The routes that no round could change, and all that leads to the routes."""
        self._write_routes(np.flatnonzero(self._unwritten))
        self._unwritten[:] = False
        self.takes_hosts = True
        self.installed.put("base", self.pipeline.base())
        self.installed.put_first([ReportExpired()])
        if self.node < self._trunks.racks:
            self.installed.put_first(self.pipeline.hosts.meters.messages())
            self.write_hosts(hosts, hosts.sections(self.connection.name))
        self.installed.sweep()

    def write_hosts(self, hosts: HostTable, sections: Iterable[Section]) -> None:
        for section in sections:
            self.installed.put(section, self.pipeline.hosts.section(section, hosts))

    def write_steering(self, steers: dict[str, list[Steer]], peers: np.ndarray) -> None:
        direct: dict[str, tuple[int, ...]] = {}
        for number, rack in self._circuits(peers):
            direct[rack] = (*direct.get(rack, ()), number)
        own = steers.get(self.connection.name, ())
        entries = list(self.pipeline.steering(own, direct))
        for group in (entry for entry in entries if not isinstance(entry, Rule)):
            self.installed.put(("direct", group.id), (group,))  # kept: see `TABLE_KEPT_S`
        self.installed.put("steering", (entry for entry in entries if isinstance(entry, Rule)))

    def _write_routes(self, racks: np.ndarray) -> None:
        for rack, group in zip(racks.tolist(), self._planned_groups(racks), strict=True):
            fixed, used = self._fixed_ports(rack), self._has_buckets(group.id)
            self.installed.put(rack, self.pipeline.route(self._racks[rack], group, fixed, used))

    def _fixed_ports(self, rack: int) -> tuple[int, ...]:
        return tuple(self._numbers[self.fixed[:, rack] > 0].tolist())

    def _has_buckets(self, group_id: int) -> bool:
        held = self.installed.groups.get(group_id)
        return isinstance(held, SelectGroup) and bool(held.ports)

    def _planned_groups(self, racks: np.ndarray) -> Iterator[SelectGroup]:
        rows = self.planned[racks]
        ports = self._numbers[(rows - self._own.start).clip(0)].tolist()
        for rack, row, used in zip(racks.tolist(), ports, rows[:, 0] != NOWHERE, strict=True):
            yield self.pipeline.planned_group(self._racks[rack], row if used else (), self._stamps)

    def _circuits(self, peers: np.ndarray) -> list[tuple[int, str]]:
        """Each optical port that may be used, with the rack at its far end."""
        far, lit = (
            peers[self._own],
            (self._trunks.optical[self._own] & (peers[self._own] != NOWHERE)),
        )
        return [(int(self._numbers[n]), self._racks[far[n]]) for n in np.flatnonzero(lit)]

    def _stamps_for(self, peers: np.ndarray) -> dict[int, str]:
        return {n: self.pipeline.labels[rack].stamp_mac for n, rack in self._circuits(peers)}

    def _adopt(self) -> None:
        """Carry on from the routes that the switch has, so that a restart moves no traffic."""
        adopted = []
        for rack in np.flatnonzero(self._unwritten):
            label = self.pipeline.labels[self._racks[rack]]
            planned, fixed = self._held_routes(label)
            if trunks := self._trunks_of(planned):
                self.planned[rack] = np.resize(trunks, self.planned.shape[1])
                adopted.append(planned)
            self.fixed[np.array(self._trunks_of(fixed), int) - self._own.start, rack] = 1
        self._stamps = tuple(dict(stamp for group in adopted for stamp in group.stamps).items())
        for group in adopted:  # read back, each lists only the stamps that it uses
            if group.id in self.installed.groups:
                self.installed.groups[group.id] = group._replace(stamps=self._stamps)

    def _held_routes(self, label: Label) -> tuple[SelectGroup, SelectGroup]:
        """The planned and the fixed group, each empty if the switch's rules override it."""
        holds, withdrawn = self.installed.holds, withdrawn_rule(label)
        planned, fixed = self._held(label.planned_group), self._held(label.fixed_group)
        overridden = holds(withdrawn) or holds(dropping(withdrawn))
        if self.pipeline.capabilities.pipeline == "single-path" and not fixed.ports:
            planned = planned._replace(ports=self._inlined(self.pipeline.transit(label)[0]))
            fixed = fixed._replace(ports=self._inlined(fixed_rule(label)))
            overridden |= bool(self._inlined(withdrawn))
        return (
            SelectGroup(planned.id, ()) if overridden else planned,
            SelectGroup(fixed.id, ()) if holds(dropping(fixed_rule(label))) else fixed,
        )

    def _inlined(self, rule: Rule) -> tuple[int, ...]:
        """The port that the switch's copy of this rule has in place of its group."""
        ports = self._numbers.tolist()
        return tuple(port for port in ports if self.installed.holds(without_group(rule, port)))

    def _held(self, group_id: int) -> SelectGroup:
        group = self.installed.groups.get(group_id)
        if isinstance(group, SelectGroup) and not group.relabel:
            return group
        return SelectGroup(group_id, ())

    def _trunks_of(self, group: SelectGroup) -> list[int]:
        trunks = (self._trunks.index.get(Port(self.connection.name, n)) for n in group.ports)
        return [trunk for trunk in trunks if trunk is not None]
