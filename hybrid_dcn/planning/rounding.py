"""From fractional splits to loop-free whole weights that fit each switch's buckets."""

from __future__ import annotations

import numpy as np
from numba import njit

from hybrid_dcn.planning.graph import Graph
from hybrid_dcn.planning.splits import F32, LEAST_SPLIT, Splits

NEGLIGIBLE = 0.002  # a split too small for a bucket does not count toward a loop
LOOK_AHEAD = 12  # how many switches are compared when a loop has to be cut
STIFFNESS = 40.0  # log price for a change of a link's use, as a share of the bottleneck's


def cut_loops(splits: Splits) -> np.ndarray:
    """Forbids the arcs that lead backward in an order of the switches, for each rack.

    Returns those orders, [racks, nodes], from the rack outward and padded with -1.
    """
    graph, state = splits.graph, splits.state
    by_cost = np.argsort(state.cost.sum(axis=0).T, axis=1).astype(np.int32, order="C")
    split = np.ascontiguousarray(state.split.T)
    order = np.full(by_cost.shape, -1, np.int32)
    _order(graph, split, np.ascontiguousarray(state.held.sum(axis=0).T), by_cost, order)
    state.split[:] = split.T
    return order


class Rounder:
    """Each pass re-deals about one bucket an arc, a destination at a time, at the prices that the
    earlier ones have left. So the errors cancel, and later passes polish the whole weights."""

    def __init__(self, splits: Splits, order: np.ndarray) -> None:
        self._graph, self._order, state = splits.graph, order, splits.state
        self._split = np.ascontiguousarray(state.split.T)
        self._demand = np.ascontiguousarray(splits.demand.mean(axis=0).T)
        self._price = state.price.mean(axis=0, dtype=float)
        self._stiffness = STIFFNESS / (splits.graph.gbps * splits.bottleneck())

    def deal(self) -> np.ndarray:
        """Weights [arcs, racks]."""
        weights = np.zeros(self._split.shape, np.uint16)
        _deal(
            self._graph,
            self._order,
            self._demand,
            self._split,
            self._price,
            self._stiffness,
            weights,
        )
        return np.ascontiguousarray(weights.T)


@njit(cache=True)
def _order(
    graph: Graph, splits: np.ndarray, held: np.ndarray, by_cost: np.ndarray, order: np.ndarray
) -> None:
    """A switch follows all its next hops. In a loop, the one that loses least goes first."""
    start, head, back, managed = graph.start, graph.head, graph.back, graph.managed
    nodes = len(managed)
    waits, place = np.empty(nodes, np.int32), np.empty(nodes, np.int32)
    for rack in range(len(order)):
        split = splits[rack]
        for node in range(nodes):
            place[node], waits[node] = nodes, 0
            for arc in range(start[node], start[node + 1]):
                waits[node] += split[arc] > NEGLIGIBLE
        order[rack, 0], place[rack], found, cheapest = rack, 0, 1, 0
        for done in range(nodes):
            if done == found:
                while place[by_cost[rack, cheapest]] < nodes:
                    cheapest += 1
                node = _least_loss(graph, split, held[rack], by_cost[rack, cheapest:], place)
                if node < 0:
                    break
                order[rack, found], place[node] = node, found
                found += 1
            node = order[rack, done]
            for arc in range(start[node], start[node + 1]):
                other = head[arc]
                if split[back[arc]] > NEGLIGIBLE and place[other] == nodes:
                    waits[other] -= 1
                    if waits[other] == 0:
                        order[rack, found], place[other] = other, found
                        found += 1
        for arc in range(len(head)):
            tail = graph.tail[arc]
            if place[tail] == nodes or place[head[arc]] > place[tail]:
                split[arc] = 0
            elif managed[tail]:
                split[arc] = max(split[arc], LEAST_SPLIT)


@njit(cache=True)
def _least_loss(
    graph: Graph, split: np.ndarray, held: np.ndarray, by_cost: np.ndarray, place: np.ndarray
) -> int:
    best, least, compared, nodes = -1, np.inf, 0, len(place)
    for node in by_cost:
        if place[node] < nodes or not graph.managed[node]:
            continue
        kept, lost, joined = 1e-9, 0.0, False
        for arc in range(graph.start[node], graph.start[node + 1]):
            if place[graph.head[arc]] < nodes:
                kept, joined = kept + split[arc], True
            else:
                lost += split[arc]
        if joined:
            compared += 1
            if best < 0 or held[node] * lost / kept < least:
                best, least = node, held[node] * lost / kept
            if compared == LOOK_AHEAD:
                break
    return best


@njit(cache=True, fastmath=True, error_model="numpy")
def _deal(
    graph: Graph,
    order: np.ndarray,
    demand: np.ndarray,
    splits: np.ndarray,
    price: np.ndarray,
    stiffness: np.ndarray,
    weights: np.ndarray,
) -> None:
    """`cost` and `curve` are the first and second derivative of the price from a switch onward."""
    start, head, nodes = graph.start, graph.head, len(graph.managed)
    cost, curve = np.zeros(nodes), np.zeros(nodes)
    held, before = np.empty(nodes), np.empty(nodes)
    arcs, margin, rise = np.empty(nodes, np.int32), np.empty(nodes), np.empty(nodes)
    for rack in range(len(order)):
        split, weight = splits[rack], weights[rack]
        cost[rack], curve[rack], reached = 0.0, 0.0, 1
        while reached < nodes and order[rack, reached] >= 0:
            node, first, second = order[rack, reached], 0.0, 0.0
            for arc in range(start[node], start[node + 1]):
                first += split[arc] * (price[arc] + cost[head[arc]])
                second += split[arc] ** 2 * (price[arc] * stiffness[arc] + curve[head[arc]])
            cost[node], curve[node] = first, second
            held[node] = before[node] = demand[rack, node]
            reached += 1
        for place in range(reached - 1, 0, -1):
            node, count = order[rack, place], 0
            for arc in range(start[node], start[node + 1]):
                arcs[count] = arc
                count += split[arc] > 0
            total = graph.slots[node] if graph.managed[node] else count
            left, bucket = total, held[node] / total
            for nth in range(count):
                arc = arcs[nth]
                dealt = max(int(split[arc] * total - 0.01), 0) if graph.managed[node] else 1
                weight[arc], left = dealt, left - dealt
                bend = price[arc] * stiffness[arc] + curve[head[arc]]
                change = (dealt + 0.5) * bucket - split[arc] * before[node]
                margin[nth], rise[nth] = price[arc] + cost[head[arc]] + bend * change, bend * bucket
            for _ in range(left):
                best = 0
                for nth in range(1, count):
                    best = nth if margin[nth] < margin[best] else best
                weight[arcs[best]] += 1
                margin[best] += rise[best]
            for nth in range(count):
                arc = arcs[nth]
                now, then = weight[arc] * bucket, split[arc] * before[node]
                held[head[arc]] += now
                before[head[arc]] += then
                price[arc] *= _growth(stiffness[arc] * (now - then))
                split[arc] = max(weight[arc] / total, F32(1e-9))


@njit(cache=True, fastmath=True, inline="always")
def _growth(exponent: float) -> float:
    """exp, by a short series for the small changes that nearly all of them are."""
    if abs(exponent) < 0.02:
        return 1 + exponent + exponent * exponent / 2
    return np.exp(min(max(exponent, -20.0), 20.0))
