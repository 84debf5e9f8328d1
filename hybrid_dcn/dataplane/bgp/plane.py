"""The BGP data plane. The routers keep their own routing, and we add routes over the circuits.

| The controller needs | It comes from |
|---|---|
| measure | sFlow samples (`samples`) |
| install | Routes of higher preference, in a loop-free order (`steering`, `forwarder`) |
| drain | Each router's own route returns, and sFlow sees no more packets on the ports |
| probe | Each end hears the other's marker over a session on the circuit (`addresses`) |

Every failure ends in plain BGP. A router drops a next hop whose port goes dark by itself. When our
session ends it keeps our routes for `bgp.restart_s` (graceful restart), and then lets them lapse.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from hybrid_dcn.base.tasks import Task, Until, until_changed
from hybrid_dcn.dataplane.bgp import describe
from hybrid_dcn.dataplane.bgp import messages as m
from hybrid_dcn.dataplane.bgp.forwarder import Forwarder
from hybrid_dcn.dataplane.bgp.router import Neighbour, Router
from hybrid_dcn.dataplane.bgp.steering import Steering
from hybrid_dcn.dataplane.interface import Context, DeviceCommand, DeviceEvent
from hybrid_dcn.dataplane.measurement import Measurement
from hybrid_dcn.dataplane.samples import Samples
from hybrid_dcn.dataplane.state import Crossing, NetworkState, Path
from hybrid_dcn.domain.emulated import Emulation, from_host_and_domain, scale_of
from hybrid_dcn.domain.host import Address
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Drain, Install, Probe, Proof
from hybrid_dcn.domain.wiring import Wire, Wiring, ports_of
from topologies import Port

log = logging.getLogger(__name__)

GATHER_S = 10.0  # after the first router has listed its routes, for the others to do so
# A router tells us of its choice before its forwarding table has it, which took FRR up to 0.04 s.
SHORTEST_DRAIN_S = 0.08
DRAIN_ROUNDS = 40
REFRESH_S = 0.4  # how often to read the samples at most: sooner, and a slow flow may have none


class BgpPlane:
    suspect: frozenset[Port] = frozenset()
    waited_s = 0.0

    def __init__(self, context: Context) -> None:
        self._context, self.fabric, self.clock = context, context.fabric, context.clock
        self._lapse_s = m.HOLD_S + self.fabric.bgp.restart_s
        lapses_at = self.clock.now + self._lapse_s
        self.routers = {name: Router(name, lapses_at) for name in self.fabric.racks}
        self.steering = Steering(self.fabric)
        self.forwarder = Forwarder(self.clock, self.steering, self.routers)
        self.samples = Samples(context)
        self.latest = Measurement.empty(self.steering.trunks)
        self.emulation: Emulation | None = None
        self.inherited = False
        self._markers = {self.steering.addresses.marker(p): p for p in self.fabric.circuit_ports}
        self._homes = {p: rack for rack, own in self.steering.prefixes.items() for p in own}
        self._waited = self._gathered = False  # for any router; for all of them
        self._drained: tuple[str, ...] = ()

    @property
    def ready(self) -> bool:
        """Advice needs only samples, so `observe` is ready with no session at all."""
        if self.forwarder.observing and (
            self._waited or self._gathered or self.latest.total_bytes.any()
        ):
            return True
        return self._gathered and any(router.synced for router in self.routers.values())

    @property
    def can_program(self) -> bool:
        return self.ready

    @property
    def stuck(self) -> frozenset[str]:
        """The routers that we cannot steer, and that may still hold routes of ours."""
        routers = () if self.forwarder.observing else self.routers.values()
        return frozenset(r.name for r in routers if not r.steerable and r.in_doubt(self.clock.now))

    @property
    def crossings(self) -> tuple[Crossing, ...] | None:
        """Only circuits can be drained from here. The fixed links carry the routers' own routes."""
        found, fabric, racks = [], self.fabric, tuple(self.fabric.racks)
        for name in self._drained:
            ports = Intent(drained=(name,)).drained_ports(fabric)
            optical = frozenset(ports & fabric.circuit_ports.keys())
            for port in sorted(optical):
                if port.switch in self.stuck:
                    found.append(Crossing(name, port, racks, f"{port.switch} cannot be steered"))
                elif any(port in ends for ends in self.carrying or ()):
                    return None
            if name not in fabric.racks and ports - optical:
                why = "the routers' own routes use it, so drain it on them too"
                found.append(Crossing(name, min(ports - optical), racks, why))
        return tuple(found)

    @property
    def carrying(self) -> Wiring | None:
        return self.forwarder.carrying

    @property
    def down(self) -> frozenset[Port]:
        if self.forwarder.observing:
            return frozenset()
        lost = (name for name, router in self.routers.items() if not router.steerable)
        return frozenset(port for name in lost for port in self.steering.addresses.ports[name])

    def state(self) -> NetworkState:
        observing = self.forwarder.observing
        return describe.network_state(self.fabric, self.routers, self.samples, observing)

    def trace(
        self, src: str, dst: str, wires: Wiring, hosts: tuple[Address, Address] | None
    ) -> Path:
        return describe.trace(self.fabric, self.steering, self.routers, src, dst, wires)

    def tasks(self) -> Iterable[Task[None]]:
        return self._gather(), self.forwarder.run()

    def take_commands(self) -> list[DeviceCommand]:
        updates, self.forwarder.outbox = self.forwarder.outbox, []
        return [*updates]

    def set_intent(self, intent: Intent) -> None:
        self._drained = intent.drained
        self.forwarder.observing = (intent.mode or self.fabric.mode) == "observe"
        self.forwarder.wake()

    def steer(self, pairs: Mapping[tuple[Address, Address], bool]) -> None:
        """Only orchestration calls this, and a BGP fabric's file cannot ask for that."""

    def measure(self) -> Task[Measurement]:
        tallies, trunks = (yield from self.samples.read()), self.steering.trunks
        loads = self.samples.loads(trunks, scale_of(self.emulation))
        measured = self.latest.updated(trunks, tallies, loads)
        self.latest = replace(measured, buckets=self.samples.buckets, refresh_s=REFRESH_S)
        return self.latest

    def install(self, request: Install) -> Task[bool]:
        return self.forwarder.install(request)

    def drain(self, request: Drain) -> Task[bool]:
        ports = ports_of(request.wires)
        for router in (self.routers[name] for name in {port.switch for port in ports}):
            if router.in_doubt(self.clock.now) or router.uses(ports):
                return False
        if not ports:
            return True
        wait_s, before = max(self.fabric.control.drain_s, SHORTEST_DRAIN_S), None
        for _ in range(DRAIN_ROUNDS):
            sent = yield from self.samples.sent_by(ports)
            if sent == before:
                return True
            before = sent
            yield Until(deadline=self.clock.now + wait_s)
        return False

    def probe(self, request: Probe) -> Task[Proof]:
        lit_since, deadline = self.forwarder.lit_since, self.clock.now + request.timeout_s
        since: dict[Wire, float | None] = {}
        false_start_s = 0.0
        while True:
            before, since = since, {ends: lit_since(ends) for ends in request.wires}
            for ends, began in before.items():
                if began is not None and began != since[ends]:
                    false_start_s = max(false_start_s, self.clock.now - began)
            due = {e: math.inf if at is None else at + request.hold_s for e, at in since.items()}
            if self.clock.now >= (until := min(max(due.values(), default=0), deadline)):
                proved = frozenset(ends for ends, at in due.items() if at <= self.clock.now)
                return Proof(proved, false_start_s, self._strays(request.wires - proved))
            yield until_changed(lambda: [lit_since(ends) for ends in request.wires], until)

    def handle(self, event: DeviceEvent) -> None:
        if not isinstance(event, m.RouterEvent):  # an OpenFlow switch has called
            return
        router = self.routers[event.router]
        if isinstance(event, m.SessionUp):
            router.connect(event)
            self.emulation = from_host_and_domain(event.hostname, event.domain) or self.emulation
            self.forwarder.wake()
        elif router.session and router.session.session == event.session:
            if isinstance(event, m.BestRoutes):
                self._on_routes(router, event)
            elif isinstance(event, m.SessionDown):
                log.warning("the session with %s ended: %s", router.name, event.reason)
                router.disconnect(event.reason, self.clock.now, self._lapse_s)
                self.forwarder.wake()
        elif isinstance(event, m.SessionDown) and not router.session:
            router.ended = event.reason

    def _gather(self) -> Task[None]:
        routers = self.routers.values()
        self.forwarder.outbox.append(m.Connect())
        while not (yield Until(lambda: any(r.synced for r in routers), self.clock.now + GATHER_S)):
            self._waited = True
        yield Until(lambda: all(router.synced for router in routers), self.clock.now + GATHER_S)
        reachable = self.forwarder.reachable()
        self.inherited = any(router.synced and reachable - router.own for router in routers)
        self._gathered = True

    def _on_routes(self, router: Router, event: m.BestRoutes) -> None:
        for prefix, med in event.changes:
            if prefix in self._homes:
                self._on_own_route(router, prefix, med is not None)
            elif far := self._markers.get(prefix):
                self._on_marker(router, far, med)
        if event.complete and not router.synced:
            router.listed |= event.complete
            if router.synced:
                log.info("router %s connected", router.name)
                self.forwarder.wake()
                self._context.on_switch_ready()

    def _on_own_route(self, router: Router, prefix: str, present: bool) -> None:
        """Most of these answer our own updates. The rest may change what can be steered."""
        if present:
            expected = prefix in router.own or prefix in router.routes or prefix in router.withdrawn
            router.own.add(prefix)
            router.withdrawn.discard(prefix)
        else:
            expected = prefix in router.routes
            router.own.discard(prefix)
            router.ignored.discard(prefix)
        if not expected or (router.overdue and not router.withdrawn):
            self.forwarder.wake()

    def _on_marker(self, router: Router, far: Port, number: int | None) -> None:
        """The router's policy puts the number of the port that heard it in the MED."""
        before, near = router.neighbours.get(far), Port(router.name, number or 0)
        if before and before.port == near:
            return
        if before:
            del router.neighbours[far]
            if any(before.port in ends for ends in self.carrying or ()):
                self.forwarder.wake()
            self._context.on_dark(before.port)
        if near in self.fabric.circuit_ports:
            router.neighbours[far] = Neighbour(near, self.clock.now)

    def _strays(self, wires: Wiring) -> dict[Port, Port]:
        heard = {far: n.port for r in self.routers.values() for far, n in r.neighbours.items()}
        ends = (pair for wire in wires for pair in (wire, wire[::-1]))
        return {near: heard[near] for near, far in ends if heard.get(near, far) != far}
