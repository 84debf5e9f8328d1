"""Refining an action by simulated annealing (Kirkpatrick et al., 1983) on the exact cost.

A trial edits the `CostState` in place, and is undone unless the energy stays under a threshold.
That threshold is the present energy less the temperature times the log of a uniform draw, which
is the Metropolis rule. One trial in ten swaps two circuits' ends. The rest move a VM, and if that
fails alone, add a second move: a swap, making room, or a peer that follows. Between trials the
action is always legal, and the best one so far is kept aside, so the result is never worse than the
start.

The energy is Eq. 1 and two additions. Eq. 1 only counts congested ports, so it is flat while a port
drains; the ports' excess gives a slope there, and fades to nothing as a round cools. Small terms
also break ties between actions of equal cost. A small cluster gets several rounds of cooling. The
budget is counted in trials and the seed is fixed, so equal inputs give equal actions.
"""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.orchestration.cost_state import (
    NOWHERE,
    CostState,
    cost,
    is_degraded_or_congested,
    keeps_rules,
    move_group,
    reconnect,
)
from hybrid_dcn.orchestration.cost_state_setup import action_of, make_cost_state
from hybrid_dcn.orchestration.kernels import kernel
from hybrid_dcn.orchestration.problem import Action, Problem

# More trials find better actions in large clusters, and lengthen the decision in proportion.
TRIALS = 16_000, 2_000_000  # for each VM, and in all
TRIALS_AHEAD = 2000, 1_000_000  # with forecasts a trial is slower, and the optimum is less sharp
PEERS_A_TRIAL = 8  # VMs with more peers than this make each trial slower, so there are fewer
SCAN_A_TRIAL = 64  # VMs looked at, on average, to find one that has been moved
# In hot spots. A higher start escapes more local optima, but scatters VMs that must then come home.
FIRST_TEMPERATURE, LAST_TEMPERATURE = 2.0, 0.02
SLOPE = 0.5  # the weight of how far ports are over their budgets, at the start of a round
# Among actions of equal cost, the best has the most headroom and touches the fewest circuits.
UTILISATION_COST, CIRCUIT_COST = 0.005, 2e-5


