"""Asks quiet hosts whether they are still there, and forgets those that are not.

The controller sees no traffic that the switches forward, so this is also how it finds an address
that was moved with no announcement: a host that misses one question is looked for elsewhere.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.timers import Timers
from hybrid_dcn.dataplane.openflow.host_table import HostTable, Key
from hybrid_dcn.dataplane.openflow.neighbours import Neighbours
from hybrid_dcn.domain.host import Station

# Asking more often finds a silent move sooner, and takes more of the controller's time.
QUESTIONS_PER_S = 50
MOST_QUESTIONS_PER_S = 150  # when many fall due together; the answers must pass one port's meter
SHORTEST_QUIET_S, LONGEST_QUIET_S = 3.0, 300.0
NEXT_HOP_QUIET_S = 1.0
# After each question that is not answered. Forgetting late spares a VM that is paused to migrate.
GAPS_S = (0.5, 0.5, 1.0, 4.0, 8.0, 16.0)
HURRIED_MISSES = 3  # suffice for a next hop that has a stand-in, and in a rack whose switch is full
TICK_S = 0.25  # questions go out together, so that the controller wakes less often


@dataclass(eq=False)
class _Watch:
    heard_at: float
    misses: int = 0
    due_at: float = math.inf
    has_turn: bool = False  # its next question has been given a time


class Ageing:
    def __init__(
        self,
        clock: Clock,
        table: HostTable,
        timers: Timers,
        neighbours: Neighbours,
        is_gone: Callable[[str], bool],
    ) -> None:
        """`is_gone` says whether a rack's switch has failed, and not merely lost its controller."""
        self._clock, self._table, self._timers = clock, table, timers
        self._neighbours, self._is_gone = neighbours, is_gone
        self._watches: dict[Key, _Watch] = {}
        self._next_turn_at = -math.inf

    def heard(self, key: Key) -> None:
        watch = self._watches.setdefault(key, _Watch(self._clock.now))
        watch.heard_at, watch.misses, watch.has_turn = self._clock.now, 0, False
        self._check_by(key, watch, watch.heard_at + self._quiet_s(key))

    def is_doubted(self, key: Key) -> bool:
        return key in self._watches and self._watches[key].misses > 1

    def check_now(self, key: Key) -> None:
        watch = self._watches[key]
        watch.heard_at = -math.inf
        if not (watch.misses or watch.has_turn) or watch.misses >= HURRIED_MISSES:
            self._check_by(key, watch, self._clock.now)

    def forget(self, key: Key) -> None:
        self._watches.pop(key, None)
        self._table.remove(key)

    def _quiet_s(self, key: Key) -> float:
        if key in self._table.replaceable:
            return NEXT_HOP_QUIET_S
        return min(max(len(self._watches) / QUESTIONS_PER_S, SHORTEST_QUIET_S), LONGEST_QUIET_S)

    def _check_by(self, key: Key, watch: _Watch, time_s: float) -> None:
        due_at = math.ceil(time_s / TICK_S) * TICK_S
        if due_at < watch.due_at:
            watch.due_at = due_at
            self._timers.at(due_at, lambda: self._check(key, watch, due_at))

    def _check(self, key: Key, watch: _Watch, due_at: float) -> None:
        if self._watches.get(key) is not watch or watch.due_at != due_at:
            return
        host, now, watch.due_at = self._table.get(key), self._clock.now, math.inf
        is_next_hop = key in self._table.replaceable
        if host is None or (is_next_hop and self._is_gone(host.rack)):
            self.forget(key)
            return
        hurried = is_next_hop or host.rack in self._table.crowded
        if not self._neighbours.can_talk(host.rack):
            self.heard(key)  # its silence proves nothing
        elif now + TICK_S < watch.heard_at + self._quiet_s(key) and not watch.misses:
            self._check_by(key, watch, watch.heard_at + self._quiet_s(key))
        elif watch.misses >= (HURRIED_MISSES if hurried else len(GAPS_S)):
            self.forget(key)
        elif not (watch.misses or watch.has_turn or is_next_hop):
            self._next_turn_at = max(
                self._next_turn_at + 1 / MOST_QUESTIONS_PER_S, now - TICK_S / 2
            )
            watch.has_turn = True
            self._check_by(key, watch, self._next_turn_at)
        else:
            self._neighbours.ask(host)
            if watch.misses and not isinstance(key, Station):
                self._neighbours.ask_around(key)
            self._check_by(key, watch, now + GAPS_S[watch.misses] - TICK_S / 2)
            watch.misses += 1
