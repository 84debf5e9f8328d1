"""Routes: for each lane and destination rack, how many of the group's buckets use that lane."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.breathing import breathe
from hybrid_dcn.forwarding.lanes import NOWHERE, Lanes
from hybrid_dcn.planning.plan import Plan


def fixed_routes(lanes: Lanes, peers: np.ndarray, last_resort: np.ndarray) -> np.ndarray:
    """One bucket for each lane on a shortest path, using `last_resort` lanes only if it must."""
    unreachable = np.iinfo(np.int32).max // 2
    length = np.where(last_resort, lanes.nodes, 1).astype(np.int32)[:, None]
    usable = lanes.usable(peers)
    distance = np.full((lanes.nodes, lanes.racks), unreachable, np.int32)
    np.fill_diagonal(distance, 0)
    while True:
        through = np.where(usable, distance[peers] + length, unreachable)
        shorter = np.minimum(distance, lanes.reduce(np.minimum, through))
        if np.array_equal(shorter, distance):
            return ((through == distance[lanes.node]) & (through < unreachable)).astype(np.int16)
        distance = shorter


def planned_routes(
    lanes: Lanes, peers: np.ndarray, slots: np.ndarray, plan: Plan | None
) -> np.ndarray:
    """Each arc's weight, spread over its lanes by their rates. What is dark goes to the others."""
    if plan is None or not len(plan.tail):
        return np.zeros(lanes.shape, np.int16)
    arc_keys = plan.tail.astype(np.int64) * lanes.nodes + plan.head
    keys = lanes.node * lanes.nodes + peers
    arc = np.searchsorted(arc_keys, keys).clip(max=len(arc_keys) - 1)
    on_arc = (arc_keys[arc] == keys) & (peers != NOWHERE)
    part_of_arc = on_arc * np.minimum(lanes.gbps / plan.gbps[arc], 1)
    share = plan.weights[arc] * part_of_arc[:, None] * lanes.usable(peers)
    return np.concatenate([_whole(share[lanes.of(n)], slots[n]) for n in range(lanes.nodes)])


def _whole(share: np.ndarray, slots: int) -> np.ndarray:
    """Columns rounded to total `slots`, by largest remainder. An empty column stays empty."""
    total = share.sum(axis=0)
    exact = share * slots / np.where(total > 0, total, 1)
    counts = np.floor(exact + 1e-9)
    spare = np.where(total > 0, slots - counts.sum(axis=0), 0)
    rank = np.argsort(np.argsort(counts - exact, axis=0, kind="stable"), axis=0)
    return np.asarray(counts + (rank < spare), np.int16)


def heights(lanes: Lanes, peers: np.ndarray, routes: np.ndarray) -> np.ndarray:
    """[nodes, racks]: the most hops that a packet may still take."""
    height = np.zeros((lanes.nodes, lanes.racks), np.int32)
    for _ in range(lanes.nodes + 1):
        breathe()
        higher = lanes.reduce(np.maximum, np.where(routes > 0, height[peers] + 1, 0))
        if np.array_equal(higher, height):
            return height
        height = higher
    raise ValueError("the routes have a loop")
