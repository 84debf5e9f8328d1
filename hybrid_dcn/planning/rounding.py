"""From fractional splits to loop-free whole weights that fit each switch's buckets.

`cut_loops` puts the switches in an order for each destination, losing as little traffic as it can,
and forbids every arc that leads away from the destination in that order. The order is what makes
the plan loop-free, whatever weights are chosen afterwards.

`whole_weights` then rounds one destination at a time, from the farthest switch inward. Each
rounding error changes the price of the links that it touches, and later destinations see those
prices, so the errors cancel on the busy links. Rounding each group alone loses far more.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.planning.graph import Graph
from hybrid_dcn.planning.pricing import F32, LEAST_SPLIT, TINY
from hybrid_dcn.planning.splits import TRICKLE, Splits

NEGLIGIBLE = 0.002  # a split too small for a bucket does not count toward a loop
HEAVY = 0.04  # of a rack's traffic: a switch that holds more rounds by price, and others by chance
WIDE = 20  # next hops: a rack with this many has few buckets for each, so it rounds by price too
GOLDEN = 0.6180339887  # its multiples spread evenly over 0 to 1
NEVER = F32(1e30)
STIFFNESS = 40.0  # log price for a change of a link's use, as a share of the bottleneck's


def cut_loops(splits: Splits) -> np.ndarray:
    """Forbids the arcs that lead backward in an order of the switches, for each rack.

    Returns those orders, [racks, nodes], from the rack outward and padded with -1.
    """
    split, held = splits.shares(), splits.held()
    order = np.full(held.shape, -1, np.int32)
    # A quiet switch's routes matter too, if traffic moves.
    stakes = held + held.mean(axis=1, keepdims=True)
    for rack in range(len(order)):
        _cancel_returns(splits.graph, split[rack], held[rack])
        _order(splits.graph, split[rack], stakes[rack], rack, order[rack])
    splits.set_shares(split)
    return order


class _Rounding(NamedTuple):
    """What rounding works on. The rack is the first axis, as racks are rounded one at a time."""

    order: np.ndarray  # [racks, nodes]
    demand: np.ndarray  # [racks, nodes]
    split: np.ndarray  # [racks, arcs]
    weights: np.ndarray  # [racks, arcs]
    price: np.ndarray  # [arcs]
    stiffness: np.ndarray  # [arcs] how the log price grows with load


def whole_weights(splits: Splits, order: np.ndarray) -> Iterator[np.ndarray]:
    """Weights [arcs, racks], again after each further pass, without end.

    A pass reassigns about one bucket an arc, a rack at a time, at the prices that the earlier
    racks have left. So the first pass's errors cancel. Later ones polish, busy racks most.
    """
    graph = splits.graph
    rounding = _Rounding(
        order,
        demand=np.ascontiguousarray(splits.demand.mean(axis=0).T),
        split=splits.shares(),
        weights=np.zeros((len(order), len(graph.head)), np.uint16),
        price=splits.prices(),
        stiffness=_stiffness(splits),
    )
    _round_racks(graph, rounding, np.arange(len(order)), 0)
    share = rounding.demand.sum(axis=1).cumsum() / rounding.demand.sum()
    turns = len(order) + 32
    for first_turn in itertools.count(1, turns):
        yield rounding.weights.T.copy()
        spread = (np.arange(first_turn, first_turn + turns) * GOLDEN) % 1
        _round_racks(
            graph, rounding, share.searchsorted(spread).clip(max=len(order) - 1), first_turn
        )


def _stiffness(splits: Splits) -> np.ndarray:
    """So steep that even a cheap link would be among the costliest once it is the busiest."""
    use, gbps = splits.uses(), splits.graph.gbps
    worst = use.max(axis=1, keepdims=True, initial=TRICKLE)
    price = splits.prices() * gbps
    steepness = np.log(price.max(initial=0) / price) / (1.01 - (use / worst).mean(axis=0))
    return np.maximum(steepness, STIFFNESS) / (gbps * worst.mean())


@compiled(fastmath=True, error_model="numpy")
def _cancel_returns(graph: Graph, split: np.ndarray, held: np.ndarray) -> None:
    """Traffic that crosses a link both ways for one rack need only cross it by the difference."""
    start, head = graph.start, graph.head
    for node in range(len(held)):  # from shares to flows
        for arc in range(start[node], start[node + 1]):
            split[arc] *= held[node]
    for node in range(len(held)):
        total = TINY
        for arc in range(start[node], start[node + 1]):
            if node < head[arc] and graph.managed[node] and graph.managed[head[arc]]:
                both = min(split[arc], split[graph.back[arc]]) * F32(0.999)
                split[arc] -= both
                split[graph.back[arc]] -= both
            total += split[arc]
        least = F32(LEAST_SPLIT / (start[node + 1] - start[node]))
        for arc in range(start[node], start[node + 1]):
            split[arc] = max(split[arc] / total, least) if split[arc] > 0 else 0


@compiled(fastmath=True, error_model="numpy")
def _order(graph: Graph, split: np.ndarray, held: np.ndarray, rack: int, order: np.ndarray) -> None:
    """A switch follows all its next hops. In a loop, those that lose least traffic go first."""
    start, head, back, managed = graph.start, graph.head, graph.back, graph.managed
    nodes = len(held)
    waits, place = np.empty(nodes, np.int32), np.empty(nodes, np.int32)
    kept, loss = np.empty(nodes, F32), np.empty(nodes, F32)
    for node in range(nodes):
        place[node], waits[node], kept[node], loss[node] = nodes, 0, 1e-9, NEVER
        for arc in range(start[node], start[node + 1]):
            waits[node] += split[arc] > NEGLIGIBLE
    order[0], place[rack], found = rack, 0, 1
    for done in range(nodes):
        if done == found:
            least = NEVER
            for node in range(nodes):
                least = min(least, loss[node])
            if least == NEVER:
                break
            for node in range(nodes):
                if loss[node] <= least * F32(1.25):
                    order[found], place[node], loss[node] = node, found, NEVER
                    found += 1
        for arc in range(start[order[done]], start[order[done] + 1]):
            other, share = head[arc], split[back[arc]]
            if place[other] < nodes:
                continue
            kept[other] += share
            waits[other] -= share > NEGLIGIBLE
            if waits[other] == 0 and share > NEGLIGIBLE:
                order[found], place[other], loss[other] = other, found, NEVER
                found += 1
            elif managed[other]:
                loss[other] = held[other] * max(1 - kept[other], F32(0)) / kept[other]
    for arc in range(len(head)):
        tail = graph.tail[arc]
        if place[tail] == nodes or place[head[arc]] > place[tail]:
            split[arc] = 0
        elif managed[tail]:
            split[arc] = max(split[arc], F32(1e-6))


@compiled(fastmath=True, error_model="numpy")
def _round_racks(graph: Graph, rounding: _Rounding, racks: np.ndarray, first_turn: int) -> None:
    """Turn 0 sets every weight. A later turn's changes are kept only if they lower the prices."""
    nodes, arcs, price = len(graph.managed), len(graph.head), rounding.price
    cost, curve = np.zeros(nodes), np.zeros(nodes)
    weight, moved = np.empty(arcs, np.uint16), np.empty(arcs)
    for nth in range(len(racks)):
        rack, turn = racks[nth], first_turn + nth if first_turn else 0
        reached = _price_onward(graph, rounding, rack, cost, curve)
        for arc in range(arcs):
            weight[arc], moved[arc] = 0, 0.0
        _round_rack(graph, rounding, rack, reached, turn, cost, curve, weight, moved)
        rise = 0.0
        for arc in range(arcs):
            moved[arc] = price[arc] * _growth(rounding.stiffness[arc] * moved[arc])
            rise += (moved[arc] - price[arc]) / rounding.stiffness[arc]
        if turn and rise > 0:
            continue
        for arc in range(arcs):
            tail, price[arc], rounding.weights[rack, arc] = graph.tail[arc], moved[arc], weight[arc]
            if rounding.split[rack, arc] > 0 and graph.managed[tail]:
                rounding.split[rack, arc] = max(weight[arc] / graph.slots[tail], 1e-9)


