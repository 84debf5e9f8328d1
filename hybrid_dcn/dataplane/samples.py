"""The bytes that each rack sent to each other, from sFlow, for switches whose counters are poor."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hybrid_dcn.base.tasks import Task
from hybrid_dcn.dataplane.interface import Context
from hybrid_dcn.dataplane.measurement import Tally
from hybrid_dcn.domain.requests import ReadSamples

if TYPE_CHECKING:
    from hybrid_dcn.telemetry.flows import RackTraffic

SILENT_AGENT_S = 60.0


class Samples:
    def __init__(self, context: Context) -> None:
        self._clock, self._call = context.clock, context.call
        self._last: tuple[float, RackTraffic] | None = None

    def read(self) -> Task[dict[int, Tally]]:
        traffic: RackTraffic | None = yield from self._call(ReadSamples())
        if traffic is None:
            return {}
        last, self._last = self._last, (self._clock.now, traffic)
        if last is None or last[1].started_s != traffic.started_s:
            return {}
        sent, seconds = traffic.total_bytes - last[1].total_bytes, self._clock.now - last[0]
        heard = np.flatnonzero(traffic.silent_s < SILENT_AGENT_S).tolist()
        return {rack: Tally(sent[rack], sent[rack] / max(seconds, 1e-3)) for rack in heard}
