"""Weighted routing over given circuits."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from hybrid_dcn.planning.graph import graph_of
from hybrid_dcn.planning.network import GBIT_PER_BYTE, Circuit, Network
from hybrid_dcn.planning.plan import Plan
from hybrid_dcn.planning.rounding import Rounder, cut_loops
from hybrid_dcn.planning.score import bottlenecks_s, port_bound_s
from hybrid_dcn.planning.splits import TRICKLE, Splits, Tuning


def scaled(network: Network, demands: np.ndarray) -> np.ndarray:
    bound_s = port_bound_s(network, demands)
    gbit = np.full((len(demands), len(network.names), network.racks), TRICKLE, np.float32)
    gbit[:, : network.racks] += (
        demands * (GBIT_PER_BYTE / np.where(bound_s > 0, bound_s, 1))[:, None, None]
    )
    return gbit


def route(
    network: Network,
    circuits: Iterable[Circuit],
    demands: np.ndarray,
    rounds: int = 150,
    tuning: Tuning = Tuning(),
    passes: int = 3,
) -> Plan:
    circuits = tuple(sorted(circuits))
    demands = demands.reshape(-1, network.racks, network.racks)
    graph = graph_of(network, circuits)
    splits = Splits.cold(graph, scaled(network, demands))
    splits.improve(rounds, tuning)
    order = cut_loops(splits)
    splits.improve(rounds // 4, tuning)
    rounder = Rounder(splits, order)
    plans = (
        Plan(circuits, "weighted", graph.tail, graph.head, graph.gbps, rounder.deal())
        for _ in range(passes)
    )
    return min(plans, key=lambda plan: bottlenecks_s(plan, demands).mean())
