"""Evidence that ports have sent their last packet.

A barrier does not wait for caches and queues, and a counter that stands still may only be stale.
So each port is read, sent one heartbeat frame, and read until its counter moves. The switch made
that copy of its counters after the first reading, and so after the routes had changed. If it has
grown by no more than the heartbeat, the port is drained. Otherwise the port gets another heartbeat.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow.counters import WRAP
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.messages import Action, PacketOut, PortCounters
from hybrid_dcn.dataplane.openflow.packets import NEAREST_BRIDGE, PROBE, Frame
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.domain.requests import Drain
from topologies import Port

HEARTBEAT_BYTES = 84  # the shortest frame, if the switch also counts its checksum and gaps
# A port is given up on after so many busy readings, or after a few if they have taken so long.
MOST_BUSY, FEWEST_BUSY, BUSY_S = 40, 4, 10.0
# A switch may not count the frames that it is told to send. Its counter must then stand still for
# longer than a refresh takes, which is assumed to be this until it has been measured.
UNKNOWN_REFRESH_S, SHORTEST_STILL_S = 20.0, 1.0
SHORTEST_GAP_S, LONGEST_GAP_S = 0.005, 0.25


def heartbeat(port: int, to: str = NEAREST_BRIDGE) -> PacketOut:
    """A frame whose only use is to be counted."""
    return PacketOut(Frame(to, FABRIC_MAC, PROBE, b"").pack(), (Action("output", port),))


@dataclass
class _Evidence:
    counters: PortCounters
    changed_at: float
    busy: int = 0


def see_drained(
    clock: Clock,
    switches: Switches,
    request: Drain,
    wait_s: float,
    refresh_s: Callable[[str], float | None],
) -> Task[bool]:
    """`refresh_s` says how often a switch's port counters change."""
    lit = {port for port in request.ports if switches.is_up(port)}
    shining = (port for ends in request.wires if not lit.isdisjoint(ends) for port in ends)
    if any(port.switch not in switches.online for port in shining):
        return False  # a switch that we cannot reach is alive, and may be sending
    started, seen = clock.now, dict[Port, _Evidence]()
    while lit:
        replies = yield from switches.ask(sorted({port.switch for port in lit}), "port_counters")
        if any(port.switch not in replies for port in lit):
            return False
        for port in sorted(lit):
            new = next((c for c in replies[port.switch] if c.number == port.number), None)
            old, every_s = seen.get(port), refresh_s(port.switch)
            still_s = max(
                1.5 * (UNKNOWN_REFRESH_S if every_s is None else every_s), SHORTEST_STILL_S
            )
            if new is None or not switches.is_up(port):
                lit.remove(port)
            elif old is None or _sent(old.counters, new) > HEARTBEAT_BYTES:
                busy = old.busy + 1 if old else 0
                if busy >= (MOST_BUSY if clock.now < started + BUSY_S else FEWEST_BUSY):
                    return False
                seen[port] = _Evidence(new, clock.now, busy)
                switches.send(port.switch, [heartbeat(port.number)])
            elif _sent(old.counters, new) or clock.now > old.changed_at + still_s:
                lit.remove(port)
        if lit:
            gap_s = min((clock.now - started) / 10, LONGEST_GAP_S)
            yield Until(deadline=clock.now + max(wait_s, gap_s, SHORTEST_GAP_S))
    return True


def _sent(old: PortCounters, new: PortCounters) -> int:
    """In bytes, with each packet taken as at least a heartbeat."""
    packets = (new.sent_packets - old.sent_packets) % WRAP
    return max((new.sent_bytes - old.sent_bytes) % WRAP, packets * HEARTBEAT_BYTES)
