"""The router: weighted routing over given circuits, for one matrix or hedged over a stack of them.

It starts from splits along the shortest paths (`splits.py`), improves them by pricing the links
(`pricing.py`), cuts their loops, improves them again, and rounds them to whole weights
(`rounding.py`). Demand is first scaled so that the *port bound* is 1: that is the time in which the
busiest rack could send or receive its bytes with all its ports full, which no plan can beat.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

import numpy as np

from hybrid_dcn.domain.network import GBIT_PER_BYTE, Circuit, Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.graph import graph_of
from hybrid_dcn.planning.pricing import Tuning
from hybrid_dcn.planning.rounding import cut_loops, whole_weights
from hybrid_dcn.planning.score import bottlenecks_s, port_bound_s
from hybrid_dcn.planning.simd import VECTOR_SIZE
from hybrid_dcn.planning.splits import EXACT, TRICKLE, Splits

ROUNDS = 80  # twice as many gain under 1%
CLOSE_ENOUGH = 1.004  # of the port bound, or of what the fractional splits reached
CLOSE_ENOUGH_HEDGED = 1.015  # further passes polish for the mean matrix, which never comes
MOST_PASSES = 3  # of rounding; later ones seldom gain
CHECK_EVERY = 5  # rounds between looks at the bottleneck, each of which may copy the state


def route(
    network: Network,
    circuits: Iterable[Circuit],
    demand: np.ndarray,
    tuning: Tuning = EXACT,
    rounds: int = ROUNDS,
) -> Plan:
    circuits, demands = tuple(sorted(circuits)), demand.reshape(-1, network.racks, network.racks)
    splits = Splits.cold(graph_of(network, circuits), scaled(network, demands), tuning)
    return finish(circuits, splits, rounds)


def routed_bottleneck_s(
    network: Network, circuits: Iterable[Circuit], demand: np.ndarray, rounds: int = 40
) -> float:
    """A quick estimate of what `route` reaches: its splits before they are made whole."""
    splits = Splits.cold(graph_of(network, circuits), scaled(network, demand[None]), EXACT)
    splits.improve(rounds)
    return splits.bottleneck() * float(port_bound_s(network, demand))


def scaled(network: Network, demands: np.ndarray) -> np.ndarray:
    """[matrices, nodes, racks] Gbit, each scaled so that its port bound is one second."""
    bound_s = port_bound_s(network, demands)[:, None, None]
    gbit = np.zeros((len(demands), len(network.names), network.racks), np.float32)
    gbit[:, : network.racks] = demands * (GBIT_PER_BYTE / np.where(bound_s > 0, bound_s, 1))
    gbit[:, range(network.racks), range(network.racks)] = 0
    return gbit + np.float32(TRICKLE)


def finish(circuits: tuple[Circuit, ...], splits: Splits, rounds: int) -> Plan:
    """Improves the splits, cuts their loops, improves them again, and rounds them in place."""
    splits = _settled(splits, rounds - rounds // 4, CLOSE_ENOUGH)
    goal = max(splits.bottleneck(), CLOSE_ENOUGH)
    order = cut_loops(splits)
    return rounded(circuits, _settled(splits, rounds // 4, goal), order)


def _settled(splits: Splits, rounds: int, goal: float) -> Splits:
    """The best state on the way, since the loads may still be swinging at the end."""
    best = splits
    for _ in range(rounds // CHECK_EVERY):
        if best.bottleneck() < goal:
            break
        splits = splits.copy() if splits is best else splits
        splits.improve(CHECK_EVERY)
        best = splits if splits.bottleneck() < best.bottleneck() else best
    return best


def rounded(circuits: tuple[Circuit, ...], splits: Splits, order: np.ndarray) -> Plan:
    graph, racks = splits.graph, len(order)
    demands = splits.demand[:, :racks] / GBIT_PER_BYTE
    goal = splits.bottleneck() * (CLOSE_ENOUGH if len(demands) == 1 else CLOSE_ENOUGH_HEDGED)
    scored = []
    for weights in islice(whole_weights(splits, order), MOST_PASSES):
        plan = Plan(circuits, "weighted", graph.tail, graph.head, graph.gbps, weights)
        scored.append((bottlenecks_s(plan, demands).mean(), plan))
        if scored[-1][0] < goal:
            break
    return min(scored, key=lambda each: each[0])[1]


def round_s(arcs: int, racks: int, matrices: int) -> float:
    """About what one round takes. Budgets count this and not the clock, so that plans repeat."""
    vectors = (
        matrices * racks / VECTOR_SIZE
        if matrices % VECTOR_SIZE == 0
        else matrices * -(-racks // VECTOR_SIZE)
    )
    return vectors * arcs * 16e-9 + 1e-6
