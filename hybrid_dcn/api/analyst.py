"""Works out the API's comparisons, in a process of its own so that no decision waits for them."""

from __future__ import annotations

import os

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.intent import Intent, network_for, pin
from hybrid_dcn.domain.network import GBIT_PER_BYTE, Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.wiring import RackPair, rack_pairs
from hybrid_dcn.planning.matching import edmonds
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.problem import PlanProblem, deliverable
from hybrid_dcn.planning.score import link_loads
from topologies import Fabric, Port

NICENESS = 10
BUSIEST_SHOWN = 5


class Analyst:
    def __init__(self, fabric: Fabric) -> None:
        os.nice(NICENESS)
        self._fabric = fabric

    def gains(self, plan: Plan, demand: np.ndarray, out: frozenset[Port]) -> dict[str, float]:
        """How many times longer each peer would take. The peers are fitted to this very demand."""
        network = network_for(self._fabric, Intent(), out)
        demand = deliverable(network, demand)
        in_force_s = _seconds(plan, demand).max(initial=0)
        if not in_force_s:
            return {}
        matching, ours = edmonds(network, demand), PlanProblem(network, demand[None], plan.routing)
        peers = {
            "over_no_circuits": ours.route(()),
            "over_matching": PlanProblem(network, demand[None], "ecmp").route(matching),
            "over_routed_matching": ours.route(matching),
        }
        return {key: float(_seconds(p, demand).max() / in_force_s) for key, p in peers.items()}

    def what_if(
        self,
        in_force: Plan | None,
        demand: np.ndarray,
        intent: Intent,
        out: frozenset[Port],
        circuits: list[RackPair] | None,
    ) -> dict[str, object]:
        network = network_for(self._fabric, intent, out)
        plan = self._plan(network, demand, intent, circuits)
        carried = deliverable(network, demand) * _reached(plan)
        seconds, names = _seconds(plan, carried), network.names
        busiest = [
            {"a": names[plan.tail[arc]], "b": names[plan.head[arc]], "seconds": float(seconds[arc])}
            for arc in np.argsort(-seconds, kind="stable")[:BUSIEST_SHOWN]
            if seconds[arc]
        ]
        return {
            "circuits": rack_pairs(self._fabric, plan.circuits),
            "bottleneck_s": float(seconds.max(initial=0)),
            "in_force_s": in_force and float(_seconds(in_force, demand).max(initial=0)),
            "unreachable_bytes": float((demand - carried).sum()),
            "busiest": busiest,
        }

    def _plan(
        self, network: Network, demand: np.ndarray, intent: Intent, circuits: list[RackPair] | None
    ) -> Plan:
        control = self._fabric.control
        if circuits is None:
            network, _ = pin(self._fabric, network, intent.pinned, ())
            return Planner.of(control).plan(network, demand).plan
        network, left_out = pin(self._fabric, network, circuits, ())
        for a, b in left_out:
            raise InputError(f"circuits: {a} - {b} is forbidden, or finds no free optical ports")
        return Planner("static", control.routing, control.objective).plan(network, demand).plan


def _seconds(plan: Plan, demand: np.ndarray) -> np.ndarray:
    return np.asarray(link_loads(plan, demand) * GBIT_PER_BYTE / plan.gbps)


def _reached(plan: Plan) -> np.ndarray:
    """[racks, racks]: whether the plan has a way from the one to the other."""
    racks = plan.weights.shape[1]
    reached, from_rack = np.zeros((racks, racks), bool), plan.tail < racks
    np.logical_or.at(reached, plan.tail[from_rack], plan.first_hops()[from_rack] > 0)
    return reached
