"""Keeping every rack reachable where the fixed links alone do not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import product

import numpy as np
import rustworkx as rx

from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.graph import FAR, circuit_table, fixed_graph
from hybrid_dcn.planning.search import IDLE, loose_ends, rewired

MOST_TRIES = 200  # exchanges for one join; the first nearly always works if any can


def connected(network: Network, circuits: Topology) -> Topology:
    """These circuits, with as many exchanged as it takes to join the parts that they leave."""
    if (fixed_graph(network).fixed_hops[0, : network.racks] < FAR).all():
        return circuits
    while (parts := _parts(network, circuits)).any():
        joins = zip(range(MOST_TRIES), _joins(network, circuits, parts), strict=False)
        better = (joined for _, joined in joins if _parts(network, joined).max() < parts.max())
        if (joined := next(better, None)) is None:
            break
        circuits = joined
    return circuits


def _parts(network: Network, circuits: Topology) -> np.ndarray:
    """[racks]: the number of each rack's connected component, counted from 0."""
    fixed, graph = fixed_graph(network), rx.PyGraph[None, None]()
    graph.add_nodes_from([None] * len(network.names))
    edges = np.concatenate((np.c_[fixed.tail, fixed.head], circuit_table(set(circuits))[:, :2]))
    graph.add_edges_from_no_data([(a, b) for a, b in edges.tolist()])
    parts = np.zeros(len(network.names), int)
    for nth, part in enumerate(rx.connected_components(graph)):
        parts[list(part)] = nth
    return np.unique(parts[: network.racks], return_inverse=True)[1]


def _joins(network: Network, circuits: Topology, parts: np.ndarray) -> Iterator[Topology]:
    """Exchanges between two parts. Free ports come first, and then parallel circuits."""
    ends, by_switch = loose_ends(network, circuits), dict[int, list[Circuit]]()
    repeats = Counter(end[:2] for end in ends)
    for end in sorted(set(ends), key=lambda end: (IDLE not in end, -repeats[end[:2]], end)):
        by_switch.setdefault(end.ocs, []).append(end)
    for ocs, own in by_switch.items():
        for first, second in product(own, own):
            (a, b, _), (c, d, _) = first, second
            if parts[max(a, b)] == parts[max(c, d)]:
                continue
            if network.optics[ocs].b_ports is None:
                c, d = d, c
            joined = rewired(network, circuits, (first, second), ((a, d, ocs), (c, b, ocs)))
            if joined is not None:
                yield joined
