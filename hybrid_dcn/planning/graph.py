"""A network and its lit circuits as arrays of arcs, which the compiled loops work on."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.domain.network import Circuit, Network

FAR = 30_000  # the hop count of a switch that cannot reach the rack


class Graph(NamedTuple):
    """Arcs are sorted by (tail, head); those of `node` are `start[node]..start[node + 1]`."""

    start: np.ndarray
    tail: np.ndarray
    head: np.ndarray
    back: np.ndarray  # [arcs] the arc that runs the other way
    gbps: np.ndarray
    slots: np.ndarray
    managed: np.ndarray
    fixed_hops: np.ndarray  # [racks, nodes] over the fixed links alone


def graph_of(network: Network, circuits: Iterable[Circuit] = ()) -> Graph:
    fixed = fixed_graph(network)
    a, b, ocs = circuit_table(circuits).T
    if not len(a):
        return fixed
    rates = np.array([optics.gbps for optics in network.optics])[ocs]
    tail, head = np.concatenate((fixed.tail, a, b)), np.concatenate((fixed.head, b, a))
    gbps = np.concatenate((fixed.gbps, rates, rates))
    return Graph(*_merged(tail, head, gbps, len(network.names)), *fixed[5:])


@lru_cache(maxsize=4)
def fixed_graph(network: Network) -> Graph:
    nodes = len(network.names)
    tail, head = np.nonzero(network.fixed)
    arcs = _merged(tail, head, network.fixed[tail, head], nodes)
    hops = count_hops(arcs[0], arcs[2], network.racks)
    slots = np.where(network.managed, network.slots, nodes).astype(np.int64)
    return Graph(*arcs, slots, network.managed.astype(bool), hops)


def count_hops(start: np.ndarray, head: np.ndarray, racks: int) -> np.ndarray:
    """[racks, nodes]: the shortest paths' lengths, whoever manages the switches."""
    hops = np.full((racks, len(start) - 1), FAR, np.int32)
    _count_hops(start, head, hops)
    return hops


def circuit_table(circuits: Iterable[Circuit]) -> np.ndarray:
    """[circuits, 3]: a, b and the optical switch."""
    return np.fromiter(chain.from_iterable(circuits), np.int64).reshape(-1, 3)


def arc_keys(tail: np.ndarray, head: np.ndarray) -> np.ndarray:
    """A number for each arc that sorts as arcs do, and is the same in every graph."""
    return tail.astype(np.int64) << 16 | head


def _merged(
    tail: np.ndarray, head: np.ndarray, gbps: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    keys, arc = np.unique(arc_keys(tail, head), return_inverse=True)
    tail, head = (keys >> 16).astype(np.int32), (keys & 0xFFFF).astype(np.int32)
    start = tail.searchsorted(np.arange(nodes + 1)).astype(np.int32)
    back = keys.searchsorted(arc_keys(head, tail)).astype(np.int32)
    return start, tail, head, back, np.bincount(arc, gbps, len(keys)).astype(float)


@compiled()
def _count_hops(start: np.ndarray, head: np.ndarray, hops: np.ndarray) -> None:
    queue = np.empty(hops.shape[1], np.int32)
    for rack in range(len(hops)):
        hops[rack, rack], queue[0], done, found = 0, rack, 0, 1
        while done < found < len(queue):
            node = queue[done]
            done += 1
            for arc in range(start[node], start[node + 1]):
                if hops[rack, head[arc]] == FAR:
                    hops[rack, head[arc]], queue[found] = hops[rack, node] + 1, head[arc]
                    found += 1
