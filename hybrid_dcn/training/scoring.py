"""The exact score of topologies, under any routing and objective."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol, runtime_checkable

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.objectives import load_objective
from hybrid_dcn.planning.problem import PlanProblem
from hybrid_dcn.planning.routing import routed_bottleneck_s
from hybrid_dcn.planning.score import bottlenecks_s, link_loads
from topologies.fabric import Routing

Score = Callable[[Network, np.ndarray, Sequence[Topology]], np.ndarray]

SHARPNESS = 6  # were all links equally full, the norm would be exp(1 / this) times their use

_objective = cache(load_objective)


@runtime_checkable
class TableScore(Protocol):
    """A score that is quicker on many matrices at once."""

    def table(
        self, network: Network, demands: np.ndarray, topologies: Sequence[Topology]
    ) -> np.ndarray: ...


def score_table(
    score: Score, network: Network, demands: np.ndarray, topologies: Sequence[Topology]
) -> np.ndarray:
    """[matrices, topologies]"""
    if isinstance(score, TableScore):
        return score.table(network, demands, topologies).astype(np.float32)
    return np.array([score(network, demand, topologies) for demand in demands], np.float32)


@dataclass(frozen=True)
class Exact:
    """Lower is better. It holds only names, so it can be sent to other processes."""

    routing: Routing
    objective: str = "bottleneck"

    def __call__(
        self, network: Network, demand: np.ndarray, topologies: Sequence[Topology]
    ) -> np.ndarray:
        demand = demand.astype(float)
        if (self.routing, self.objective) == ("weighted", "bottleneck"):
            return np.array([routed_bottleneck_s(network, each, demand) for each in topologies])
        task = PlanProblem(network, demand[None], self.routing, _objective(self.objective))
        return task.scores(topologies)

    def table(
        self, network: Network, demands: np.ndarray, topologies: Sequence[Topology]
    ) -> np.ndarray:
        """ECMP does not depend on the demand, so each topology is routed once."""
        if self.routing != "ecmp":
            return np.array([self(network, demand, topologies) for demand in demands])
        objective, demands = _objective(self.objective), demands.astype(float)
        plans = (ecmp_plan(network, circuits) for circuits in topologies)
        if self.objective == "bottleneck":
            return np.transpose([bottlenecks_s(plan, demands) for plan in plans])
        return np.transpose([[objective(network, plan, d) for d in demands] for plan in plans])

    def smooth(
        self, network: Network, demand: np.ndarray, topologies: Sequence[Topology]
    ) -> np.ndarray:
        """ECMP's bottleneck hangs on one link; this also feels the nearly full ones."""
        if self != Exact("ecmp"):
            return self(network, demand, topologies)
        return np.array([_ecmp_norm(network, circuits, demand) for circuits in topologies])


def _ecmp_norm(network: Network, circuits: Topology, demand: np.ndarray) -> float:
    plan = ecmp_plan(network, circuits)
    use = link_loads(plan, demand) / plan.gbps
    worst = use.max() or 1
    return float(worst * np.linalg.norm(use / worst, SHARPNESS * np.log(len(use))))


def log_of(scores: np.ndarray) -> np.ndarray:
    """An objective may give zero."""
    return np.log(np.maximum(scores, 1e-30))
