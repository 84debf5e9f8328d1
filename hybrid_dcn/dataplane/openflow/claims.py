"""Decides who has an address when it is heard from a new place.

A *contest* for one address runs in rounds. A round asks each place, and closes PATIENCE_S after
the first answer. Then:

- If several places answered, that is a conflict. The one in the address's own rack keeps it, and
  between equals the one that had it first.
- If only others than the present holder answered, the address moves. A holder that has answered
  before is allowed to miss one round.

The old place is not asked until the new one has answered, so forged ARP reaches no other rack. A
host that appears with the holder's own MAC has migrated, or turned to its backup port. It is
followed at once, and the contest moves the address back if that was wrong.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.timers import Timers
from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.host_table import HostTable
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.neighbours import Neighbours
from hybrid_dcn.domain.host import Address, AddressConflict, Host
from topologies import Fabric, Port

log = logging.getLogger(__name__)

# Longer protects a slow holder from losing its address for a moment, and delays every failover.
PATIENCE_S = 0.05
ROUND_S = 1.0  # the longest gap between rounds, and the wait for a round's first answer
WATCH_S = 30.0  # how long a displaced holder is still asked, in case it was only absent
MOST_PLACES = 8
MOST_CONTESTS = 4096
MOST_CONFLICTS = 1000


@dataclass(eq=False)
class _Contest:
    places: list[Host]  # oldest first
    ends_at: float
    old_asked: bool
    answers: set[Host] = field(default_factory=set)  # since the last round closed
    ever_answered: set[Host] = field(default_factory=set)
    gap_s: float = PATIENCE_S
    asked_at: float = 0.0
    step: int = 0  # rises to cancel the timer that is set
    phase: Literal["asking", "closing", "resting"] = "asking"
    in_conflict: bool = False


class Claims:
    def __init__(
        self,
        fabric: Fabric,
        clock: Clock,
        table: HostTable,
        timers: Timers,
        neighbours: Neighbours,
        accept: Callable[[Host], None],
    ) -> None:
        self._fabric, self._clock, self._table, self._timers = fabric, clock, table, timers
        self._neighbours, self._accept = neighbours, accept
        self.conflicts: dict[tuple[Address, Port], AddressConflict] = {}  # the newest last
        self._contests: dict[Address, _Contest] = {}

    def is_contested(self, address: Address) -> bool:
        return address in self._contests

    def abandon(self, address: Address) -> None:
        self._contests.pop(address, None)

    def hear(self, host: Host, answered: bool) -> None:
        """`answered` means that it replied to us. Otherwise it has only spoken."""
        holder, contest = self._table.known.get(host.address), self._contests.get(host.address)
        if contest is None:
            if len(self._contests) >= MOST_CONTESTS:
                return
            migrated = bool(holder and holder.mac == host.mac)
            places = [holder, host] if holder else [host]
            contest = _Contest(places, self._clock.now + ROUND_S, old_asked=migrated)
            self._contests[host.address] = contest
            if migrated:
                self._move(host, holder)
            self._open(contest)
        elif host != holder and not answered:
            self._join(contest, host)
            contest.gap_s = PATIENCE_S
            if contest.phase != "closing" and self._clock.now >= contest.asked_at + PATIENCE_S:
                self._open(contest)
        if answered:
            self._count(contest, host)

    def record(self, rival: Host, kept: str) -> None:
        now, key = self._clock.now, (rival.address, rival.attachment)
        old = self.conflicts.pop(key, None)
        if old and now < old.last_s + WATCH_S:
            self.conflicts[key] = old._replace(last_s=now)
            return
        self.conflicts[key] = AddressConflict(rival, kept, now, now)
        log.warning("%s", self.conflicts[key])
        if len(self.conflicts) > MOST_CONFLICTS:
            del self.conflicts[next(iter(self.conflicts))]

    def _join(self, contest: _Contest, host: Host) -> None:
        contest.ends_at = max(contest.ends_at, self._clock.now + ROUND_S)
        if host not in contest.places:
            if len(contest.places) >= MOST_PLACES:
                silent = (h for h in contest.places[1:] if h not in contest.ever_answered)
                contest.places.remove(next(silent, contest.places[-1]))
            contest.places.append(host)

    def _count(self, contest: _Contest, host: Host) -> None:
        if host not in contest.places:
            self._join(contest, host)
        contest.answers.add(host)
        if not contest.old_asked:
            contest.old_asked = True
            if holder := self._table.known.get(host.address):
                self._neighbours.ask(holder)
            else:
                self._neighbours.ask_around(host.address)
        if contest.phase == "asking":  # a late answer counts in the next round
            contest.phase = "closing"
            self._then(contest, PATIENCE_S, self._close)

    def _open(self, contest: _Contest) -> None:
        holder = self._table.known.get(contest.places[0].address)
        contest.asked_at, contest.phase = self._clock.now, "asking"
        for place in contest.places:
            if contest.old_asked or place != holder:
                self._neighbours.ask(place)
        self._then(contest, ROUND_S, self._close)

    def _close(self, contest: _Contest) -> None:
        live = [place for place in contest.places if place in contest.answers]
        contest.answers, contest.phase = set(), "resting"
        if live:
            self._judge(contest, live)
        if self._clock.now >= contest.ends_at:
            self.abandon(contest.places[0].address)
        else:
            self._then(contest, contest.gap_s, self._open)
            contest.gap_s = min(2 * contest.gap_s, ROUND_S)

    def _judge(self, contest: _Contest, live: list[Host]) -> None:
        best, now = min(live, key=lambda host: not self._table.is_home(host)), self._clock.now
        holder = self._table.known.get(best.address)
        contest.ever_answered.update(live)
        if holder and holder not in live and holder in contest.ever_answered:
            contest.ever_answered.remove(holder)
            contest.gap_s, contest.ends_at = PATIENCE_S, max(contest.ends_at, now + ROUND_S)
            return
        if best != holder:
            self._move(best, holder)
            contest.ends_at = now + (WATCH_S if holder else ROUND_S)
        for rival in live:
            if rival != best:
                self.record(rival, f"{best.mac} at {best.attachment}")
                contest.ends_at = max(contest.ends_at, now + 3 * ROUND_S)
        if contest.in_conflict != (len(live) > 1):  # a rival's ARP has misled its neighbours
            contest.in_conflict = len(live) > 1
            self._announce(best, [place for place in contest.places if place != best])

    def _move(self, host: Host, old: Host | None) -> None:
        self._accept(host)
        if old and (old.mac, old.segment) != (host.mac, host.segment):
            self._announce(host, [old])

    def _announce(self, host: Host, others: list[Host]) -> None:
        """Correct the caches of the `others`' neighbours. No claimant is told: it would protest."""
        quiet = {place.attachment for place in (host, *others)}
        for rack, vlan in dict.fromkeys(place.segment for place in others):
            mac = host.mac if (rack, vlan) == host.segment else FABRIC_MAC
            ports = [n for n in self._fabric.racks[rack].host_ports if (rack, n) not in quiet]
            if self._table.can_reach(vlan, host):
                self._neighbours.send(rack, packets.announcement(host.address, mac, vlan), ports)

    def _then(self, contest: _Contest, delay_s: float, action: Callable[[_Contest], None]) -> None:
        """In place of whatever this contest was to do next."""
        contest.step = step = contest.step + 1

        def if_still_due() -> None:
            if contest.step == step and self._contests.get(contest.places[0].address) is contest:
                action(contest)

        self._timers.after(delay_s, if_still_due)
