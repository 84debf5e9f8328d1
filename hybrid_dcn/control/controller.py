"""The whole controller, with no sockets or clock in it: events and the time in, commands out."""

from __future__ import annotations

import logging
import math
import struct
from collections import Counter
from dataclasses import replace
from typing import Any

from hybrid_dcn.control import requests
from hybrid_dcn.control.clock import Clock
from hybrid_dcn.control.commands import (
    Call,
    Command,
    Compare,
    Event,
    HangUp,
    Learn,
    Remember,
    Returned,
    Send,
)
from hybrid_dcn.control.draining import see_drained
from hybrid_dcn.control.forwarder import Forwarder
from hybrid_dcn.control.intent import Intent
from hybrid_dcn.control.lease import Lease
from hybrid_dcn.control.loop import OURSELVES, ControlLoop, Proposal
from hybrid_dcn.control.meter import Meter
from hybrid_dcn.control.prober import Prober
from hybrid_dcn.control.store import Memory, TopologyVersion
from hybrid_dcn.control.switches import Connection, Switches
from hybrid_dcn.control.tasks import Scheduler, Task, Until, until_changed
from hybrid_dcn.control.timing import StepTimes
from hybrid_dcn.control.wiring import circuits_of, rack_pairs
from hybrid_dcn.forwarding import messages
from hybrid_dcn.forwarding.packets import PROBE, Frame
from topologies import Fabric, Port

log = logging.getLogger(__name__)

PACKET_INS_PER_S = 500  # from each port
HEIR = f"{OURSELVES}, taking over from a controller that had other orders"


