"""Exact link loads and bottleneck times. Demand is bytes from rack to rack."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.domain.network import GBIT_PER_BYTE, Network
from hybrid_dcn.domain.plan import Plan

# Bytes that failures have left with no path are charged as if they crossed a link this slow. Unlike
# an infinite score, that still ranks the plans for a network that none of them can join up.
STRANDED_GBPS = 1e-9


def link_loads(plan: Plan, demand: np.ndarray) -> np.ndarray:
    """Bytes on each of the plan's arcs."""
    return _loads(plan, demand[None])[0][0]


def bottleneck_s(plan: Plan, demand: np.ndarray) -> float:
    """The longest that any directed link needs for its bytes."""
    return float(bottlenecks_s(plan, demand[None])[0])


def bottlenecks_s(plan: Plan, demands: np.ndarray) -> np.ndarray:
    """`bottleneck_s` for each of [matrices, racks, racks]."""
    loads, stranded = _loads(plan, demands)
    return ((loads / plan.gbps).max(axis=1, initial=0) + stranded / STRANDED_GBPS) * GBIT_PER_BYTE


def port_bound_s(network: Network, demand: np.ndarray) -> np.ndarray:
    """No plan beats the busiest rack with every port at line rate. Takes one matrix or a stack."""
    gbps = network.fixed[: network.racks].sum(axis=1) + optical_gbps(network)
    busiest = np.maximum(demand.sum(axis=-1), demand.sum(axis=-2)) - demand.diagonal(0, -2, -1)
    return (busiest / np.maximum(gbps, STRANDED_GBPS)).max(axis=-1) * GBIT_PER_BYTE


def optical_gbps(network: Network) -> np.ndarray:
    """Each rack's optical ports together."""
    gbps = np.zeros(network.racks)
    for optics in network.optics:
        gbps += optics.gbps * (optics.ports + (0 if optics.b_ports is None else optics.b_ports))
    return gbps


def arc_starts(plan: Plan) -> np.ndarray:
    """Where each switch's arcs begin, for every rack and every switch that has arcs."""
    nodes = max(plan.weights.shape[1], plan.tail.max(initial=0) + 1)
    return plan.tail.searchsorted(np.arange(nodes + 1))


def _loads(plan: Plan, demands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    loads, stranded = np.zeros((len(plan.tail), len(demands))), np.zeros(len(demands))
    by_target = np.ascontiguousarray(demands.T, float)
    weights = np.ascontiguousarray(plan.weights.T)
    entry = weights[:0] if plan.entry is None else np.ascontiguousarray(plan.entry.T)
    if not _carry(arc_starts(plan), plan.head, weights, entry, by_target, loads, stranded):
        raise ValueError("the plan's forwarding has a loop")
    return loads.T, stranded


@compiled(error_model="numpy")
def _carry(
    start: np.ndarray,
    head: np.ndarray,
    weights: np.ndarray,
    entry: np.ndarray,
    demands: np.ndarray,
    loads: np.ndarray,
    stranded: np.ndarray,
) -> bool:
    """Pushes each rack's traffic through the switches in topological order. False on a loop."""
    nodes, (racks, _, matrices) = len(start) - 1, demands.shape
    held, feeders = np.empty((nodes, matrices)), np.zeros(nodes, np.int32)
    ready = np.empty(nodes, np.int32)
    for rack in range(racks):
        for arc in range(len(head)):
            feeders[head[arc]] += weights[rack, arc] > 0
        found = 0
        for node in range(nodes):
            for nth in range(matrices):
                held[node, nth] = demands[rack, node, nth] if node < racks else 0.0
            if feeders[node] == 0:
                ready[found] = node
                found += 1
        for node in range(racks if len(entry) else 0):
            total = 0.0
            for arc in range(start[node], start[node + 1]):
                total += entry[rack, arc]
            for arc in range(start[node], start[node + 1]):
                for nth in range(matrices if entry[rack, arc] else 0):
                    sent = demands[rack, node, nth] * entry[rack, arc] / total
                    loads[arc, nth] += sent
                    held[head[arc], nth] += sent
                    held[node, nth] -= sent
        for done in range(nodes):
            if done == found:
                return False
            node, total = ready[done], 0.0
            for arc in range(start[node], start[node + 1]):
                total += weights[rack, arc]
            if total == 0 and node != rack:
                for nth in range(matrices):
                    stranded[nth] += held[node, nth]
            for arc in range(start[node], start[node + 1]):
                if weights[rack, arc]:
                    hop, share = head[arc], weights[rack, arc] / total
                    for nth in range(matrices):
                        loads[arc, nth] += held[node, nth] * share
                        held[hop, nth] += held[node, nth] * share
                    feeders[hop] -= 1
                    if feeders[hop] == 0:
                        ready[found] = hop
                        found += 1
    return True
