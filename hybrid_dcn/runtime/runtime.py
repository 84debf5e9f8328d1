"""Runs the controller against time, threads and devices.

One thread owns the controller. In each turn it takes what is queued (the devices' events, the
answers to earlier requests, and outsiders' commands), lets the controller react, and passes on
what the controller then asks for. It waits for nothing else: the planner, the optics and the store
each have a thread of their own (see `dispatch`). Other threads read `snapshot` and use the
commands in `operations`.

To reload, on a change of role, or after an unexpected exception, the controller is replaced by a
new one, which reads the store and the devices as it would after a restart. The old one stops at
once. The new one begins when the old one's writes have reached the store; commands wait for it.
"""

from __future__ import annotations

import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.base.tasks import Task
from hybrid_dcn.control.controller import Call, Controller, Event, Returned
from hybrid_dcn.dataplane.bgp.messages import RouterCommand
from hybrid_dcn.dataplane.interface import Leadership
from hybrid_dcn.dataplane.openflow.messages import (
    Connected,
    Disconnected,
    HangUp,
    Message,
    PacketIn,
    Reply,
    Send,
)
from hybrid_dcn.domain.stored_state import StoredState
from hybrid_dcn.runtime.bgp_speaker import BgpSpeaker
from hybrid_dcn.runtime.dataplanes import keys_read_once, make_dataplane, make_sampler
from hybrid_dcn.runtime.dispatch import Dispatcher
from hybrid_dcn.runtime.environment import Environment
from hybrid_dcn.runtime.light import LightReader
from hybrid_dcn.runtime.optics import OpticalSwitches
from hybrid_dcn.runtime.problems import control_problems
from hybrid_dcn.runtime.snapshot import Snapshot, Snapshots
from topologies import Fabric

if TYPE_CHECKING:
    from hybrid_dcn.runtime.election import Election

log = logging.getLogger(__name__)

MOST_QUEUED = 4096  # beyond this, packet-ins are dropped; nothing else ever is
EVENTS_A_TURN = 64  # more is quicker in a burst, and holds up the commands that they cause
ORDER_TIMEOUT_S = 30.0
CHECK_STORE_S = 5.0  # shorter notices sooner that a disk is back, and tries a bad one more often
STALLED_S = 10.0  # with no turn; less would report a controller that is only busy
CRASH_SHOWN_S = 60.0  # that the next controller must run, for the fault to count as mended
ETCD_KEYS = [f"control.etcd{key}" for key in ("", "_ca_file", "_cert_file", "_key_file")]

_Result = TypeVar("_Result")


class Channel(Protocol):
    """The OpenFlow framework's side. Neither method may block."""

    def send(self, dpid: int, messages: list[Message]) -> None: ...
    def hang_up(self, dpid: int) -> None: ...


