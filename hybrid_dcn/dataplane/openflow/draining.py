"""Evidence that ports have sent their last packet."""

from __future__ import annotations

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.requests import Drain

DRAIN_ROUNDS = 40


def see_drained(clock: Clock, switches: Switches, request: Drain, wait_s: float) -> Task[bool]:
    """A barrier does not wait for caches and queues, so watch the counters stand still."""
    lit = {port for port in request.ports if switches.is_up(port)}
    shining = (port for ends in request.wires if not lit.isdisjoint(ends) for port in ends)
    if any(port.switch not in switches.online for port in shining):
        return False  # a switch that we cannot reach is alive, and may be sending
    if not lit:
        return True
    before = None
    for _ in range(DRAIN_ROUNDS):
        replies = yield from switches.ask(sorted({port.switch for port in lit}), "port_counters")
        if any(port.switch not in replies for port in lit):
            return False
        sent = [[c.sent_bytes for c in replies[p.switch] if c.number == p.number] for p in lit]
        if sent == before:
            return True
        before = sent
        yield Until(deadline=clock.now + wait_s)
    return False
