"""Sets the links' measured loads beside those that the plan should have given."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hybrid_dcn.dataplane.measurement import Measurement
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.demand import LargeFlows
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.domain.placement import NO_HOP, PARALLEL, Placement
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.wiring import Wiring
from hybrid_dcn.traffic.estimation import held_back, planned_loads

# Below the usual 85% for a full link, since a job's bursts may fill only part of a poll.
BUSY = 0.7
MISMATCH = 0.25  # of a link's rate: less can come from the counters being read at different moments
NOISE = 0.1  # other traffic below this share of a link is not worth moving a flow for


@dataclass(frozen=True)
class Mismatch:
    """Loads are shares of the rate of all links from one switch to the other."""

    src: str
    dst: str
    planned: float
    measured: float


class LoadCheck:
    """Its loads are smoothed over a period, and skip the polls in which the plan changed."""

    def __init__(self, trunks: Trunks, names: list[str]) -> None:
        self._trunks, self._names = trunks, names
        self._plan: Plan | None = None
        self._arcs = np.zeros(0, np.int64)
        self._loads = np.zeros((3, 0))  # of each arc: measured, planned, and that of `flows`
        self.held_pairs = np.zeros((trunks.racks, trunks.racks), bool)

    def update(
        self,
        plan: Plan,
        wires: Wiring,
        measured: Measurement,
        scale: float,
        flows: LargeFlows,
        smoothing: float,
    ) -> np.ndarray:
        """Whether each of the `flows` crossed a busy link."""
        trunks, arcs = self._trunks, plan.tail.astype(np.int64) * self._trunks.nodes + plan.head
        peers = trunks.peers(wires)
        keys = trunks.node * trunks.nodes + peers
        lit = np.flatnonzero((peers != NOWHERE) & np.isin(keys, arcs))
        arc, busy = arcs.searchsorted(keys[lit]), np.zeros(len(arcs) + 1, bool)
        busy[arc[measured.loads[lit] >= BUSY]] = True
        paths = self._arcs_of(plan, arcs, flows)
        placed = paths[:, 0] != NO_HOP
        own, rest = np.zeros((2, *measured.rates.shape))
        np.add.at(own, (flows.src[~placed], flows.dst[~placed]), flows.bytes_per_s[~placed])
        np.add.at(rest, (flows.src, flows.dst), -flows.bytes_per_s)
        rest = np.maximum(rest + measured.rates, 0)
        held = held_back(plan, own + rest, busy[:-1]) if busy.any() else own < 0
        held_flows = np.where(placed, busy[paths].any(axis=1), held[flows.src, flows.dst])
        held[flows.src[held_flows], flows.dst[held_flows]] = True
        self.held_pairs = held
        if plan is self._plan:
            sent = np.bincount(
                paths.ravel() + 1, flows.bytes_per_s.repeat(paths.shape[1]), len(busy)
            )
            large, other = (planned_loads(plan, each) for each in (own, rest))
            gbps = np.stack((large + other + sent[1:], large + sent[1:])) * GBIT_PER_BYTE / scale
            seen = np.bincount(arc, measured.loads[lit] * trunks.gbps[lit], len(arcs))
            loads = np.vstack((seen, gbps)) / plan.gbps
            self._loads += (loads - self._loads) * smoothing
        elif not np.array_equal(arcs, self._arcs):
            self._arcs, self._loads = arcs, np.zeros((3, len(arcs)))
        self._plan = plan
        return np.asarray(held_flows)

    def other_load(self) -> np.ndarray:
        """[nodes, nodes]: what each arc carries beyond the large flows, planned for or not."""
        measured, _, large = self._loads
        other = np.zeros((self._trunks.nodes,) * 2, np.float32)
        other.flat[self._arcs] = np.floor(np.maximum(measured - large, 0) / NOISE) * NOISE
        return other

    def mismatches(self) -> tuple[Mismatch, ...]:
        """The worst first."""
        measured, planned, _ = self._loads.round(2)
        error = np.abs(
            measured - np.minimum(planned, 1)
        )  # what a full link drops is counted as sent
        worst = np.argsort(-error)[: np.count_nonzero(error > MISMATCH)].tolist()
        ends = (divmod(self._arcs[arc], self._trunks.nodes) for arc in worst)
        return tuple(
            Mismatch(self._names[a], self._names[b], float(planned[arc]), float(measured[arc]))
            for arc, (a, b) in zip(worst, ends, strict=True)
        )

    def _arcs_of(self, plan: Plan, arcs: np.ndarray, flows: LargeFlows) -> np.ndarray:
        """[flows, hops], padded with `NO_HOP`; none for a flow that follows the plan's splits."""
        hops = (plan.placement or Placement.none()).hops_of(flows)
        heads = hops // PARALLEL
        keys = np.c_[flows.src, heads[:, :-1]] * self._trunks.nodes + heads
        return np.where(hops == NO_HOP, NO_HOP, arcs.searchsorted(keys))
