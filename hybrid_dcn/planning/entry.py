"""Fitting entry splits and transit splits together to many matrices.

With one table for each destination, a switch treats its own traffic and its neighbours' alike. So
two racks cannot both relay for each other, since that would be a loop. Entry splits remove that
limit, as in Jupiter (Poutievski et al., 2022): each rack spreads its own traffic over any
neighbours, and transit then takes a loop-free way to the destination.

The fit starts from a loop-free plan and keeps its order of the switches for each destination, so
transit stays loop-free. It minimises a smoothed mean bottleneck by Adam on the splits' logits, over
batches of the matrices. A weak pull toward the first plan keeps that plan's cautious splits for the
pairs that the matrices say little about. Destinations are rounded to whole weights a few at a time,
and those that remain are fitted again to make up for the errors.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.gradient import Workspace, add_gradient
from hybrid_dcn.planning.graph import Graph, graph_of
from hybrid_dcn.planning.routing import scaled
from hybrid_dcn.planning.simd import VECTOR_SIZE, into_vectors

TRANSIT = 1  # its place in the tables of `_Fit`
SHARPNESS = 120.0  # of the smoothed maximum; higher fits the given matrices, lower the unseen ones
LEARNING_RATE = 0.3  # on the logits, at the first step
BATCH_BLOCKS = 24  # vectors of matrices in a step; more cost time, and fewer leave noise in the fit
BATCH_CELLS = 32_000  # vectors times arcs times racks: larger fabrics take smaller batches
OPENING = 0.1  # of each first split, spread over every allowed next hop so that any can grow
PULL = 0.007  # toward the first plan, against the gradient of a mean pair
STAGES = 8  # of rounding
FULL_CELLS = 20_000  # arcs times racks, about 2 ms a step; larger plans get fewer steps
LEAST_STEPS = 48  # with fewer, a fit gains nothing


def with_entry(network: Network, plan: Plan, demands: np.ndarray, steps: int) -> Plan:
    """The plan's circuits, with entry and transit weights fitted to these matrices."""
    if plan.routing != "weighted" or not len(plan.tail):
        return plan
    cells = plan.weights.size
    batch = int(np.clip(BATCH_CELLS // cells, 1, BATCH_BLOCKS))
    if (steps := min(steps, steps * FULL_CELLS // cells)) < LEAST_STEPS:
        return plan
    fit = _Fit(network, plan, demands, batch)
    fit.descend(steps // 2, LEARNING_RATE)
    fit.forbid_returns()
    fit.descend(steps // 4, LEARNING_RATE / 2)
    for racks in np.array_split(fit.busiest_first, STAGES):
        fit.round(racks)
        fit.descend(steps // (4 * STAGES), LEARNING_RATE / 8)
    entry, transit = (np.ascontiguousarray(table.T) for table in fit.weights)
    return replace(plan, weights=transit, entry=entry if entry.any() else None)


class _Fit:
    """Tables are [2, racks, arcs]: entry, then transit. A share of 0 is a forbidden arc."""

    def __init__(self, network: Network, plan: Plan, demands: np.ndarray, batch: int) -> None:
        self._graph = graph = graph_of(network, plan.circuits)
        self._rng, racks = np.random.default_rng(0), network.racks
        _, self._starts, self._group = np.unique(graph.tail, True, True)
        gbit = scaled(network, demands)[self._rng.permutation(len(demands)), :racks]
        self._demand = into_vectors(gbit.transpose(0, 2, 1))
        self._batch = min(batch, len(self._demand))
        self._work = Workspace.of(graph, VECTOR_SIZE)
        self.busiest_first = np.argsort(-gbit.sum(axis=(0, 1)), kind="stable")
        self._order, allowed = _allowed(network, graph, plan)
        self._first = self._normalised(np.stack([plan.weights.T] * 2) * allowed)
        self._free = allowed & graph.managed[graph.tail]
        opening = OPENING * self._normalised(self._free * graph.gbps)
        self._shares = self._normalised(self._first + opening)
        self._moments, self._steps = np.zeros((2, *allowed.shape), np.float32), 0
        self.weights = np.stack([plan.weights.T] * 2) * allowed

    def descend(self, steps: int, rate: float) -> None:
        blocks = len(self._demand)
        for step in range(steps if self._free.any() else 0):
            batch = (self._steps * self._batch + np.arange(self._batch)) % blocks
            shares, gradient = self._shares, np.zeros_like(self._shares)
            add_gradient(
                self._graph,
                self._order,
                shares,
                self._demand,
                batch,
                SHARPNESS,
                self._work,
                gradient,
            )
            typical = np.vdot(gradient, shares) / self._order.size
            gradient = gradient / (typical + 1e-30) + PULL * (shares - self._first)
            slope = (gradient - self._totals(gradient * shares)) * self._free
            self._steps += 1
            mean, square = self._moments
            mean += (slope - mean) * 0.2
            square += (self._totals(shares * slope * slope) - square) * max(0.05, 1 / self._steps)
            move = np.clip(mean / np.sqrt(square + 1e-12), -2, 2) * self._free
            moved = shares * np.exp(np.float32(-rate * (1 - 0.7 * step / steps)) * move)
            self._shares = self._normalised(np.maximum(moved, np.float32(1e-4) * self._free))

    def forbid_returns(self) -> None:
        """A switch drops a packet that is sent back out of the port it came in on.

        So where a rack enters by a neighbour whose transit leads straight back, the smaller of
        the two shares goes. Each switch keeps its largest transit share.
        """
        (entry, transit), back = self._shares, self._graph.back
        largest = np.maximum.reduceat(transit, self._starts, axis=1)[:, self._group]
        needed = (transit == largest) | ~self._free[TRANSIT]
        stays = needed | (transit > entry[:, back]) | (entry[:, back] == 0)
        transit *= stays
        entry *= transit[:, back] == 0
        self._free &= self._shares > 0
        self._shares = self._normalised(self._shares)

    def round(self, racks: np.ndarray) -> None:
        """Gives these destinations whole weights, by largest remainder, and fixes them."""
        graph, free = self._graph, self._free[:, racks]
        exact = self._shares[:, racks] * free * graph.slots[graph.tail]
        whole = np.floor(exact)
        spare = np.rint(self._totals(exact - whole))
        by_remainder = np.argsort(2 * graph.tail + (whole - exact), axis=-1, kind="stable")
        whole += np.argsort(by_remainder, axis=-1) - graph.start[graph.tail] < spare
        managed = graph.managed[graph.tail]
        self.weights[:, racks] = np.where(managed, whole, self.weights[:, racks])
        self._shares[:, racks] = self._normalised(self.weights[:, racks])
        self._free[:, racks] = False

    def _totals(self, table: np.ndarray) -> np.ndarray:
        """For each arc, the sum over all the arcs of its switch."""
        return np.asarray(np.add.reduceat(table, self._starts, axis=-1)[..., self._group])

    def _normalised(self, table: np.ndarray) -> np.ndarray:
        table = table.astype(np.float32, copy=False)
        return np.ascontiguousarray(table / (self._totals(table) + np.float32(1e-30)))


def _allowed(network: Network, graph: Graph, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """The switches from each rack outward, [racks, nodes], and the arcs that each table may use."""
    (racks, nodes), tail, head = graph.fixed_hops.shape, graph.tail, graph.head
    rack, arc = np.nonzero(plan.weights.T)
    height = np.zeros((racks, nodes), np.int64)  # the most hops to the rack; 0 with no route
    while (height[rack, tail[arc]] <= height[rack, head[arc]]).any():
        np.maximum.at(height, (rack, tail[arc]), height[rack, head[arc]] + 1)
    order = np.argsort(height, axis=1, kind="stable")
    place, reaches = np.argsort(order, axis=1), (height > 0) | np.eye(racks, nodes, dtype=bool)
    useful = (height[:, tail] > 0) & reaches[:, head]
    transit = np.where(graph.managed[tail], place[:, head] < place[:, tail], plan.weights.T > 0)
    entry = (tail < racks) & ~np.isin(tail, network.no_entry)
    return order, np.stack((useful & entry, useful & transit))
