"""Fractional routing in progress, for one matrix or hedged over several."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hybrid_dcn.planning import pricing
from hybrid_dcn.planning.ecmp import shortest_paths
from hybrid_dcn.planning.graph import FAR, Graph, count_hops
from hybrid_dcn.planning.pricing import State, Tuning
from hybrid_dcn.planning.simd import VECTOR_SIZE, aligned, into_vectors, out_of_vectors

TRICKLE = 1e-7  # every switch holds some traffic for every rack, so all learn a good next hop
EXACT = Tuning(sharpness=75.0, toll=0.004)


@dataclass(frozen=True, eq=False)
class Splits:
    """Routing on one graph. `demand` is [matrices, nodes, racks], of order one.

    Each matrix costs least when their number is a multiple of VECTOR_SIZE.
    """

    graph: Graph
    demand: np.ndarray
    tuning: Tuning
    state: State
    cut_off: np.ndarray | None  # [nodes, racks] with no path, if failures have left any

    @classmethod
    def cold(cls, graph: Graph, demand: np.ndarray, tuning: Tuning) -> Splits:
        """Mostly along the shortest paths, in proportion to capacity."""
        forced = ~graph.managed[graph.tail]
        if forced.any():
            hops, taken = shortest_paths(graph)
        else:
            hops = count_hops(graph.start, graph.head, demand.shape[2])
        state = _blank_state(graph, demand)
        pricing.first_splits(graph, _as_split(state, hops), state.split)
        if forced.any():
            state.split[:, forced] = _as_split(state, taken[:, forced])
        pricing.evaluate(graph, state, tuning, 4)
        return cls(graph, demand, tuning, state, hops.T == FAR if hops.max() == FAR else None)

    def copy(self) -> Splits:
        state = (self.state.supply, *(aligned(part.shape, part) for part in self.state[1:]))
        return replace(self, state=State._make(state))

    def shares(self) -> np.ndarray:
        """[racks, arcs]: a copy of the splits."""
        return out_of_vectors(self.state.split, self.demand.shape[2])

    def set_shares(self, shares: np.ndarray) -> None:
        """They need not total one. Loads and prices are brought up to date."""
        self.state.split[:] = _as_split(self.state, shares)
        self.state.held[:] = self.state.supply
        pricing.evaluate(self.graph, self.state, self.tuning, 12)

    def held(self) -> np.ndarray:
        """[racks, nodes]: what passes through each switch, in all the matrices together."""
        return self._over_matrices(self.state.held)

    def costs(self) -> np.ndarray:
        """[racks, nodes]: the expected price from each switch on, summed over the matrices."""
        return self._over_matrices(self.state.cost)

    def uses(self) -> np.ndarray:
        """[matrices, arcs]"""
        return out_of_vectors(self.state.use, len(self.demand))

    def prices(self) -> np.ndarray:
        """[arcs]: the mean over the matrices."""
        return out_of_vectors(self.state.price, len(self.demand)).mean(axis=0, dtype=float)

    def improve(self, rounds: int) -> None:
        pricing.improve(self.graph, self.state, self.tuning, rounds)

    def bottleneck(self) -> float:
        """The mean over the matrices, as a multiple of the port bound."""
        return self._gauge(pricing.BOTTLENECK)

    def trend(self) -> float:
        """The links' use, weighted by price. It nears the final bottleneck many rounds sooner."""
        return self._gauge(pricing.TREND)

    def _gauge(self, which: int) -> float:
        stranded = 0.0
        if self.cut_off is not None:
            stranded = float((self.demand[:, self.cut_off] - np.float32(TRICKLE)).sum()) * 1e6
        return (float(self.state.gauges[which]) + stranded) / len(self.demand)

    def _over_matrices(self, values: np.ndarray) -> np.ndarray:
        summed = values.sum(axis=2 if self.state.split.ndim == 3 else (2, 3))
        return out_of_vectors(summed, self.demand.shape[2])


def _blank_state(graph: Graph, demand: np.ndarray) -> State:
    (matrices, nodes, racks), arcs = demand.shape, len(graph.head)
    if matrices % VECTOR_SIZE:
        supply = into_vectors(demand.T)
        split, by_arc = aligned((len(supply), arcs, VECTOR_SIZE)), aligned((5, matrices, arcs))
    else:
        supply = aligned((racks, nodes, matrices), demand.T).reshape(racks, nodes, -1, VECTOR_SIZE)
        split, by_arc = (
            aligned((racks, arcs)),
            aligned((5, matrices // VECTOR_SIZE, arcs, VECTOR_SIZE)),
        )
    held, cost = aligned(supply.shape, supply), aligned(supply.shape)
    gauges = np.array([pricing.FIRST_STEP, 0, 0], np.float32)
    slowness = (1 / graph.gbps).astype(np.float32)
    return State._make((supply, held, cost, split, *by_arc, slowness, gauges))


def _as_split(state: State, by_rack: np.ndarray) -> np.ndarray:
    """With the racks packed into vectors if those of `state.split` are."""
    return into_vectors(by_rack) if state.split.ndim == 3 else by_rack.astype(np.float32, "C")
