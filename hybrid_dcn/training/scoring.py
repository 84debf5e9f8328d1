"""The exact score of topologies, under any routing and objective."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.objectives import load_objective
from hybrid_dcn.planning.routing import routed_bottleneck_s
from hybrid_dcn.planning.task import Task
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
        demand = demand.astype(float)
        if (self.routing, self.objective) == ("weighted", "bottleneck"):
            return np.array([routed_bottleneck_s(network, each, demand) for each in topologies])
        task = Task(network, demand[None], self.routing, _objective(self.objective))
        return task.scores(topologies)


def log_of(scores: np.ndarray) -> np.ndarray:
    """An objective may give zero."""
    return np.log(np.maximum(scores, 1e-30))
