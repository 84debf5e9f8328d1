"""Keeps a second controller off the switches, wherever it runs.

The controller in charge keeps renewing a rule of its own on each switch. Another one that finds
a fresh such rule stands by, and takes over once it has gone stale.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from hashlib import blake2b

from hybrid_dcn.control.clock import Clock
from hybrid_dcn.control.switches import Connection, Switches
from hybrid_dcn.control.tasks import Task, Until
from hybrid_dcn.forwarding.messages import COOKIE_TAG_LEASE, COOKIE_TAG_MASK, Rule
from hybrid_dcn.forwarding.packets import PROBE

log = logging.getLogger(__name__)

LEASE_S = 12
RENEW_S = 3.0
LOOK_AGAIN_S = 1.0


class Lease:
    """A restart keeps its `identity`, and so need not wait."""

    def __init__(self, clock: Clock, switches: Switches, identity: str) -> None:
        self._clock, self._switches = clock, switches
        mac = blake2b(identity.encode(errors="replace"), digest_size=6).digest().hex(":")
        match = ("eth_dst", "0e:78:00:00:00:02"), ("eth_src", mac), ("eth_type", PROBE)
        self._rule = Rule(0, 1, match, idle_s=LEASE_S, tag=COOKIE_TAG_LEASE)
        self.taken: set[str] = set()  # the switches that another controller holds

    def take(self, connection: Connection) -> Task[bool]:
        """False if the switch went away first."""
        name = connection.name
        while True:
            rivals = yield from self._rivals([name])
            if self._switches.online.get(name) is not connection:
                return False
            if not rivals:
                self.taken.discard(name)
                self._switches.send(name, [self._rule])
                return True
            if not self.taken:
                log.error("another controller is running this fabric; this one stands by")
            self.taken.add(name)
            yield Until(deadline=self._clock.now + LOOK_AGAIN_S)

    def keep(self, give_up: Callable[[Connection], None]) -> Task[None]:
        """Two that began at once, or one that stalled and its heir: the lower cookie stays."""
        while True:
            yield Until(deadline=self._clock.now + RENEW_S)
            held = {name: c for name, c in self._switches.online.items() if c.greeted}
            for name in held:
                self._switches.send(name, [self._rule])
            for name, cookie in (yield from self._rivals(held, RENEW_S)).items():
                if cookie < self._rule.cookie and self._switches.online.get(name) is held[name]:
                    give_up(held[name])

    def _rivals(self, names: Iterable[str], timeout_s: float = LEASE_S) -> Task[dict[str, int]]:
        """The lowest cookie of another's fresh lease, on each switch that has one."""
        rivals = {}
        for name, rules in (yield from self._switches.ask(names, "leases", timeout_s)).items():
            fresh = {rule.cookie for rule in rules if rule.age_s < LEASE_S} - {self._rule.cookie}
            if leases := [c for c in fresh if c & COOKIE_TAG_MASK == COOKIE_TAG_LEASE]:
                rivals[name] = min(leases)
        return rivals
