"""Many short delays, served by one task, and a rate limit."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import YIELD_TURN, Task, until_changed

ACTIONS_AT_ONCE = 256  # more would hold up the other tasks


class Timers:
    """The scheduler looks at every task after every event, so thousands of waits share this one."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._order = clock, itertools.count()
        self._due: list[tuple[float, int, Callable[[], None]]] = []

    def at(self, time_s: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._due, (time_s, next(self._order), action))

    def after(self, delay_s: float, action: Callable[[], None]) -> None:
        self.at(self._clock.now + delay_s, action)

    def run(self) -> Task[None]:
        for done in itertools.count(1):
            while self._next_at() > self._clock.now:
                yield until_changed(self._next_at, self._next_at())
            heapq.heappop(self._due)[2]()
            if done % ACTIONS_AT_ONCE == 0:
                yield YIELD_TURN

    def _next_at(self) -> float:
        return self._due[0][0] if self._due else math.inf


class TokenBucket:
    def __init__(self, clock: Clock, per_s: float, burst: float) -> None:
        self._clock, self._per_s, self._burst = clock, per_s, burst
        self._tokens, self._filled_at = burst, clock.now

    def take(self) -> bool:
        earned = (self._clock.now - self._filled_at) * self._per_s
        self._tokens, self._filled_at = min(self._tokens + earned, self._burst), self._clock.now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True
