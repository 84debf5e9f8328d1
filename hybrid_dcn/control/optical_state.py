"""What the loop knows of the optics: which circuits work, which ports do not, how slow they are."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.domain.requests import OpticsReport, Probe, Proof, Steps, SwitchOptics
from hybrid_dcn.domain.wiring import Wire, Wiring, circuit_of, ports_of, standing_wires
from topologies import Fabric, Port

log = logging.getLogger(__name__)

# A shorter rest gets a mended port back sooner, and wastes more changes on a broken one.
FIRST_BACKOFF_S = 5.0
LONGEST_BACKOFF_S = 600.0
# Transceivers may flap as they lock. Until these have been watched once, assume that they do.
FIRST_HOLD_S = 2.0
SHORTEST_HOLD_S = 0.01
LOCK_TIMEOUT_S = 12.0  # shorter gives up on a dark circuit sooner, and on a slow transceiver too


@dataclass(frozen=True)
class PortBackoff:
    until: float
    length_s: float


class OpticalState:
    def __init__(self, fabric: Fabric, clock: Clock) -> None:
        self._fabric, self._clock = fabric, clock
        self.report = OpticsReport()
        self.proved: Wiring = frozenset()
        self.hold_s = FIRST_HOLD_S
        self._false_start_s = 0.0
        self._dark_s = fabric.control.drain_s + max(
            (ocs.dark_s for ocs in fabric.ocs.values()), default=0
        )
        self._backoffs: dict[Port, PortBackoff] = {}
        self._lost: set[Wire] = set()
        self.faulty: frozenset[Port] = frozenset()  # failed, and not seen to work since
        self.stuck: frozenset[str] = frozenset()  # the switches that cannot be programmed

    @property
    def change_s(self) -> float:
        """How long a circuit that moves carries nothing."""
        return self._dark_s + self.hold_s

    @property
    def set_aside(self) -> frozenset[Port]:
        return frozenset(
            port for port, rest in self._backoffs.copy().items() if rest.until > self._clock.now
        )

    @property
    def unusable(self) -> frozenset[Port]:
        return self.set_aside | self.report.blocked | ports_of(self.held)

    @property
    def held(self) -> Wiring:
        """The circuits that must stay patched, since a stuck switch may be sending on them."""
        if not self.stuck:
            return frozenset()
        touching = (e for e in self.report.wires if {e[0].switch, e[1].switch} & self.stuck)
        return frozenset(ends for ends in touching if circuit_of(self._fabric, ends))

    def lose(self, ends: Wire) -> None:
        """Its light went out. The next report says whether its ports are to blame."""
        self.proved -= {ends}
        self._lost.add(ends)

    def fail(self, wires: Iterable[Wire]) -> None:
        """Set both ports aside, since either may be at fault: twice as long at each repeat."""
        now = self._clock.now
        for ends in wires:
            log.warning("the circuit %s - %s carries nothing; its ports are set aside", *ends)
            self.proved, self.faulty = self.proved - {ends}, self.faulty.union(ends)
            for port in ends:
                last = self._backoffs.get(port)
                again = last is not None and now < last.until + LONGEST_BACKOFF_S
                length_s = (
                    min(2 * last.length_s, LONGEST_BACKOFF_S) if last and again else FIRST_BACKOFF_S
                )
                self._backoffs[port] = PortBackoff(now + length_s, length_s)

    @property
    def reachable(self) -> frozenset[str]:
        return frozenset(self._fabric.ocs) - set(self.report.errors)

    def switch(self, wires: Wiring) -> Steps[str | None]:
        """Leave just these wires, the held ones and the fixed links, on the optics that answer."""
        silent, staying = self.report.errors, self.held | standing_wires(self._fabric)
        report = yield SwitchOptics(wires | staying, self.reachable)
        self.take(replace(report, errors={**silent, **report.errors}))
        return report.halted

    def mend_fixed_links(self) -> Steps[None]:
        """Patch the fixed links that run through an optical switch, if any is not."""
        standing = standing_wires(self._fabric)
        ours, fabric = ports_of(standing), self._fabric
        whole = ports_of(standing & self.report.wires)
        broken = (k for k in fabric.links if k.via in self.reachable and k.a not in whole)
        if any(self.report.blocked.isdisjoint((link.a, link.b)) for link in broken):
            yield from self.switch(frozenset(filter(ours.isdisjoint, self.report.wires)))

    def take(self, report: OpticsReport) -> None:
        """A switch that did not answer is taken to have kept its circuits: probes will tell."""
        for name, error in report.errors.items():
            if self.report.errors.get(name) != error:
                log.warning("optical switch %s: %s", name, error)
        for port in sorted(report.blocked - self.report.blocked):
            log.warning("%s is patched to a port that is not ours; planning without it", port)
        self.report = replace(report, halted=None)
        self.fail(sorted(self._lost & report.wires))
        self._lost.clear()
        owner = self._fabric.circuit_ports
        self.proved = frozenset(
            ends for ends in self.proved if ends in report.wires or owner[ends[0]] in report.errors
        )

    def audit(self, absent: frozenset[Port]) -> Steps[None]:
        """Probe the circuits in use, and any others that the optical switches show."""
        shown = {ends for ends in self.report.wires if circuit_of(self._fabric, ends)}
        skipped = self.unusable | absent
        known = self.proved
        wires = frozenset(ends for ends in shown | known if skipped.isdisjoint(ends))
        if wires:
            hold_s = 0 if wires <= known else self._settled_hold_s()
            proof: Proof = yield Probe(wires, hold_s, timeout_s=1 + hold_s)
            self._accept(wires, proof)

    def prove(self, wires: Wiring, drained_at: float) -> Steps[None]:
        """Probe circuits that were just switched, and learn from how they came up."""
        timeout_s = max(LOCK_TIMEOUT_S, 3 * self.change_s)
        proof: Proof = yield Probe(wires, self.hold_s, timeout_s)
        if proof.wires == wires:
            dark_s = min(self._clock.now - drained_at, timeout_s) - self.hold_s
            self._dark_s += (max(dark_s, 0) - self._dark_s) * 0.5
        self._false_start_s = min(max(self._false_start_s, proof.false_start_s), FIRST_HOLD_S)
        if proof.wires:
            self.hold_s = self._settled_hold_s()
        self._accept(wires, proof)

    def _settled_hold_s(self) -> float:
        """Optics that switch in microseconds are not watched for a thousand times as long."""
        dark_s = max(ocs.dark_s for ocs in self._fabric.ocs.values()) or SHORTEST_HOLD_S
        return max(min(SHORTEST_HOLD_S, dark_s), 2 * self._false_start_s)

    def _accept(self, asked: Wiring, proof: Proof) -> None:
        for sender, port in sorted(proof.strays.items()):
            log.warning("the fibre from %s is miswired: its probe came out at %s", sender, port)
        resting = self.set_aside  # a circuit may have failed while the probes were out
        self.fail(ends for ends in sorted(asked - proof.wires) if resting.isdisjoint(ends))
        self.proved |= {ends for ends in proof.wires if resting.isdisjoint(ends)}
        self.faulty -= ports_of(proof.wires) - resting
