"""Keeps the routers' routes true to the plan in force and to the circuits that work.

Racks carry no transit on the fixed links, so a packet that has once left by a router's own paths
goes straight to its rack. A loop could then only be made of circuits, and one plan's circuits have
none. Any part of one plan is therefore loop-free, whichever routers fall back or lapse. An update
keeps the routers within one plan by going in two rounds:

1. Withdraw each route that uses a circuit which the new one does not, and see the router's own
   route return. What is left is part of the new plan.
2. Announce the new routes, in any order, and see the routers choose them.

What a router kept from an earlier session is unknown, so round 1 has it drop all of that. A router
that does not finish round 1 in time is *overdue*: nothing is steered through it until it does.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.base.text import some
from hybrid_dcn.dataplane.bgp.messages import RouterCommand, Update
from hybrid_dcn.dataplane.bgp.router import Router
from hybrid_dcn.dataplane.bgp.steering import Steering
from hybrid_dcn.domain.requests import Install
from hybrid_dcn.domain.wiring import Wire, Wiring

log = logging.getLogger(__name__)

READ_BACK_S = 5.0  # FRR takes 0.05 s. Longer holds up a change; shorter sets a busy router aside.


class Forwarder:
    def __init__(self, clock: Clock, steering: Steering, routers: dict[str, Router]) -> None:
        self._clock, self._steering, self._routers = clock, steering, routers
        self.outbox: list[RouterCommand] = []
        self.carrying: Wiring | None = None
        self.observing = False
        self._wanted: Install | None = None
        self._stale = self._busy = False

    def wake(self) -> None:
        self._stale = True

    def install(self, wanted: Install) -> Task[bool]:
        self._wanted, self._stale = wanted, True
        yield Until(lambda: not self._stale and not self._busy)
        return True

    def run(self) -> Task[None]:
        """Until the first plan comes, the routers keep what an earlier controller gave them."""
        while True:
            yield Until(lambda: self._stale and self._wanted)
            self._busy, self._stale = True, False
            yield from self._converge()
            self._busy = False

    def lit_since(self, ends: Wire) -> float | None:
        """Since when each end has heard the other, if it does."""
        since = []
        for near, far in ends, ends[::-1]:
            neighbour = self._routers[near.switch].neighbours.get(far)
            if neighbour is None or neighbour.port != near:
                return None
            since.append(neighbour.since)
        return max(since)

    def reachable(self) -> set[str]:
        """The prefixes that some router has its own route to. Of the rest, silence says nothing."""
        return set().union(*(router.own for router in self._routers.values()))

    def _cut_off(self) -> set[str]:
        """The prefixes of each rack whose own BGP neither reaches another rack nor is reached."""
        heard: set[str] = set()
        alone: set[str] = set()
        for name, router in self._routers.items():
            prefixes = self._steering.prefixes[name]
            heard |= (others := router.own.difference(prefixes))
            alone.update(() if others else prefixes)
        return alone - heard

    def _usable(self, ends: Wire) -> bool:
        able = all(self._routers[port.switch].steerable for port in ends)
        return able and self.lit_since(ends) is not None

    def _converge(self) -> Task[None]:
        assert self._wanted
        wires = frozenset(filter(self._usable, () if self.observing else self._wanted.wires))
        wanted = self._steering.routes(self._wanted.plan, wires, self._routers)
        routers, reachable = [r for r in self._routers.values() if r.synced], self.reachable()
        self._send(router.withdraw(wanted.get(router.name, {}), reachable) for router in routers)
        waiting = [router for router in routers if not router.overdue]
        yield from self._read_back(waiting, lambda router: not router.withdrawn)
        cut_off = self._cut_off() if any(router.withdrawn for router in routers) else set()
        for router in routers:
            router.withdrawn -= cut_off
            if router.overdue != bool(router.withdrawn):
                router.overdue, self._stale = bool(router.withdrawn), True
                if router.overdue:
                    prefixes = some(sorted(router.withdrawn))
                    log.error("router %s has no route of its own to %s", router.name, prefixes)
        if self._stale:  # the wanted routes may lead through a router that has since dropped out
            return
        updates = self._send(r.announce(wanted[r.name]) for r in routers if r.name in wanted)
        self.carrying = wires
        waiting = [self._routers[update.router] for update in updates]
        yield from self._read_back(waiting, lambda r: r.own.isdisjoint(r.routes.keys() - r.ignored))
        for router in () if self._stale else waiting:
            router.ignored = router.own.intersection(router.routes)

    def _read_back(self, routers: list[Router], done: Callable[[Router], bool]) -> Task[None]:
        deadline = self._clock.now + READ_BACK_S
        pending = list(routers)

        def all_done() -> bool:
            while pending and done(pending[-1]):
                pending.pop()
            return not pending

        yield Until(all_done, deadline)

    def _send(self, updates: Iterable[Update | None]) -> list[Update]:
        sent = [update for update in updates if update]
        self.outbox += sent
        return sent
