"""Fractional routing by prices, for one matrix or hedged over several.

Each round pushes the demand through the splits, prices each link exponentially in its use, sweeps
the expected price back from each destination, and moves the splits toward the cheaper next hops.
Destinations are the last axis of every array, so that the inner loops are vectorised.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numba import njit

from hybrid_dcn.planning.ecmp import shortest_paths
from hybrid_dcn.planning.graph import FAR, Graph, count_hops

F32 = np.float32
LEAST_SPLIT = 2e-3  # of an even share: what an allowed next hop keeps, so that it can grow again
TRICKLE = 1e-7  # every switch holds some traffic for every rack, so all learn a good next hop
SIDEWAYS, BACKWARD = F32(0.15), F32(0.003)  # first splits of the arcs that add one hop, and two
FIRST_STEP, LEAST_STEP, MOST_STEP = 0.85, 0.2, 1.3  # how far the splits move in a round
RESPONSE = 4.3  # log price for a link's present use, as a share of the bottleneck's
MEMORY = 0.65  # log price that the same use adds for the rounds to come
DEEPEST = 7.0  # remembered log prices stay within this of the highest, so that they can recover
SWEEPS = 2


class Tuning(NamedTuple):
    sharpness: float  # the most log price that use builds up; lower spreads the load more
    toll: float  # the least price of a hop, as a share of the mean; keeps paths short
    caution: float = 0.0  # prices each split over its link's rate, in case that pair surges


EXACT = Tuning(sharpness=75.0, toll=0.004)


class State(NamedTuple):
    split: np.ndarray  # [arcs, racks]; 0 forbids the arc for that rack
    held: np.ndarray  # [matrices, nodes, racks] what passes through each switch
    cost: np.ndarray  # [matrices, nodes, racks] the expected price from there on
    use: np.ndarray  # [matrices, arcs] load over capacity
    price: np.ndarray  # [matrices, arcs] of a unit of load
    memory: np.ndarray  # [matrices, arcs]
    last_use: np.ndarray  # [matrices, arcs]
    last_move: np.ndarray  # [matrices, arcs]
    step: np.ndarray  # [1]


@dataclass(frozen=True, eq=False)
class Splits:
    """Routing in progress on one graph. `demand` is [matrices, nodes, racks], of order one."""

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
        split = np.empty((len(graph.head), len(hops)), F32)
        _first_splits(graph, np.ascontiguousarray(hops.T), split)
        if forced.any():
            split[forced] = taken.T[forced]
        by_arc = np.zeros((5, len(demand), len(split)), F32)
        held, cost, step = demand.copy(), np.zeros_like(demand), np.array([FIRST_STEP])
        state = State._make((split, held, cost, *by_arc, step))
        splits = cls(graph, demand, tuning, state, hops.T == FAR if hops.max() == FAR else None)
        splits.improve(0)
        return splits

    def copy(self) -> Splits:
        return replace(self, state=State(*(part.copy() for part in self.state)))

    def reflow(self) -> None:
        """Brings loads and prices up to date with splits that were set from outside."""
        self.normalise()
        self.state.held[:] = self.demand
        _push(self.graph, self.demand, self.state, 8, np.empty(self.demand.shape[2], F32))
        self.state.last_use[:] = 0
        self.improve(0)

    def normalise(self) -> None:
        _normalise(self.graph.start, self.state.split, np.empty(self.demand.shape[2], F32))

    def improve(self, rounds: int) -> None:
        """With no rounds, it only evaluates the splits."""
        _improve(self.graph, self.demand, self.state, self.tuning, rounds)

    def bottleneck(self) -> float:
        """The mean over the matrices, as a multiple of the port bound."""
        return float(self.state.use.max(axis=1, initial=0).mean()) + self._stranded()

    def outlook(self) -> float:
        """The dear links' mean use: where the bottleneck is heading, long before it gets there."""
        weight = self.state.price * self.graph.gbps
        use = (weight * self.state.use).sum(axis=1) / weight.sum(axis=1, initial=1e-30)
        return float(use.mean()) + self._stranded()

    def _stranded(self) -> float:
        if self.cut_off is None:
            return 0.0
        return float((self.demand[:, self.cut_off] - F32(TRICKLE)).mean(axis=0).sum()) * 1e6


