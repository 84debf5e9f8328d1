"""From a problem and an action to a costs, and back."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from hybrid_dcn.domain.network import Circuit
from hybrid_dcn.orchestration.cost import circuit_budget
from hybrid_dcn.orchestration.cost_state import (
    NOWHERE,
    PAIR,
    PEER_TRAFFIC,
    PORT,
    RACK,
    SERVER,
    TOTALS,
    VM,
    CostState,
    fill,
)
from hybrid_dcn.orchestration.legal import breaches
from hybrid_dcn.orchestration.problem import LEEWAY, Action, Problem
from hybrid_dcn.orchestration.risk import summable
from hybrid_dcn.planning.decode import joining, rules_of


def make_cost_state(problem: Problem, action: Action) -> CostState:
    """`action` must be legal. VMs that break a rule in it stay where they are."""
    rules, racks = rules_of(problem.network), problem.network.racks
    by_rack = np.argsort(problem.rack, kind="stable")
    periods = len(problem.ahead.weights) if problem.ahead else 0
    rivals = [rival for each in problem.rivals for rival in each]
    costs = CostState(
        vms=np.zeros(len(problem.vms), VM),
        servers=_servers(problem),
        racks=np.zeros(racks, RACK),
        pairs=np.zeros((racks, racks), PAIR),
        pairs_ahead=np.zeros((racks, racks, periods, 2)),
        ports=_ports(problem),
        peer_traffic=np.zeros(2 * len(problem.src), PEER_TRAFFIC),
        lists=np.concatenate([by_rack, np.array(rivals, np.int64), rules.member]),
        room=rules.room.copy(),
        totals=np.zeros(1, TOTALS),
    )
    _describe_vms(problem, costs)
    costs.vms["fixed"][list(breaches(problem, action.placement))] = True
    costs.racks["budget"] = problem.electrical_budget
    costs.totals["max_moves"], costs.totals["periods"] = problem.max_moves, periods
    _delimit(costs.racks, "servers", np.bincount(problem.rack, minlength=racks))
    _delimit(costs.racks, "ports", np.bincount(costs.ports["rack"], minlength=racks))
    if len(rules.room):
        _delimit(costs.pairs.ravel(), "limits", np.diff(rules.first), len(by_rack) + len(rivals))
    costs.pairs["old_budget"] = circuit_budget(problem, problem.circuits)
    costs.totals["rewired"] = np.count_nonzero(costs.pairs["old_budget"])
    fill(costs, action.placement.astype(np.int64), _mates(problem, costs.ports, action.circuits))
    return costs


def action_of(problem: Problem, placement: np.ndarray, ports: np.ndarray) -> Action:
    circuits = [
        joining(problem.network, int(port["rack"]), int(ports[mate]["rack"]), int(port["ocs"]))
        for nth, (port, mate) in enumerate(zip(ports, ports["mate"], strict=True))
        if mate != NOWHERE and (port["side"], nth) < (ports[mate]["side"], mate)
    ]
    return Action(placement.copy(), tuple(sorted(circuits)))


def _delimit(records: np.ndarray, name: str, counts: Any, start: int = 0) -> None:
    records[f"{name}_end"] = start + np.cumsum(counts)
    records[name] = records[f"{name}_end"] - counts


def _servers(problem: Problem) -> np.ndarray:
    servers = np.zeros(len(problem.servers), SERVER)
    servers["rack"], servers["closed"], servers["first"] = problem.rack, problem.closed, NOWHERE
    servers["maintenance"] = problem.maintenance
    servers["free"] = problem.room
    servers["limit"] = problem.limit * LEEWAY + 1e-12  # above what rounding leaves in a sum
    return servers


def _ports(problem: Problem) -> np.ndarray:
    rules = rules_of(problem.network)
    counts = rules.ports.transpose(2, 0, 1)
    rack, ocs, side = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    ports = np.zeros(len(rack), PORT)
    ports["rack"], ports["ocs"], ports["side"], ports["mate"] = rack, ocs, side, NOWHERE
    ports["far_side"] = side ^ rules.far_side[ocs]
    gbps = np.array([optics.gbps for optics in problem.network.optics])
    ports["budget"] = gbps[ocs] * problem.budget_per_gbps
    return ports


def _describe_vms(problem: Problem, costs: CostState) -> None:
    vms, peer_traffic = costs.vms, costs.peer_traffic
    vms["server"], vms["home"], vms["fixed"] = NOWHERE, problem.home, problem.fixed
    vms["need"], vms["load"], vms["mate"] = problem.footprint, problem.load, np.arange(len(vms))
    for group in problem.together:
        vms["mate"][list(group)] = np.roll(group, 1)
    _delimit(vms, "rivals", list(map(len, problem.rivals)), len(problem.servers))
    owner = np.concatenate([problem.src, problem.dst])  # each flow is listed at both of its ends
    order = np.lexsort((-np.tile(problem.bytes, 2), owner))  # each VM's heaviest peer first
    incoming, flow = np.divmod(order, max(len(problem.src), 1))
    peer_traffic["peer"] = np.concatenate([problem.dst, problem.src])[order]
    peer_traffic["outgoing"], peer_traffic["bytes"] = 1 - incoming, problem.bytes[flow]
    if ahead := problem.ahead:
        periods = len(ahead.weights)
        costs.totals["weights"][0, :periods] = ahead.weights
        vms["ahead"][:, :, :periods] = summable(ahead.load)
        peer_traffic["ahead"][:, :periods] = summable(ahead.bytes[flow])
    _delimit(vms, "peer_traffic", np.bincount(owner, minlength=len(vms)))


def _mates(problem: Problem, ports: np.ndarray, circuits: tuple[Circuit, ...]) -> np.ndarray:
    """Gives each circuit its two ports, and locks those of the pinned ones."""
    idle = defaultdict(list)
    for nth, key in enumerate(ports[["rack", "ocs", "side"]].tolist()):
        idle[key].append(nth)
    mates, pinned = np.full(len(ports), NOWHERE), list(problem.network.pinned)
    for circuit in circuits:
        near = idle[circuit.a, circuit.ocs, 0].pop()
        far = idle[circuit.b, circuit.ocs, int(ports[near]["far_side"])].pop()
        mates[near], mates[far] = far, near
        if circuit in pinned:
            pinned.remove(circuit)
            ports["locked"][[near, far]] = True
    return mates
