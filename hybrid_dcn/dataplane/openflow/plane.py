"""The OpenFlow data plane: it passes each switch's events to the part that they concern."""

from __future__ import annotations

import logging
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from hybrid_dcn.base.tasks import Task
from hybrid_dcn.dataplane.interface import Context, DeviceCommand, DeviceEvent
from hybrid_dcn.dataplane.measurement import Measurement
from hybrid_dcn.dataplane.openflow import describe, messages
from hybrid_dcn.dataplane.openflow.draining import see_drained
from hybrid_dcn.dataplane.openflow.fence import Fence
from hybrid_dcn.dataplane.openflow.forwarder import Forwarder
from hybrid_dcn.dataplane.openflow.monitor import TrafficMonitor
from hybrid_dcn.dataplane.openflow.mtu import MtuProber
from hybrid_dcn.dataplane.openflow.packets import PROBE, Frame
from hybrid_dcn.dataplane.openflow.path_counters import PathCounters
from hybrid_dcn.dataplane.openflow.prober import Prober
from hybrid_dcn.dataplane.openflow.switches import Connection, Switches
from hybrid_dcn.dataplane.state import Crossing, NetworkState, Path
from hybrid_dcn.domain.emulated import Emulation
from hybrid_dcn.domain.host import Address, AddressConflict
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Drain, Install, Probe, Proof
from hybrid_dcn.domain.wiring import Wire, Wiring
from topologies import Port

log = logging.getLogger(__name__)

PACKET_INS_PER_S = 500  # from each port


