"""Every orchestrator by name. Whatever one proposes is legalised, ordered and scored here."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.orchestration import agent, peers, scenarios
from hybrid_dcn.orchestration.anneal import refine
from hybrid_dcn.orchestration.cost import Assessment, standing_still
from hybrid_dcn.orchestration.cycles import carry_out
from hybrid_dcn.orchestration.exhaustive import exhaustive
from hybrid_dcn.orchestration.legal import Step, breaches, legalise
from hybrid_dcn.orchestration.problem import Action, Problem
from hybrid_dcn.orchestration.risk import expected_cost
from hybrid_dcn.orchestration.state import Names, named_circuits, state_of, validated
from hybrid_dcn.planning.plugins import is_plugin, load_function
from topologies import Fabric
from topologies.base import Name, Strict

PLANNERS = ("kdno", "ddpg", "refine", "milp", "exhaustive", "greedy", "first-fit", "static")
BY_EQUATION_1 = ("ddpg", "milp", "exhaustive", "greedy", "first-fit")  # blind to the periods ahead
MILP_LIMIT_S, MILP_ATTEMPTS = 300.0, 32


@dataclass(frozen=True, eq=False)
class Decision:
    action: Action
    steps: list[Step]
    outcome: Assessment
    expected_cost: float
    decision_ms: float = 0.0
    optimal: bool = False  # proved so


class _Answer(Strict):
    """What the user's function returns. Whatever it leaves out stays as it is."""

    placement: dict[Name, Name] = {}
    circuits: list[tuple[Name, Name]] | None = None
    optical: list[tuple[Name, Name]] | None = None
    cost: float | None = None  # so that a printed decision is a valid answer; it is not believed


class Decider:
    def __init__(
        self,
        fabric: Fabric,
        name: str = "kdno",
        model: Path | None = None,
        limit_s: float = MILP_LIMIT_S,
        device: str | None = None,  # where torch runs the agent; see `agent_of`
    ) -> None:
        if name not in PLANNERS and not is_plugin(name):
            choices = f"{', '.join(PLANNERS)}, or your own as FILE.py:FUNCTION"
            raise InputError(f"there is no planner called {name!r}; choose {choices}")
        self._fabric, self.name, self._limit_s = fabric, name, limit_s
        self._function = load_function(name) if is_plugin(name) else None
        self.agent = agent.agent_of(agent.load_agent(model), device)

    def decide(self, problem: Problem) -> Decision:
        started = time.perf_counter()
        if self.name in BY_EQUATION_1:
            problem = replace(problem, ahead=None)
        if self.name == "kdno":
            decision = self._kdno(problem)
        elif self.name == "milp":
            decision = self._milp(problem)
        else:
            decision = _finish(problem, self._propose(problem))
            if self.name in ("exhaustive", "refine"):  # no order of moves may reach their optimum
                decision = _best(problem, decision, _finish(problem, standing_still(problem)))
        return replace(decision, decision_ms=1e3 * (time.perf_counter() - started))

    def _propose(self, problem: Problem) -> Action:
        proposers: dict[str, Callable[[Problem], Action]] = {
            "ddpg": self.agent,
            "refine": lambda _: refine(problem, legalise(problem, standing_still(problem))[0]),
            "exhaustive": exhaustive,
            "greedy": peers.greedy,
            "first-fit": peers.first_fit,
            "static": standing_still,
        }
        return proposers.get(self.name, self._ask_user)(problem)

    def _kdno(self, problem: Problem) -> Decision:
        still = _finish(problem, standing_still(problem))
        if not still.expected_cost:
            return still
        proposed = _best(problem, still, _finish(problem, self.agent(problem)))
        return _best(problem, _finish(problem, refine(problem, proposed.action)), proposed)

    def _milp(self, problem: Problem) -> Decision:
        from hybrid_dcn.orchestration.milp import solve  # SciPy's solvers are slow to import

        best, deadline = _finish(problem, standing_still(problem)), time.monotonic() + self._limit_s
        unreachable: list[np.ndarray] = []  # optima to which no order of migrations was found
        while problem.vms and len(unreachable) < MILP_ATTEMPTS and time.monotonic() < deadline:
            found, optimal = solve(problem, deadline - time.monotonic(), excluded=unreachable)
            if found is None:
                break
            # Among equal costs, HiGHS may leave a pair off its circuit for no reason.
            tidy, exact = _finish(problem, replace(found, optical=None)), _finish(problem, found)
            best = _best(problem, best, tidy, exact)
            if np.array_equal(exact.action.placement, found.placement):
                return replace(best, optimal=optimal and not unreachable)
            unreachable.append(found.placement)
        return best

    def _ask_user(self, problem: Problem) -> Action:
        assert self._function
        returned = self._function(self._fabric, state_of(problem))
        try:
            return _action_of(self._fabric, problem, validated(_Answer, returned))
        except InputError as mistake:
            raise InputError(f"{self.name} returned a bad answer: {mistake}") from None


def warm_up() -> None:
    """Compiles the kernels, or loads them, so that no deadline or timing has to."""
    problem = scenarios.small_problem(np.random.default_rng(0))
    refine(problem, agent.agent_of(agent.load_agent(None))(problem), effort=0)


def _action_of(fabric: Fabric, problem: Problem, answer: _Answer) -> Action:
    vms, servers = Names("VM", problem.vms), Names("server", problem.servers)
    action = Action(problem.home.copy(), problem.circuits)
    for vm, server in answer.placement.items():
        action.placement[vms.find(vm, "placement")] = servers.find(server, f"placement.{vm}")
    if answer.circuits is not None:
        action = replace(action, circuits=named_circuits(fabric, problem.network, answer.circuits))
    if answer.optical is not None:
        pairs = {(vms.find(a, "optical"), vms.find(b, "optical")) for a, b in answer.optical}
        flows = zip(problem.src.tolist(), problem.dst.tolist(), strict=True)
        action = replace(action, optical=np.array([flow in pairs for flow in flows], bool))
    return action


def _finish(problem: Problem, proposal: Action) -> Decision:
    cycle = carry_out(problem, proposal)
    expected = expected_cost(problem, cycle.action.placement, cycle.outcome)
    return Decision(cycle.action, cycle.steps, cycle.outcome, expected)


def _best(problem: Problem, *decisions: Decision) -> Decision:
    return min(
        decisions, key=lambda d: (len(breaches(problem, d.action.placement)), d.expected_cost)
    )
