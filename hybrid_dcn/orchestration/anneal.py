"""Refining an action by the exact cost: annealing over moves, swaps and circuits together."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.orchestration.cost_state import (
    NOWHERE,
    CostState,
    cost,
    is_degraded_or_congested,
    rejoin,
    settled,
    shift,
)
from hybrid_dcn.orchestration.cost_state_setup import action_of, make_cost_state
from hybrid_dcn.orchestration.kernels import kernel
from hybrid_dcn.orchestration.problem import Action, Problem

TRIALS = 16_000, 2_000_000  # for each VM, and in all
TRIALS_AHEAD = 2000, 1_000_000  # these are dearer, and forecasts leave no exact optimum to find
PEERS_A_TRIAL = 8  # a VM with more peers than this makes each trial dearer, so there are fewer
SCAN_A_TRIAL = 64  # VMs looked at, on average, to find one that has been moved
HEAT, COLD = 2.0, 0.02
SLOPE = 0.5  # the weight of how far ports are over their budgets, at the start of a round
# Among actions of equal cost, the best has the most headroom and touches the fewest circuits.
STRAIN_COST, CIRCUIT_COST = 0.005, 2e-5


def refine(problem: Problem, start: Action, effort: float = 1) -> Action:
    """The best legal action met on the way from `start`, which must be legal. Deterministic."""
    vms = len(problem.vms)
    if not vms:
        return start
    dearness = max(1, 2 * len(problem.src) / vms / PEERS_A_TRIAL)
    each, most = TRIALS_AHEAD if problem.ahead else TRIALS
    trials = int(effort * min(each * vms, most / dearness))
    # The more servers a VM can stray to, the less heat it takes to scatter them all.
    hot = HEAT / np.log(len(problem.servers) + 4) ** 2
    costs = make_cost_state(problem, start)
    placement, ports = costs.vms["server"].copy(), costs.ports.copy()
    _anneal(costs, trials, max(1, 128 // vms), hot, placement, ports)
    return action_of(problem, placement, ports)


@compiled()
def _anneal(
    costs: CostState,
    trials: int,
    rounds: int,
    hot: float,
    placement: np.ndarray,
    ports: np.ndarray,
) -> None:
    np.random.seed(0)
    best, length = _energy(costs, 0.0), max(trials // rounds, 1)
    for trial in range(trials):
        left = 1 - trial % length / length
        slope = SLOPE * left
        ceiling = _energy(costs, slope) - (COLD + (hot - COLD) * left) * np.log(np.random.random())
        if len(costs.ports) and np.random.random() < 0.1:
            _try_circuit(costs, ceiling, slope)
        else:
            _try_move(costs, ceiling, slope)
        energy = _energy(costs, 0.0)
        if energy < best - 1e-9:
            best = energy
            for vm in range(len(placement)):
                placement[vm] = costs.vms[vm].server
            for port in range(len(ports)):
                ports[port].mate = costs.ports[port].mate


@kernel
def _energy(costs: CostState, slope: float) -> float:
    totals = costs.totals[0]
    strain = totals.strain / (len(costs.servers) + len(costs.racks))
    ties = STRAIN_COST * strain + CIRCUIT_COST * totals.rewired
    return cost(costs) + ties + slope * totals.excess


@kernel
def _among(start: int, end: int) -> int:
    return start + int(np.random.random() * (end - start))


@kernel
def _try_circuit(costs: CostState, ceiling: float, slope: float) -> None:
    near, far = _among(0, len(costs.ports)), _among(0, len(costs.ports))
    one, other = costs.ports[near], costs.ports[far]
    old_near, old_far = one.mate, other.mate
    if one.locked or other.locked or one.rack == other.rack or old_near == far:
        return
    if not rejoin(costs, near, far, old_near, old_far) or _energy(costs, slope) > ceiling:
        rejoin(costs, near, old_near, far, old_far)


@kernel
def _try_move(costs: CostState, ceiling: float, slope: float) -> None:
    """Move a VM; if that fails alone, also move one out of its way or after it."""
    vm = _worth_moving(costs)
    source, target = costs.vms[vm].server, _destination(costs, vm)
    if costs.vms[vm].fixed or target == source:
        return
    resident = _any_resident(costs, target)
    shift(costs, vm, target)
    if settled(costs, vm) and _energy(costs, slope) <= ceiling:
        return
    other, onward = _second_move(costs, vm, resident, source)
    if other != NOWHERE and not costs.vms[other].fixed:
        origin = costs.vms[other].server
        shift(costs, other, onward)
        if settled(costs, vm) and settled(costs, other) and _energy(costs, slope) <= ceiling:
            return
        shift(costs, other, origin)
    shift(costs, vm, source)


@kernel
def _second_move(costs: CostState, index: int, resident: int, source: int) -> tuple[int, int]:
    vm, totals, luck = costs.vms[index], costs.totals[0], np.random.random()
    if totals.moved > totals.max_moves:  # only sending another VM home can make this move legal
        displaced = _any_displaced(costs)
        return displaced, costs.vms[displaced].home
    if luck < 0.25 and vm.peer_traffic < vm.peer_traffic_end:
        peer = costs.peer_traffic[_among(vm.peer_traffic, vm.peer_traffic_end)].peer
        return peer, _destination(costs, peer)
    if luck < 0.5 and costs.servers[source].count:
        left = _any_resident(costs, source)
        return left, _destination(costs, left)
    if resident == NOWHERE or luck < 0.75:
        return resident, source
    return resident, _destination(costs, resident)


@kernel
def _any_displaced(costs: CostState) -> int:
    """There must be one. They are few, so the search mostly stays at the last that it found."""
    totals, count = costs.totals[0], len(costs.vms)
    at = (totals.displaced + (np.random.random() * count < SCAN_A_TRIAL)) % count
    while costs.vms[at].server == costs.vms[at].home:
        at = (at + 1) % count
    totals.displaced = at
    return at


@kernel
def _any_resident(costs: CostState, server: int) -> int:
    vm = costs.servers[server].first
    for _ in range(_among(0, costs.servers[server].count)):
        vm = costs.vms[vm].neighbour
    return vm


@kernel
def _worth_moving(costs: CostState) -> int:
    """Mostly a VM that is at a hot spot, or has been moved."""
    for _ in range(4):
        vm = _among(0, len(costs.vms))
        if costs.vms[vm].server != costs.vms[vm].home or is_degraded_or_congested(costs, vm):
            break
    return vm


@kernel
def _destination(costs: CostState, index: int) -> int:
    """Home, the same rack, a peer's rack, a rack that has a circuit to that, or anywhere."""
    vm, luck = costs.vms[index], np.random.random()
    if luck < 0.3 and vm.server != vm.home:
        return vm.home
    near = vm
    if luck < 0.65 and vm.peer_traffic < vm.peer_traffic_end:
        near = costs.vms[costs.peer_traffic[_among(vm.peer_traffic, vm.peer_traffic_end)].peer]
    rack = costs.racks[costs.servers[near.server].rack]
    if 0.45 < luck < 0.65 and rack.ports < rack.ports_end:
        mate = costs.ports[_among(rack.ports, rack.ports_end)].mate
        rack = rack if mate == NOWHERE else costs.racks[costs.ports[mate].rack]
    if luck > 0.8 or rack.servers == rack.servers_end:
        return _among(0, len(costs.servers))
    return costs.lists[_among(rack.servers, rack.servers_end)]
