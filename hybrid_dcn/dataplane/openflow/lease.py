"""Keeps a second controller off the switches, wherever it runs.

The controller in charge keeps renewing a rule of its own on each switch. Another one that finds
a fresh such rule stands by, and takes over once it has gone stale. A second rule holds a digest of
the operator's orders, so that the heir can tell whether it lacks any.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from hashlib import blake2b

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow.messages import (
    COOKIE_ORDERS,
    COOKIE_TAG_LEASE,
    COOKIE_TAG_MASK,
    Rule,
)
from hybrid_dcn.dataplane.openflow.packets import PROBE
from hybrid_dcn.dataplane.openflow.switches import Connection, Switches
from hybrid_dcn.domain.intent import Intent

log = logging.getLogger(__name__)

LEASE_S = 12
RENEW_S = 3.0
LOOK_AGAIN_S = 1.0


def orders_rules(intent: Intent) -> list[Rule]:
    if intent == Intent():
        return []
    orders = intent.mode, intent.frozen, *map(sorted, (intent.pinned, intent.forbidden))
    text = repr((orders, sorted(intent.drained)))
    return [_idle_rule(text, "0e:78:00:00:00:03", COOKIE_TAG_LEASE | COOKIE_ORDERS)]


class Lease:
    """A restart keeps its `identity`, and so need not wait."""

    def __init__(self, clock: Clock, switches: Switches, identity: str) -> None:
        self._clock, self._switches = clock, switches
        self._rule = _idle_rule(identity, "0e:78:00:00:00:02", COOKIE_TAG_LEASE)
        self._orders: list[Rule] = []
        self.taken: set[str] = set()  # the switches that another controller holds

    def declare(self, intent: Intent) -> None:
        self._orders = orders_rules(intent)
        self._renew()

    def take(self, connection: Connection, on_unknown_orders: Callable[[], None]) -> Task[bool]:
        """False if the switch went away first."""
        name, last_seen = connection.name, set[int]()
        while True:
            cookies = (yield from self._others([name])).get(name, set())
            if self._switches.online.get(name) is not connection:
                return False
            if not _leases(cookies):
                if last_seen - _leases(last_seen):
                    on_unknown_orders()
                self.taken.discard(name)
                self._switches.send(name, [self._rule, *self._orders])
                return True
            if not self.taken:
                log.error("another controller is running this fabric; this one stands by")
            self.taken.add(name)
            last_seen = cookies
            yield Until(deadline=self._clock.now + LOOK_AGAIN_S)

    def keep(self, give_up: Callable[[Connection], None]) -> Task[None]:
        """Two that began at once, or one that stalled and its heir: the lower cookie stays."""
        while True:
            yield Until(deadline=self._clock.now + RENEW_S)
            held = self._renew()
            for name, cookies in (yield from self._others(held, RENEW_S)).items():
                outranked = any(cookie < self._rule.cookie for cookie in _leases(cookies))
                if outranked and self._switches.online.get(name) is held[name]:
                    give_up(held[name])

    def _renew(self) -> dict[str, Connection]:
        held = {name: c for name, c in self._switches.online.items() if c.greeted}
        for name in held:
            self._switches.send(name, [self._rule, *self._orders])
        return held

    def _others(
        self, names: Iterable[str], timeout_s: float = LEASE_S
    ) -> Task[dict[str, set[int]]]:
        """The cookies of each switch's fresh leases and orders, but for our own."""
        answers = yield from self._switches.ask(names, "leases", timeout_s)
        ours = {rule.cookie for rule in (self._rule, *self._orders)}
        return {
            name: {
                rule.cookie
                for rule in rules
                if rule.age_s < LEASE_S and rule.cookie & COOKIE_TAG_MASK == COOKIE_TAG_LEASE
            }
            - ours
            for name, rules in answers.items()
        }


def _idle_rule(text: str, eth_dst: str, tag: int) -> Rule:
    """It matches no traffic, so it lapses unless it is renewed."""
    mac = blake2b(text.encode(errors="replace"), digest_size=6).digest().hex(":")
    match = ("eth_dst", eth_dst), ("eth_src", mac), ("eth_type", PROBE)
    return Rule(0, 1, match, idle_s=LEASE_S, tag=tag)


def _leases(cookies: set[int]) -> set[int]:
    return {cookie for cookie in cookies if not cookie & COOKIE_ORDERS}
