"""What rack pairs would send if the network did not hold them back, after Hedera and Helios."""

from __future__ import annotations

from itertools import chain, repeat

import numpy as np

from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.domain.plan import Plan

# TCP shares a full link about evenly, so a pair far below the link's largest has no more to send.
ELEPHANT_SHARE = 0.25

Cells = tuple[np.ndarray, np.ndarray]


def held_back(plan: Plan, rates: np.ndarray, saturated: np.ndarray) -> np.ndarray:
    """[racks, racks] bool: the pairs that are among the largest on one of the saturated arcs."""
    racks, nodes = len(rates), max(len(rates), plan.tail.max(initial=0) + 1)
    arc, tail, head, split = _splits(plan, plan.weights)

    largest = _spread(np.pad(rates, ((0, nodes - racks), (0, 0))), tail, head, split)
    top = np.zeros(len(plan.tail))
    np.maximum.at(top, arc, largest[tail] * split)

    # What a unit of a pair's rate weighs against the largest pair, on its worst saturated arc.
    weight = np.zeros((nodes, racks))
    np.maximum.at(weight, tail, split * saturated[arc] / np.maximum(top[arc], 1e-30))
    return np.asarray(rates * _spread(weight, head, tail, split)[:racks] >= ELEPHANT_SHARE)


def planned_loads(plan: Plan, rates: np.ndarray) -> np.ndarray:
    """What each arc carries of these rates, by the plan's splits."""
    racks, nodes = len(rates), max(len(rates), plan.tail.max(initial=0) + 1)
    held, loads = np.pad(rates, ((0, nodes - racks), (0, 0))), np.zeros(len(plan.tail))
    entering, onward = (_splits(plan, each) for each in (plan.first_hops(), plan.weights))
    for arc, tail, head, split in chain([entering], repeat(onward)):
        sent = held[tail] * split
        if not sent.any():
            break
        yield_to_sockets()
        loads += np.bincount(arc, sent, len(loads))
        held = np.bincount(head[0] * racks + head[1], sent, held.size).reshape(held.shape)
    return loads


def _splits(plan: Plan, weights: np.ndarray) -> tuple[np.ndarray, Cells, Cells, np.ndarray]:
    """Each weight's arc, the (switch, rack) that it leads from and to, and its share."""
    arc, rack = np.nonzero(weights)
    tail, head = (plan.tail[arc], rack), (plan.head[arc], rack)
    cells, used = tail[0].astype(np.int64) * weights.shape[1] + rack, weights[arc, rack]
    return arc, tail, head, used / np.bincount(cells, used)[cells]


def _spread(values: np.ndarray, source: Cells, target: Cells, split: np.ndarray) -> np.ndarray:
    """The largest that reaches each switch along the loop-free routes, thinned by each split."""
    while (values[source] * split > values[target]).any():
        yield_to_sockets()
        np.maximum.at(values, target, values[source] * split)
    return values


def natural_demand(rates: np.ndarray, held: np.ndarray, rack_limit: np.ndarray) -> np.ndarray:
    """Held-back pairs share fairly what their racks could send and receive; the rest stay."""
    demand, growing = np.where(held, 0.0, rates), held.copy()
    while growing.any():
        sending = (rack_limit - demand.sum(axis=1)) / np.maximum(growing.sum(axis=1), 1)
        receiving = (rack_limit - demand.sum(axis=0)) / np.maximum(growing.sum(axis=0), 1)
        share = np.where(growing, np.minimum.outer(sending, receiving), np.inf)
        # A rack is a bottleneck once none of its pairs is held lower by the rack at its other end.
        done = (share.min(axis=1) >= sending)[:, None] | (share.min(axis=0) >= receiving)
        done &= growing
        demand[done] = np.maximum(share[done], 0)
        growing &= ~done
    return np.maximum(demand, rates)