class OpenFlowPlane:
    def __init__(self, context: Context) -> None:
        self._context, self.counts = context, context.counts
        self.fabric, self.clock = context.fabric, context.clock
        self.switches = Switches(self.fabric, self.clock, self._on_port)
        self.fence = Fence(context, self.switches)
        self.forwarder = Forwarder(self.fabric, self.clock, self.switches)
        self.monitor = TrafficMonitor(context, self.switches, self.forwarder)
        self._path_counters = PathCounters(self.fabric, self.clock, self.switches, self.forwarder)
        self.strangers: set[int] = set()  # datapath ids that the fabric file lacks
        self._prober = Prober(self.clock, self.switches)
        self._probers = self._prober, self.forwarder.cabling.prober
        self._mtus = MtuProber(self.fabric, self.clock, self.switches, self.forwarder.labels)
        self._hang_ups: list[messages.HangUp] = []
        self._packet_ins: Counter[Port] = Counter()
        self._second = 0

    @property
    def ready(self) -> bool:
        return self.forwarder.ready

    @property
    def can_program(self) -> bool:
        return self.forwarder.can_program

    @property
    def stuck(self) -> frozenset[str]:
        return self.forwarder.stuck

    @property
    def crossings(self) -> tuple[Crossing, ...] | None:
        return self.forwarder.crossings

    @property
    def inherited(self) -> bool:
        return self.forwarder.inherited

    @property
    def carrying(self) -> Wiring | None:
        return self.forwarder.carrying

    @property
    def down(self) -> frozenset[Port]:
        return self.forwarder.links.down

    @property
    def suspect(self) -> frozenset[Port]:
        return self.forwarder.links.on_trial

    @property
    def waited_s(self) -> float:
        return self.forwarder.waited_s

    @property
    def emulation(self) -> Emulation | None:
        return self.switches.emulation

    @property
    def latest(self) -> Measurement:
        return self.monitor.latest

    def state(self) -> NetworkState:
        return describe.network_state(
            self.fabric,
            self.switches,
            self.forwarder,
            self.monitor,
            self.fence.held_by_others,
            self.strangers,
        )

    def trace(
        self, src: str, dst: str, wires: Wiring, hosts: tuple[Address, Address] | None
    ) -> Path:
        return describe.trace(self.fabric, self.forwarder, src, dst, wires, hosts)

    def tasks(self) -> Iterable[Task[None]]:
        return (
            self.forwarder.run(),
            self.forwarder.cabling.run(),
            self.forwarder.hosts.run(),
            self.fence.run(self.forwarder.unconfirmed, self._drop_silent),
        )

    def take_commands(self) -> list[DeviceCommand]:
        outbox, hang_ups, self._hang_ups = self.switches.outbox, self._hang_ups, []
        for dpid, batch in outbox.items():
            if not self.fence.may_write(self.switches.names[dpid]):
                outbox[dpid] = [message for message in batch if isinstance(message, messages.Ask)]
        sends = [messages.Send(dpid, batch) for dpid, batch in outbox.items() if batch]
        outbox.clear()
        return [*sends, *hang_ups]

    def set_intent(self, intent: Intent) -> None:
        self.forwarder.set_intent(intent)

    def steer(self, pairs: Mapping[tuple[Address, Address], bool]) -> None:
        self.forwarder.steer(pairs)

    def measure(self) -> Task[Measurement]:
        measured = yield from self.monitor.poll()
        buckets = None  # stale counters cannot say which flows are sending now
        if self.monitor.all_live:
            buckets = yield from self._path_counters.read(measured.rates)
        self.forwarder.tend()
        return replace(measured, buckets=buckets, placeable=buckets is not None)

    def install(self, request: Install) -> Task[bool]:
        return self.forwarder.install(request)

    def drain(self, request: Drain) -> Task[bool]:
        wait_s, refresh_s = self.fabric.control.drain_s, self.monitor.port_refresh_s
        drained = yield from see_drained(self.clock, self.switches, request, wait_s, refresh_s)
        yield from self.fence.confirm()
        return drained

    def probe(self, request: Probe) -> Task[Proof]:
        return self._prober.probe(request)

    def address_conflicts(self) -> list[AddressConflict]:
        return self.forwarder.hosts.conflicts

    def forget_host(self, address: Address) -> bool:
        return self.forwarder.hosts.forget(address)

    def measure_mtus(self, on_done: Callable[[dict[Wire, int]], None]) -> None:
        def measure() -> Task[None]:
            on_done((yield from self._mtus.measure(self.carrying or frozenset())))

        self._context.spawn(measure())

    def handle(self, event: DeviceEvent) -> None:
        assert isinstance(event, messages.SwitchEvent)
        name = self.switches.names.get(event.dpid)
        if name is None:
            if isinstance(event, messages.Connected):
                self._refuse(event.dpid)
        elif isinstance(event, messages.Connected):
            self._meet(name, event.dpid, event.tables)
        elif name in self.switches.online:
            self._on_news(name, event)

    def _on_news(self, name: str, event: messages.SwitchEvent) -> None:
        match event:
            case messages.Disconnected():
                log.warning("switch %s disconnected", name)
                self.switches.disconnect(name)
                self.forwarder.wake()
            case messages.Reply():
                self.fence.on_answer(name)
                self.switches.on_reply(name, event)
            case messages.Refused():
                self.counts["refusals"] += 1
                self.fence.on_answer(name, event.error)
                self.switches.on_refusal(name, event)
            case messages.PortChanged():
                self.switches.on_port(name, event.state)
            case messages.PacketIn() if self.switches.online[name].greeted:
                self._on_packet(Port(name, event.port), event.frame)

    def _meet(self, name: str, dpid: int, tables: int) -> None:
        self._context.spawn(self._greet(self.switches.connect(name, dpid, tables)))
        self.forwarder.wake()

    def _greet(self, connection: Connection) -> Task[None]:
        if not (
            (yield from self.switches.examine(connection))
            and (yield from self.fence.admit(connection))
        ):
            return
        yield from self.forwarder.trials.run(connection)
        self.monitor.watch(connection)
        connection.greeted = True
        log.info("switch %s connected", connection.name)
        self.forwarder.wake()
        self._context.on_switch_ready()

    def _drop_silent(self, name: str) -> None:
        """So that nothing waits for it any longer. If it is alive, it connects again."""
        log.warning("switch %s does not answer; its session is ended", name)
        self._hang_ups.append(messages.HangUp(self.switches.online[name].dpid))
        self.switches.disconnect(name)
        self.forwarder.wake()

    def _refuse(self, dpid: int) -> None:
        self.counts["unknown_switches"] += 1
        if dpid not in self.strangers and len(self.strangers) < 1024:
            self.strangers.add(dpid)
            log.warning("refused the switch with dpid %#x: it is not in the fabric file", dpid)
        self._hang_ups.append(messages.HangUp(dpid))

    def _on_port(self, port: Port, up: bool) -> None:
        self.forwarder.on_port(port, up)
        for prober in self._probers:
            prober.on_port(port, up)
        if not up and port in self.fabric.circuit_ports:
            self._context.on_dark(port)

    def _on_packet(self, port: Port, data: bytes) -> None:
        if int(self.clock.now) != self._second:
            self._second, self._packet_ins = int(self.clock.now), Counter()
        hosts = self.forwarder.hosts
        try:
            frame = Frame.parse(data)
            if frame.kind == PROBE and not hosts.is_host_port(port):  # never limited: they are ours
                for prober in self._probers:
                    prober.on_frame(port, frame)
                self._mtus.on_frame(port, frame)
                return
            self._packet_ins[port] += 1
            if self._packet_ins[port] <= PACKET_INS_PER_S:
                hosts.on_frame(port, frame)
                return
            self.counts["packet_ins_over_limit"] += 1
            if self._packet_ins[port] % PACKET_INS_PER_S == 1:
                hosts.mute(port, frame)
        except struct.error:
            self.counts["bad_frames"] += 1
