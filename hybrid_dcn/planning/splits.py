"""Fractional routing by prices, for one matrix or hedged over several.

Each round pushes the demand through the splits, prices each link exponentially in its use, sweeps
the expected price back from each destination, and moves the splits toward the cheaper next hops.
Destinations are the last axis of every array, so that the inner loops are vectorised.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from hybrid_dcn.planning.ecmp import shortest_paths
from hybrid_dcn.planning.graph import FAR, Graph, arc_keys

F32 = np.float32
LEAST_SPLIT = F32(1e-4)  # a next hop that is still allowed keeps this much, so it can grow again
TRICKLE = 1e-7  # every switch holds some traffic for every rack, so all learn a good next hop
DETOUR_SHARES = np.array([1.0, 0.08, 0.005], F32)  # first splits, by the hops that an arc adds


class Tuning(NamedTuple):
    step: float = 0.5  # how far the splits move in a round
    response: float = 4.0  # log price for a link's present use, as a share of the bottleneck's
    memory: float = 1.0  # log price that the same use adds for the rounds to come
    sharpness: float = 200.0  # the most log price that can build up; lower spreads the load more
    toll: float = 0.01  # the least price of a hop, as a share of the mean; keeps paths short
    sweeps: int = 2


class State(NamedTuple):
    split: np.ndarray  # [arcs, racks]; 0 forbids the arc for that rack
    held: np.ndarray  # [matrices, nodes, racks] what passes through each switch
    cost: np.ndarray  # [matrices, nodes, racks] the expected price from there on
    use: np.ndarray  # [matrices, arcs] load over capacity
    price: np.ndarray  # [matrices, arcs] of a unit of load
    memory: np.ndarray  # [matrices, arcs]


@dataclass(frozen=True, eq=False)
class Splits:
    """Routing in progress on one graph. `demand` is [matrices, nodes, racks], of order one."""

    graph: Graph
    demand: np.ndarray
    state: State

    @classmethod
    def cold(cls, graph: Graph, demand: np.ndarray) -> Splits:
        """Mostly along the shortest paths, in proportion to capacity."""
        hops, taken = shortest_paths(graph)
        split = np.empty((len(graph.head), len(hops)), F32)
        _first_splits(graph, np.ascontiguousarray(hops.T), split)
        forced = ~graph.managed[graph.tail]
        split[forced] = taken.T[forced]
        by_arc = (np.zeros((len(demand), len(split)), F32) for _ in range(3))
        return cls(graph, demand, State(split, demand.copy(), np.zeros_like(demand), *by_arc))

    def on(self, graph: Graph) -> Splits:
        """Carried over to other circuits. A new arc starts with the traffic that it helps."""
        old, keys = arc_keys(self.graph.tail, self.graph.head), arc_keys(graph.tail, graph.head)
        if not len(old) or graph.fixed_hops[0].max() == FAR:  # circuits decide who reaches whom
            return Splits.cold(graph, self.demand)
        source = np.minimum(old.searchsorted(keys), len(old) - 1)
        split, held, cost, *by_arc = self.state
        split, (use, price, memory) = split[source], (part.take(source, 1) for part in by_arc)
        new = np.flatnonzero(old[source] != keys)
        here, there = cost[:, graph.tail[new]].sum(axis=0), cost[:, graph.head[new]].sum(axis=0)
        saving = np.clip(1 - there / np.maximum(here, 1e-20), 0, 1)
        split[new] = np.where(here > 0, saving * saving + 0.01, 0)
        memory[:, new] = memory.mean(axis=1, keepdims=True)
        return Splits(
            graph, self.demand, State(split, held.copy(), cost.copy(), use, price, memory)
        )

    def improve(self, rounds: int, tuning: Tuning) -> None:
        _improve(self.graph, self.demand, self.state, rounds, tuning)

    def bottleneck(self) -> float:
        return float(self.state.use.max(axis=1, initial=0).mean())


@njit(cache=True)
def _first_splits(graph: Graph, hops: np.ndarray, split: np.ndarray) -> None:
    for arc in range(len(split)):
        tail, head, gbps = graph.tail[arc], graph.head[arc], F32(graph.gbps[arc])
        for rack in range(split.shape[1]):
            detour = min(max(hops[head, rack] + 1 - hops[tail, rack], 0), 2)
            usable = tail != rack and hops[head, rack] < FAR
            split[arc, rack] = gbps * DETOUR_SHARES[detour] if usable else 0


@njit(cache=True, fastmath=True, error_model="numpy")
def _normalise(start: np.ndarray, split: np.ndarray, total: np.ndarray) -> None:
    for node in range(len(start) - 1):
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
                split[arc, rack] = max(share, LEAST_SPLIT) if share > 0 else F32(0)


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
    kept = 1 - tuning.memory / tuning.sharpness
    for nth in range(len(use)):
        worst, top, total = 1e-30, -1e30, 0.0
        for arc in range(len(gbps)):
            worst = max(worst, use[nth, arc])
        for arc in range(len(gbps)):
            slack = use[nth, arc] / worst - 1
            memory[nth, arc] = kept * memory[nth, arc] + tuning.memory * slack
            top = max(top, memory[nth, arc])
        for arc in range(len(gbps)):
            memory[nth, arc] = max(memory[nth, arc] - top, -10.0)
            slack = use[nth, arc] / worst - 1
            price[nth, arc] = np.exp(F32(memory[nth, arc] + tuning.response * slack))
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
def _shift(graph: Graph, state: State, step: float, usual: np.ndarray, row: np.ndarray) -> None:
    """Scales each split by how its next hop's price compares with the switch's mean."""
    start, head, split, held, cost = graph.start, graph.head, state.split, state.held, state.cost
    racks, half = len(row), F32(step / 2)
    for node in range(len(start) - 1):
        if not graph.managed[node]:
            continue
        for rack in range(racks):
            usual[rack] = F32(1e-30)
        for nth in range(len(held)):
            for rack in range(racks):
                usual[rack] += held[nth, node, rack] * cost[nth, node, rack]
        for rack in range(racks):
            usual[rack] = half / usual[rack]
        for arc in range(start[node], start[node + 1]):
            for rack in range(racks):
                row[rack] = 0
            for nth in range(len(held)):
                other, price = head[arc], state.price[nth, arc]
                for rack in range(racks):
                    row[rack] += held[nth, node, rack] * (price + cost[nth, other, rack])
            for rack in range(racks):
                factor = max(F32(1) + half - row[rack] * usual[rack], F32(0.6))
                split[arc, rack] *= factor * factor


@njit(cache=True)
def _improve(graph: Graph, demand: np.ndarray, state: State, rounds: int, tuning: Tuning) -> None:
    row, usual = np.empty(demand.shape[2], F32), np.empty(demand.shape[2], F32)
    for done in range(rounds + 1):
        sweeps = tuning.sweeps if done else 2 * tuning.sweeps
        if done:
            _shift(graph, state, tuning.step, usual, row)
        _normalise(graph.start, state.split, row)
        _push(graph, demand, state, sweeps, row)
        _price(graph.gbps, state, tuning)
        _sweep_costs(graph, state, sweeps, row)
