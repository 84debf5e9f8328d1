"""Builds a `CostState` from a problem and an action, and reads an action back from one."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from hybrid_dcn.domain.network import Circuit
from hybrid_dcn.orchestration.cost import circuit_budget
from hybrid_dcn.orchestration.cost_state import (
    FLOW,
    NOWHERE,
    PAIR,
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
from hybrid_dcn.planning.decode import rules_of


def make_cost_state(problem: Problem, action: Action) -> CostState:
    """`action` must be legal. VMs that break a rule in it stay where they are."""
    rules, racks = rules_of(problem.network), problem.network.racks
    by_rack = np.argsort(problem.rack, kind="stable")
    periods = len(problem.ahead.weights) if problem.ahead else 0
    kept_apart = [other for each in problem.kept_apart for other in each]
    costs = CostState(
        vms=np.zeros(len(problem.vms), VM),
        servers=_servers(problem),
        racks=np.zeros(racks, RACK),
        pairs=np.zeros((racks, racks), PAIR),
        pairs_ahead=np.zeros((racks, racks, periods, 2)),
        ports=_ports(problem),
        flows=np.zeros(2 * len(problem.src), FLOW),
        indices=np.concatenate([by_rack, np.array(kept_apart, np.int64), rules.member]),
        limit_room=rules.room.copy(),
        totals=np.zeros(1, TOTALS),
    )
    _describe_vms(problem, costs)
    costs.vms["fixed"][list(breaches(problem, action.placement))] = True
    costs.racks["budget"] = problem.electrical_budget
    costs.totals["max_moves"], costs.totals["periods"] = problem.max_moves, periods
    costs.totals["move_cost"] = problem.weights.move / problem.weights.hot_spot
    costs.totals["rewire_cost"] = problem.weights.rewire / problem.weights.hot_spot
    _delimit(costs.racks, "servers", np.bincount(problem.rack, minlength=racks))
    _delimit(costs.racks, "ports", np.bincount(costs.ports["rack"], minlength=racks))
    if len(rules.room):
        _delimit(
            costs.pairs.ravel(), "limits", np.diff(rules.first), len(by_rack) + len(kept_apart)
        )
    costs.pairs["old_budget"] = circuit_budget(problem, problem.circuits)
    costs.totals["rewired"] = np.count_nonzero(costs.pairs["old_budget"])
    fill(
        costs, action.placement.astype(np.int64), _far_ports(problem, costs.ports, action.circuits)
    )
    return costs


def action_of(problem: Problem, placement: np.ndarray, ports: np.ndarray) -> Action:
    circuits = [
        problem.network.circuit(int(port["rack"]), int(ports[far_port]["rack"]), int(port["ocs"]))
        for nth, (port, far_port) in enumerate(zip(ports, ports["far_port"], strict=True))
        if far_port != NOWHERE and (port["side"], nth) < (ports[far_port]["side"], far_port)
    ]
    return Action(placement.copy(), tuple(sorted(circuits)))


def _delimit(records: np.ndarray, name: str, counts: np.ndarray, start: int = 0) -> None:
    records[f"{name}_end"] = start + np.cumsum(counts)
    records[name] = records[f"{name}_end"] - counts


def _servers(problem: Problem) -> np.ndarray:
    servers = np.zeros(len(problem.servers), SERVER)
    servers["rack"], servers["closed"], servers["first_vm"] = problem.rack, problem.closed, NOWHERE
    servers["maintenance"] = problem.maintenance
    servers["free"] = problem.room
    servers["limit"] = problem.limit * LEEWAY + 1e-12  # above what rounding leaves in a sum
    return servers


def _ports(problem: Problem) -> np.ndarray:
    rules = rules_of(problem.network)
    counts = rules.ports.transpose(2, 0, 1)
    rack, ocs, side = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    ports = np.zeros(len(rack), PORT)
    ports["rack"], ports["ocs"], ports["side"], ports["far_port"] = rack, ocs, side, NOWHERE
    ports["far_side"] = side ^ rules.far_side[ocs]
    gbps = np.array([optics.gbps for optics in problem.network.optics])
    ports["budget"] = gbps[ocs] * problem.budget_per_gbps
    return ports


def _describe_vms(problem: Problem, costs: CostState) -> None:
    vms, flows = costs.vms, costs.flows
    vms["server"], vms["home"], vms["fixed"] = NOWHERE, problem.home, problem.fixed
    vms["need"], vms["load"], vms["next_in_group"] = (
        problem.footprint,
        problem.load,
        np.arange(len(vms)),
    )
    for group in problem.together:
        vms["next_in_group"][list(group)] = np.roll(group, 1)
    _delimit(
        vms, "kept_apart", np.array([*map(len, problem.kept_apart)], int), len(problem.servers)
    )
    owner = np.concatenate([problem.src, problem.dst])  # each flow is listed at both of its ends
    order = np.lexsort((-np.tile(problem.bytes, 2), owner))  # each VM's heaviest peer first
    incoming, flow = np.divmod(order, max(len(problem.src), 1))
    flows["peer"] = np.concatenate([problem.dst, problem.src])[order]
    flows["outgoing"], flows["bytes"] = 1 - incoming, problem.bytes[flow]
    if ahead := problem.ahead:
        periods = len(ahead.weights)
        costs.totals["weights"][0, :periods] = ahead.weights
        vms["ahead"][:, :, :periods] = summable(ahead.load)
        flows["ahead"][:, :periods] = summable(ahead.bytes[flow])
    _delimit(vms, "flows", np.bincount(owner, minlength=len(vms)))


def _far_ports(problem: Problem, ports: np.ndarray, circuits: tuple[Circuit, ...]) -> np.ndarray:
    """Gives each circuit its two ports, and locks those of the pinned ones."""
    idle = defaultdict(list)
    for nth, key in enumerate(ports[["rack", "ocs", "side"]].tolist()):
        idle[key].append(nth)
    far_ports, pinned = np.full(len(ports), NOWHERE), list(problem.network.pinned)
    for circuit in circuits:
        near = idle[circuit.a, circuit.ocs, 0].pop()
        far = idle[circuit.b, circuit.ocs, int(ports[near]["far_side"])].pop()
        far_ports[near], far_ports[far] = far, near
        if circuit in pinned:
            pinned.remove(circuit)
            ports["locked"][[near, far]] = True
    return far_ports
