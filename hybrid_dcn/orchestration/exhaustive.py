"""The paper's exhaustive search: every placement and topology, less those that cannot win."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.orchestration.anneal import refine
from hybrid_dcn.orchestration.cost_state import (
    NOWHERE,
    CostState,
    cost,
    keeps_rules,
    move_group,
)
from hybrid_dcn.orchestration.cost_state_setup import make_cost_state
from hybrid_dcn.orchestration.legal import repair
from hybrid_dcn.orchestration.problem import Action, Problem
from hybrid_dcn.planning.search import few_topologies

MAX_VMS, MAX_TOPOLOGIES, MAX_TRIALS = 24, 1000, 200_000_000
TOO_LARGE = "exhaustive: this state has too many actions to try them all; use the planner kdno"


def exhaustive(problem: Problem) -> Action:
    """Optimal among the actions in which every pair that has a circuit uses it."""
    topologies = few_topologies(problem.network, True, MAX_TOPOLOGIES)
    if topologies is None or len(problem.vms) > MAX_VMS:
        raise InputError(TOO_LARGE)
    repaired = repair(problem)
    best = refine(problem, Action(repaired, problem.circuits), effort=0.1)  # a bound to prune by
    bound, trials = cost(make_cost_state(problem, best)), MAX_TRIALS
    traffic = np.bincount(problem.src, problem.bytes, len(problem.vms))
    heaviest_first = np.lexsort((-traffic, -problem.load[:, 0])).tolist()
    for circuits in sorted(topologies, key=lambda topology: topology != problem.circuits):
        costs, found = make_cost_state(problem, Action(repaired, circuits)), repaired.copy()
        held = costs.vms["fixed"]
        leaders = (vm for vm in heaviest_first if vm == problem.units[vm][0])
        order = np.array([vm for vm in leaders if not held[list(problem.units[vm])].any()], int)
        least, trials = _search(costs, order, bound, trials, found)
        if not trials:
            raise InputError(TOO_LARGE)
        if least < bound:
            best, bound = Action(found, circuits), least
    return best


@compiled()
def _search(
    costs: CostState, order: np.ndarray, bound: float, trials: int, found: np.ndarray
) -> tuple[float, int]:
    """Depth first. Placing a VM never lowers the cost, so a part that reaches `bound` is left."""
    servers, tried, depth = len(costs.servers), np.zeros(len(order) + 1, np.int64), 0
    for vm in order:
        move_group(costs, vm, NOWHERE)
    while depth >= 0 and trials:
        if depth == len(order):
            if cost(costs) < bound - 1e-9:
                bound = cost(costs)
                for vm in range(len(found)):
                    found[vm] = costs.vms[vm].server
            depth -= 1
        elif tried[depth] == servers:
            move_group(costs, order[depth], NOWHERE)
            tried[depth] = 0
            depth -= 1
        else:
            vm = order[depth]
            move_group(costs, vm, (costs.vms[vm].home + tried[depth]) % servers)
            tried[depth] += 1
            trials -= 1
            depth += cost(costs) < bound - 1e-9 and keeps_rules(costs, vm)
    return bound, trials