class Runtime:
    def __init__(
        self, fabric_file: Path, channel: Channel, environment: Environment | None = None
    ) -> None:
        self.fabric_file, self._channel = fabric_file, channel
        self._environment = environment = environment or Environment()
        fabric = environment.load_fabric(fabric_file)
        self.store = environment.open_store(fabric)
        stored, alone = self.store.recall(), not fabric.control.etcd
        leadership = Leadership(active=alone, elected=not alone)
        self.controller = Controller(fabric, environment.now(), stored, make_dataplane, leadership)
        self._sampler = make_sampler(fabric, self.store.folder)
        self.telemetry = self._sampler if fabric.telemetry else None
        self._speaker = BgpSpeaker(fabric, self.post) if fabric.dataplane == "bgp" else None
        self._services = [service for service in (self._sampler, self._speaker) if service]
        self.dispatcher = Dispatcher(environment, fabric, self.store, self._sampler, self._halt)
        self.watchers: list[Callable[[], Iterable[str]]] = []  # each lists its problems
        self._connected: dict[int, Connected] = {}
        self._queue: queue.Queue[Event | Callable[[], None]] = queue.Queue()
        self.election = self.dispatcher.election = self._join_election(fabric, stored.identity)
        self._fabric = fabric  # of the next controller
        self._tenure: int | None = None  # under which the controller began
        self._recall: Future[StoredState] | None = None  # set while no controller runs
        self._deferred: list[Callable[[], None]] = []
        self._under_way: set[Future[Any]] = set()  # outsiders' tasks on the controller
        self._reloading, self._reloaded_at = threading.Lock(), -math.inf
        self._crash: tuple[str, float] | None = None  # with when it counts as mended
        self._turned_at = self._checked_at = environment.now()
        self._stopping = False
        light = LightReader(lambda: self.on_optics(OpticalSwitches.health))
        self.snapshots = Snapshots(
            lambda: self.controller, self._own_problems, self._queue.put, light
        )

    @property
    def worker_up(self) -> bool:
        return self.dispatcher.worker.error is None

    def snapshot(self) -> Snapshot:
        """What other threads read in place of `controller`."""
        now, clock = self.snapshots.get(), self._environment.now()
        if self.election and not self.election.is_sure:
            now = replace(now, role="standby")
        # The controller's thread takes the snapshots, so it cannot be left to report on itself.
        if clock > self._turned_at + STALLED_S:
            now = replace(now, own_problems=(*now.own_problems, "the controller does not run"))
        if self._crash and clock < self._crash[1]:
            now = replace(now, own_problems=(*now.own_problems, self._crash[0]))
        return now

    def require_lead(self) -> None:
        if (election := self.election) and not self.controller.leadership.active:
            leader = f"; the active one is {election.leader}" if election.leader else ""
            raise RunError(f"this controller is a standby, and takes no orders{leader}")

    def start(self, on_mistake: Callable[[InputError], None]) -> None:
        """`on_mistake` hears of a planner or a model that the worker cannot load."""

        def start_worker() -> None:
            try:
                self.dispatcher.note_model(self.dispatcher.planner(self.controller).model_status())
            except InputError as mistake:
                on_mistake(mistake)
            except RunError as error:
                log.error("the worker did not start: %s", error)

        self._environment.submit("worker", start_worker)
        for service in self._services:
            service.start()
            self.watchers.append(service.problems)
        self._turned_at = self._environment.now()
        self._environment.start_thread("controller", self._run)
        if self.election:
            self._environment.start_thread("election", self.election.run)

    def close(self) -> None:
        """The switches keep their rules, and the optics their circuits."""
        self._stopping = True
        self._queue.put(lambda: None)
        if self.election:
            self.election.close()
        self.dispatcher.worker.close()
        for service in self._services:
            service.close()
        self.store.close()

    def post(self, event: Event) -> None:
        if isinstance(event, PacketIn) and self._queue.qsize() > MOST_QUEUED:
            self.controller.counts["packet_ins_over_limit"] += 1
        else:
            self._queue.put(event)

    def run(self, action: Callable[[], _Result]) -> _Result:
        """Do this on the controller's own thread, between two events."""

        def at_once(_: Controller) -> Task[_Result]:
            yield from ()
            return action()

        return self._perform(at_once)

    def perform(self, task: Callable[[Controller], Task[_Result]]) -> _Result:
        """Run this among the active controller's own tasks, and wait for its result."""

        def if_leading(controller: Controller) -> Task[_Result]:
            self.require_lead()
            return (yield from task(controller))

        return self._perform(if_leading)

    def reload(self) -> None:
        """Take up the fabric file anew, as a restart would. A bad file changes nothing."""
        asked_at = self._environment.now()
        with self._reloading:  # each starts a worker, which is large
            if self._reloaded_at <= asked_at:  # or another has read the file since
                began = self._environment.now()
                self._reload(self._environment.load_fabric(self.fabric_file))
                self._reloaded_at = began

    def on_optics(self, act: Callable[[OpticalSwitches], _Result]) -> Future[_Result]:
        return self.dispatcher.on_optics(self.controller, act)

    def turn(self, wait_s: float = 0) -> None:
        """Take what is queued, waiting so long for the first, and pass on what it leads to."""
        self.snapshots.serve()  # or a reader would wait behind every switch's reply
        with suppress(queue.Empty):
            for nth in range(EVENTS_A_TURN):
                self._take(self._queue.get(block=not nth and wait_s > 0, timeout=wait_s))
        self._turned_at = now = self._environment.now()
        if now > self._checked_at + CHECK_STORE_S:
            self._checked_at = now
            self._environment.submit("store", self.store.check)
        if self._recall:
            return
        self.controller.handle(None, now)
        if self.controller.leadership.lost:
            if self.election:
                self.election.resign()
            self._restart()
            return
        self._pass_on()
        yield_to_sockets()

    def _pass_on(self) -> None:
        for command in self.controller.take_commands():
            match command:
                case Send(dpid, messages):
                    self._channel.send(dpid, messages)
                case HangUp(dpid):
                    self._channel.hang_up(dpid)
                case RouterCommand() if self._speaker:
                    self._speaker.send(command)
                case Call():
                    self._carry_out(command)

    def _perform(self, task: Callable[[Controller], Task[_Result]]) -> _Result:
        future: Future[_Result] = Future()

        def complete() -> Task[None]:
            try:
                result = yield from task(self.controller)
                self.snapshots.refresh()  # so that the caller's next read shows what it did
                future.set_result(result)
            except Exception as error:
                future.set_exception(error)
            self._under_way.discard(future)

        def begin() -> None:
            if self._recall:
                self._deferred.append(begin)
            elif future.set_running_or_notify_cancel():
                self._under_way.add(future)
                self.controller.scheduler.spawn(complete())
                self.controller.handle(None, self._environment.now())

        self._queue.put(begin)
        if not self._environment.wait(future, ORDER_TIMEOUT_S):
            outcome = "try again" if future.cancel() else "see `xweaver orders` for the outcome"
            raise RunError(f"the controller is busy; {outcome}")
        return future.result()

    def _reload(self, fabric: Fabric) -> None:
        for key in (*keys_read_once(fabric), *ETCD_KEYS):
            if attrgetter(key)(fabric) != attrgetter(key)(self._fabric):
                raise InputError(f"{self.fabric_file}: {key}: changing this needs a restart")
        dispatcher, worker = self.dispatcher, self._environment.make_planner(fabric)
        old = dispatcher.worker

        def swap() -> None:
            self._fabric, dispatcher.worker, dispatcher.model_status = fabric, worker, status
            self._restart()

        try:
            status = worker.remote().model_status()
            self._queue.put(swap)
        except (InputError, RunError):
            worker.close()
            raise
        try:
            self.run(lambda: None)  # it waits for the new controller
        finally:
            self._environment.wait(self._environment.submit("worker", old.close), ORDER_TIMEOUT_S)
        log.info("reloaded %s", self.fabric_file)

    def _join_election(self, fabric: Fabric, identity: str) -> Election | None:
        if not fabric.control.etcd:
            if self.store.shared_log:  # it is about to part from the log in etcd
                self.store.follow(0)
            return None
        from hybrid_dcn.runtime.election import Election

        def on_rows() -> None:
            stored = self.store.recall()
            self._queue.put(lambda: self.controller.follow(stored))

        def on_role() -> None:
            self._queue.put(self._restart)

        return Election(fabric, self.store, identity, self._connected.__len__, on_role, on_rows)

    def _halt(self, controller: Controller) -> str | None:
        """On the optics' thread, before each write."""
        if self.election and not self.election.confirm():
            return "etcd did not confirm that this controller leads"
        if not self.election and self._environment.now() > controller.leadership.held_until:
            return "the switches have not confirmed that this controller holds them"
        if controller is not self.controller or self._recall or self._stopping:
            return "the controller began again"
        if controller.leadership.lost:
            return "another controller took over"
        return controller.loop.why_still()

    def _own_problems(self) -> Iterator[str]:
        if error := self.dispatcher.worker.error:
            yield f"worker: {error}"
        yield from control_problems(self.controller)
        for watcher in self.watchers:
            yield from watcher()
        yield from self.store.problems()
        if self.election:
            yield from self.election.problems()

    def _restart(self) -> None:
        def recall() -> StoredState:
            self.store.check()
            return self.store.recall()

        while self._under_way:
            cause = "the controller began again meanwhile; see `xweaver orders` for the outcome"
            self._under_way.pop().set_exception(RunError(cause))
        tenure = self.election.tenure if self.election else None
        self._recall = self._environment.submit("store", recall)
        self._recall.add_done_callback(
            lambda done: self._queue.put(lambda: self._begin(done, tenure))
        )

    def _begin(self, recall: Future[StoredState], tenure: int | None) -> None:
        if recall is not self._recall:  # a later restart has overtaken this one
            return
        old, election, now = self.controller, self.election, self._environment.now()
        leadership = replace(old.leadership, yielding=False)
        if election and (tenure != self._tenure or leadership.lost):
            leadership = Leadership(tenure is not None, elected=True, contested=election.contested)
        elif leadership.lost:
            leadership = Leadership(contested=True)
        new = Controller(self._fabric, now, recall.result(), make_dataplane, leadership)
        self.controller, self._tenure, self._recall = new, tenure, None
        if election and leadership.active and election.log.doubt:
            new.orders.freeze(election.log.doubt)
            election.log.doubt = None
        if list(old.fabric.racks) == list(new.fabric.racks):
            new.loop.expected = old.loop.expected
        for connected in self._connected.values():
            new.handle(connected, now)
        if self._speaker:
            self._speaker.hang_up()
        while self._deferred:
            self._deferred.pop(0)()

    def _run(self) -> None:
        while not self._stopping:
            try:
                wake_at = math.inf if self._recall else self.controller.scheduler.wake_at
                self.turn(min(wake_at - self._environment.now(), 1))
            except Exception as error:
                if self._stopping:
                    return
                log.exception("the controller failed, and begins again from what the devices hold")
                problem = f"the controller failed and began again: {type(error).__name__}: {error}"
                self._crash = problem, self._environment.now() + CRASH_SHOWN_S
                time.sleep(1)
                self._restart()

    def _take(self, item: Event | Callable[[], None]) -> None:
        if self._stopping:
            return
        if callable(item):
            item()
            return
        if isinstance(item, Connected):
            self._connected[item.dpid] = item
        elif isinstance(item, Disconnected):
            self._connected.pop(item.dpid, None)
        if self._recall:
            return
        if isinstance(item, Reply | PacketIn):  # too many to ask every task about each
            self.controller.note(item, self._environment.now())
        else:
            self.controller.handle(item, self._environment.now())

    def _carry_out(self, call: Call) -> None:
        controller = self.controller

        def give_back(future: Future[Any]) -> None:
            if controller is not self.controller or self._recall:
                return
            try:
                result = future.result()
            except (InputError, RunError) as error:
                log.warning("the plan in force stays: %s", error)
                result = None
            controller.handle(Returned(call, result), self._environment.now())

        future = self.dispatcher.start(controller, call.request)
        future.add_done_callback(lambda done: self._queue.put(lambda: give_back(done)))
