"""Whole flows on hashed paths, each as fast as max-min fair sharing lets it be.

A flow takes the path that its bucket is placed on, or else one next hop at each switch, drawn by
the plan's weights. There are no headers, slow start or queues, so real TCP takes a little longer.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hybrid_dcn.dataplane.measurement import Measurement, Tally, large_pairs
from hybrid_dcn.dataplane.paths import PathFinder
from hybrid_dcn.dataplane.routes import planned_routes
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.demand import BUCKETS, BucketRates
from hybrid_dcn.domain.intent import live_slots
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.domain.placement import MOST_HOPS
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.domain.wiring import Wiring
from hybrid_dcn.planning.flows.kernels import fair_rates
from topologies import Fabric

_FLOW = np.dtype(
    [(name, np.int64) for name in ("id", "src", "dst", "hash")]
    + [("left", float), ("start_s", float)]
)
_HASHES = 1 << 31


class FlowModel:
    """Rates are worked out anew at each arrival and departure, but at most once in `step_s`."""

    def __init__(self, fabric: Fabric, seed: int = 0, step_s: float = 0.0) -> None:
        self._trunks, self._slots, self._step_s = Trunks(fabric), live_slots(fabric), step_s
        self._capacity, self._rng = self._trunks.gbps / GBIT_PER_BYTE, np.random.default_rng(seed)
        self._mixers = self._rng.integers(_HASHES, size=self._trunks.nodes) | 1
        self._coming: list[tuple[float, int, int, int, int, float]] = []
        self._flows, self._paths = np.zeros(0, _FLOW), np.zeros((0, 1), np.int64)
        self._sent: list[tuple[np.ndarray, np.ndarray]] = []  # flows and bytes, since the last poll
        self._carried = np.zeros(len(self._capacity) + 1)
        self._measured, self._measured_at = Measurement.empty(self._trunks), 0.0
        self._counted = np.zeros(self._measured.rates.shape, bool)
        self.now = 0.0
        self.end_s: list[float] = []  # of each flow, in the order that they were added
        self.on_end: Callable[[int], None] = lambda _: None

    @property
    def next_busy_s(self) -> float:
        """Now while flows are sending; else when the next starts, or never."""
        return self.now if len(self._flows) else self._coming[0][0] if self._coming else math.inf

    def add(
        self, src: int, dst: int, size: float, start_s: float, connection: int | None = None
    ) -> int:
        """Flows of one `connection` hash alike. Gives the flow's index in `end_s`."""
        rng = self._rng if connection is None else np.random.default_rng(connection)
        flow = start_s, len(self.end_s), src, dst, int(rng.integers(_HASHES)), size
        heapq.heappush(self._coming, flow)
        self.end_s.append(math.inf)
        return flow[1]

    def install(self, plan: Plan, wires: Wiring) -> None:
        trunks, self._peers = self._trunks, self._trunks.peers(wires)
        self._finder = PathFinder(trunks, self._peers)
        self._tables = plan.placement.tables() if plan.placement else {}
        splits = replace(plan, weights=plan.first_hops()), plan
        routes = (planned_routes(trunks, self._peers, self._slots, each) for each in splits)
        self._bounds = [np.r_[0, each.T.cumsum()] for each in routes]
        self._paths = self._route(self._flows)

    def advance(self, until_s: float) -> None:
        while self.now < until_s:
            self._admit()
            flows, rates = self._flows, fair_rates(self._capacity, self._paths)
            begins_s = np.maximum(flows["start_s"], self.now)
            with np.errstate(divide="ignore"):
                ends_s = begins_s + flows["left"] / rates
            event_s = min(
                ends_s.min(initial=math.inf), self._coming[0][0] if self._coming else math.inf
            )
            self.now = min(max(event_s, self.now + self._step_s), until_s)
            if self.now == math.inf:
                return
            sent = np.minimum(rates * (self.now - begins_s).clip(0), flows["left"])
            flows["left"] -= sent
            self._sent.append((flows, sent))
            np.add.at(self._carried, self._paths, sent[:, None])
            ended = ends_s <= self.now
            self._flows, self._paths = flows[~ended], self._paths[~ended]
            for flow, end_s in zip(
                flows["id"][ended].tolist(), ends_s[ended].tolist(), strict=True
            ):
                self.end_s[flow] = end_s
                self.on_end(flow)

    def measure(self) -> Measurement:
        """As Open vSwitch would count: a pair's buckets are known from its second busy poll."""
        span_s, racks = max(self.now - self._measured_at, 1e-9), self._trunks.racks
        flows = np.concatenate([self._flows[:0], *(flows for flows, _ in self._sent)])
        sent = np.concatenate([np.zeros(0), *(sent for _, sent in self._sent)])
        pair = flows["src"] * racks + flows["dst"]
        total = np.bincount(pair, sent, racks * racks).reshape(racks, racks)
        counted = self._counted.flat[pair] & (sent > 0)
        self._counted |= large_pairs(self._trunks, total / span_s, 1)
        keys, row = np.unique(
            (pair * BUCKETS + flows["hash"] % BUCKETS)[counted], return_inverse=True
        )
        src, dst, bucket = np.unravel_index(keys, (racks, racks, BUCKETS))
        buckets = BucketRates(src, dst, bucket, np.bincount(row, sent[counted], len(keys)) / span_s)
        tallies = {rack: Tally(each, each / span_s) for rack, each in enumerate(total)}
        measured = self._measured.updated(
            self._trunks, tallies, self._carried[:-1] / span_s / self._capacity
        )
        self._measured = replace(measured, buckets=buckets, placeable=True, refresh_s=0.0)
        self._sent, self._carried[:], self._measured_at = [], 0, self.now
        return self._measured

    def _admit(self) -> None:
        rows = []
        while self._coming and self._coming[0][0] <= self.now + self._step_s:
            start_s, *identity, size = heapq.heappop(self._coming)
            rows.append((*identity, size, start_s))
        if rows:
            self._flows = np.concatenate((self._flows, np.array(rows, _FLOW)))
            old, new = self._paths, self._route(self._flows[-len(rows) :])
            self._paths = np.full((len(self._flows), max(old.shape[1], new.shape[1])), NOWHERE)
            self._paths[: len(old), : old.shape[1]], self._paths[len(old) :, : new.shape[1]] = (
                old,
                new,
            )

    def _route(self, flows: np.ndarray) -> np.ndarray:
        """[flows, hops] of trunks, padded with NOWHERE. A flow that cannot arrive has none."""
        trunks, node, columns = self._trunks, flows["src"].copy(), []
        column = flows["dst"] * len(trunks.ports)
        for hop in range(trunks.nodes):
            bounds = self._bounds[min(hop, 1)]
            low, high = (bounds[column + trunks.first[node + side]] for side in (0, 1))
            draw = flows["hash"] * self._mixers[node] % _HASHES / _HASHES
            trunk = bounds.searchsorted(low + draw * (high - low), "right") - 1 - column
            columns.append(np.where(high > low, trunk, NOWHERE))
            node = np.where(high > low, self._peers[columns[-1]], node)
            if (high == low).all():
                break
        paths = np.stack(
            columns + [np.full(len(flows), NOWHERE)] * MOST_HOPS * bool(self._tables), axis=1
        )
        paths[node != flows["dst"]] = NOWHERE
        for row, (_, src, dst, hashed, *_) in enumerate(flows.tolist() if self._tables else ()):
            if (table := self._tables.get((src, dst))) and (
                path := self._finder.trunks(src, table[hashed % BUCKETS])
            ):
                paths[row, : len(path)], paths[row, len(path) :] = path, NOWHERE
        return paths
