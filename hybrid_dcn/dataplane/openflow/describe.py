"""The OpenFlow data plane's switches, hosts and paths, in the types that every data plane uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np

from hybrid_dcn.dataplane.openflow.counters import counting_costs
from hybrid_dcn.dataplane.openflow.forwarder import Forwarder
from hybrid_dcn.dataplane.openflow.monitor import TrafficMonitor
from hybrid_dcn.dataplane.openflow.switches import Connection, Switches
from hybrid_dcn.dataplane.state import Detail, NetworkState, Path, SwitchCondition, SwitchState
from hybrid_dcn.dataplane.tracing import far_ends, follow
from hybrid_dcn.dataplane.trunks import NOWHERE
from hybrid_dcn.domain.host import Address
from hybrid_dcn.domain.wiring import Wiring
from topologies import Fabric, Port

Groups = Literal["planned", "fixed", "circuit"]  # which of a switch's groups a packet follows
Label = Groups | tuple[tuple[int, ...], ...]  # or the trunks that each bucket has yet to take


def network_state(
    fabric: Fabric,
    switches: Switches,
    forwarder: Forwarder,
    monitor: TrafficMonitor,
    held: Collection[str],
    strangers: Collection[int],
) -> NetworkState:
    """`held` are the switches that another controller has."""

    def describe(name: str) -> SwitchState:
        connection, problem = switches.online.get(name), forwarder.problems.get(name)
        if not connection:
            managed = fabric.nodes[name].managed
            return SwitchState("disconnected" if managed else "unmanaged", problem)
        tables = forwarder.programmed.get(name)
        condition: SwitchCondition = "ready" if tables and tables.complete else "connecting"
        if name in held:
            condition = "held"
        elif problem:
            condition = "unfit"
        return SwitchState(
            condition, problem, connection.ports.copy(), _details(connection, monitor)
        )

    return NetworkState(
        switches={name: describe(name) for name in fabric.nodes},
        failed=forwarder.links.failed,
        link_problems=forwarder.links.problems(),
        hosts=forwarder.hosts.known.copy(),
        problems=tuple(forwarder.hosts.problems()),
        refused=tuple(f"{dpid:016x}" for dpid in sorted(strangers)),
    )


def _details(connection: Connection, monitor: TrafficMonitor) -> dict[str, Detail]:
    details: dict[str, Detail] = {
        "tables": connection.tables,
        "emulated": bool(connection.emulation),
    }
    if features := connection.features:
        details["max_groups"] = features.max_groups
    if connection.greeted:
        able, name = connection.capabilities, connection.name
        rules, ports = monitor.rules.get(name), monitor.ports[name]
        costs = (*able.costs(), *counting_costs(rules, ports))
        details |= {
            "pipeline": able.pipeline,
            "fast_failover": able.pipeline == "full",
            "buckets": able.buckets,
            "table_features": able.table_features,
            "rules_per_s": able.rules_per_s and round(able.rules_per_s),
            "rule_refresh_s": _rounded(rules.refresh_s if rules else None),
            "port_refresh_s": _rounded(ports.refresh_s),
            "limits": "; ".join(costs) or None,
        }
    return details


def _rounded(seconds: float | None) -> float | None:
    return seconds and round(seconds, 1)


def trace(
    fabric: Fabric,
    forwarder: Forwarder,
    src: str,
    dst: str,
    wires: Wiring,
    hosts: tuple[Address, Address] | None,
) -> Path:
    far, trunks, rack = far_ends(fabric, wires), forwarder.trunks, fabric.index[dst]

    def buckets(switch: str, groups: Groups) -> tuple[list[int], Groups]:
        """The trunk of each bucket. A packet that has once taken the fixed groups keeps to them."""
        own = range(len(trunks.ports))[trunks.of(fabric.index[switch])]
        direct = [n for n in own if (port := far.get(trunks.ports[n])) and port.switch == dst]
        if not fabric.nodes[switch].managed:
            return direct, groups
        tables = forwarder.programmed.get(switch)
        if tables is None:
            return [], groups
        if groups == "circuit":
            if circuits := [trunk for trunk in direct if trunks.optical[trunk]]:
                return circuits, groups
        elif groups == "planned" and tables.planned[rack, 0] != NOWHERE:
            return tables.planned[rack].tolist(), groups
        return (np.flatnonzero(tables.fixed[:, rack]) + own.start).tolist(), "fixed"

    def next_hops(switch: str, groups: Groups) -> Iterator[tuple[Port, float, Groups]]:
        chosen, groups = buckets(switch, groups)
        used, counts = np.unique(chosen, return_counts=True)
        for trunk, count in zip(used.tolist(), counts.tolist(), strict=True):
            yield trunks.ports[trunk], count / len(chosen), groups

    def any_hops(switch: str, label: Label) -> Iterator[tuple[Port, float, Label]]:
        if isinstance(label, str):
            yield from next_hops(switch, label)
            return
        for path, count in Counter(label).items():
            share = count / len(label)
            if path:  # a path that ends short of the rack goes on by the plan
                yield trunks.ports[path[0]], share, (path[1:],)
            else:
                yield from (
                    (port, share * part, then) for port, part, then in next_hops(switch, "planned")
                )

    steered = forwarder.steered.get(hosts) if hosts else None
    if steered is None and (table := forwarder.paths.tables.get((fabric.index[src], rack))):
        placed: Label = tuple(table)
        return follow(src, dst, far, any_hops, placed)
    first: Groups = "planned" if steered is None else "circuit" if steered else "fixed"
    return follow(src, dst, far, next_hops, first)
