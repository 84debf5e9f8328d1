"""How others run an optical switch from period to period, to set beside our policy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hybrid_dcn.domain.decision import Decision, Situation
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.connectivity import connected
from hybrid_dcn.planning.decode import Topology, common
from hybrid_dcn.planning.ecmp import ecmp_plan, shortest_paths
from hybrid_dcn.planning.graph import arc_keys, circuit_table, fixed_graph
from hybrid_dcn.planning.matching import edmonds, mesh
from hybrid_dcn.planning.routing import route
from hybrid_dcn.planning.score import bottleneck_s

Router = Callable[[Network, Topology, np.ndarray], Plan]
PEAK_PERIODS = 8  # over which the peer `peak` takes each pair's largest demand
IDLE_SHARE = 0.01  # of the mean pair, added to each, so that idle pairs get good paths too


def one_hop_plan(network: Network, circuits: Topology) -> Plan:
    """As in Helios and c-Through: a circuit carries what is bound for its far end, and no more."""
    plan, fixed = ecmp_plan(network, circuits), fixed_graph(network)
    keys, weights = arc_keys(plan.tail, plan.head), np.zeros_like(plan.weights)
    weights[keys.searchsorted(arc_keys(fixed.tail, fixed.head))] = shortest_paths(fixed)[1].T
    a, b, _ = circuit_table(circuits).T
    tail, head = np.r_[a, b], np.r_[b, a]
    direct = np.zeros((len(network.names), network.racks), bool)
    direct[tail, head] = True
    weights[direct[plan.tail]] = 0
    weights[keys.searchsorted(arc_keys(tail, head)), head] = 1
    return replace(plan, routing="weighted", weights=weights)


def paper_routing(network: Network, circuits: Topology, demand: np.ndarray) -> Plan:
    """The better of ECMP and one-hop routing."""
    plans = ecmp_plan(network, circuits), one_hop_plan(network, circuits)
    return min(plans, key=lambda plan: bottleneck_s(plan, demand))


def best_routing(network: Network, circuits: Topology, demand: np.ndarray) -> Plan:
    """Within about 1% of the routing LP, which is too slow to run on every period of a trace."""
    return route(network, circuits, demand + IDLE_SHARE * demand.mean())


def follower(
    router: Router, periods: int = 1, moving: bool = True
) -> Callable[[Situation], Decision]:
    """Matches and routes anew each period, for every pair's peak over the last `periods`."""

    def decide(situation: Situation) -> Decision:
        network, recent = situation.network, situation.history[-periods:]
        demand = recent.max(axis=0) if len(recent) else 1 - np.eye(network.racks)
        circuits = edmonds(network, demand) if moving else situation.lit or mesh(network)
        circuits = connected(network, circuits)
        drain = None
        if circuits != situation.lit:
            drain = router(network, common(situation.lit, circuits), demand)
        return Decision(router(network, circuits, demand), drain, "a new period")

    return decide