@njit(cache=True)
def _first_splits(graph: Graph, hops: np.ndarray, split: np.ndarray) -> None:
    for arc in range(len(split)):
        tail, head, gbps = graph.tail[arc], graph.head[arc], F32(graph.gbps[arc])
        for rack in range(split.shape[1]):
            here, there = hops[tail, rack], hops[head, rack]
            share = F32(1) if there < here else SIDEWAYS if there == here else BACKWARD
            split[arc, rack] = gbps * share if (here > 0) & (there < FAR) else F32(0)


@njit(cache=True, fastmath=True, error_model="numpy")
def _normalise(start: np.ndarray, split: np.ndarray, total: np.ndarray) -> None:
    for node in range(len(start) - 1):
        least = F32(LEAST_SPLIT / (start[node + 1] - start[node]))
        for rack in range(len(total)):
            total[rack] = F32(1e-30)
        for arc in range(start[node], start[node + 1]):
            for rack in range(len(total)):
                total[rack] += split[arc, rack]
        for rack in range(len(total)):
            total[rack] = F32(1) / total[rack]
        for arc in range(start[node], start[node + 1]):
            for rack in range(len(total)):
                share = split[arc, rack] * total[rack]
                split[arc, rack] = max(share, least) if share > 0 else F32(0)


@njit(cache=True, fastmath=True, error_model="numpy")
def _push(graph: Graph, demand: np.ndarray, state: State, sweeps: int, row: np.ndarray) -> None:
    """Gauss-Seidel sweeps, up and down the switches, from what the last round left."""
    start, head, back, split, held = graph.start, graph.head, graph.back, state.split, state.held
    nodes, racks = len(start) - 1, len(row)
    for nth in range(len(demand)):
        for sweep in range(sweeps):
            for place in range(nodes):
                node = nodes - 1 - place if sweep % 2 else place
                for rack in range(racks):
                    row[rack] = demand[nth, node, rack]
                for arc in range(start[node], start[node + 1]):
                    inward, other = back[arc], head[arc]
                    for rack in range(racks):
                        row[rack] += split[inward, rack] * held[nth, other, rack]
                for rack in range(racks):
                    held[nth, node, rack] = row[rack]
        for arc in range(len(head)):
            load, node = F32(0), graph.tail[arc]
            for rack in range(racks):
                load += split[arc, rack] * held[nth, node, rack]
            state.use[nth, arc] = load / graph.gbps[arc]


@njit(cache=True, fastmath=True, error_model="numpy")
def _price(gbps: np.ndarray, state: State, tuning: Tuning) -> None:
    use, price, memory = state.use, state.price, state.memory
    kept = 1 - MEMORY / tuning.sharpness
    for nth in range(len(use)):
        worst, top, total = 1e-30, -1e30, 0.0
        for arc in range(len(gbps)):
            worst = max(worst, use[nth, arc])
        for arc in range(len(gbps)):
            memory[nth, arc] = kept * memory[nth, arc] + MEMORY * (use[nth, arc] / worst - 1)
            top = max(top, memory[nth, arc])
        for arc in range(len(gbps)):
            memory[nth, arc] = max(memory[nth, arc] - top, -DEEPEST)
            price[nth, arc] = np.exp(F32(memory[nth, arc] + RESPONSE * (use[nth, arc] / worst - 1)))
            total += price[nth, arc]
        for arc in range(len(gbps)):
            price[nth, arc] = (price[nth, arc] / total + tuning.toll / len(gbps)) / gbps[arc]


