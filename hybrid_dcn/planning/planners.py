"""The planners by name, behind one interface."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybrid_dcn.errors import InputError
from hybrid_dcn.planning.decode import Topology, Wiring, feasible_part
from hybrid_dcn.planning.matching import edmonds, greedy, mesh
from hybrid_dcn.planning.network import Circuit, Network
from hybrid_dcn.planning.objectives import OBJECTIVES, load_objective
from hybrid_dcn.planning.plan import Plan
from hybrid_dcn.planning.plugins import is_plugin, load_function
from hybrid_dcn.planning.search import algorithm_1, all_topologies
from hybrid_dcn.planning.task import Task, deliverable
from hybrid_dcn.traffic.patterns import generate
from topologies import Control, make_fabric
from topologies.fabric import Routing

Chooser = Callable[[Task], Topology]
EDMONDS_RACKS = 64  # up to here an exact matching is quick enough to be one of xweaver's starts
MOST_ROUTED_TOPOLOGIES = 20_000
OPTIMAL_FINALISTS = 8


def _optimal(task: Task) -> Topology:
    """Under weighted routing an extra circuit never hurts, so only full topologies are tried."""
    topologies = all_topologies(task.network, idle_ports=task.routing == "ecmp")
    if task.routing != "ecmp" and len(topologies) > MOST_ROUTED_TOPOLOGIES:
        raise InputError(f"{len(topologies):,} topologies are too many to route; use xweaver")
    finalists = np.argsort(task.scores(topologies), kind="stable")[:OPTIMAL_FINALISTS]
    return task.best([task.route(topologies[nth]) for nth in finalists]).circuits


def _sample(task: Task) -> Topology:
    start = mesh(task.network, task.lit)
    return algorithm_1(task.network, task.scores, start, deadline=task.deadline)


_CHOOSERS: dict[str, Chooser] = {
    "sample": _sample,
    "edmonds": lambda task: edmonds(task.network, task.demand),
    "greedy": lambda task: greedy(task.network, task.demand),
    "mesh": lambda task: mesh(task.network),
    "optimal": _optimal,
    "static": lambda task: tuple(sorted(task.network.pinned)),
}
_LP_ROUTED = {"edmonds-lp": "edmonds", "mesh-lp": "mesh"}
PLANNERS = ("xweaver", "fpnn", *_CHOOSERS, *_LP_ROUTED)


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
    ) -> None:
        self.name, self.routing, self.budget_s = name, routing, budget_s
        self.objective = load_objective(objective)
        self._choose = _chooser(name, routing, model)

    @classmethod
    def of(cls, control: Control, budget_s: float | None = None) -> Planner:
        model = Path(control.model) if control.model else None
        return cls(control.planner, control.routing, control.objective, model, budget_s)

    def warm_up(self, network: Network) -> None:
        """Compiles or loads all that planning needs, and works out what depends on no demand."""
        small, demand = _small_problem()
        task = Task(small, demand[None], self.routing, effort=0.2)
        if self.objective in OBJECTIVES.values():
            task = replace(task, objective=self.objective, effort=0.02)
        start = greedy(small, demand)
        task.scores([start])
        task.score(self._complete(task, start))
        if self.name in ("xweaver", "fpnn"):
            self._choose(self.task(network, np.ones((1, network.racks, network.racks))))
        if self.name in ("xweaver", "mesh", "mesh-lp"):
            mesh(network)
        if self.name == "xweaver":
            self.task(network, np.ones((1, network.racks, network.racks))).every_topology()
        gc.collect()
        gc.freeze()  # a full collection of Numba's objects would hold up one decision by 70 ms

    def task(self, network: Network, demands: np.ndarray, lit: Iterable[Circuit] = ()) -> Task:
        task = Task(
            network,
            deliverable(network, demands),
            self.routing,
            self.objective,
            lit=feasible_part(network, lit),
        )
        return _within(task, self.budget_s)

    def plan(
        self, network: Network, demand: np.ndarray, start: Iterable[Circuit] | None = None
    ) -> Result:
        """`demand` is bytes from rack to rack, and `start` the circuits that are lit now."""
        began = time.perf_counter()
        task = self.task(network, demand[None], start or ())
        first = self._choose(task)
        chosen = time.perf_counter()
        plan = self._complete(task, first)
        return Result(plan, (chosen - began) * 1e3, (time.perf_counter() - began) * 1e3)

    def solve(self, task: Task) -> Plan:
        return self._complete(task, self._choose(task))

    def _complete(self, task: Task, first: Topology) -> Plan:
        if self.name == "xweaver":
            return task.refine(_starts(task, first))
        if self.name in _LP_ROUTED:
            from hybrid_dcn.planning.lp import lp_plan

            return lp_plan(task.network, first, task.demand)
        return task.route(first)


def refine(
    network: Network,
    demand: np.ndarray,
    start: Iterable[Circuit],
    routing: Routing = "weighted",
    budget_s: float | None = None,
) -> Plan:
    """xweaver's search from this one start, so that starts can be compared."""
    task = Task(network, deliverable(network, demand[None]), routing)
    return _within(task, budget_s).refine([feasible_part(network, start)])


