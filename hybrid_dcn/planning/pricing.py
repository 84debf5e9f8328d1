"""The router's inner loop: it improves fractional splits by putting a price on each link.

The problem is a multi-commodity flow that minimises the busiest link's use, with one commodity for
each destination rack. Over several matrices, it minimises the mean of their bottlenecks with one
set of splits. The method joins two classical ones: link prices that are exponential in use
(Shahrokhi and Matula, 1990), and Gallager's (1977) updates, in which every switch moves its splits
toward the next hops whose marginal cost is lowest.

A *split* is the share of a switch's traffic for one destination that takes one arc, and a link's
*use* is its load over its capacity. `routing.py` runs the rounds. One does this for each
destination:

1. `_sweep_costs` finds `cost`, the expected price from each switch to the destination.
2. `_shift` scales each split by how its next hop's price compares with the switch's mean.
3. `_push` sends the demand through the new splits, which gives `held` and the links' `use`.

Then `_price` sets each link's log price to the sum of two terms: its present use, and a `memory` of
its use in earlier rounds. The memory acts as a Lagrange multiplier, so the links that limit the
optimum stay expensive when the loads have become level. `improve` shortens the step when `_swing`
finds that loads oscillate, and lengthens it when they move steadily.

Invariants: a switch's splits total about one; a split of 0 stays 0, which is how arcs are
forbidden; an unmanaged switch's splits never change. The splits may hold loops, so `cost` and
`held` come from a few Gauss-Seidel sweeps that start from the last round's values, and are not
exact. `rounding.py` removes the loops, and `score.py` gives the exact loads of the result.

Every function is written once for both vector layouts of `State`; see `simd.py`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.planning.graph import FAR, Graph
from hybrid_dcn.planning.simd import like, load, store

F32, U32 = np.float32, np.uint32  # an unsigned index saves Numba the check for a negative one
ONE, TINY = F32(1), F32(1e-30)
LEAST_SPLIT = 2e-3  # of an even share: what an allowed next hop keeps, so that it can grow again
SIDEWAYS, BACKWARD = 0.15, 0.003  # first splits of the arcs that add one hop, and two
FIRST_STEP, LEAST_STEP, MOST_STEP = 0.85, 0.2, 1.3  # how far the splits move in a round
RESPONSE = F32(4.3)  # log price for present use; higher reacts sooner, and oscillates more
MEMORY = F32(0.65)  # log price that use adds for later rounds; higher overshoots the optimum
DEEPEST = F32(7)  # remembered log prices stay within this of the highest, so that they can recover
SWEEPS = 2  # a round; more make costs and loads truer, but gain less than more rounds would
STEP, BOTTLENECK, TREND = range(3)  # places in `State.gauges`


class Tuning(NamedTuple):
    sharpness: float  # the most log price that use builds up; lower spreads the load more
    toll: float  # the least price of a hop, as a share of the mean; keeps paths short
    caution: float = 0.0  # prices each split over its link's rate, in case that pair surges


class State(NamedTuple):
    """The router's arrays, with either the racks or the matrices packed into SIMD vectors.

    The packed axis counts blocks of `VECTOR_SIZE`, and those arrays have the vector as a last axis.
    """

    supply: np.ndarray  # [racks, nodes, matrices] the demand
    held: np.ndarray  # [racks, nodes, matrices] what passes through each switch
    cost: np.ndarray  # [racks, nodes, matrices] the expected price from there on
    split: np.ndarray  # [racks, arcs]; 0 forbids the arc for that rack
    use: np.ndarray  # [matrices, arcs] load over capacity
    price: np.ndarray  # [matrices, arcs] of a unit of load
    memory: np.ndarray  # [matrices, arcs]
    last_use: np.ndarray  # [matrices, arcs]
    last_move: np.ndarray  # [matrices, arcs]
    slowness: np.ndarray  # [arcs] one over the capacity
    gauges: np.ndarray  # the STEP; and the BOTTLENECK and TREND, summed over the matrices


@compiled(fastmath=True)
def first_splits(graph: Graph, hops: np.ndarray, split: np.ndarray) -> None:
    for rack in range(len(split)):
        for arc in range(len(graph.head)):
            here, there = load(hops, (rack, graph.tail[arc])), load(hops, (rack, graph.head[arc]))
            nearer, no_farther = min(here - there, 1), min(here - there + 1, 1)  # 1 where true
            share = max(max(nearer, SIDEWAYS * no_farther), BACKWARD)
            store(split, (rack, arc), graph.gbps[arc] * share * min(here, 1) * min(FAR - there, 1))


@compiled()
def evaluate(graph: Graph, state: State, tuning: Tuning, sweeps: int) -> None:
    """Loads, prices and costs for splits that have been set from outside."""
    state.use.fill(0)
    for rack in range(len(state.split)):
        _normalise(graph.start, state.split, rack)
        _push(graph, state, rack, sweeps)
    _price(state, tuning)
    _swing(state)
    state.last_move.fill(0)
    for rack in range(len(state.split)):
        _sweep_costs(graph, state, rack, sweeps - SWEEPS)


@compiled()
def improve(graph: Graph, state: State, tuning: Tuning, rounds: int) -> None:
    gauges, sweeps = state.gauges, np.int64(SWEEPS)  # a literal would compile callees twice
    for _ in range(rounds):
        state.use.fill(0)
        for rack in range(len(state.split)):  # all of one rack's work while it is in the cache
            _sweep_costs(graph, state, rack, sweeps)
            _shift(graph, state, rack, tuning.caution)
            _normalise(graph.start, state.split, rack)
            _push(graph, state, rack, sweeps)
        before = gauges[BOTTLENECK]
        _price(state, tuning)
        swing = _swing(state)
        if swing != 0:
            # Halve the step if the bottleneck grew, trim it if loads reversed, and else stretch it.
            factor = 0.5 if gauges[BOTTLENECK] > 1.03 * before else 0.65 if swing > 0.05 else 1.2
            gauges[STEP] = min(max(gauges[STEP] * factor, LEAST_STEP), MOST_STEP)


@compiled(fastmath=True, error_model="numpy")
def _normalise(start: np.ndarray, split: np.ndarray, rack: int) -> None:
    for node in range(len(start) - 1):
        least, total = F32(LEAST_SPLIT) / F32(start[node + 1] - start[node]), like(split, TINY)
        for arc in range(start[node], start[node + 1]):
            total += load(split, (rack, arc))
        scale = ONE / total
        for arc in range(start[node], start[node + 1]):
            share = load(split, (rack, arc))
            # The last term keeps a split of 0 at 0, with no branch.
            store(split, (rack, arc), min(max(share * scale, least), share * F32(1e30)))


@compiled(fastmath=True, error_model="numpy")
def _push(graph: Graph, state: State, rack: int, sweeps: int | np.int64) -> None:
    """Gauss-Seidel sweeps, up and down the switches, from what the last round left."""
    start, head, back, split, held = graph.start, graph.head, graph.back, state.split, state.held
    nodes, use = len(start) - 1, state.use
    for sweep in range(sweeps):
        for place in range(nodes):
            node = U32(nodes - 1 - place if sweep % 2 else place)
            for nth in range(len(use)):
                total = load(state.supply, (rack, node, nth))
                for arc in range(U32(start[node]), U32(start[node + 1])):
                    total += load(split, (rack, back[arc])) * load(held, (rack, head[arc], nth))
                store(held, (rack, node, nth), total)
    for nth in range(len(use)):
        for arc in range(len(head)):
            flow = load(split, (rack, arc)) * load(held, (rack, graph.tail[arc], nth))
            store(use, (nth, arc), load(use, (nth, arc)) + like(use, flow * state.slowness[arc]))


@compiled(fastmath=True, error_model="numpy")
def _sweep_costs(graph: Graph, state: State, rack: int, sweeps: int | np.int64) -> None:
    start, head, split, cost = graph.start, graph.head, state.split, state.cost
    nodes = len(start) - 1
    for sweep in range(sweeps):
        for place in range(nodes):
            node = U32(place if sweep % 2 else nodes - 1 - place)
            for nth in range(len(state.use)):
                total = like(cost, 0)
                for arc in range(U32(start[node]), U32(start[node + 1])):
                    onward = load(state.price, (nth, arc)) + load(cost, (rack, head[arc], nth))
                    total += load(split, (rack, arc)) * onward
                store(cost, (rack, node, nth), total)


@compiled(fastmath=True, error_model="numpy")
def _shift(graph: Graph, state: State, rack: int, caution: float) -> None:
    """Scales each split by how its next hop's price compares with the switch's mean."""
    start, split, held, cost = graph.start, state.split, state.held, state.cost
    half, slowness = state.gauges[STEP] / F32(2), state.slowness
    matrices = state.use.size / len(slowness)
    for node in range(len(start) - 1):
        if not graph.managed[node]:
            continue
        arcs = range(U32(start[node]), U32(start[node + 1]))
        caution_price = F32(caution * matrices if node < len(graph.fixed_hops) else 0)
        usual, risk = like(held, TINY), like(split, 0)
        for nth in range(len(state.use)):
            usual += load(held, (rack, node, nth)) * load(cost, (rack, node, nth))
        if caution_price:
            for arc in arcs:
                exposure = load(split, (rack, arc)) * slowness[arc]
                risk += caution_price * exposure * exposure
        scale = half / (like(split, usual) + risk)
        for arc in arcs:
            share, paid = load(split, (rack, arc)), like(held, 0)
            for nth in range(len(state.use)):
                onward = load(state.price, (nth, arc)) + load(cost, (rack, graph.head[arc], nth))
                paid += load(held, (rack, node, nth)) * onward
            relative_price = (
                like(split, paid) + caution_price * slowness[arc] * slowness[arc] * share
            ) * scale
            # Squared, it is near exp(step * (1 - price / mean)). The floor damps a very dear hop.
            factor = max(ONE + half - relative_price, F32(0.6))
            store(split, (rack, arc), share * factor * factor)


@compiled(fastmath=True, inline="always")
def _exp(exponent: Any) -> Any:
    """Within 4% from -12 to 0. Unlike `np.exp`, it is vectorised."""
    small = exponent * F32(1 / 32)
    power = ONE + small * (ONE + small * (F32(1 / 2) + small * F32(1 / 6)))
    for _ in range(5):
        power *= power
    return power


@compiled(fastmath=True, error_model="numpy")
def _price(state: State, tuning: Tuning) -> None:
    use, price, memory, gauges = state.use, state.price, state.memory, state.gauges
    arcs = range(len(state.slowness))
    kept, toll = F32(1 - MEMORY / tuning.sharpness), F32(tuning.toll / len(state.slowness))
    gauges[BOTTLENECK] = gauges[TREND] = 0
    for nth in range(len(use)):
        worst, top, total, trend = like(use, TINY), like(use, -1e30), like(use, TINY), like(use, 0)
        for arc in arcs:
            worst = max(worst, load(use, (nth, arc)))
        for arc in arcs:
            slack = ONE - load(use, (nth, arc)) / worst
            store(memory, (nth, arc), kept * load(memory, (nth, arc)) - MEMORY * slack)
            top = max(top, load(memory, (nth, arc)))
        for arc in arcs:
            slack = ONE - load(use, (nth, arc)) / worst
            store(memory, (nth, arc), max(load(memory, (nth, arc)) - top, -DEEPEST))
            store(price, (nth, arc), _exp(load(memory, (nth, arc)) - RESPONSE * slack))
            total += load(price, (nth, arc))
        for arc in arcs:
            weight = load(price, (nth, arc)) / total + toll
            store(price, (nth, arc), weight * state.slowness[arc])
            trend += weight * load(use, (nth, arc))
        gauges[BOTTLENECK] += like(gauges, worst)
        gauges[TREND] += like(gauges, trend) / (1 + tuning.toll)


@compiled(fastmath=True, error_model="numpy")
def _swing(state: State) -> float:
    """How far the expensive links' loads have reversed since the last round: -0.5 to 0.5."""
    use, last_use, last_move = state.use, state.last_use, state.last_move
    along, size = like(use, 0), like(use, TINY)
    for nth in range(len(use)):
        for arc in range(len(state.slowness)):
            now, last = load(use, (nth, arc)), load(last_move, (nth, arc))
            move = now - load(last_use, (nth, arc))
            weight = load(state.price, (nth, arc)) * (ONE / state.slowness[arc])
            along += weight * move * last
            size += weight * (move * move + last * last)
            store(last_move, (nth, arc), move)
            store(last_use, (nth, arc), now)
    return -like(state.gauges, along) / like(state.gauges, size)
