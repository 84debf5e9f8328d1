"""The whole controller, with no sockets or clock in it: events and the time in, commands out."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Scheduler, Task, Until, until_changed
from hybrid_dcn.control.demand import DemandEstimator
from hybrid_dcn.control.loop import ControlLoop
from hybrid_dcn.control.orders import Orders
from hybrid_dcn.control.timing import StepTimes
from hybrid_dcn.dataplane.interface import (
    Context,
    DeviceCommand,
    DeviceEvent,
    Leadership,
    MakeDataPlane,
)
from hybrid_dcn.domain import requests
from hybrid_dcn.domain.emulated import scale_of
from hybrid_dcn.domain.requests import Compare, Learn, TopologyVersion
from hybrid_dcn.domain.stored_state import StoredState
from hybrid_dcn.domain.wiring import circuits_of, rack_pairs
from topologies import Fabric, Port


@dataclass(eq=False)
class Call:
    """Work for the worker, the optics or the store. It is answered with `Returned`."""

    request: requests.Request
    done: bool = False
    result: Any = None


@dataclass(frozen=True)
class Returned:
    call: Call
    result: object


Role = Literal["active", "standby"]
Event = DeviceEvent | Returned
Command = DeviceCommand | Call


class Controller:
    def __init__(
        self,
        fabric: Fabric,
        now: float,
        stored: StoredState,
        make_dataplane: MakeDataPlane,
        leadership: Leadership,
    ) -> None:
        self.fabric, self.clock, self.leadership = fabric, Clock(now), leadership
        self.loop = ControlLoop(fabric, self.clock, changes=stored.changes)
        self.estimator = DemandEstimator(self.loop, self.clock)
        self.topology = stored.topology
        self.started = False  # a plan is in force: the first, or one that the switches kept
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
                on_unknown_orders=lambda: self.orders.freeze(
                    "another controller last ran the switches"
                ),
                leadership=leadership,
            )
        )
        self.orders = Orders(self.loop, self.dataplane, self.clock, self.call, stored)
        if not leadership.active:
            return
        self.orders.take_over()
        for change, age_s in stored.recent:
            self.loop.pacing.spend(change, age_s)
        for task in (
            *self.dataplane.tasks(),
            self.orders.watch_for_lost_state(),
            self.orders.keep_stored(),
            self.orders.release_retired_ports(),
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

    @property
    def role(self) -> Role:
        leadership = self.leadership
        return "active" if leadership.active and not leadership.yielding else "standby"

    def follow(self, stored: StoredState) -> None:
        """A standby shows the orders and the circuits that the active controller has stored."""
        if self.leadership.active:
            return
        self.loop.intent, self.loop.changes = stored.intent, stored.changes
        self.topology, self.orders.freeze_reason = stored.topology, stored.freeze_reason

    def handle(self, event: Event | None, now: float) -> None:
        """Call it with no event when `scheduler.wake_at` comes."""
        self.note(event, now)
        self.scheduler.run()

    def note(self, event: Event | None, now: float) -> None:
        """The tasks that wait for this event run at the next `handle`."""
        self.clock.now = now
        if isinstance(event, Returned):
            event.call.done, event.call.result = True, event.result
        elif event is not None:
            self.dataplane.handle(event)

    def take_commands(self) -> list[Command]:
        commands, self._commands = [*self.dataplane.take_commands(), *self._commands], []
        return commands

    def call(self, request: requests.Request) -> Task[Any]:
        call = Call(request)
        self._commands.append(call)
        yield Until(lambda: call.done)  # whoever carries out a call holds it to a deadline
        return call.result

    def _on_dark(self, port: Port) -> None:
        for ends in [ends for ends in self.loop.optics.proved if port in ends]:
            self.loop.lose(ends)

    def _follow_links(self) -> Task[None]:
        dataplane = self.dataplane
        while True:
            self.loop.set_down(dataplane.down | dataplane.suspect, dataplane.stuck)
            yield until_changed(lambda: (dataplane.down, dataplane.suspect, dataplane.stuck))

    def _measure(self) -> Task[None]:
        while True:
            started = self.clock.now
            measured = yield from self.dataplane.measure()
            self.loop.limits = measured.limits
            observed = self.estimator.take(measured, self.scale) is not None
            if self.estimator.period_ended and not observed:
                self.loop.observe_quiet()
            self.counts["matrices"] += observed
            self.counts["polls"] += self.estimator.period_ended
            took_s = self.clock.now - started
            self.times.note_poll(took_s)
            yield Until(deadline=started + self.estimator.poll_interval_s(took_s))

    def _decide(self) -> Task[None]:
        yield Until(lambda: self.dataplane.can_program)
        self.orders.check_site()
        if self.dataplane.inherited:  # see the traffic before replacing a plan that was made for it
            yield from self._run(self.loop.audit())
            self.started = True
            if not self.loop.order:
                yield from self._await_polls(3, timeout_s=5)
        while True:
            yield Until(lambda: self.dataplane.can_program)
            yield until_changed(lambda: self.loop.wake_at, self.loop.wake_at)
            if self.loop.due() and self.dataplane.can_program:
                self._cycling = True
                yield from self._run(self.loop.cycle())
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
            yield from self.call(Learn(self.loop.history[-1].bytes, self.dataplane.down))

    def _await_polls(self, count: int, timeout_s: float = math.inf) -> Task[None]:
        polls = self.counts["polls"] + count
        yield Until(lambda: self.counts["polls"] >= polls, self.clock.now + timeout_s)

    def _run(self, steps: requests.Steps[None]) -> Task[None]:
        answer, dataplane = None, self.dataplane
        while True:
            started, waited_s = self.clock.now, dataplane.waited_s
            try:
                request = steps.send(answer)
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
            case requests.Record(requests.Change() as change):
                # Stale rates would be taken for a move that gained nothing.
                if self.loop.limits.measure_s <= self.fabric.control.period_s:
                    self.estimator.judge.note(self.clock.now, change)
        return self.call(request)
