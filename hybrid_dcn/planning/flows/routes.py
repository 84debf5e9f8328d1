"""Splits that are safe for few flows: every path that a new flow may hash to is about as fast."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.placement import NO_HOP, PARALLEL, Placement
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.graph import graph_of

# A hop's length is (the fastest rate / its own) to this power. So two hops at a quarter of the rate
# lose to two fast ones and beat three, and two at a tenth lose to three.
SLOW_POWER = 0.25
HOP = 1000  # lengths are whole numbers, so that equal paths tie
UNREACHABLE = 1 << 30


def safe_plan(
    network: Network, circuits: Topology, fixed_links: np.ndarray, placement: Placement
) -> Plan:
    """Shortest paths, with slow links longer. Among equal ones, those that have no placed flow."""
    graph, racks = graph_of(network, circuits), network.racks
    fastest = network.fixed / np.maximum(fixed_links, 1)
    for a, b, ocs in circuits:
        fastest[a, b] = fastest[b, a] = max(fastest[a, b], network.optics[ocs].gbps)
    speed = fastest[graph.tail, graph.head]
    length = np.round(HOP * (speed.max(initial=0) / speed) ** SLOW_POWER).astype(np.int32)
    length += _in_use(placement, len(network.names))[graph.tail, graph.head]
    nearer = graph.fixed_hops.T[graph.head] < graph.fixed_hops.T[graph.tail]
    usable = network.managed[graph.tail, None] | nearer
    distance = np.full((len(network.names), racks), UNREACHABLE, np.int32)
    np.fill_diagonal(distance, 0)
    tails, first_arcs = np.unique(graph.tail, return_index=True)
    while True:
        through = np.where(usable, distance[graph.head] + length[:, None], UNREACHABLE)
        shorter = np.minimum(distance[tails], np.minimum.reduceat(through, first_arcs))
        if np.array_equal(shorter, distance[tails]):
            break
        distance[tails] = shorter
    weights = ((through == distance[graph.tail]) & (through < UNREACHABLE)).astype(np.uint16)
    return Plan(
        circuits, "weighted", graph.tail, graph.head, graph.gbps, weights, placement=placement
    )


def _in_use(placement: Placement, nodes: int) -> np.ndarray:
    heads, taken = placement.hops // PARALLEL, placement.hops != NO_HOP
    used = np.zeros((nodes, nodes), bool)
    used[np.c_[placement.src, heads[:, :-1]][taken], heads[taken]] = True
    return used
