"""Runs the controller against time, threads and devices.

One thread owns the controller. In each turn it takes what is queued (the devices' events, the
answers to earlier requests, and outsiders' commands), lets the controller react, and passes on
what the controller then asks for. It waits for nothing else: the planner, the optics and the store
each have a thread of their own (see `dispatch`). Other threads read `snapshot` and use the
commands in `operations`.

To reload, or after an unexpected exception, the controller is replaced by a new one, which reads
the store and the devices as it would after a restart.
"""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.control.controller import Call, Controller, Event, Returned
from hybrid_dcn.dataplane.bgp.messages import Update
from hybrid_dcn.dataplane.openflow.messages import (
    Connected,
    Disconnected,
    HangUp,
    Message,
    PacketIn,
    Send,
)
from hybrid_dcn.runtime.bgp_speaker import BgpSpeaker
from hybrid_dcn.runtime.dataplanes import keys_read_once, make_dataplane, make_sampler
from hybrid_dcn.runtime.dispatch import Dispatcher
from hybrid_dcn.runtime.environment import Environment
from hybrid_dcn.runtime.light import LightReader
from hybrid_dcn.runtime.optics import OpticalSwitches
from hybrid_dcn.runtime.snapshot import Snapshot, Snapshots
from topologies import Fabric

log = logging.getLogger(__name__)

MOST_QUEUED = 4096  # beyond this, packet-ins are dropped; nothing else ever is
EVENTS_A_TURN = 64  # more is quicker in a burst, and holds up the commands that they cause
ORDER_TIMEOUT_S = 30.0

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
        self.controller = Controller(
            fabric, environment.now(), self.store.recall(fabric.mode), make_dataplane
        )
        self._sampler = make_sampler(fabric, self.store.folder)
        self.telemetry = self._sampler if fabric.telemetry else None
        self._speaker = BgpSpeaker(fabric, self.post) if fabric.dataplane == "bgp" else None
        self.dispatcher = Dispatcher(environment, fabric, self.store, self._sampler)
        self.watchers: list[Callable[[], Iterable[str]]] = []  # each lists its problems
        self._connected: dict[int, Connected] = {}
        self._queue: queue.Queue[Event | Callable[[], None]] = queue.Queue()
        self._reloading = threading.Lock()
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
        return self.snapshots.get()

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
        for service in filter(None, (self._sampler, self._speaker)):
            service.start()
            self.watchers.append(service.problems)
        self._environment.start_thread("controller", self._run)

    def close(self) -> None:
        """The switches keep their rules, and the optics their circuits."""
        self._stopping = True
        self._queue.put(lambda: None)
        self.dispatcher.worker.close()
        for service in filter(None, (self._sampler, self._speaker)):
            service.close()
        self.store.close()

    def post(self, event: Event) -> None:
        if isinstance(event, PacketIn) and self._queue.qsize() > MOST_QUEUED:
            self.controller.counts["packet_ins_over_limit"] += 1
        else:
            self._queue.put(event)

    def run(self, action: Callable[[], _Result]) -> _Result:
        """Do this on the controller's own thread, between two events."""
        future: Future[_Result] = Future()

        def act() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    result = action()
                    self.snapshots.refresh()  # so that the caller's next read shows what it did
                    future.set_result(result)
                except Exception as error:
                    future.set_exception(error)

        self._queue.put(act)
        if not self._environment.wait(future, ORDER_TIMEOUT_S) and future.cancel():
            raise RunError("the controller is busy; try again")
        return future.result()

    def reload(self) -> None:
        """Take up the fabric file anew, as a restart would. A bad file changes nothing."""
        with self._reloading:  # each starts a worker, which is large
            fabric = self._environment.load_fabric(self.fabric_file)
            for key in keys_read_once(fabric):
                if getattr(fabric, key) != getattr(self.controller.fabric, key):
                    raise InputError(f"{self.fabric_file}: {key}: changing this needs a restart")
            dispatcher, worker = self.dispatcher, self._environment.make_planner(fabric)
            old = dispatcher.worker

            def swap() -> None:
                self._begin_again(fabric)
                dispatcher.worker, dispatcher.model_status = worker, status

            try:
                status = worker.remote().model_status()
                self.run(swap)
            finally:
                unused = old if dispatcher.worker is worker else worker
                self._environment.wait(self._environment.submit("worker", unused.close), 60)
        log.info("reloaded %s", self.fabric_file)

    def on_optics(self, act: Callable[[OpticalSwitches], _Result]) -> Future[_Result]:
        return self.dispatcher.on_optics(self.controller, act)

    def turn(self, wait_s: float = 0) -> None:
        """Take what is queued, waiting so long for the first, and pass on what it leads to."""
        with suppress(queue.Empty):
            for nth in range(EVENTS_A_TURN):
                self._take(self._queue.get(block=not nth and wait_s > 0, timeout=wait_s))
        self.controller.handle(None, self._environment.now())
        for command in self.controller.take_commands():
            match command:
                case Send(dpid, messages):
                    self._channel.send(dpid, messages)
                case HangUp(dpid):
                    self._channel.hang_up(dpid)
                case Update() if self._speaker:
                    self._speaker.send(command)
                case Call():
                    self._carry_out(command)
        yield_to_sockets()

    def _own_problems(self) -> Iterator[str]:
        if error := self.dispatcher.worker.error:
            yield f"worker: {error}"
        for watcher in self.watchers:
            yield from watcher()
        if self.store.error:
            yield f"the optics stay still, since changes cannot be logged: {self.store.error}"

    def _begin_again(self, fabric: Fabric) -> None:
        now = self._environment.now()
        old, self.controller = (
            self.controller,
            Controller(fabric, now, self.store.recall(fabric.mode), make_dataplane),
        )
        if list(old.fabric.racks) == list(fabric.racks):
            self.controller.loop.expected = old.loop.expected
        for connected in self._connected.values():
            self.controller.handle(connected, now)
        if self._speaker:
            self._speaker.hang_up()

    def _run(self) -> None:
        while not self._stopping:
            try:
                self.turn(min(self.controller.scheduler.wake_at - self._environment.now(), 60))
            except Exception:
                if self._stopping:
                    return
                log.exception("the controller failed, and begins again from what the devices hold")
                time.sleep(1)
                with suppress(RunError):
                    self._begin_again(self.controller.fabric)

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
        self.controller.handle(item, self._environment.now())

    def _carry_out(self, call: Call) -> None:
        future = self.dispatcher.start(self.controller, call.request)
        future.add_done_callback(lambda done: self._queue.put(lambda: self._return(call, done)))

    def _return(self, call: Call, future: Future[Any]) -> None:
        try:
            result = future.result()
        except (InputError, RunError) as error:
            log.warning("the plan in force stays: %s", error)
            result = None
        self.controller.handle(Returned(call, result), self._environment.now())
