"""The paper's routing: even splits over the shortest paths, on links and circuits alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.domain.network import GBIT_PER_BYTE, Circuit, Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.graph import FAR, Graph, circuit_table, fixed_graph, graph_of
from hybrid_dcn.planning.score import STRANDED_GBPS

Topologies = Sequence[Sequence[Circuit]] | np.ndarray


def ecmp_plan(network: Network, circuits: Iterable[Circuit] = ()) -> Plan:
    circuits = tuple(sorted(circuits))
    graph = graph_of(network, circuits)
    weights = np.ascontiguousarray(shortest_paths(graph)[1].T)
    return Plan(circuits, "ecmp", graph.tail, graph.head, graph.gbps, weights)


def shortest_paths(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Hops [racks, nodes] to each rack, and [racks, arcs] with 1 on the arcs that ECMP takes."""
    hops = np.empty_like(graph.fixed_hops)
    taken = np.zeros((len(hops), len(graph.head)), np.uint16)
    _mark_paths(graph, hops, taken)
    return hops, taken


def pack(topologies: Topologies) -> np.ndarray:
    """[topologies, circuits, 3], with rows of -1 where a topology has fewer circuits."""
    if isinstance(topologies, np.ndarray):
        return topologies
    sizes = np.array([len(topology) for topology in topologies], int)
    packed = np.full((len(sizes), sizes.max(initial=0), 3), -1)
    circuits = (circuit for topology in topologies for circuit in topology)
    packed[np.arange(packed.shape[1]) < sizes[:, None]] = circuit_table(circuits)
    return packed


def ecmp_bottlenecks_s(network: Network, demand: np.ndarray, topologies: Topologies) -> np.ndarray:
    """`bottleneck_s` under ECMP of each topology. `pack` those that you will score again."""
    packed = np.ascontiguousarray(pack(topologies), np.int64)
    rates = np.array([optics.gbps for optics in network.optics], float)
    seconds = np.empty(len(packed))
    by_target = np.ascontiguousarray(demand.T, float)
    _score(_with_room(fixed_graph(network), packed), rates, packed, by_target, seconds)
    return seconds * GBIT_PER_BYTE


def _with_room(fixed: Graph, packed: np.ndarray) -> Graph:
    """The fixed graph with blank arcs, of no capacity, for as many circuits as each rack gets."""
    nodes = len(fixed.managed)
    ends = packed[:, :, :2] % (nodes + 1) + np.arange(len(packed))[:, None, None] * (nodes + 1)
    degree = np.bincount(ends.ravel(), minlength=len(packed) * (nodes + 1))
    room = degree.reshape(-1, nodes + 1)[:, :nodes].max(axis=0, initial=0)
    start = (fixed.start + np.concatenate(([0], room.cumsum()))).astype(np.int32)
    head, gbps = np.zeros(start[-1], np.int32), np.zeros(start[-1])
    place = np.arange(len(fixed.head)) + (start - fixed.start)[fixed.tail]
    head[place], gbps[place] = fixed.head, fixed.gbps
    return fixed._replace(start=start, head=head, gbps=gbps)


@compiled()
def _walk(graph: Graph, stop: np.ndarray, rack: int, hops: np.ndarray, order: np.ndarray) -> int:
    """Breadth first from `rack`; returns how many switches it put in `order`.

    An unmanaged switch keeps to the fixed links' paths, so it waits for all its next hops.
    """
    start, head, managed, fixed_hops = graph.start, graph.head, graph.managed, graph.fixed_hops
    for node in range(len(hops)):
        hops[node] = FAR
    hops[rack], order[0], done, found = 0, rack, 0, 1
    while done < found:
        node = order[done]
        done += 1
        for arc in range(start[node], stop[node]):
            other = head[arc]
            if hops[other] != FAR:
                continue
            ready = True
            if not managed[other]:
                ready = fixed_hops[rack, node] < fixed_hops[rack, other]
                for onward in range(start[other], stop[other]):
                    if fixed_hops[rack, head[onward]] < fixed_hops[rack, other]:
                        ready &= hops[head[onward]] <= hops[node]
            if ready:
                hops[other], order[found] = hops[node] + 1, other
                found += 1
    return found


