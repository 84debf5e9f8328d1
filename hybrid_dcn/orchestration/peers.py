"""Simple orchestrators to compare with. They keep the same rules as KD-NO."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hybrid_dcn.orchestration.cost import assess
from hybrid_dcn.orchestration.cost_state import (
    NOWHERE,
    CostState,
    cost,
    is_degraded_or_congested,
    keeps_rules,
    move_group,
    overloaded,
)
from hybrid_dcn.orchestration.cost_state_setup import action_of, make_cost_state
from hybrid_dcn.orchestration.kernels import kernel
from hybrid_dcn.orchestration.legal import repair
from hybrid_dcn.orchestration.problem import Action, Problem
from hybrid_dcn.planning.decode import feasible_part
from hybrid_dcn.planning.matching import edmonds


def first_fit(problem: Problem) -> Action:
    """Like OpenStack Watcher's offload phase: blind to traffic, and to circuits.

    VMs leave each overloaded server, lightest first, for the first server that stays within its
    limits, until the overload ends.
    """
    costs = make_cost_state(problem, Action(repair(problem), problem.circuits))
    _offload(costs, np.argsort(problem.load[:, 0], kind="stable"))
    return action_of(problem, costs.vms["server"], costs.ports)


def greedy(problem: Problem) -> Action:
    """In turns: the circuits of a heaviest matching, and each VM's best move, while they pay."""
    action = Action(repair(problem), problem.circuits)
    while True:
        matched = edmonds(problem.network, problem.rack_matrix(action.placement))
        rewired = replace(action, circuits=feasible_part(problem.network, matched))
        action = min(action, rewired, key=lambda each: assess(problem, each).cost)
        costs = make_cost_state(problem, action)
        if not _descend(costs):
            return action
        action = action_of(problem, costs.vms["server"], costs.ports)


@kernel
def _offload(costs: CostState, order: np.ndarray) -> None:
    for index in order:
        vm = costs.vms[index]
        source = vm.server
        helps = False
        for kind in range(2):
            over = costs.servers[source].load[kind] > costs.servers[source].limit[kind]
            helps |= over and vm.load[kind] > 0
        for target in range(len(costs.servers) if helps else 0):
            move_group(costs, index, target)
            if keeps_rules(costs, index) and not overloaded(costs.servers[target]):
                break
            move_group(costs, index, source)


@kernel
def _descend(costs: CostState) -> bool:
    """Makes the move that saves the most, again and again. Says whether there was any."""
    moved = False
    while True:
        least, best_vm, best_target = cost(costs) - 1e-9, NOWHERE, NOWHERE
        for vm in range(len(costs.vms)):
            source = costs.vms[vm].server
            if costs.vms[vm].fixed or not is_degraded_or_congested(costs, vm):
                continue
            for target in range(len(costs.servers)):
                move_group(costs, vm, target)
                if cost(costs) < least and keeps_rules(costs, vm):
                    least, best_vm, best_target = cost(costs), vm, target
            move_group(costs, vm, source)
        if best_vm == NOWHERE:
            return moved
        move_group(costs, best_vm, best_target)
        moved = True
