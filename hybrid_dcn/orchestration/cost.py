"""KD-NO's Eq. 1, and the choice of port for each VM pair."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from hybrid_dcn.domain.network import Circuit
from hybrid_dcn.orchestration.problem import LEEWAY, Action, CostWeights, Problem


@dataclass(frozen=True, eq=False)
class Assessment:
    """Port arrays are [rack, rack]: circuits, with each rack's electrical port on the diagonal."""

    load: np.ndarray  # [servers, LOADS]
    overloaded: np.ndarray  # [servers]
    degraded: np.ndarray  # [vms]
    optical: np.ndarray  # [flows]
    sent: np.ndarray  # bytes, by port
    budget: np.ndarray
    moves: int
    rewired: bool
    weights: CostWeights

    @property
    def congested(self) -> np.ndarray:
        return self.sent > self.budget

    @property
    def hot_spots(self) -> int:
        return int(self.degraded.sum() + self.congested.sum())

    @property
    def expenses(self) -> float:
        return self.weights.move * self.moves + self.weights.rewire * self.rewired

    @property
    def cost(self) -> float:
        return round(self.weights.hot_spot * self.hot_spots + self.expenses, 9)


def assess(problem: Problem, action: Action) -> Assessment:
    load = problem.per_server(action.placement, problem.load)
    overloaded = (load > problem.limit * LEEWAY).any(1)
    budget = circuit_budget(problem, action.circuits)
    rewired = not np.allclose(budget, circuit_budget(problem, problem.circuits))
    a, b = problem.flow_racks(action.placement)
    optical = budget[a, b] > 0
    if action.optical is not None:
        optical &= action.optical
    sent = np.zeros_like(budget)
    np.add.at(sent, (a, np.where(optical, b, a)), problem.bytes * (a != b))
    np.fill_diagonal(budget, problem.electrical_budget)
    moves = int((action.placement != problem.home).sum())
    degraded = overloaded[action.placement]
    return Assessment(
        load, overloaded, degraded, optical, sent, budget, moves, rewired, problem.weights
    )


def standing_still(problem: Problem) -> Action:
    return Action(problem.home, problem.circuits)


def circuit_budget(problem: Problem, circuits: Iterable[Circuit]) -> np.ndarray:
    """[racks, racks]: the bytes that these circuits carry before they are congested."""
    network = problem.network
    gbps = np.zeros((network.racks, network.racks))
    for a, b, ocs in circuits:
        gbps[a, b] = gbps[b, a] = gbps[a, b] + network.optics[ocs].gbps
    return gbps * problem.budget_per_gbps


def steer(problem: Problem, action: Action) -> Action:
    """Pairs use their circuit, but for those whose going electrical relieves it and harms none."""
    seen = assess(problem, replace(action, optical=None))
    optical, spare = seen.optical, seen.budget - seen.sent
    a, b = problem.flow_racks(action.placement)
    for near, far in np.argwhere(seen.congested & ~np.eye(len(spare), dtype=bool)):
        flows = np.flatnonzero((a == near) & (b == far))
        shed = flows[_subset_between(problem.bytes[flows], -spare[near, far], spare[near, near])]
        optical[shed] = False
        spare[near, near] -= problem.bytes[shed].sum()
    return replace(action, optical=optical)


def _subset_between(sizes: np.ndarray, least: float, most: float) -> list[int]:
    """Largest first; empty if that finds no subset whose sum is within the bounds."""
    chosen, total = [], 0.0
    for index in np.argsort(-sizes).tolist():
        if total < least and total + sizes[index] <= most:
            chosen.append(index)
            total += sizes[index]
    return chosen if total >= least else []


def needed_circuits(problem: Problem, action: Action) -> tuple[Circuit, ...]:
    """Those that a port could be congested without. The other ports are xWeaver's to plan."""
    if problem.ahead:
        problem = replace(problem, bytes=np.maximum(problem.bytes, problem.ahead.bytes.max((1, 2))))
    seen = assess(problem, action)
    spare = (seen.budget - seen.sent).diagonal().copy()
    kept = []
    for circuit in sorted(action.circuits, key=lambda c: seen.sent[c[:2]] + seen.sent[c.b, c.a]):
        ends = [circuit.a, circuit.b]
        carried = seen.sent[ends, ends[::-1]]
        if (carried <= np.maximum(spare[ends], 0)).all():
            spare[ends] -= carried
        else:
            kept.append(circuit)
    return tuple(sorted(kept))
