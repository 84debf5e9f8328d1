"""A plan's splits for entering traffic, as path tables whose paths are one hop long."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hybrid_dcn.dataplane.order import came_from
from hybrid_dcn.dataplane.paths import PathFinder
from hybrid_dcn.dataplane.routes import planned_routes
from hybrid_dcn.dataplane.trunks import Trunks
from hybrid_dcn.domain.demand import BUCKETS
from hybrid_dcn.domain.placement import Hops
from hybrid_dcn.domain.plan import Plan

MOST_TABLES = 4096  # the heaviest pairs get them; the others follow the splits for transit


def entry_routes(trunks: Trunks, peers: np.ndarray, plan: Plan | None) -> np.ndarray:
    """[trunks, racks]: how many of a path table's buckets use each trunk."""
    entering = plan and plan.entry is not None and replace(plan, weights=plan.entry)
    return planned_routes(trunks, peers, np.full(trunks.nodes, BUCKETS), entering or None)


def sent_back(
    trunks: Trunks, peers: np.ndarray, entry: np.ndarray, routes: np.ndarray
) -> np.ndarray:
    """[nodes, racks]: whether `routes` would return a packet by the link that `entry` sent it on.

    A switch drops such a packet.
    """
    return trunks.reduce(np.logical_or, (entry > 0) & came_from(trunks, peers, routes > 0))


def entry_tables(
    trunks: Trunks, finder: PathFinder, entry: np.ndarray, demand: np.ndarray | None
) -> dict[tuple[int, int], list[Hops]]:
    given = trunks.reduce(np.add, entry)[: trunks.racks] > 0
    pairs = np.argwhere(given)
    if demand is not None:
        pairs = pairs[np.argsort(-demand[given], kind="stable")]
    tables: dict[tuple[int, int], list[Hops]] = {}
    for src, dst in pairs[:MOST_TABLES].tolist():
        own = trunks.of(src)
        used = np.arange(own.start, own.stop).repeat(entry[own, dst])
        tables[src, dst] = [(finder.hop[trunk],) for trunk in used.tolist()]
    return tables