class Controller:
    def __init__(self, fabric: Fabric, now: float, memory: Memory) -> None:
        self.fabric, self.clock = fabric, Clock(now)
        self.switches = Switches(fabric, self.clock, self._on_port)
        self.lease = Lease(self.clock, self.switches, memory.identity)
        self.forwarder = Forwarder(fabric, self.clock, self.switches)
        self.meter = Meter(fabric, self.clock, self.switches, self.forwarder, self.call)
        self.loop = ControlLoop(fabric, self.clock, changes=memory.changes)
        self.topology = memory.topology
        self.started = False  # the first plan has come into force
        self.counts: Counter[str] = Counter()
        self.times = StepTimes()
        self.scheduler = Scheduler(self.clock)
        self._prober = Prober(self.clock, self.switches)
        self._probers = self._prober, self.forwarder.cabling.prober
        self._commands: list[Command] = []
        self.strangers: set[int] = set()
        self._packet_ins: Counter[Port] = Counter()
        self._second, self._cycling = 0, False
        self.set_intent(memory.intent)
        for change, age_s in memory.recent:
            self.loop.pacing.spend(change, age_s)
        if cut_short := memory.interrupted:
            reason = f"finishing change {cut_short.id}, which a restart interrupted"
            self.loop.order = Proposal(cut_short.after, reason, cut_short.expected_gain)
        for task in (
            self.forwarder.run(),
            self.forwarder.cabling.run(),
            self.lease.keep(give_up=lambda held: self._meet(held.name, held.dpid, held.tables)),
            self._follow_links(),
            self._measure(),
            self._decide(),
            self._publish(),
            self._assess(),
            self._learn(),
        ):
            self.scheduler.spawn(task)

    @property
    def at_rest(self) -> bool:
        return not self._cycling and self.loop.is_at_rest()

    def handle(self, event: Event | None, now: float) -> None:
        """Call it with no event when `scheduler.wake_at` comes."""
        self.clock.now = now
        if isinstance(event, Returned):
            event.call.done, event.call.result = True, event.result
        elif event is not None:
            self._on_switch_event(event)
        self.scheduler.run()

    def take_commands(self) -> list[Command]:
        sends = [Send(dpid, batch) for dpid, batch in self.switches.outbox.items() if batch]
        self.switches.outbox.clear()
        commands, self._commands = [*sends, *self._commands], []
        return commands

    def set_intent(self, intent: Intent, who: str = OURSELVES) -> None:
        self.loop.set_intent(intent, who)
        self.lease.declare(intent)
        self.forwarder.drained = intent.drained_ports(self.fabric)
        self.forwarder.wake()

    def call(self, request: Any) -> Task[Any]:
        call = Call(request)
        self._commands.append(call)
        yield Until(lambda: call.done)  # whoever carries out a call holds it to a deadline
        return call.result

    def _on_switch_event(self, event: messages.SwitchEvent) -> None:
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
                self.switches.on_reply(name, event)
            case messages.Refused():
                self.counts["refusals"] += 1
                self.switches.on_refusal(name, event)
            case messages.PortChanged():
                self.switches.on_port(name, event.state)
            case messages.PacketIn() if self.switches.online[name].greeted:
                self._on_packet(Port(name, event.port), event.frame)

    def _meet(self, name: str, dpid: int, tables: int) -> None:
        self.scheduler.spawn(self._greet(self.switches.connect(name, dpid, tables)))
        self.forwarder.wake()

    def _greet(self, connection: Connection) -> Task[None]:
        if not (
            (yield from self.switches.examine(connection))
            and (yield from self.lease.take(connection, self._freeze_as_heir))
        ):
            return
        connection.greeted = True
        log.info("switch %s connected", connection.name)
        self.forwarder.wake()
        self.loop.recheck()

    def _freeze_as_heir(self) -> None:
        """The last controller may have been told to leave the optics, or some of them, alone."""
        if not self.loop.intent.frozen:
            log.error("frozen, since the last controller had other orders; give them, and unfreeze")
            self.set_intent(self.loop.intent.model_copy(update={"frozen": True}))
            self._commands.append(Call(Remember(self.loop.intent, HEIR)))

    def _refuse(self, dpid: int) -> None:
        self.counts["unknown_switches"] += 1
        if dpid not in self.strangers and len(self.strangers) < 1024:
            self.strangers.add(dpid)
            log.warning("refused the switch with dpid %#x: it is not in the fabric file", dpid)
        self._commands.append(HangUp(dpid))

    def _on_port(self, port: Port, up: bool) -> None:
        self.forwarder.on_port(port, up)
        for prober in self._probers:
            prober.on_port(port, up)
        if not up and port in self.fabric.circuit_ports:
            for ends in [ends for ends in self.loop.optics.proved if port in ends]:
                self.loop.lose(ends)

    def _on_packet(self, port: Port, data: bytes) -> None:
        if int(self.clock.now) != self._second:
            self._second, self._packet_ins = int(self.clock.now), Counter()
        self._packet_ins[port] += 1
        if self._packet_ins[port] > PACKET_INS_PER_S:
            self.counts["packet_ins_over_limit"] += 1
            return
        rack = self.fabric.racks.get(port.switch)
        try:
            frame = Frame.parse(data)
            if frame.kind == PROBE and not (rack and port.number in rack.host_ports):
                for prober in self._probers:
                    prober.on_frame(port, frame)
            elif rack:
                self.forwarder.hosts.on_frame(port, frame)
        except struct.error:
            self.counts["bad_frames"] += 1

    def _follow_links(self) -> Task[None]:
        links = self.forwarder.links
        while True:
            self.loop.set_down(links.down | links.on_trial)
            yield until_changed(lambda: (links.down, links.on_trial))

    def _measure(self) -> Task[None]:
        while True:
            started = self.clock.now
            demand = yield from self.meter.poll(self.loop.plan, self.loop.optics.proved)
            if demand is not None:
                self.loop.observe(demand)
                self.counts["matrices"] += 1
            self.counts["polls"] += 1
            self.times.note_poll(self.clock.now - started)
            self.forwarder.tend()
            yield Until(deadline=started + self.fabric.control.period_s)

    def _decide(self) -> Task[None]:
        yield Until(lambda: self.forwarder.ready)
        if self.forwarder.inherited:  # see the traffic before replacing a plan that was made for it
            yield from self._await_polls(3, timeout_s=5)
        while True:
            yield Until(lambda: self.forwarder.ready)
            yield until_changed(lambda: self.loop.wake_at, self.loop.wake_at)
            if self.loop.due() and self.forwarder.ready:
                self._cycling = True
                yield from self._run_cycle()
                self._cycling = False
                self.started |= self.loop.plan is not None

    def _publish(self) -> Task[None]:
        """Give each set of circuits that carries traffic a version, and have it stored."""
        while True:
            wires = self.forwarder.carrying
            circuits = tuple(rack_pairs(self.fabric, circuits_of(self.fabric, wires or ())))
            if wires is not None and circuits != self.topology.circuits:
                self.topology = TopologyVersion(self.topology.version + 1, circuits)
                self._commands.append(Call(self.topology))
            yield until_changed(lambda: self.forwarder.carrying)

    def _assess(self) -> Task[None]:
        """Score each change, old plan against new, on the first whole period that follows it."""
        while True:
            yield Until(lambda: self.loop.last_done)
            done, plan = self.loop.last_done, self.loop.plan
            self.loop.last_done = None
            yield from self._await_polls(2)
            if done and done[1] and plan and self.loop.changes == done[0].id:
                demand = self.meter.latest.estimated
                if gain := (yield from self.call(Compare(done[1], plan, demand))):
                    yield from self.call(requests.Record(replace(done[0], measured_gain=gain)))

    def _learn(self) -> Task[None]:
        while self.fabric.control.adapt:
            yield until_changed(lambda: self.counts["matrices"])
            yield from self.call(Learn(self.loop.history[-1], self.forwarder.links.down))

    def _await_polls(self, count: int, timeout_s: float = math.inf) -> Task[None]:
        polls = self.counts["polls"] + count
        yield Until(lambda: self.counts["polls"] >= polls, self.clock.now + timeout_s)

    def _run_cycle(self) -> Task[None]:
        cycle, answer, forwarder = self.loop.cycle(), None, self.forwarder
        while True:
            started, waited_s = self.clock.now, forwarder.waited_s
            try:
                request = cycle.send(answer)
            except StopIteration:
                return
            answer = yield from self._serve(request)
            self.times.note(request, self.clock.now - started, forwarder.waited_s - waited_s)

    def _serve(self, request: requests.Request) -> Task[Any]:
        match request:
            case requests.Install():
                return self.forwarder.install(request)
            case requests.Drain():
                return see_drained(self.clock, self.switches, request, self.fabric.control.drain_s)
            case requests.Probe():
                return self._prober.probe(request)
        return self.call(request)