def _small_problem() -> tuple[Network, np.ndarray]:
    """One that no plan solves at the port bound, so that every stage of the search runs."""
    fixed, optical = {"kind": "ring", "gbps": 1}, {"ports": 1, "gbps": 100}
    fabric = make_fabric({"racks": 6, "fixed": fixed, "optical": optical})
    return Network.of(fabric), generate("random", 6)[0]


def _within(task: Task, budget_s: float | None) -> Task:
    if budget_s is None:
        return task
    return replace(task, effort=math.inf, deadline=time.perf_counter() + budget_s)


def _starts(task: Task, proposal: Topology) -> Iterator[Topology]:
    network = task.network
    if len(task.lit) > len(network.pinned):
        yield task.lit
    yield proposal
    yield greedy(network, task.demand)
    if network.racks <= EDMONDS_RACKS:
        yield edmonds(network, task.demand)
    yield mesh(network)
    if task.routing == "ecmp":
        yield tuple(sorted(network.pinned))
        yield from task.every_topology()


def _chooser(name: str, routing: Routing, model: Path | None) -> Chooser:
    if is_plugin(name):
        return partial(_users_circuits, name, load_function(name))
    if name in ("xweaver", "fpnn"):
        from hybrid_dcn.planning.proposal import load_proposer

        propose = load_proposer(model, routing)
        return lambda task: tuple(sorted(propose(task.network, task.demand)))
    if name not in PLANNERS:
        known = ", ".join(PLANNERS)
        raise InputError(f"there is no planner {name!r}; use one of {known}, or FILE.py:FUNCTION")
    return _CHOOSERS[_LP_ROUTED.get(name, name)]


def _users_circuits(name: str, function: Callable[..., Any], task: Task) -> Topology:
    """The user names pairs of racks; this finds them ports. Beside pins, it lights what fits."""
    network, wiring = task.network, Wiring(task.network)
    if not wiring.open_pairs().any():
        return wiring.circuits()
    pairs = function(network, task.demand.copy())
    racks: dict[object, int] = {
        rack: nth for nth, rack in enumerate(network.names[: network.racks])
    }
    racks |= {nth: nth for nth in range(network.racks)}
    try:
        wanted = [(racks[a], racks[b]) for a, b, *_ in pairs]
    except (KeyError, TypeError, ValueError) as error:
        cause = f"{error} is not a rack" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{name} must return pairs of racks, by name or index: {cause}") from None
    pinned = [sorted(circuit[:2]) for circuit in network.pinned]
    for a, b in wanted:
        if sorted((a, b)) in pinned:
            pinned.remove(sorted((a, b)))
        elif not len(wiring.take(np.array([a]), np.array([b]))) and not network.pinned:
            ends = f"{network.names[a]} and {network.names[b]}"
            raise InputError(f"{name} joins {ends}, but the optical ports and conflicts forbid it")
    return wiring.circuits()