def refine(problem: Problem, start: Action, effort: float = 1) -> Action:
    """The best legal action met on the way from `start`, which must be legal. Deterministic."""
    vms = len(problem.vms)
    if not vms:
        return start
    trial_cost = max(1, 2 * len(problem.src) / vms / PEERS_A_TRIAL)
    each, most = TRIALS_AHEAD if problem.ahead else TRIALS
    trials = int(effort * min(each * vms, most / trial_cost))
    # The more servers a VM can stray to, the lower the temperature that scatters them all.
    temperature = FIRST_TEMPERATURE / np.log(len(problem.servers) + 4) ** 2
    costs = make_cost_state(problem, start)
    placement, ports = costs.vms["server"].copy(), costs.ports.copy()
    _anneal(costs, trials, max(1, 128 // vms), temperature, placement, ports)
    return action_of(problem, placement, ports)


@compiled()
def _anneal(
    costs: CostState,
    trials: int,
    rounds: int,
    temperature: float,
    placement: np.ndarray,
    ports: np.ndarray,
) -> None:
    np.random.seed(0)
    best, length = _energy(costs, 0.0), max(trials // rounds, 1)
    for trial in range(trials):
        left = 1 - trial % length / length
        slope = SLOPE * left
        threshold = _energy(costs, slope) - (
            LAST_TEMPERATURE + (temperature - LAST_TEMPERATURE) * left
        ) * np.log(np.random.random())
        if len(costs.ports) and np.random.random() < 0.1:
            _try_circuit(costs, threshold, slope)
        else:
            _try_move(costs, threshold, slope)
        energy = _energy(costs, 0.0)
        if energy < best - 1e-9:
            best = energy
            for vm in range(len(placement)):
                placement[vm] = costs.vms[vm].server
            for port in range(len(ports)):
                ports[port].far_port = costs.ports[port].far_port


@kernel
def _energy(costs: CostState, slope: float) -> float:
    totals = costs.totals[0]
    utilisation = totals.utilisation / (len(costs.servers) + len(costs.racks))
    ties = UTILISATION_COST * utilisation + CIRCUIT_COST * totals.rewired
    return cost(costs) + ties + slope * totals.excess


@kernel
def _random_index(start: int, end: int) -> int:
    return start + int(np.random.random() * (end - start))


@kernel
def _try_circuit(costs: CostState, threshold: float, slope: float) -> None:
    near, far = _random_index(0, len(costs.ports)), _random_index(0, len(costs.ports))
    one, other = costs.ports[near], costs.ports[far]
    old_near, old_far = one.far_port, other.far_port
    if one.locked or other.locked or one.rack == other.rack or old_near == far:
        return
    if not reconnect(costs, near, far, old_near, old_far) or _energy(costs, slope) > threshold:
        reconnect(costs, near, old_near, far, old_far)


@kernel
def _try_move(costs: CostState, threshold: float, slope: float) -> None:
    """Move a VM; if that fails alone, also move one out of its way or after it."""
    vm = _pick_vm(costs)
    source, target = costs.vms[vm].server, _destination(costs, vm)
    if costs.vms[vm].fixed or target == source:
        return
    resident = _any_resident(costs, target)
    move_group(costs, vm, target)
    if keeps_rules(costs, vm) and _energy(costs, slope) <= threshold:
        return
    other, onward = _second_move(costs, vm, resident, source)
    if other != NOWHERE and not costs.vms[other].fixed:
        origin = costs.vms[other].server
        move_group(costs, other, onward)
        if (
            keeps_rules(costs, vm)
            and keeps_rules(costs, other)
            and _energy(costs, slope) <= threshold
        ):
            return
        move_group(costs, other, origin)
    move_group(costs, vm, source)


@kernel
def _second_move(costs: CostState, index: int, resident: int, source: int) -> tuple[int, int]:
    vm, totals, draw = costs.vms[index], costs.totals[0], np.random.random()
    if totals.moved > totals.max_moves:  # only sending another VM home can make this move legal
        last_moved = _any_moved(costs)
        return last_moved, costs.vms[last_moved].home
    if draw < 0.25 and vm.flows < vm.flows_end:
        peer = costs.flows[_random_index(vm.flows, vm.flows_end)].peer
        return peer, _destination(costs, peer)
    if draw < 0.5 and costs.servers[source].count:
        left = _any_resident(costs, source)
        return left, _destination(costs, left)
    if resident == NOWHERE or draw < 0.75:
        return resident, source
    return resident, _destination(costs, resident)


@kernel
def _any_moved(costs: CostState) -> int:
    """There must be one. They are few, so the search mostly stays at the last that it found."""
    totals, count = costs.totals[0], len(costs.vms)
    at = (totals.last_moved + (np.random.random() * count < SCAN_A_TRIAL)) % count
    while costs.vms[at].server == costs.vms[at].home:
        at = (at + 1) % count
    totals.last_moved = at
    return at


@kernel
def _any_resident(costs: CostState, server: int) -> int:
    vm = costs.servers[server].first_vm
    for _ in range(_random_index(0, costs.servers[server].count)):
        vm = costs.vms[vm].next_on_server
    return vm


@kernel
def _pick_vm(costs: CostState) -> int:
    """Mostly a VM that is at a hot spot, or has been moved."""
    for _ in range(4):
        vm = _random_index(0, len(costs.vms))
        if costs.vms[vm].server != costs.vms[vm].home or is_degraded_or_congested(costs, vm):
            break
    return vm


@kernel
def _destination(costs: CostState, index: int) -> int:
    """Home, the same rack, a peer's rack, a rack that has a circuit to that, or anywhere."""
    vm, draw = costs.vms[index], np.random.random()
    if draw < 0.3 and vm.server != vm.home:
        return vm.home
    near = vm
    if draw < 0.65 and vm.flows < vm.flows_end:
        near = costs.vms[costs.flows[_random_index(vm.flows, vm.flows_end)].peer]
    rack = costs.racks[costs.servers[near.server].rack]
    if 0.45 < draw < 0.65 and rack.ports < rack.ports_end:
        far_port = costs.ports[_random_index(rack.ports, rack.ports_end)].far_port
        rack = rack if far_port == NOWHERE else costs.racks[costs.ports[far_port].rack]
    if draw > 0.8 or rack.servers == rack.servers_end:
        return _random_index(0, len(costs.servers))
    return costs.indices[_random_index(rack.servers, rack.servers_end)]
