"""The exact score of topologies, under any routing and objective."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.ecmp import ecmp_bottlenecks_s, ecmp_plan
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.objectives import load_objective
from hybrid_dcn.planning.routing import route, routed_bottleneck_s
from topologies.fabric import Routing

Score = Callable[[Network, np.ndarray, Sequence[Topology]], np.ndarray]

_objective = cache(load_objective)


@dataclass(frozen=True)
class Exact:
    """Lower is better. It holds only names, so it can be sent to other processes."""

    routing: Routing
    objective: str = "bottleneck"

    def __call__(
        self, network: Network, demand: np.ndarray, topologies: Sequence[Topology]
    ) -> np.ndarray:
        if (self.routing, self.objective) == ("ecmp", "bottleneck"):
            return ecmp_bottlenecks_s(network, demand, topologies)
        return np.array([self._one(network, demand, circuits) for circuits in topologies])

    def _one(self, network: Network, demand: np.ndarray, circuits: Topology) -> float:
        if self.routing == "ecmp":
            return _objective(self.objective)(network, ecmp_plan(network, circuits), demand)
        if self.objective == "bottleneck":
            return routed_bottleneck_s(network, circuits, demand)
        return _objective(self.objective)(network, route(network, circuits, demand), demand)


def log_of(scores: np.ndarray) -> np.ndarray:
    """An objective may give zero."""
    return np.log(np.maximum(scores, 1e-30))
