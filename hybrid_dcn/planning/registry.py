"""The planners by name. To add one, write a function that chooses circuits and list it here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.assignment import assign
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Draft, Topology
from hybrid_dcn.planning.dense import is_dense
from hybrid_dcn.planning.matching import edmonds, greedy, mesh
from hybrid_dcn.planning.plugins import is_plugin, load_function
from hybrid_dcn.planning.problem import PlanProblem
from hybrid_dcn.planning.search import algorithm_1, all_topologies
from topologies.fabric import Routing

Chooser = Callable[[PlanProblem], Topology]
UsersPlanner = Callable[[Network, np.ndarray], Iterable[Sequence[str | int]]]
MOST_ROUTED_TOPOLOGIES = 20_000  # about a minute of routing
OPTIMAL_FINALISTS = 8  # routed in full, since the quick scores can misorder close topologies


class Basis(Enum):
    """What a planner's circuits depend on when the controller runs it."""

    PINS = auto()  # it lights only what is pinned
    PORTS = auto()  # the wiring alone, whatever the traffic
    LAST_MATRIX = auto()
    SCENARIOS = auto()  # the matrices that the next period may bring


@dataclass(frozen=True)
class PlannerSpec:
    choose: Chooser | None  # None: the FPNN proposes the circuits
    basis: Basis = Basis.LAST_MATRIX
    refines: bool = False  # the joint search improves on those circuits
    lp_routed: bool = False  # `plan` routes by the exact LP
    as_given: bool = False  # its circuits are not exchanged to connect a fabric with no spines
    device: str | None = None  # where torch runs the FPNN; None: under NumPy, for a quick start

    @property
    def uses_model(self) -> bool:
        return self.choose is None

    def chooser(self, routing: Routing, model: Path | None) -> Chooser:
        if self.choose:
            return self.choose
        from hybrid_dcn.planning.proposal import load_proposer

        propose = load_proposer(model, routing, self.device)

        def choose(problem: PlanProblem) -> Topology:
            if self.refines and is_dense(problem.network):  # where the search needs no proposal
                return mesh(problem.network)
            return tuple(sorted(propose(problem.network, problem.demand)))

        return choose


def _optimal(problem: PlanProblem) -> Topology:
    """Under weighted routing an extra circuit never hurts, so only full topologies are tried."""
    topologies = all_topologies(problem.network, idle_ports=problem.routing == "ecmp")
    if problem.routing != "ecmp" and len(topologies) > MOST_ROUTED_TOPOLOGIES:
        raise InputError(f"{len(topologies):,} topologies are too many to route; use xweaver")
    finalists = np.argsort(problem.scores(topologies), kind="stable")[:OPTIMAL_FINALISTS]
    return problem.best([problem.route(topologies[nth]) for nth in finalists]).circuits


def _sample(problem: PlanProblem) -> Topology:
    start = mesh(problem.network, problem.lit)
    return algorithm_1(problem.network, problem.scores, start, deadline=problem.deadline)


def _edmonds(problem: PlanProblem) -> Topology:
    return edmonds(problem.network, problem.demand)


def _mesh(problem: PlanProblem) -> Topology:
    return mesh(problem.network)


PLANNERS = {
    "xweaver": PlannerSpec(None, Basis.SCENARIOS, refines=True),
    "fpnn": PlannerSpec(None, Basis.SCENARIOS),
    "sample": PlannerSpec(_sample),
    "edmonds": PlannerSpec(_edmonds),
    "greedy": PlannerSpec(lambda problem: greedy(problem.network, problem.demand)),
    "mesh": PlannerSpec(_mesh, Basis.PORTS),
    "optimal": PlannerSpec(_optimal),
    "static": PlannerSpec(
        lambda problem: tuple(sorted(problem.network.pinned)), Basis.PINS, as_given=True
    ),
    "edmonds-lp": PlannerSpec(_edmonds, lp_routed=True),
    "mesh-lp": PlannerSpec(_mesh, Basis.PORTS, lp_routed=True),
}


def planner_spec(name: str) -> PlannerSpec:
    """A planner of `PLANNERS`, or the user's own as FILE.py:FUNCTION."""
    if is_plugin(name):
        return PlannerSpec(partial(users_circuits, name, load_function(name)), as_given=True)
    if name not in PLANNERS:
        known = ", ".join(PLANNERS)
        raise InputError(f"there is no planner {name!r}; use one of {known}, or FILE.py:FUNCTION")
    return PLANNERS[name]


def uses_model(name: str) -> bool:
    return name in PLANNERS and PLANNERS[name].uses_model


def users_circuits(name: str, function: UsersPlanner, problem: PlanProblem) -> Topology:
    """The user names pairs of racks; this finds them ports. Beside pins, it lights what fits."""
    network, draft = problem.network, Draft(problem.network)
    if not draft.open_pairs().any():
        return draft.circuits()
    pairs = function(network, problem.demand.copy())
    racks: dict[object, int] = {
        rack: nth for nth, rack in enumerate(network.names[: network.racks])
    }
    racks |= {nth: nth for nth in range(network.racks)}
    try:
        wanted = [(racks[a], racks[b]) for a, b, *_ in pairs]
    except (KeyError, TypeError, ValueError) as error:
        cause = f"{error} is not a rack" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{name} must return pairs of racks, by name or index: {cause}") from None
    pinned = Counter((min(a, b), max(a, b)) for a, b, _ in network.pinned)
    new = Counter((min(pair), max(pair)) for pair in wanted) - pinned
    circuits, left_out = assign(network, new.elements(), problem.lit)
    if left_out and not network.pinned:
        ends = " and ".join(network.names[rack] for rack in left_out[0])
        raise InputError(f"{name} joins {ends}, but the optical ports and conflicts forbid it")
    return tuple(sorted([*network.pinned, *circuits]))