@compiled()
def _mark_paths(graph: Graph, hops: np.ndarray, taken: np.ndarray) -> None:
    start, head, stop = graph.start, graph.head, graph.start[1:]
    order, arcs = np.empty(hops.shape[1], np.int32), np.empty(hops.shape[1] + 1, np.int32)
    for rack in range(len(hops)):
        own, fixed = hops[rack], graph.fixed_hops[rack]
        for place in range(1, _walk(graph, stop, rack, own, order)):
            node = order[place]
            count = _next_hops(start[node], stop[node], head, node, graph.managed, own, fixed, arcs)
            for nth in range(min(count, graph.slots[node])):
                taken[rack, arcs[nth]] = 1


@compiled(inline="always")
def _next_hops(
    first: int,
    stop: int,
    head: np.ndarray,
    node: int,
    managed: np.ndarray,
    hops: np.ndarray,
    fixed_hops: np.ndarray,
    arcs: np.ndarray,
) -> int:
    count = 0
    for arc in range(first, stop):
        arcs[count] = arc
        if managed[node]:
            count += hops[head[arc]] < hops[node]
        else:
            count += fixed_hops[head[arc]] < fixed_hops[node]
    return count


@compiled()
def _light(graph: Graph, stop: np.ndarray, node: int, other: int, gbps: float) -> None:
    """Adds to the arc between the two, or inserts it, keeping the arcs in order."""
    head = graph.head
    for arc in range(graph.start[node], stop[node]):
        if head[arc] == other:
            graph.gbps[arc] += gbps
            return
    arc = stop[node]
    while arc > graph.start[node] and head[arc - 1] > other:
        head[arc], graph.gbps[arc] = head[arc - 1], graph.gbps[arc - 1]
        arc -= 1
    head[arc], graph.gbps[arc] = other, gbps
    stop[node] += 1


@compiled(error_model="numpy")
def _score(
    graph: Graph, rates: np.ndarray, packed: np.ndarray, demand: np.ndarray, seconds: np.ndarray
) -> None:
    start, head, gbps, nodes = graph.start, graph.head, graph.gbps, len(graph.managed)
    blank_head, blank_gbps, load = head.copy(), gbps.copy(), np.empty(len(head))
    stop, hops = np.empty(nodes, np.int32), np.empty(nodes, np.int32)
    order, arcs, held = np.empty(nodes, np.int32), np.empty(nodes + 1, np.int32), np.empty(nodes)
    for nth in range(len(packed)):
        for node in range(nodes):
            stop[node] = start[node]
            for arc in range(start[node], start[node + 1]):
                head[arc], gbps[arc], load[arc] = blank_head[arc], blank_gbps[arc], 0.0
                stop[node] += gbps[arc] > 0
        for row in range(packed.shape[1]):
            a, b, ocs = packed[nth, row, 0], packed[nth, row, 1], packed[nth, row, 2]
            if a >= 0:
                _light(graph, stop, a, b, rates[ocs])
                _light(graph, stop, b, a, rates[ocs])
        stranded, worst = 0.0, 0.0
        for rack in range(len(demand)):
            found, fixed = _walk(graph, stop, rack, hops, order), graph.fixed_hops[rack]
            for node in range(nodes):
                held[node] = demand[rack, node] if node < len(demand) else 0.0
                stranded += held[node] if hops[node] == FAR else 0.0
            for place in range(found - 1, 0, -1):
                node = order[place]
                if held[node] == 0:
                    continue
                count = _next_hops(
                    start[node], stop[node], head, node, graph.managed, hops, fixed, arcs
                )
                count = min(count, graph.slots[node])
                share = held[node] / count
                for taken in range(count):
                    load[arcs[taken]] += share
                    held[head[arcs[taken]]] += share
        for arc in range(len(head)):
            if load[arc] > worst * gbps[arc]:
                worst = load[arc] / gbps[arc]
        seconds[nth] = worst + stranded / STRANDED_GBPS
