"""`Planner`: runs any planner of the registry, from a demand matrix to a finished plan."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.assignment import reassigned
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.connectivity import connected
from hybrid_dcn.planning.decode import Topology, feasible_part
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.matching import edmonds, greedy, mesh
from hybrid_dcn.planning.objectives import OBJECTIVES, bottleneck, load_objective
from hybrid_dcn.planning.problem import PlanProblem, deliverable
from hybrid_dcn.planning.registry import Basis, PlannerSpec, planner_spec
from hybrid_dcn.traffic.patterns import generate
from topologies import Control, make_fabric
from topologies.fabric import Routing, check_routes

EDMONDS_RACKS = 64  # up to here an exact matching is quick enough to be one of xweaver's starts


class Result(NamedTuple):
    plan: Plan
    topology_ms: float  # from the matrix to the first feasible circuits
    decision_ms: float  # to the finished plan


class Planner:
    """A planner with its routing and objective. Without `budget_s`, equal inputs plan alike."""

    def __init__(
        self,
        name: str = "xweaver",
        routing: Routing = "weighted",
        objective: str = "bottleneck",
        model: Path | None = None,
        budget_s: float | None = None,
        spec: PlannerSpec | None = None,  # for a planner that the registry does not list
    ) -> None:
        self.name, self.routing, self.budget_s = name, routing, budget_s
        self.objective = load_objective(objective)
        self.spec = spec or planner_spec(name)
        self._chooser = self.spec.chooser(routing, model)

    @classmethod
    def of(
        cls, control: Control, budget_s: float | None = None, spec: PlannerSpec | None = None
    ) -> Planner:
        model = Path(control.model) if control.model else None
        return cls(control.planner, control.routing, control.objective, model, budget_s, spec)

    def warm_up(self, network: Network) -> None:
        """Compiles or loads all that planning needs, and works out what depends on no demand."""
        small, demand = small_problem()
        problem = PlanProblem(small, demand[None], self.routing, effort=0.1)
        if self.objective is not bottleneck and self.objective in OBJECTIVES.values():
            problem = replace(problem, objective=self.objective, effort=0.02)
        start = greedy(small, demand)
        problem.scores([start])
        ecmp_plan(small)  # unmanaged switches need it under any routing
        problem.score(self._complete(problem, start))
        even = self.problem(network, np.ones((1, network.racks, network.racks)))
        if self.spec.uses_model:
            self.proposal(even)
        if self.spec.refines or self.spec.basis is Basis.PORTS:
            mesh(network)
        if self.spec.refines:
            even.every_topology()
        gc.freeze()  # a full collection of Numba's objects would hold up one decision by 70 ms

    def problem(
        self, network: Network, demands: np.ndarray, lit: Iterable[Circuit] = ()
    ) -> PlanProblem:
        check_routes(network.racks, int(np.count_nonzero(network.fixed)))
        problem = PlanProblem(
            network,
            deliverable(network, demands),
            self.routing,
            self.objective,
            lit=feasible_part(network, lit),
        )
        return _within(problem, self.budget_s)

    def plan(
        self, network: Network, demand: np.ndarray, start: Iterable[Circuit] | None = None
    ) -> Result:
        """`demand` is bytes from rack to rack, and `start` the circuits that are lit now."""
        began = time.perf_counter()
        problem = self.problem(network, demand[None], start or ())
        first = self.proposal(problem)
        chosen = time.perf_counter()
        plan = self._complete(problem, first)
        return Result(plan, (chosen - began) * 1e3, (time.perf_counter() - began) * 1e3)

    def proposal(self, problem: PlanProblem) -> Topology:
        """The planner's own circuits, before any search refines them."""
        circuits = self._chooser(problem)
        return circuits if self.spec.as_given else connected(problem.network, circuits)

    def circuits(self, problem: PlanProblem) -> Topology:
        first = self.proposal(problem)
        if self.spec.refines:
            first = problem.refined_circuits(_starts(problem, first))
        return (
            reassigned(problem.network, first, problem.lit)
            if len(problem.network.optics) > 1
            else first
        )

    def _complete(self, problem: PlanProblem, first: Topology) -> Plan:
        if self.spec.refines:
            return problem.refine(_starts(problem, first))
        if self.spec.lp_routed:
            from hybrid_dcn.planning.lp import lp_plan

            return lp_plan(problem.network, first, problem.demand)
        return problem.route(first)


def refine(
    network: Network,
    demand: np.ndarray,
    start: Iterable[Circuit],
    routing: Routing = "weighted",
    budget_s: float | None = None,
) -> Plan:
    """xweaver's search from this one start, so that starts can be compared."""
    problem = PlanProblem(network, deliverable(network, demand[None]), routing)
    return _within(problem, budget_s).refine([feasible_part(network, start)])


def small_problem() -> tuple[Network, np.ndarray]:
    """One that no plan solves at the port bound, so that every stage of the search runs."""
    fixed, optical = {"kind": "ring", "gbps": 1}, {"ports": 1, "gbps": 100}
    fabric = make_fabric({"racks": 6, "fixed": fixed, "optical": optical})
    return Network.of(fabric), generate("random", 6)[0]


def _within(problem: PlanProblem, budget_s: float | None) -> PlanProblem:
    if budget_s is None:
        return problem
    return replace(problem, effort=math.inf, deadline=time.perf_counter() + budget_s)


def _starts(problem: PlanProblem, proposal: Topology) -> Iterator[Topology]:
    network = problem.network
    if len(problem.lit) > len(network.pinned):
        yield problem.lit
    yield proposal
    yield greedy(network, problem.demand)
    if network.racks <= EDMONDS_RACKS:
        yield edmonds(network, problem.demand)
    yield mesh(network)
    if problem.routing == "ecmp":
        yield tuple(sorted(network.pinned))
        yield from problem.every_topology()
