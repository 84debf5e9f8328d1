"""Traffic from sFlow: for routers, and for OpenFlow switches whose counters are poor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from hybrid_dcn.base.tasks import Task
from hybrid_dcn.dataplane.interface import Context
from hybrid_dcn.dataplane.measurement import Tally
from hybrid_dcn.dataplane.trunks import Trunks
from hybrid_dcn.domain.demand import BucketRates
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.domain.requests import ReadSamples
from topologies import Port

if TYPE_CHECKING:
    from hybrid_dcn.telemetry.flows import RackTraffic

SILENT_AGENT_S = 60.0  # an idle switch still sends counters, usually every 20 or 30 s


class Samples:
    """Its attributes and `loads` describe the time between the last two calls of `read`."""

    def __init__(self, context: Context) -> None:
        self._clock, self._call = context.clock, context.call
        self._last: tuple[float, RackTraffic] | None = None
        self._port_rates: dict[Port, float] = {}
        self._bucket_bytes: Counter[tuple[int, int, int]] = Counter()
        self.buckets = BucketRates.none()
        self.heard: frozenset[int] = frozenset()  # the racks whose agents are not silent
        self.unknown_ifindexes: Mapping[int, int] = {}

    def read(self) -> Task[dict[int, Tally]]:
        traffic, self._port_rates = (yield from self._fetch()), {}
        bucket_bytes, self._bucket_bytes = self._bucket_bytes, Counter()
        self.buckets = BucketRates.none()
        if traffic is None:
            return {}
        self.heard = frozenset(np.flatnonzero(traffic.silent_s < SILENT_AGENT_S).tolist())
        self.unknown_ifindexes = traffic.unknown_ifindexes
        last, self._last = self._last, (self._clock.now, traffic)
        if last is None or last[1].started_s != traffic.started_s:
            return {}
        before, seconds = last[1], max(self._clock.now - last[0], 1e-3)
        for port, total in traffic.port_bytes.items():
            self._port_rates[port] = (total - before.port_bytes.get(port, 0)) / seconds
        if bucket_bytes:
            src, dst, bucket = np.array(list(bucket_bytes)).T
            sizes = np.fromiter(bucket_bytes.values(), float)
            self.buckets = BucketRates(src, dst, bucket, sizes / seconds)
        sent = traffic.total_bytes - before.total_bytes
        return {rack: Tally(sent[rack], sent[rack] / seconds) for rack in self.heard}

    def loads(self, trunks: Trunks, scale: float) -> np.ndarray:
        """[trunks] as shares of their rates. A link between two spines is not sampled, and is 0."""
        rates = np.array([self._port_rates.get(port, 0) for port in trunks.ports])
        return np.asarray(rates * GBIT_PER_BYTE / (trunks.gbps * scale))

    def sent_by(self, ports: Iterable[Port]) -> Task[int]:
        """The bytes that these ports have been seen to send, since the collector started."""
        traffic = yield from self._fetch()
        return sum(traffic.port_bytes.get(port, 0) for port in ports) if traffic else 0

    def _fetch(self) -> Task[RackTraffic | None]:
        traffic: RackTraffic | None = yield from self._call(ReadSamples())
        if traffic:
            self._bucket_bytes.update(traffic.bucket_bytes)
        return traffic