@njit(cache=True, fastmath=True, error_model="numpy")
def _sweep_costs(graph: Graph, state: State, sweeps: int, row: np.ndarray) -> None:
    start, head, split, cost = graph.start, graph.head, state.split, state.cost
    nodes, racks = len(start) - 1, len(row)
    for nth in range(len(cost)):
        for sweep in range(sweeps):
            for place in range(nodes):
                node = place if sweep % 2 else nodes - 1 - place
                for rack in range(racks):
                    row[rack] = 0
                for arc in range(start[node], start[node + 1]):
                    other, price = head[arc], state.price[nth, arc]
                    for rack in range(racks):
                        row[rack] += split[arc, rack] * (price + cost[nth, other, rack])
                for rack in range(racks):
                    cost[nth, node, rack] = row[rack]


@njit(cache=True, fastmath=True, error_model="numpy")
def _shift(graph: Graph, state: State, caution: float, usual: np.ndarray, row: np.ndarray) -> None:
    """Scales each split by how its next hop's price compares with the switch's mean."""
    start, head, split, held, cost = graph.start, graph.head, state.split, state.held, state.cost
    racks, half = len(row), F32(state.step[0] / 2)
    for node in range(len(start) - 1):
        if not graph.managed[node]:
            continue
        for rack in range(racks):
            usual[rack] = F32(1e-30)
        for nth in range(len(held)):
            for rack in range(racks):
                usual[rack] += held[nth, node, rack] * cost[nth, node, rack]
        wary = caution * len(held) if node < racks else 0.0
        for arc in range(start[node], start[node + 1] if wary else 0):
            risk = F32(wary / graph.gbps[arc] ** 2)
            for rack in range(racks):
                usual[rack] += risk * split[arc, rack] * split[arc, rack]
        for rack in range(racks):
            usual[rack] = half / usual[rack]
        for arc in range(start[node], start[node + 1]):
            risk = F32(wary / graph.gbps[arc] ** 2)
            for rack in range(racks):
                row[rack] = risk * split[arc, rack]
            for nth in range(len(held)):
                other, price = head[arc], state.price[nth, arc]
                for rack in range(racks):
                    row[rack] += held[nth, node, rack] * (price + cost[nth, other, rack])
            for rack in range(racks):
                factor = max(F32(1) + half - row[rack] * usual[rack], F32(0.6))
                split[arc, rack] *= factor * factor


@njit(cache=True, fastmath=True)
def _adapt_step(gbps: np.ndarray, state: State) -> None:
    """Shorter when the bottleneck has jumped or the dear links' loads swing; otherwise longer."""
    use, last_use, last_move = state.use, state.last_use, state.last_move
    along, size, now, before = 0.0, 0.0, 0.0, 0.0
    for nth in range(len(use)):
        worst, last_worst = 0.0, 0.0
        for arc in range(len(gbps)):
            worst, last_worst = max(worst, use[nth, arc]), max(last_worst, last_use[nth, arc])
            move = use[nth, arc] - last_use[nth, arc] if last_use[nth, arc] else 0.0
            weight = state.price[nth, arc] * gbps[arc]
            along += weight * move * last_move[nth, arc]
            size += weight * (move * move + last_move[nth, arc] * last_move[nth, arc])
            last_move[nth, arc], last_use[nth, arc] = move, use[nth, arc]
        now, before = now + worst, before + last_worst
    if along:
        factor = 0.5 if now > 1.03 * before else 0.65 if along < -0.05 * size else 1.2
        state.step[0] = min(max(state.step[0] * factor, LEAST_STEP), MOST_STEP)


@njit(cache=True)
def _improve(graph: Graph, demand: np.ndarray, state: State, tuning: Tuning, rounds: int) -> None:
    row, usual = np.empty(demand.shape[2], F32), np.empty(demand.shape[2], F32)
    sweeps = SWEEPS if rounds else 2 * SWEEPS
    for _ in range(max(rounds, 1)):
        if rounds:
            _shift(graph, state, tuning.caution, usual, row)
        _normalise(graph.start, state.split, row)
        _push(graph, demand, state, sweeps, row)
        _price(graph.gbps, state, tuning)
        _sweep_costs(graph, state, sweeps, row)
        _adapt_step(graph.gbps, state)
