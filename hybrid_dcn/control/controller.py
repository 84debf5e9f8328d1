"""The whole controller, with no sockets or clock in it: events and the time in, commands out."""

from __future__ import annotations

import logging
import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Scheduler, Task, Until, until_changed
from hybrid_dcn.control.demand import DemandEstimator
from hybrid_dcn.control.loop import OURSELVES, ControlLoop, Proposal
from hybrid_dcn.control.timing import StepTimes
from hybrid_dcn.dataplane.interface import Context, DeviceCommand, DeviceEvent, MakeDataPlane
from hybrid_dcn.domain import requests
from hybrid_dcn.domain.emulated import scale_of
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.requests import Compare, Learn, Remember, TopologyVersion
from hybrid_dcn.domain.stored_state import StoredState
from hybrid_dcn.domain.wiring import circuits_of, rack_pairs
from topologies import Fabric, Port

log = logging.getLogger(__name__)

TAKEOVER = f"{OURSELVES}, taking over from a controller that had other orders"


@dataclass(eq=False)
class Call:
    """Work for the worker, the optics or the store. It is answered with `Returned`."""

    request: requests.Request
    done: bool = False
    result: Any = None


@dataclass(frozen=True)
class Returned:
    call: Call
    result: Any


Event = DeviceEvent | Returned
Command = DeviceCommand | Call


class Controller:
    def __init__(
        self, fabric: Fabric, now: float, stored: StoredState, make_dataplane: MakeDataPlane
    ) -> None:
        self.fabric, self.clock = fabric, Clock(now)
        self.loop = ControlLoop(fabric, self.clock, changes=stored.changes)
        self.estimator = DemandEstimator(self.loop, self.clock)
        self.topology = stored.topology
        self.started = False  # the first plan has come into force
        self.counts: Counter[str] = Counter()
        self.times = StepTimes()
        self.scheduler = Scheduler(self.clock)
        self._commands: list[Command] = []
        self._cycling = False
        self.dataplane = make_dataplane(
            Context(
                fabric,
                self.clock,
                stored.identity,
                self.counts,
                self.scheduler.spawn,
                self.call,
                on_dark=self._on_dark,
                on_switch_ready=self.loop.recheck,
                on_unknown_orders=self._freeze_on_takeover,
            )
        )
        self.set_intent(stored.intent)
        for change, age_s in stored.recent:
            self.loop.pacing.spend(change, age_s)
        if cut_short := stored.interrupted:
            reason = f"finishing change {cut_short.id}, which a restart interrupted"
            self.loop.order = Proposal(cut_short.after, reason, cut_short.expected_gain)
        for task in (
            *self.dataplane.tasks(),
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

    @property
    def scale(self) -> float:
        """Measured rates over the fabric file's. Only an emulation's is not 1."""
        return scale_of(self.dataplane.emulation)

    def handle(self, event: Event | None, now: float) -> None:
        """Call it with no event when `scheduler.wake_at` comes."""
        self.clock.now = now
        if isinstance(event, Returned):
            event.call.done, event.call.result = True, event.result
        elif event is not None:
            self.dataplane.handle(event)
        self.scheduler.run()

    def take_commands(self) -> list[Command]:
        commands, self._commands = [*self.dataplane.take_commands(), *self._commands], []
        return commands

    def set_intent(self, intent: Intent, who: str = OURSELVES) -> None:
        self.loop.set_intent(intent, who)
        self.dataplane.set_intent(intent)

    def call(self, request: requests.Request) -> Task[Any]:
        call = Call(request)
        self._commands.append(call)
        yield Until(lambda: call.done)  # whoever carries out a call holds it to a deadline
        return call.result

    def _freeze_on_takeover(self) -> None:
        """The last controller may have been told to leave the optics, or some of them, alone."""
        if not self.loop.intent.frozen:
            log.error("frozen, since the last controller had other orders; give them, and unfreeze")
            self.set_intent(self.loop.intent.model_copy(update={"frozen": True}))
            self._commands.append(Call(Remember(self.loop.intent, TAKEOVER)))

    def _on_dark(self, port: Port) -> None:
        for ends in [ends for ends in self.loop.optics.proved if port in ends]:
            self.loop.lose(ends)

    def _follow_links(self) -> Task[None]:
        dataplane = self.dataplane
        while True:
            self.loop.set_down(dataplane.down | dataplane.suspect)
            yield until_changed(lambda: (dataplane.down, dataplane.suspect))

    def _measure(self) -> Task[None]:
        while True:
            started = self.clock.now
            measured = yield from self.dataplane.measure()
            self.counts["matrices"] += self.estimator.take(measured, self.scale) is not None
            self.counts["polls"] += self.estimator.period_ended
            took_s = self.clock.now - started
            self.times.note_poll(took_s)
            yield Until(deadline=started + self.estimator.poll_interval_s(took_s))

    def _decide(self) -> Task[None]:
        yield Until(lambda: self.dataplane.ready)
        if self.dataplane.inherited:  # see the traffic before replacing a plan that was made for it
            yield from self._await_polls(3, timeout_s=5)
        while True:
            yield Until(lambda: self.dataplane.ready)
            yield until_changed(lambda: self.loop.wake_at, self.loop.wake_at)
            if self.loop.due() and self.dataplane.ready:
                self._cycling = True
                yield from self._run_cycle()
                self._cycling = False
                self.started |= self.loop.plan is not None

    def _publish(self) -> Task[None]:
        """Give each set of circuits that carries traffic a version, and have it stored."""
        while True:
            wires = self.dataplane.carrying
            circuits = tuple(rack_pairs(self.fabric, circuits_of(self.fabric, wires or ())))
            if wires is not None and circuits != self.topology.circuits:
                self.topology = TopologyVersion(self.topology.version + 1, circuits)
                self._commands.append(Call(self.topology))
            yield until_changed(lambda: self.dataplane.carrying)

    def _assess(self) -> Task[None]:
        """Score each change, old plan against new, on the first whole period that follows it."""
        while True:
            yield Until(lambda: self.loop.last_done)
            done, plan = self.loop.last_done, self.loop.plan
            self.loop.last_done = None
            yield from self._await_polls(2)
            if done and done[1] and plan and self.loop.changes == done[0].id:
                demand = self.estimator.estimated
                if gain := (yield from self.call(Compare(done[1], plan, demand))):
                    yield from self.call(requests.Record(replace(done[0], measured_gain=gain)))

    def _learn(self) -> Task[None]:
        while self.fabric.control.adapt:
            yield until_changed(lambda: self.counts["matrices"])
            yield from self.call(Learn(self.loop.history[-1], self.dataplane.down))

    def _await_polls(self, count: int, timeout_s: float = math.inf) -> Task[None]:
        polls = self.counts["polls"] + count
        yield Until(lambda: self.counts["polls"] >= polls, self.clock.now + timeout_s)

    def _run_cycle(self) -> Task[None]:
        cycle, answer, dataplane = self.loop.cycle(), None, self.dataplane
        while True:
            started, waited_s = self.clock.now, dataplane.waited_s
            try:
                request = cycle.send(answer)
            except StopIteration:
                return
            answer = yield from self._serve(request)
            self.times.note(request, self.clock.now - started, dataplane.waited_s - waited_s)

    def _serve(self, request: requests.Request) -> Task[Any]:
        match request:
            case requests.Install():
                return self.dataplane.install(request)
            case requests.Drain():
                return self.dataplane.drain(request)
            case requests.Probe():
                return self.dataplane.probe(request)
            case requests.Record(change):
                self.estimator.judge.note(self.clock.now, change)
        return self.call(request)
