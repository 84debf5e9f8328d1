"""The gradient of the mean bottleneck with respect to entry splits and transit splits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.planning.graph import Graph
from hybrid_dcn.planning.pricing import F32, ONE, TINY
from hybrid_dcn.planning.simd import aligned, like, load, store


class Workspace(NamedTuple):
    """Room for one block of matrices, which is each array's last axis."""

    held: np.ndarray  # [racks, nodes] what follows the transit splits from each switch
    cost: np.ndarray  # [1, nodes] the price from each switch to the present destination
    price: np.ndarray  # [1, arcs] first the arc's load, then the price of a unit of it

    @classmethod
    def of(cls, graph: Graph, size: int) -> Workspace:
        racks, nodes = graph.fixed_hops.shape
        shapes = (racks, nodes), (1, nodes), (1, len(graph.head))
        return cls(*(aligned((*shape, size)) for shape in shapes))


@compiled(fastmath=True, error_model="numpy")
def add_gradient(
    graph: Graph,
    order: np.ndarray,
    shares: np.ndarray,
    demand: np.ndarray,
    blocks: np.ndarray,
    sharpness: float,
    work: Workspace,
    gradient: np.ndarray,
) -> None:
    """Sums over these `blocks` of `demand`, which is [blocks, destinations, sources, vector].

    `shares` and `gradient` are [2, racks, arcs]: entry, then transit. A source whose entry shares
    total zero uses the transit splits. `order[rack]` lists the switches from that rack outward.
    """
    entry, transit, by_entry, by_transit = shares[0], shares[1], gradient[0], gradient[1]
    start, head, held, cost, price = graph.start, graph.head, work.held, work.cost, work.price
    racks = len(order)
    for block in blocks:
        price.fill(0)
        held.fill(0)
        for rack in range(racks):
            for node in range(racks):
                left = amount = load(demand, (block, rack, node))
                for arc in range(start[node], start[node + 1]):
                    if entry[rack, arc] > 0:
                        left, sent = like(held, 0), amount * entry[rack, arc]
                        store(price, (0, arc), load(price, (0, arc)) + sent)
                        store(held, (rack, head[arc]), load(held, (rack, head[arc])) + sent)
                store(held, (rack, node), load(held, (rack, node)) + left)
            for node in order[rack, ::-1]:
                for arc in range(start[node], start[node + 1]):
                    if transit[rack, arc] > 0:
                        sent = load(held, (rack, node)) * transit[rack, arc]
                        store(price, (0, arc), load(price, (0, arc)) + sent)
                        store(held, (rack, head[arc]), load(held, (rack, head[arc])) + sent)
        _price_loads(graph.gbps, price, sharpness)
        for rack in range(racks):
            for node in order[rack]:
                total = like(cost, 0)
                for arc in range(start[node], start[node + 1]):
                    if transit[rack, arc] > 0:
                        onward = load(price, (0, arc)) + load(cost, (0, head[arc]))
                        total += onward * transit[rack, arc]
                        by_transit[rack, arc] += like(entry, onward * load(held, (rack, node)))
                store(cost, (0, node), total)
            for arc in range(start[racks]):
                if entry[rack, arc] > 0:
                    onward = load(price, (0, arc)) + load(cost, (0, head[arc]))
                    amount = load(demand, (block, rack, graph.tail[arc]))
                    by_entry[rack, arc] += like(entry, onward * amount)


@compiled(fastmath=True, error_model="numpy")
def _price_loads(gbps: np.ndarray, price: np.ndarray, sharpness: float) -> None:
    """Turns loads into prices: the softmax of the links' use, over each link's rate."""
    worst, total = like(price, TINY), like(price, TINY)
    for arc in range(len(gbps)):
        store(price, (0, arc), load(price, (0, arc)) * F32(1 / gbps[arc]))
        worst = max(worst, load(price, (0, arc)))
    for arc in range(len(gbps)):
        slack = ONE - load(price, (0, arc)) / worst
        weight = max(ONE - slack * F32(sharpness / 16), F32(0.05))
        for _ in range(4):  # (1 - x / 16) ** 16 is close to exp(-x), and is vectorised
            weight *= weight
        store(price, (0, arc), weight)
        total += weight
    for arc in range(len(gbps)):
        store(price, (0, arc), load(price, (0, arc)) / total * F32(1 / gbps[arc]))
