"""Checks that each fixed link leads where the fabric file says, and carries frames both ways."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow.prober import Prober
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.requests import Probe
from hybrid_dcn.domain.wiring import wire
from topologies import Fabric, Link

log = logging.getLogger(__name__)

LOOK_S = 0.5  # for links that have just come up
RECHECK_S, RECHECK_SUSPECT_S = 10.0, 2.0
PROBE_TIMEOUT_S = 1.0
LINKS_AT_ONCE = 64


class Cabling:
    """An Ethernet switch passes no probe on, so its links are taken on trust."""

    def __init__(
        self,
        fabric: Fabric,
        clock: Clock,
        switches: Switches,
        programmed: Callable[[str], bool],
        on_change: Callable[[], None],
    ) -> None:
        self._fabric, self._clock, self._switches = fabric, clock, switches
        self._programmed, self._on_change = programmed, on_change
        self.prober = Prober(clock, switches)
        self.miswired: set[Link] = set()  # a probe came out somewhere else
        self.problems: dict[Link, str] = {}  # of those, and of the links where none came out
        self._due: dict[Link, float] = {}
        self._heard_any = False  # until then, silence may only mean that the switches cannot probe

    def run(self) -> Task[None]:
        while True:
            ready = filter(self._can_probe, self._fabric.links)
            self._due = {link: self._due.get(link, -math.inf) for link in ready}
            due = [link for link, at in self._due.items() if at <= self._clock.now]
            for start in range(0, len(due), LINKS_AT_ONCE):
                yield from self._check(due[start : start + LINKS_AT_ONCE])
            yield Until(deadline=self._clock.now + LOOK_S)

    def _can_probe(self, link: Link) -> bool:
        return all(self._programmed(p.switch) and self._switches.is_up(p) for p in (link.a, link.b))

    def _check(self, links: list[Link]) -> Task[None]:
        wires = {link: wire(link.a, link.b) for link in links}
        proof = yield from self.prober.probe(Probe(frozenset(wires.values()), 0, PROBE_TIMEOUT_S))
        self._heard_any |= bool(proof.wires)
        doubted = {port.switch for ends in set(wires.values()) - proof.wires for port in ends}
        answering = yield from self._switches.ask(sorted(doubted), "barrier")
        for link, ends in wires.items():
            strays = [
                f"{port} leads to {proof.strays[port]}" for port in ends if port in proof.strays
            ]
            if ends in proof.wires:
                self._judge(link, None)
            elif strays:
                self._judge(link, f"is miswired: {', and '.join(strays)}", miswired=True)
            elif (
                self._heard_any
                and self._can_probe(link)
                and all(p.switch in answering for p in ends)
            ):
                self._judge(link, "is up, but loses every probe")
            wait_s = RECHECK_S if ends in proof.wires else RECHECK_SUSPECT_S
            self._due[link] = self._clock.now + wait_s

    def _judge(self, link: Link, problem: str | None, miswired: bool = False) -> None:
        if self.problems.get(link) == problem:
            return
        (self.miswired.add if miswired else self.miswired.discard)(link)
        self.problems.pop(link, None)
        if problem:
            self.problems[link] = problem
            log.error("the link %s - %s %s", link.a, link.b, problem)
        self._on_change()
