"""Refining an action by the exact cost: annealing over moves, swaps and circuits together."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.compiling import compiled
from hybrid_dcn.orchestration.kernels import kernel
from hybrid_dcn.orchestration.ledger import (
    NOWHERE,
    Ledger,
    cost,
    rejoin,
    settled,
    shift,
    troubled,
)
from hybrid_dcn.orchestration.ledger_setup import action_of, open_ledger
from hybrid_dcn.orchestration.problem import Action, Problem

TRIALS = 16_000, 2_000_000  # for each VM, and in all
TRIALS_AHEAD = 2000, 1_000_000  # these are dearer, and forecasts leave no exact optimum to find
TALKS_A_TRIAL = 8  # a VM with more peers than this makes each trial dearer, so there are fewer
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
    dearness = max(1, 2 * len(problem.src) / vms / TALKS_A_TRIAL)
    each, most = TRIALS_AHEAD if problem.ahead else TRIALS
    trials = int(effort * min(each * vms, most / dearness))
    # The more servers a VM can stray to, the less heat it takes to scatter them all.
    hot = HEAT / np.log(len(problem.servers) + 4) ** 2
    ledger = open_ledger(problem, start)
    placement, ports = ledger.vms["server"].copy(), ledger.ports.copy()
    _anneal(ledger, trials, max(1, 128 // vms), hot, placement, ports)
    return action_of(problem, placement, ports)


@compiled()
def _anneal(
    ledger: Ledger,
    trials: int,
    rounds: int,
    hot: float,
    placement: np.ndarray,
    ports: np.ndarray,
) -> None:
    np.random.seed(0)
    best, length = _energy(ledger, 0.0), max(trials // rounds, 1)
    for trial in range(trials):
        left = 1 - trial % length / length
        slope = SLOPE * left
        ceiling = _energy(ledger, slope) - (COLD + (hot - COLD) * left) * np.log(np.random.random())
        if len(ledger.ports) and np.random.random() < 0.1:
            _try_circuit(ledger, ceiling, slope)
        else:
            _try_move(ledger, ceiling, slope)
        energy = _energy(ledger, 0.0)
        if energy < best - 1e-9:
            best = energy
            for vm in range(len(placement)):
                placement[vm] = ledger.vms[vm].server
            for port in range(len(ports)):
                ports[port].mate = ledger.ports[port].mate


@kernel
def _energy(ledger: Ledger, slope: float) -> float:
    totals = ledger.totals[0]
    strain = totals.strain / (len(ledger.servers) + len(ledger.racks))
    ties = STRAIN_COST * strain + CIRCUIT_COST * totals.rewired
    return cost(ledger) + ties + slope * totals.excess


@kernel
def _among(start: int, end: int) -> int:
    return start + int(np.random.random() * (end - start))


@kernel
def _try_circuit(ledger: Ledger, ceiling: float, slope: float) -> None:
    near, far = _among(0, len(ledger.ports)), _among(0, len(ledger.ports))
    one, other = ledger.ports[near], ledger.ports[far]
    old_near, old_far = one.mate, other.mate
    if one.locked or other.locked or one.rack == other.rack or old_near == far:
        return
    if not rejoin(ledger, near, far, old_near, old_far) or _energy(ledger, slope) > ceiling:
        rejoin(ledger, near, old_near, far, old_far)


@kernel
def _try_move(ledger: Ledger, ceiling: float, slope: float) -> None:
    """Move a VM; if that fails alone, also move one out of its way or after it."""
    vm = _worth_moving(ledger)
    source, target = ledger.vms[vm].server, _destination(ledger, vm)
    if ledger.vms[vm].fixed or target == source:
        return
    resident = _any_resident(ledger, target)
    shift(ledger, vm, target)
    if settled(ledger, vm) and _energy(ledger, slope) <= ceiling:
        return
    other, onward = _second_move(ledger, vm, resident, source)
    if other != NOWHERE and not ledger.vms[other].fixed:
        origin = ledger.vms[other].server
        shift(ledger, other, onward)
        if settled(ledger, vm) and settled(ledger, other) and _energy(ledger, slope) <= ceiling:
            return
        shift(ledger, other, origin)
    shift(ledger, vm, source)


@kernel
def _second_move(ledger: Ledger, index: int, resident: int, source: int) -> tuple[int, int]:
    vm, totals, luck = ledger.vms[index], ledger.totals[0], np.random.random()
    if totals.moved > totals.max_moves:  # only sending another VM home can make this move legal
        displaced = _any_displaced(ledger)
        return displaced, ledger.vms[displaced].home
    if luck < 0.25 and vm.talks < vm.talks_end:
        peer = ledger.talks[_among(vm.talks, vm.talks_end)].peer
        return peer, _destination(ledger, peer)
    if luck < 0.5 and ledger.servers[source].count:
        left = _any_resident(ledger, source)
        return left, _destination(ledger, left)
    if resident == NOWHERE or luck < 0.75:
        return resident, source
    return resident, _destination(ledger, resident)


@kernel
def _any_displaced(ledger: Ledger) -> int:
    """There must be one. They are few, so the search mostly stays at the last that it found."""
    totals, count = ledger.totals[0], len(ledger.vms)
    at = (totals.displaced + (np.random.random() * count < SCAN_A_TRIAL)) % count
    while ledger.vms[at].server == ledger.vms[at].home:
        at = (at + 1) % count
    totals.displaced = at
    return at


@kernel
def _any_resident(ledger: Ledger, server: int) -> int:
    vm = ledger.servers[server].first
    for _ in range(_among(0, ledger.servers[server].count)):
        vm = ledger.vms[vm].neighbour
    return vm


@kernel
def _worth_moving(ledger: Ledger) -> int:
    """Mostly a VM that is at a hot spot, or has been moved."""
    for _ in range(4):
        vm = _among(0, len(ledger.vms))
        if ledger.vms[vm].server != ledger.vms[vm].home or troubled(ledger, vm):
            break
    return vm


@kernel
def _destination(ledger: Ledger, index: int) -> int:
    """Home, the same rack, a peer's rack, a rack that has a circuit to that, or anywhere."""
    vm, luck = ledger.vms[index], np.random.random()
    if luck < 0.3 and vm.server != vm.home:
        return vm.home
    near = vm
    if luck < 0.65 and vm.talks < vm.talks_end:
        near = ledger.vms[ledger.talks[_among(vm.talks, vm.talks_end)].peer]
    rack = ledger.racks[ledger.servers[near.server].rack]
    if 0.45 < luck < 0.65 and rack.ports < rack.ports_end:
        mate = ledger.ports[_among(rack.ports, rack.ports_end)].mate
        rack = rack if mate == NOWHERE else ledger.racks[ledger.ports[mate].rack]
    if luck > 0.8 or rack.servers == rack.servers_end:
        return _among(0, len(ledger.servers))
    return ledger.lists[_among(rack.servers, rack.servers_end)]
