"""A plan as JSON, by switch name."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan

Table = dict[str, dict[str, dict[str, int]]]  # weights by switch, destination rack and next hop


def plan_json(network: Network, plan: Plan) -> dict[str, object]:
    """`switches` names the optical switch of each of `circuits`, in the same order."""
    names = network.names
    result: dict[str, object] = {
        "circuits": [[names[a], names[b]] for a, b, _ in plan.circuits],
        "switches": [network.optics[ocs].name for _, _, ocs in plan.circuits],
        "routing": plan.routing,
        "forwarding": named_weights(network, plan, plan.weights),
    }
    if plan.entry is not None:
        entry = named_weights(network, plan, plan.entry)
        result["entry"] = {rack: groups for rack, groups in entry.items() if groups}
    return result


def named_weights(network: Network, plan: Plan, weights: np.ndarray) -> Table:
    """Switches that we do not manage are left out, which stands for ECMP on the fixed links."""
    names, table = network.names, Table()
    starts = plan.tail.searchsorted(np.arange(len(names) + 1))
    for node in np.flatnonzero(network.managed).tolist():
        arcs = slice(starts[node], starts[node + 1])
        hops, own = [names[hop] for hop in plan.head[arcs].tolist()], weights[arcs].T
        groups = table[names[node]] = {}
        used = own.nonzero()
        for rack, hop, weight in zip(*(each.tolist() for each in (*used, own[used])), strict=True):
            groups.setdefault(names[rack], {})[hops[hop]] = weight
    return table
