"""Routes: for each trunk and destination rack, how many of the group's buckets use that trunk."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.plan import Plan


def fixed_routes(
    trunks: Trunks, peers: np.ndarray, last_resort: np.ndarray, given: np.ndarray | None = None
) -> np.ndarray:
    """One bucket for each trunk on a shortest path, using `last_resort` trunks only if it must.

    `last_resort` may count how many such trunks each is as bad as.
    A switch with routes in `given` cannot be changed. It is as far from a rack as its worst hop.
    """
    unreachable = np.iinfo(np.int32).max // 2
    length = np.maximum(last_resort * trunks.nodes, 1).astype(np.int32)[:, None]
    usable = trunks.usable(peers)
    distance = np.full((trunks.nodes, trunks.racks), unreachable, np.int32)
    np.fill_diagonal(distance, 0)
    while True:
        through = np.where(usable, distance[peers] + length, unreachable)
        best = trunks.reduce(np.minimum, through)
        if given is not None:
            worst = trunks.reduce(np.maximum, through * given)
            unchanging = trunks.reduce(np.logical_or, given).any(axis=1, keepdims=True)
            best = np.where(unchanging, np.where(worst > 0, worst, unreachable), best)
        shorter = np.minimum(distance, best)
        if np.array_equal(shorter, distance):
            return ((through == distance[trunks.node]) & (through < unreachable)).astype(np.int16)
        distance = shorter


def planned_routes(
    trunks: Trunks, peers: np.ndarray, slots: np.ndarray, plan: Plan | None
) -> np.ndarray:
    """Each arc's weight, spread over its trunks by their rates. What is dark goes to the others."""
    if plan is None or not len(plan.tail):
        return np.zeros(trunks.shape, np.int16)
    arc_keys = plan.tail.astype(np.int64) * trunks.nodes + plan.head
    keys = trunks.node * trunks.nodes + peers
    arc = np.searchsorted(arc_keys, keys).clip(max=len(arc_keys) - 1)
    on_arc = (arc_keys[arc] == keys) & (peers != NOWHERE)
    part_of_arc = on_arc * np.minimum(trunks.gbps / plan.gbps[arc], 1)
    share = plan.weights[arc] * part_of_arc[:, None] * trunks.usable(peers)
    return np.concatenate([_whole(share[trunks.of(n)], slots[n]) for n in range(trunks.nodes)])


def _whole(share: np.ndarray, slots: int) -> np.ndarray:
    """Columns rounded to total `slots`, by largest remainder. An empty column stays empty."""
    total = share.sum(axis=0)
    exact = share * slots / np.where(total > 0, total, 1)
    counts = np.floor(exact + 1e-9)
    spare = np.where(total > 0, slots - counts.sum(axis=0), 0)
    rank = np.argsort(np.argsort(counts - exact, axis=0, kind="stable"), axis=0)
    return np.asarray(counts + (rank < spare), np.int16)


def heights(trunks: Trunks, peers: np.ndarray, routes: np.ndarray) -> np.ndarray:
    """[nodes, racks]: the most hops that a packet may still take."""
    height = np.zeros((trunks.nodes, trunks.racks), np.int32)
    for _ in range(trunks.nodes + 1):
        yield_to_sockets()
        higher = trunks.reduce(np.maximum, np.where(routes > 0, height[peers] + 1, 0))
        if np.array_equal(higher, height):
            return height
        height = higher
    raise ValueError("the routes have a loop")
