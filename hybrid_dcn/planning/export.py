"""A plan as JSON, by switch name."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan


def plan_json(network: Network, plan: Plan) -> dict[str, Any]:
    """Switches that we do not manage have no entry, which stands for ECMP on the fixed links."""
    names = network.names
    starts = plan.tail.searchsorted(np.arange(len(names) + 1))
    forwarding: dict[str, dict[str, dict[str, int]]] = {}
    for node in np.flatnonzero(network.managed).tolist():
        arcs = slice(starts[node], starts[node + 1])
        hops, weights = [names[hop] for hop in plan.head[arcs].tolist()], plan.weights[arcs].T
        groups = forwarding[names[node]] = {}
        used = weights.nonzero()
        for rack, hop, weight in zip(
            *(each.tolist() for each in (*used, weights[used])), strict=True
        ):
            groups.setdefault(names[rack], {})[hops[hop]] = weight
    circuits = [[names[a], names[b]] for a, b, _ in plan.circuits]
    return {"circuits": circuits, "routing": plan.routing, "forwarding": forwarding}
