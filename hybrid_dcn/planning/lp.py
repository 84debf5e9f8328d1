"""The routing LP: the least bottleneck that any splits reach on given circuits. It is slow."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.graph import graph_of
from hybrid_dcn.planning.rounding import cut_loops
from hybrid_dcn.planning.routing import rounded, scaled
from hybrid_dcn.planning.splits import EXACT, Splits

MAX_VARIABLES = 250_000
TIME_LIMIT_S = 600
IDLE_SHARE = 0.01  # of the mean pair, added to each, so that idle pairs get short paths too
HOP_COST = 0.01  # among equally good flows, prefers the one with least load


def lp_plan(network: Network, circuits: Iterable[Circuit], demand: np.ndarray) -> Plan:
    """The LP's flows, made into whole weights just as xweaver's own splits are."""
    circuits = tuple(sorted(circuits))
    graph = graph_of(network, circuits)
    if (variables := len(graph.head) * network.racks) > MAX_VARIABLES:
        raise InputError(
            f"the LP would have {variables:,} variables; the limit is {MAX_VARIABLES:,}"
        )
    splits = Splits.cold(graph, scaled(network, demand[None]), EXACT)
    if len(graph.head):
        even = splits.shares()
        splits.set_shares((_flows(splits).T + 1e-9 * even) * (even > 0))
    return rounded(circuits, splits, cut_loops(splits))


def _flows(splits: Splits) -> np.ndarray:
    """[arcs, racks]. The variables are these, in that order, and last the bottleneck."""
    graph, even = splits.graph, splits.shares().T
    (arcs, racks), nodes = even.shape, len(graph.managed)
    supply = splits.demand[0].astype(float)
    supply[:racks] += IDLE_SHARE * supply[:racks].mean()
    sending = ~np.eye(nodes, racks, dtype=bool)
    if splits.cut_off is not None:
        sending &= ~splits.cut_off
    leaves, enters = (_one_hot(end, nodes).T for end in (graph.tail, graph.head))
    balance = sparse.kron(leaves - enters, sparse.eye_array(racks), "csr")[sending.ravel()]
    equal = sparse.vstack([balance, _unmanaged_splits(splits)])
    load = sparse.kron(sparse.diags_array(1 / graph.gbps), np.ones((1, racks)))
    result = linprog(
        np.append(np.full(even.size, HOP_COST / graph.gbps.sum()), 1),
        A_ub=sparse.hstack([load, -np.ones((arcs, 1))]),
        b_ub=np.zeros(arcs),
        A_eq=sparse.hstack([equal, sparse.csr_array((equal.shape[0], 1))]),
        b_eq=np.pad(supply[sending], (0, equal.shape[0] - balance.shape[0])),
        bounds=np.c_[np.zeros(even.size + 1), np.append(np.where(even > 0, np.inf, 0), np.inf)],
        method="highs-ipm",
        options={"time_limit": TIME_LIMIT_S},
    )
    if not result.success:
        raise RunError(f"the routing LP failed: {result.message}")
    return result.x[:-1].reshape(arcs, racks).clip(0)


def _unmanaged_splits(splits: Splits) -> sparse.csr_array:
    """Rows that make each such switch send the same on one next hop as on the one after."""
    graph, even = splits.graph, splits.shares().T
    rack, arc = np.nonzero(((even > 0) & ~graph.managed[graph.tail, None]).T)
    alike = (rack[1:] == rack[:-1]) & (graph.tail[arc[1:]] == graph.tail[arc[:-1]])
    variable = arc * even.shape[1] + rack
    return _one_hot(variable[1:][alike], even.size) - _one_hot(variable[:-1][alike], even.size)


def _one_hot(columns: np.ndarray, width: int) -> sparse.csr_array:
    rows = np.arange(len(columns))
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(rows), width))
