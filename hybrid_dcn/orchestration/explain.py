"""Why a decision moves each VM."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hybrid_dcn.orchestration.cost import Assessment, assess, standing_still, steer
from hybrid_dcn.orchestration.deciders import Decision
from hybrid_dcn.orchestration.legal import Step, breaches
from hybrid_dcn.orchestration.problem import LEEWAY, Problem
from hybrid_dcn.orchestration.report import HotSpots, Move, Report
from hybrid_dcn.orchestration.risk import expected_cost, risk_of


def explain(problem: Problem, decision: Decision, planner: str) -> Report:
    action, vms, racks = decision.action, problem.vms, problem.network.names
    reasons = _Reasons(problem, decision)
    optical = decision.outcome.optical
    before = assess(problem, steer(problem, standing_still(problem)))
    return Report(
        placement={vm: problem.servers[s] for vm, s in zip(vms, action.placement, strict=True)},
        circuits=[(racks[a], racks[b]) for a, b, _ in action.circuits],
        optical=[(vms[a], vms[b]) for a, b in np.stack([problem.src, problem.dst], 1)[optical]],
        cost=decision.outcome.cost,
        moves=[reasons.describe(step) for step in decision.steps],
        rewired=decision.outcome.rewired,
        before=_hot_spots(problem, problem.home, before),
        after=_hot_spots(problem, action.placement, decision.outcome),
        breaches={vms[vm]: why for vm, why in breaches(problem, action.placement).items()},
        planner=planner,
        optimal=decision.optimal,
        decision_ms=round(decision.decision_ms, 2),
    )


def _port_name(problem: Problem, near: int, far: int) -> str:
    racks = problem.network.names
    return racks[near] + ("'s electrical port" if near == far else f"'s circuit to {racks[far]}")


def _hot_spots(problem: Problem, placement: np.ndarray, seen: Assessment) -> HotSpots:
    return HotSpots(
        cost=seen.cost,
        expected_cost=expected_cost(problem, placement, seen),
        degraded=[problem.vms[vm] for vm in np.flatnonzero(seen.degraded)],
        congested=[_port_name(problem, *port) for port in np.argwhere(seen.congested)],
    )


class _Reasons:
    """A move's reason is what would be worse if that VM alone were left where it is."""

    def __init__(self, problem: Problem, decision: Decision) -> None:
        self._problem, self._action, self._after = problem, decision.action, decision.outcome
        self._forced = breaches(problem, problem.home)

    def describe(self, step: Step) -> Move:
        vm, servers = self._problem.vms[step.vm], self._problem.servers
        source, target = servers[step.source], servers[step.target]
        return Move(vm=vm, source=source, target=target, reason=self._reason(step))

    def _reason(self, step: Step) -> str:
        problem, placement = self._problem, self._action.placement
        if step.target != placement[step.vm]:
            return "steps aside, so that moves which wait on each other can go ahead"
        if step.vm in self._forced:
            return self._forced[step.vm]
        unit, home = list(problem.units[step.vm]), problem.home[step.vm]
        staying = placement.copy()
        staying[unit] = home
        without = assess(problem, replace(self._action, placement=staying, optical=None))
        causes = self._relief(home, without) or self._lower_risks(home, staying, without)
        arrivals = np.flatnonzero((placement == home) & (problem.home != home))
        if not causes and len(arrivals):
            causes = [f"makes room for {', '.join(problem.vms[vm] for vm in arrivals)}"]
        if len(unit) > 1:
            causes.append("moves with its affinity group")
        return "; ".join(causes) or "removes no hot spot by itself"

    def _relief(self, home: int, without: Assessment) -> list[str]:
        problem, after = self._problem, self._after
        causes = []
        for kind, title in enumerate(("CPU", "I/O")):
            load, limit = without.load[home, kind], problem.limit[home, kind]
            if load > limit * LEEWAY:
                server, left = problem.servers[home], after.load[home, kind]
                causes.append(
                    f"{server}'s {title} load is {left:g}, not {load:g} (limit {limit:g})"
                )
        for near, far in np.argwhere(without.congested & ~after.congested):
            sent, was = after.sent[near, far] / 1e9, without.sent[near, far] / 1e9
            limit = after.budget[near, far] / 1e9
            port = _port_name(problem, near, far)
            causes.append(f"{port} sends {sent:.3g} GB, not {was:.3g} (limit {limit:.3g})")
        return causes

    def _lower_risks(self, home: int, staying: np.ndarray, without: Assessment) -> list[str]:
        problem = self._problem
        if problem.ahead is None:
            return []
        was, now = (
            risk_of(problem, staying, without),
            risk_of(problem, self._action.placement, self._after),
        )
        eased = {problem.servers[home]: (now.servers[home], was.servers[home])}
        for near, far in np.argwhere(was.ports > now.ports):
            eased[_port_name(problem, near, far)] = now.ports[near, far], was.ports[near, far]
        return [
            f"the hot spots expected at {place} weigh {low:.2f}, not {high:.2f}"
            for place, (low, high) in eased.items()
            if high - low >= 0.01
        ]
