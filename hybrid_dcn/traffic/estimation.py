"""What rack pairs would send if the network did not hold them back, after Hedera and Helios."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.domain.plan import Plan

# TCP shares a full link about evenly, so a pair far below the link's largest has no more to send.
ELEPHANT_SHARE = 0.25


def held_back(plan: Plan, rates: np.ndarray, saturated: np.ndarray) -> np.ndarray:
    """[racks, racks] bool: the pairs that are among the largest on one of the saturated arcs."""
    racks, nodes = len(rates), max(len(rates), plan.tail.max(initial=0) + 1)
    totals = np.zeros((nodes, racks))
    np.add.at(totals, plan.tail, plan.weights)
    arc, rack = np.nonzero(plan.weights)
    tail, head = (plan.tail[arc], rack), (plan.head[arc], rack)
    split = plan.weights[arc, rack] / totals[tail]

    largest = _spread(np.pad(rates, ((0, nodes - racks), (0, 0))), tail, head, split)
    top = np.zeros(len(plan.tail))
    np.maximum.at(top, arc, largest[tail] * split)

    # What a unit of a pair's rate weighs against the largest pair, on its worst saturated arc.
    weight = np.zeros((nodes, racks))
    np.maximum.at(weight, tail, split * saturated[arc] / np.maximum(top[arc], 1e-30))
    return np.asarray(rates * _spread(weight, head, tail, split)[:racks] >= ELEPHANT_SHARE)


def _spread(values: np.ndarray, source: tuple, target: tuple, split: np.ndarray) -> np.ndarray:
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
