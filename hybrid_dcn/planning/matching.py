"""Circuits by matching: Edmonds, greedy, and a mesh that is blind to the demand."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
import rustworkx as rx

from hybrid_dcn.domain.network import GBIT_PER_BYTE, Circuit, Network
from hybrid_dcn.planning import dense
from hybrid_dcn.planning.decode import Draft, Topology, decode, movable, rack_pairs
from hybrid_dcn.planning.graph import circuit_table
from hybrid_dcn.planning.score import port_bound_s

MESH_DRAWS = 32  # random meshes, of which the best is kept; more take longer
Pairs = tuple[np.ndarray, np.ndarray]


def edmonds(network: Network, demand: np.ndarray) -> Topology:
    """One maximum-weight matching for each port, on the bytes that the earlier ones leave."""
    return _in_rounds(network, demand, _heaviest_matching)


def greedy(network: Network, demand: np.ndarray) -> Topology:
    """As `edmonds`, but each matching takes the heaviest free pair first."""
    return _in_rounds(network, demand, _heaviest_first)


@lru_cache(maxsize=16)
def mesh(network: Network, keep: Topology = ()) -> Topology:
    """Of several random draws, the one that puts the most racks within two hops of each other."""
    if dense.is_dense(network) and not movable(network, keep):
        return dense.from_pooled(network, dense.uniform(network))
    rng, racks = np.random.default_rng(0), network.racks
    wired = network.fixed[:racks, :racks] > 0

    def draw() -> Topology:
        return decode(network, rng.random((racks, racks)) - _adjacent(wired, keep), keep)

    def reach(circuits: Topology) -> tuple[int, int]:
        adjacent = _adjacent(wired, circuits)
        return int(adjacent.sum()), int(np.count_nonzero(adjacent + adjacent @ adjacent))

    return max((draw() for _ in range(max(1, min(MESH_DRAWS, 2**16 // racks**2)))), key=reach)


def _adjacent(wired: np.ndarray, circuits: Iterable[Circuit]) -> np.ndarray:
    adjacent = wired.astype(np.float32)
    a, b, _ = circuit_table(circuits).T
    adjacent[a, b] = adjacent[b, a] = 1
    return adjacent


def _in_rounds(
    network: Network,
    demand: np.ndarray,
    match: Callable[[np.ndarray, np.ndarray, np.ndarray], Pairs],
) -> Topology:
    draft, left = Draft(network), demand.astype(float)
    gbps = max((optics.gbps for optics in network.optics), default=0)
    served = gbps * port_bound_s(network, demand) / GBIT_PER_BYTE
    lit_a, lit_b, _ = circuit_table(network.pinned).T
    while True:
        np.subtract.at(left, (np.r_[lit_a, lit_b], np.r_[lit_b, lit_a]), served)
        np.maximum(left, 0, out=left)
        a, b = rack_pairs(network.racks)
        legal = draft.open_pairs()[a, b]
        a, b = a[legal], b[legal]
        if not len(a):
            return draft.circuits()
        a, b = match(a, b, left[a, b] + left[b, a])
        taken = draft.take(a, b, once_a_rack=True)
        lit_a, lit_b = a[taken], b[taken]


def _heaviest_first(a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> Pairs:
    order = np.argsort(-weight)
    return a[order], b[order]


def _heaviest_matching(a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> Pairs:
    whole = (weight / (weight.max() or 1) * 2**30).astype(np.int64)
    graph = rx.PyGraph[None, int]()
    graph.extend_from_weighted_edge_list(zip(a.tolist(), b.tolist(), whole.tolist(), strict=True))
    matched = rx.max_weight_matching(graph, max_cardinality=True, weight_fn=int)
    keys = [min(pair) << 16 | max(pair) for pair in matched]
    chosen = np.isin(a << 16 | b, keys)
    return _heaviest_first(a[chosen], b[chosen], weight[chosen])  # a conflict drops the lightest
