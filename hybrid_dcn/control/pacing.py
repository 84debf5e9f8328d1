"""How fast the optics may move: the operator's caps, and a pause after a change fails."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Hashable, Sequence

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.requests import Change
from hybrid_dcn.domain.staging import fitting_beside
from topologies import Fabric

HOUR_S = 3600.0
# For each circuit of a real switch, unless the file says: mirrors and relays wear.
MOVES_AN_HOUR = 30
FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 60.0


def moves(before: Sequence[Hashable], after: Sequence[Hashable]) -> int:
    """Circuits made; or circuits broken, when more than twice as many are: one frees two racks."""
    old, new = Counter(before), Counter(after)
    return max((new - old).total(), math.ceil((old - new).total() / 2))


class Pacing:
    def __init__(self, fabric: Fabric, clock: Clock) -> None:
        self._control, self._clock = fabric.control, clock
        real = any(ocs.url for ocs in fabric.ocs.values())
        usual = MOVES_AN_HOUR * len(fabric.circuit_ports) // 2 if real else 0
        self._hourly = fabric.control.max_moves_per_hour or usual or math.inf
        self._spent: deque[tuple[float, int]] = deque()
        self._paused_until, self._pause_s = -math.inf, FIRST_PAUSE_S

    def room(self) -> float:
        """How many circuits may move now."""
        now = self._clock.now
        if now < self._paused_until:
            return 0
        while self._spent and self._spent[0][0] <= now - HOUR_S:
            self._spent.popleft()
        hourly = self._hourly - sum(n for _, n in self._spent)
        return min(hourly, self._control.max_moves_at_once or math.inf)

    def allows(self, before: Sequence[Circuit], after: Sequence[Circuit]) -> bool:
        return moves(before, after) <= self.room()

    def spend(self, change: Change, age_s: float = 0) -> None:
        if self._hourly < math.inf:
            self._spent.append((self._clock.now - age_s, moves(change.before, change.after)))

    def pause(self) -> None:
        self._paused_until = self._clock.now + self._pause_s
        self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)

    def succeed(self) -> None:
        self._pause_s = FIRST_PAUSE_S

    def step_towards(
        self, network: Network, lit: Sequence[Circuit], goal: Sequence[Circuit]
    ) -> tuple[Circuit, ...]:
        """The circuits to have next, on the way to `goal`."""
        if self.allows(lit, goal):
            return tuple(sorted(goal))
        room = int(self.room())
        old, new = Counter(lit), Counter(goal)
        arriving, leaving = sorted((new - old).elements()), sorted((old - new).elements())
        step = [*(old & new).elements(), *arriving[:room]]
        staying = fitting_beside(network, step, leaving if arriving else leaving[2 * room :])
        if not self.allows(lit, step + staying):
            # Link conflicts push out too many at once: break some first, and make none.
            return tuple(sorted([*(old & new).elements(), *leaving[2 * room :]]))
        return tuple(sorted(step + staying))