@compiled(fastmath=True, error_model="numpy")
def _price_onward(
    graph: Graph, rounding: _Rounding, rack: int, cost: np.ndarray, curve: np.ndarray
) -> int:
    """Each switch's `cost` to the rack, and how its log grows with load. Counts those reached."""
    start, head, price, split = graph.start, graph.head, rounding.price, rounding.split[rack]
    cost[rack], curve[rack], reached = 0.0, 0.0, 1
    while reached < len(cost) and rounding.order[rack, reached] >= 0:
        node, first, second = rounding.order[rack, reached], 0.0, 0.0
        for arc in range(start[node], start[node + 1]):
            hop, share = head[arc], split[arc]
            first += share * (price[arc] + cost[hop])
            second += (
                share * share * (price[arc] * rounding.stiffness[arc] + cost[hop] * curve[hop])
            )
        cost[node], curve[node] = first, second / first
        reached += 1
    return reached


@compiled(fastmath=True, error_model="numpy")
def _round_rack(
    graph: Graph,
    rounding: _Rounding,
    rack: int,
    reached: int,
    turn: int,
    cost: np.ndarray,
    curve: np.ndarray,
    weight: np.ndarray,
    moved: np.ndarray,
) -> None:
    """From the far switches inward. A heavy one rounds down, and gives the rest to cheap arcs.

    The many light ones dither, as they would all pick the same path before its price could rise.
    """
    head, price, stiffness, split = (
        graph.head,
        rounding.price,
        rounding.stiffness,
        rounding.split[rack],
    )
    held, before = np.empty(len(cost)), np.empty(len(cost))
    arcs, margin = np.empty(len(cost), np.int32), np.empty(len(cost))
    volume = 0.0
    for node in range(len(cost)):
        held[node] = before[node] = rounding.demand[rack, node]
        volume += held[node]

    def next_bucket(arc: int, bucket: float, wide: bool) -> float:
        own, onward, surplus = stiffness[arc], curve[head[arc]], 0.0
        if wide:  # the farther switches' errors have already changed what the next hop holds
            surplus = min(max(onward * (held[head[arc]] - before[head[arc]]), -3.0), 3.0)
        here = price[arc] * _mean_growth(own * moved[arc], own * bucket)
        return here + cost[head[arc]] * _mean_growth(onward * moved[arc] + surplus, onward * bucket)

    for place in range(reached - 1, 0, -1):
        node, count = rounding.order[rack, place], 0
        for arc in range(graph.start[node], graph.start[node + 1]):
            arcs[count] = arc
            count += split[arc] > 0
        total = graph.slots[node] if graph.managed[node] else count
        left, bucket = total, held[node] / total
        wide = node < len(rounding.order) and graph.start[node + 1] - graph.start[node] >= WIDE
        by_price = wide or held[node] > HEAVY * volume
        if graph.managed[node] and by_price and _takes_part(node, turn):
            for nth in range(count):
                arc = arcs[nth]
                weight[arc] = max(int(split[arc] * total - 0.01), 0)
                moved[arc] = weight[arc] * bucket - split[arc] * before[node]
                margin[nth], left = next_bucket(arc, bucket, wide), left - weight[arc]
            for _ in range(left):
                best = 0
                for nth in range(1, count):
                    best = nth if margin[nth] < margin[best] else best
                weight[arcs[best]] += 1
                moved[arcs[best]] += bucket
                margin[best] = next_bucket(arcs[best], bucket, wide)
        else:
            owed = 0.01 + 0.98 * ((node * GOLDEN + rack * 0.4142135624) % 1)
            for nth in range(count):
                arc = arcs[nth]
                owed += split[arc] * total if graph.managed[node] else 1
                given = left if nth == count - 1 else min(int(owed), left)
                weight[arc], owed, left = given, owed - given, left - given
                moved[arc] = given * bucket - split[arc] * before[node]
        for nth in range(count):
            held[head[arcs[nth]]] += weight[arcs[nth]] * bucket
            before[head[arcs[nth]]] += split[arcs[nth]] * before[node]


@compiled()
def _takes_part(node: int, turn: int) -> bool:
    """Only some switches polish at once, or they would all mend the same error."""
    return turn == 0 or (node + 1) * turn * GOLDEN % 1 < 0.35


@compiled(fastmath=True)
def _growth(exponent: float) -> float:
    """exp, by a short series for the small changes that nearly all of them are."""
    if abs(exponent) < 0.2:
        return 1 + exponent * (1 + exponent * (0.5 + exponent * (1 / 6)))
    return np.exp(min(max(exponent, -20.0), 20.0))


@compiled(fastmath=True, error_model="numpy")
def _mean_growth(start: float, span: float) -> float:
    """The mean of exp over a span. One bucket can overfill a thin link, so the end must count."""
    if span < 1 and start < 19:
        return _growth(start + span / 2) * (1 + span * span / 24)
    end = start + span
    steep = np.exp(min(end, 300.0)) * max(end - 299, 1.0)  # still ordered where exp would overflow
    return steep * -np.expm1(-span) / span
