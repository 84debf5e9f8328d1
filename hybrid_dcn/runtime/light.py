"""The optical switches' light levels and alarms, read now and then without holding up a change."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace

from ocs_drivers import Health

READ_EVERY_S = 15.0  # sooner shows an alarm sooner, and keeps the switch busier
REST_PER_READ = 10  # a slow switch spends at most a tenth of its time on these reads
LONGEST_WAIT_S = 30.0  # for a moment at rest, since a change has to queue behind a read

Readings = Mapping[str, Health]  # by optical switch; one that did not answer is missing


class LightReader:
    def __init__(
        self, read: Callable[[], Future[tuple[dict[str, Health], dict[str, str]]]]
    ) -> None:
        self._read = read
        self._last: tuple[object, Readings] = None, {}
        self._rested_at = self._due_at = -math.inf
        self._wanted_since: float | None = None
        self._reading = False

    def get(self, circuits: object, at_rest: bool) -> Readings:
        """Never waits. Levels that were read under other `circuits` are left out; alarms stay."""
        now, (read_under, readings) = time.monotonic(), self._last
        current = read_under == circuits
        if not self._reading and now >= (self._due_at if current else self._rested_at):
            self._wanted_since = self._wanted_since or now
            if at_rest or now > self._wanted_since + LONGEST_WAIT_S:
                self._start(circuits, now)
        return readings if current else {n: replace(r, power={}) for n, r in readings.items()}

    def _start(self, circuits: object, started: float) -> None:
        def finish(done: Future[tuple[dict[str, Health], dict[str, str]]]) -> None:
            failed = done.cancelled() or done.exception()
            self._last, now = (circuits, {} if failed else done.result()[0]), time.monotonic()
            self._rested_at = now + REST_PER_READ * min(now - started, READ_EVERY_S)
            self._due_at = max(now + READ_EVERY_S, self._rested_at)
            self._reading = False

        self._reading, self._wanted_since = True, None
        self._read().add_done_callback(finish)
