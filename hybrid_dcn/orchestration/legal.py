"""The constraints: which moves may be made, and in what order. Nothing here looks at the cost.

A state may already break a rule, as when a server has just gone into maintenance. No move adds
such a breach, and `repair` removes those that it can.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from hybrid_dcn.orchestration.problem import RESOURCES, Action, Group, Problem
from hybrid_dcn.planning.decode import feasible_part


class Step(NamedTuple):
    """One live migration."""

    vm: int
    source: int
    target: int


class Occupancy:
    """The servers while migrations run one after another. A VM in flight fills both ends."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.placement = problem.home.copy()
        self.free = problem.room - problem.per_server(problem.home, problem.footprint)
        self.steps: list[Step] = []

    def may_go(self, unit: Group, server: int) -> bool:
        problem, placement = self._problem, self.placement
        movers = [vm for vm in unit if placement[vm] != server]
        return bool(
            not problem.closed[server]
            and len(self.steps) + len(movers) <= problem.max_moves
            and not problem.fixed[movers].any()
            and (problem.footprint[movers].sum(0) <= self.free[server]).all()
            and all(placement[other] != server for vm in unit for other in problem.kept_apart[vm])
        )

    def go(self, unit: Group, server: int) -> None:
        for vm in unit:
            if (source := int(self.placement[vm])) != server:
                self.free[source] += self._problem.footprint[vm]
                self.free[server] -= self._problem.footprint[vm]
                self.placement[vm] = server
                self.steps.append(Step(vm, source, server))

    def emptiest_server(self, unit: Group) -> int | None:
        """Another server that can take the unit now."""
        here = set(self.placement[list(unit)].tolist())
        share = (self.free / self._problem.room)[:, : len(RESOURCES)].min(1)
        elsewhere = (s for s in np.argsort(-share, kind="stable").tolist() if {s} != here)
        rejoining = sorted(here) if len(here) > 1 else []
        return next((s for s in (*rejoining, *elsewhere) if self.may_go(unit, s)), None)


def breaches(problem: Problem, placement: np.ndarray) -> dict[int, str]:
    """The VMs that break a rule where they are, each with the rule."""
    overfull = np.asarray((problem.per_server(placement, problem.footprint) > problem.room).any(1))
    found = dict.fromkeys(np.flatnonzero(overfull[placement]).tolist(), "its server is overfull")
    for group in problem.together:
        if len(set(placement[list(group)])) > 1:
            found |= dict.fromkeys(group, "its affinity group is split")
    for group in problem.apart:
        sharing = Counter(placement[list(group)])
        crowded = (vm for vm in group if sharing[placement[vm]] > 1)
        found |= dict.fromkeys(crowded, "it shares a server with its anti-affinity group")
    evicted = np.flatnonzero(problem.maintenance[placement]).tolist()
    return found | dict.fromkeys(evicted, "its server is in maintenance")


def repair(problem: Problem) -> np.ndarray:
    """The placement after the moves that the rules call for, as far as they can be made."""
    occupancy = Occupancy(problem)
    broken = breaches(problem, problem.home)
    for vm in sorted(broken, key=lambda vm: (-problem.need[vm, 0], vm)):
        unit = problem.units[vm]
        if vm in broken and (server := occupancy.emptiest_server(unit)) is not None:
            occupancy.go(unit, server)
            broken = breaches(problem, occupancy.placement)
    return occupancy.placement


def schedule(problem: Problem, wanted: np.ndarray) -> Occupancy:
    """Migrations that keep every rule on the way, to as much of `wanted` as they can reach."""
    targets = {
        problem.units[vm]: int(wanted[vm])
        for vm in np.flatnonzero(wanted != problem.home).tolist()
        if len(set(wanted[list(problem.units[vm])])) == 1
    }
    while True:
        occupancy, stuck = _walk(problem, targets)
        if not stuck:
            return occupancy
        targets = {unit: server for unit, server in targets.items() if unit not in stuck}


def _walk(problem: Problem, targets: dict[Group, int]) -> tuple[Occupancy, dict[Group, int]]:
    """Also returns the moves that could not be made."""
    occupancy, pending = Occupancy(problem), dict(targets)
    urgent, wanted = breaches(problem, problem.home), set(targets.values())

    def priority(unit: Group) -> tuple[bool, bool]:
        return urgent.keys().isdisjoint(unit), problem.home[unit[0]] not in wanted

    while pending:
        before = len(occupancy.steps)
        for unit in sorted(pending, key=priority):
            if occupancy.may_go(unit, pending[unit]):
                occupancy.go(unit, pending.pop(unit))
        if len(occupancy.steps) == before and not _break_cycle(problem, occupancy, pending):
            break
    return occupancy, pending


def _break_cycle(problem: Problem, occupancy: Occupancy, pending: dict[Group, int]) -> bool:
    """Breaks a ring of moves that wait on each other, such as a swap, by way of a third server."""
    awaited = set(pending.values())
    for unit in sorted(pending, key=lambda unit: problem.need[list(unit), 0].sum()):
        home = problem.home[unit[0]]
        in_the_way = home in awaited and occupancy.placement[unit[0]] == home
        if in_the_way and (spare := occupancy.emptiest_server(unit)) is not None:
            occupancy.go(unit, spare)
            return True
    return False


def legalise(problem: Problem, action: Action) -> tuple[Action, list[Step]]:
    """The legal part of an action, with the repairs that it lacks, and its migrations in order."""
    repaired, wanted = repair(problem), action.placement
    unavoidable = len(breaches(problem, repaired))
    for attempt in wanted, np.where(repaired != problem.home, repaired, wanted), repaired:
        reached = schedule(problem, attempt)
        if len(breaches(problem, reached.placement)) <= unavoidable:
            break
    circuits = feasible_part(problem.network, action.circuits)
    return Action(reached.placement, circuits, action.optical), reached.steps
