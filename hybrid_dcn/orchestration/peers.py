"""Simple orchestrators to compare with. They keep the same rules as KD-NO."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hybrid_dcn.orchestration.cost import assess
from hybrid_dcn.orchestration.kernels import kernel
from hybrid_dcn.orchestration.ledger import (
    NOWHERE,
    Ledger,
    cost,
    overloaded,
    settled,
    shift,
    troubled,
)
from hybrid_dcn.orchestration.ledger_setup import action_of, open_ledger
from hybrid_dcn.orchestration.legal import repair
from hybrid_dcn.orchestration.problem import Action, Problem
from hybrid_dcn.planning.decode import feasible_part
from hybrid_dcn.planning.matching import edmonds


def first_fit(problem: Problem) -> Action:
    """Like OpenStack Watcher's offload phase: blind to traffic, and to circuits.

    VMs leave each overloaded server, lightest first, for the first server that stays within its
    limits, until the overload ends.
    """
    ledger = open_ledger(problem, Action(repair(problem), problem.circuits))
    _offload(ledger, np.argsort(problem.load[:, 0], kind="stable"))
    return action_of(problem, ledger.vms["server"], ledger.ports)


def greedy(problem: Problem) -> Action:
    """In turns: the circuits of a heaviest matching, and each VM's best move, while they pay."""
    action = Action(repair(problem), problem.circuits)
    while True:
        matched = edmonds(problem.network, problem.rack_matrix(action.placement))
        rewired = replace(action, circuits=feasible_part(problem.network, matched))
        action = min(action, rewired, key=lambda each: assess(problem, each).cost)
        ledger = open_ledger(problem, action)
        if not _descend(ledger):
            return action
        action = action_of(problem, ledger.vms["server"], ledger.ports)


@kernel
def _offload(ledger: Ledger, order: np.ndarray) -> None:
    for index in order:
        vm = ledger.vms[index]
        source = vm.server
        helps = False
        for kind in range(2):
            over = ledger.servers[source].load[kind] > ledger.servers[source].limit[kind]
            helps |= over and vm.load[kind] > 0
        for target in range(len(ledger.servers) if helps else 0):
            shift(ledger, index, target)
            if settled(ledger, index) and not overloaded(ledger.servers[target]):
                break
            shift(ledger, index, source)


@kernel
def _descend(ledger: Ledger) -> bool:
    """Makes the move that saves the most, again and again. Says whether there was any."""
    moved = False
    while True:
        least, best_vm, best_target = cost(ledger) - 1e-9, NOWHERE, NOWHERE
        for vm in range(len(ledger.vms)):
            source = ledger.vms[vm].server
            if ledger.vms[vm].fixed or not troubled(ledger, vm):
                continue
            for target in range(len(ledger.servers)):
                shift(ledger, vm, target)
                if cost(ledger) < least and settled(ledger, vm):
                    least, best_vm, best_target = cost(ledger), vm, target
            shift(ledger, vm, source)
        if best_vm == NOWHERE:
            return moved
        shift(ledger, best_vm, best_target)
        moved = True
