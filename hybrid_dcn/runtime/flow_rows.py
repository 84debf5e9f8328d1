"""The large flows by name, as outsiders see them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.demand import ANY_BUCKET, LargeFlows
from hybrid_dcn.domain.placement import NO_HOP, PARALLEL, Placement
from hybrid_dcn.domain.plan import Plan
from topologies import Fabric


class FlowRow(NamedTuple):
    src: str
    dst: str
    bucket: int | None  # None: several of the pair's flows, which cannot be told apart
    bytes_per_s: float
    age_s: float
    held_back: bool
    path: tuple[str, ...] | None  # None: it follows the plan's splits


class LiveFlows:
    """Rows are made only when they are asked for, and so not on the controller's thread."""

    def __init__(self, fabric: Fabric, flows: LargeFlows, plan: Plan | None) -> None:
        self._fabric, self._flows, self._plan = fabric, flows, plan

    def __call__(self, most: int) -> Sequence[FlowRow]:
        """The fastest first. The shares of a pair's many flows are one row for each path."""
        flows, names = self._flows, list(self._fabric.nodes)
        if not len(flows.src):
            return ()
        hops = ((self._plan and self._plan.placement) or Placement.none()).hops_of(flows)
        keys = np.c_[flows.src, flows.dst, flows.bucket, hops]
        _, first, row = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        rates = np.bincount(row.ravel(), flows.bytes_per_s)[row.ravel()]
        order = first[np.argsort(-rates[first], kind="stable")[:most]]
        columns = flows.src, flows.dst, flows.bucket, rates, flows.age_s, flows.weight, hops
        rows = zip(*(column[order].tolist() for column in columns), strict=True)
        return [
            FlowRow(
                names[src],
                names[dst],
                None if bucket == ANY_BUCKET else bucket,
                round(rate),
                round(age_s, 1),
                held_back=weight >= 1,
                path=None
                if path[0] == NO_HOP
                else (names[src], *(names[hop // PARALLEL] for hop in path if hop != NO_HOP)),
            )
            for src, dst, bucket, rate, age_s, weight, path in rows
        ]
