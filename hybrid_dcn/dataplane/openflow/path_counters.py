"""Chooses the rack pairs whose flows are worth telling apart, and reads their buckets' counters."""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, together
from hybrid_dcn.dataplane.measurement import large_pairs
from hybrid_dcn.dataplane.openflow.forwarder import Forwarder
from hybrid_dcn.dataplane.openflow.path_tables import Pair
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.demand import BUCKETS, BucketRates
from hybrid_dcn.domain.emulated import scale_of
from topologies import Fabric

MOST_COUNTED = 512  # pairs in all; each costs a question to its switch at every poll
COUNTED_PERIODS = 10  # after a pair was last busy, so that a job keeps its table through a pause
TIMEOUT_S = 2.0
LEAST_DATA_BYTES = 200  # a bucket whose packets are smaller carries acknowledgements


class PathCounters:
    def __init__(
        self, fabric: Fabric, clock: Clock, switches: Switches, forwarder: Forwarder
    ) -> None:
        self._clock, self._switches, self._forwarder = clock, switches, forwarder
        self._racks, self._kept_s = list(fabric.racks), COUNTED_PERIODS * fabric.control.period_s
        self._busy_at: dict[Pair, float] = {}
        self._last: dict[Pair, np.ndarray] = {}

    def read(self, rates: np.ndarray) -> Task[BucketRates | None]:
        """`rates` are the pairs' bytes a second. None if the switches can hold no path tables.

        Rewriting a table resets its counters, so they give only each bucket's share of its pair.
        """
        paths, labels = self._forwarder.paths, self._forwarder.labels
        if not paths.placeable:
            return None
        pairs = [pair for pair in paths.counted if pair in paths.tables and rates[pair]]
        answers = yield from together(
            self._switches.ask(
                [self._racks[src]], "buckets", TIMEOUT_S, labels[self._racks[dst]].path_group
            )
            for src, dst in pairs
        )
        rows = [BucketRates.none()]
        for pair, answer in zip(pairs, answers, strict=True):
            groups = answer.get(self._racks[pair[0]])
            if groups and len(groups[0].counts) == BUCKETS:
                rows.append(self._share_out(pair, groups[0].counts, rates[pair]))
        self._choose(rates)
        return BucketRates(*map(np.concatenate, zip(*rows, strict=True)))

    def _share_out(self, pair: Pair, counts: np.ndarray, rate: float) -> BucketRates:
        before, self._last[pair] = self._last.get(pair, 0), counts
        packets, sent = (counts if (counts < before).any() else counts - before).T.astype(float)
        data = np.flatnonzero(sent > LEAST_DATA_BYTES * packets)
        src, dst = (np.full(len(data), rack) for rack in pair)
        return BucketRates(src, dst, data, rate * sent[data] / max(sent.sum(), 1))

    def _choose(self, rates: np.ndarray) -> None:
        large = large_pairs(self._forwarder.trunks, rates, scale_of(self._switches.emulation))
        now, paths = self._clock.now, self._forwarder.paths
        busy = np.argwhere(large)[np.argsort(-rates[large], kind="stable")[:MOST_COUNTED]]
        recent = {pair: at for pair, at in self._busy_at.items() if at > now - self._kept_s}
        fresh = dict.fromkeys(map(tuple, busy.tolist()), now)
        self._busy_at = dict(list((fresh | recent | fresh).items())[:MOST_COUNTED])
        self._last = {pair: counts for pair, counts in self._last.items() if pair in self._busy_at}
        if self._busy_at.keys() != set(paths.counted) or paths.has_stale_entries:
            paths.counted = tuple(self._busy_at)
            self._forwarder.wake()
