"""The switches that would not take their rules: what is wrong with each, and when to try again."""

from __future__ import annotations

import logging
import math
from collections.abc import Collection
from dataclasses import dataclass

from hybrid_dcn.base.clock import Clock

log = logging.getLogger(__name__)

# A shorter wait gets a mended switch back sooner, and has the others reroute more often.
FIRST_RETRY_S, LAST_RETRY_S = 1.0, 8.0
PROOF_S = 3.0  # a switch may take its fixed routes and refuse the next plan's, which take this long


@dataclass
class _Fault:
    problem: str
    wait_s: float
    retry_at: float
    mended_at: float = math.inf


class SwitchFaults:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._faults: dict[str, _Fault] = {}

    @property
    def problems(self) -> dict[str, str]:
        return {name: fault.problem for name, fault in self._faults.items()}

    @property
    def wake_at(self) -> float:
        times = (at for f in self._faults.values() for at in (f.retry_at, f.mended_at))
        return min(times, default=math.inf)

    def add(self, name: str, problem: str) -> None:
        last = self._faults.get(name)
        if not last or last.problem != problem:
            log.error("switch %s: %s", name, problem)
        wait_s = min(2 * last.wait_s, LAST_RETRY_S) if last else FIRST_RETRY_S
        self._faults[name] = _Fault(problem, wait_s, self._clock.now + wait_s)

    def resting(self) -> set[str]:
        """Those that are not to be tried yet."""
        for fault in self._faults.values():
            if fault.retry_at <= self._clock.now:
                fault.retry_at = math.inf
        return {name for name, fault in self._faults.items() if fault.retry_at < math.inf}

    def review(self, working: Collection[str]) -> None:
        """A problem stays listed until its switch has held its rules for a while."""
        now = self._clock.now
        for name, fault in list(self._faults.items()):
            fault.mended_at = min(fault.mended_at, now + PROOF_S) if name in working else math.inf
            if fault.mended_at <= now:
                del self._faults[name]
