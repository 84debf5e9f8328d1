"""Runs the controller against real time, threads and devices.

Threads are the standard library's: green under Ryu, native under os-ken.
"""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.green_threads import yield_to_sockets
from hybrid_dcn.base.state_folder import fabric_folder
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.control.controller import Call, Controller, Event, Returned
from hybrid_dcn.dataplane.openflow.messages import (
    Connected,
    Disconnected,
    HangUp,
    Message,
    PacketIn,
    Send,
)
from hybrid_dcn.domain import requests
from hybrid_dcn.domain.requests import Compare, Learn, ReadSamples, Remember, TopologyVersion
from hybrid_dcn.runtime.dataplanes import make_dataplane
from hybrid_dcn.runtime.fabric_file import load_for_control
from hybrid_dcn.runtime.light import LightReader
from hybrid_dcn.runtime.optics import OpticalSwitches
from hybrid_dcn.runtime.snapshot import Snapshot, Snapshots
from hybrid_dcn.runtime.store import Store
from hybrid_dcn.telemetry.service import TelemetryService
from topologies import Fabric

log = logging.getLogger(__name__)

PLANNING_WORKER = "hybrid_dcn.runtime.planning_worker:PlanningWorker"
MOST_QUEUED = 4096  # beyond this, packet-ins are dropped; nothing else ever is
POOLS = "worker", "optics", "store", "telemetry"  # each does one thing at a time
EVENTS_A_TURN = 64
ORDER_TIMEOUT_S = 30.0

_Result = TypeVar("_Result")


class Channel(Protocol):
    """The OpenFlow framework's side. Neither method may block."""

    def send(self, dpid: int, messages: list[Message]) -> None: ...
    def hang_up(self, dpid: int) -> None: ...


class Runtime:
    def __init__(self, fabric_file: Path, channel: Channel) -> None:
        self.fabric_file, self._channel = fabric_file, channel
        fabric = load_for_control(fabric_file)
        folder = fabric_folder(fabric)
        self.store = Store(folder)
        self.worker = Worker(PLANNING_WORKER, fabric, folder)
        self.controller = Controller(
            fabric, time.monotonic(), self.store.recall(fabric.mode), make_dataplane
        )
        sampled = fabric.telemetry
        self.telemetry = TelemetryService(fabric, sampled, folder) if sampled else None
        self.model_status: dict[str, Any] | None = None  # as the worker last gave it
        self.watchers: list[Callable[[], Iterable[str]]] = []  # each lists its problems
        self._optics = OpticalSwitches(fabric, None)
        self._connected: dict[int, Connected] = {}
        self._queue: queue.Queue[Event | Callable[[], None]] = queue.Queue()
        self._pools = {pool: ThreadPoolExecutor(1, pool) for pool in POOLS}
        self._stopping = False
        light = LightReader(lambda: self.on_optics(OpticalSwitches.health))
        self.snapshots = Snapshots(
            lambda: self.controller, self._own_problems, self._queue.put, light
        )

    def snapshot(self) -> Snapshot:
        """What other threads read in place of `controller`."""
        return self.snapshots.get()

    def start(self, on_mistake: Callable[[InputError], None]) -> None:
        """`on_mistake` hears of a planner or a model that the worker cannot load."""

        def start_worker() -> None:
            try:
                self.ask_about_model("model_status")
            except InputError as mistake:
                on_mistake(mistake)
            except RunError as error:
                log.error("the worker did not start: %s", error)

        self._pools["worker"].submit(start_worker)
        if self.telemetry:
            self.telemetry.start()
            self.watchers.append(self.telemetry.problems)
        threading.Thread(target=self._run, name="controller", daemon=True).start()

    def close(self) -> None:
        """The switches keep their rules, and the optics their circuits."""
        self._stopping = True
        self._queue.put(lambda: None)
        self.worker.close()
        if self.telemetry:
            self.telemetry.close()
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
        try:
            return future.result(ORDER_TIMEOUT_S)
        except TimeoutError:
            future.cancel()
            raise RunError("the controller is busy; try again") from None

    def reload(self) -> None:
        """Take up the fabric file anew, as a restart would. A bad file changes nothing."""
        fabric = load_for_control(self.fabric_file)
        for key in ("name", "telemetry"):
            if getattr(fabric, key) != getattr(self.controller.fabric, key):
                raise InputError(f"{self.fabric_file}: {key}: changing this needs a restart")
        worker = Worker(PLANNING_WORKER, fabric, fabric_folder(fabric))
        status = worker.call("model_status")

        def swap() -> Worker:
            self._begin_again(fabric)
            old, self.worker, self.model_status = self.worker, worker, status
            return old

        unused = worker
        try:
            unused = self.run(swap)
        finally:
            self._pools["worker"].submit(unused.close)
        log.info("reloaded %s", self.fabric_file)

    def ask_worker(self, method: str, *arguments: Any) -> Any:
        timeout_s = 10 + len(self.controller.fabric.racks) / 4
        return self.worker.call(method, *arguments, timeout_s=timeout_s)

    def ask_about_model(self, method: str, *arguments: Any) -> None:
        """For the worker's methods that answer with the model's status."""
        self.model_status = self.ask_worker(method, *arguments)

    def on_optics(self, act: Callable[[OpticalSwitches], _Result]) -> Future[_Result]:
        """One at a time, so that no read overtakes a change."""
        fabric, emulation = self.controller.fabric, self.controller.dataplane.emulation

        def with_optics() -> _Result:
            if self._optics.fabric is not fabric or self._optics.emulation != emulation:
                self._optics.close()
                self._optics = OpticalSwitches(fabric, emulation)
            return act(self._optics)

        return self._pools["optics"].submit(with_optics)

    def _own_problems(self) -> Iterator[str]:
        if self.worker.error:
            yield f"worker: {self.worker.error}"
        for watcher in self.watchers:
            yield from watcher()
        if self.store.error:
            yield f"the optics stay still, since changes cannot be logged: {self.store.error}"

    def _begin_again(self, fabric: Fabric) -> None:
        now = time.monotonic()
        old, self.controller = (
            self.controller,
            Controller(fabric, now, self.store.recall(fabric.mode), make_dataplane),
        )
        if list(old.fabric.racks) == list(fabric.racks):
            self.controller.loop.expected = old.loop.expected
        for connected in self._connected.values():
            self.controller.handle(connected, now)

    def _run(self) -> None:
        while not self._stopping:
            try:
                self._turn()
            except Exception:
                if self._stopping:
                    return
                log.exception("the controller failed, and begins again from what the devices hold")
                time.sleep(1)
                with suppress(RunError):
                    self._begin_again(self.controller.fabric)

    def _turn(self) -> None:
        wait_s = min(max(self.controller.scheduler.wake_at - time.monotonic(), 0), 60)
        with suppress(queue.Empty):
            for nth in range(EVENTS_A_TURN):
                self._take(self._queue.get(block=not nth and wait_s > 0, timeout=wait_s))
        self.controller.handle(None, time.monotonic())
        for command in self.controller.take_commands():
            match command:
                case Send(dpid, messages):
                    self._channel.send(dpid, messages)
                case HangUp(dpid):
                    self._channel.hang_up(dpid)
                case Call():
                    self._carry_out(command)
        yield_to_sockets()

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
        self.controller.handle(item, time.monotonic())

    def _carry_out(self, call: Call) -> None:
        request, future = call.request, Future[Any]()
        match request:
            case requests.Decide(situation):
                future = self._pools["worker"].submit(self.ask_worker, "decide", situation)
            case Compare(old, new, demand):
                future = self._pools["worker"].submit(self.ask_worker, "compare", old, new, demand)
            case Learn(demand, down):
                future = self._pools["worker"].submit(self.ask_about_model, "learn", demand, down)
            case requests.ReadOptics():
                future = self.on_optics(OpticalSwitches.read)
            case requests.SwitchOptics():
                future = self.on_optics(lambda optics: optics.switch(request))
            case requests.Record(change):
                future = self._pools["store"].submit(self.store.record, change)
            case Remember(intent, who):
                mode = self.controller.fabric.mode
                future = self._pools["store"].submit(self.store.save_intent, intent, who, mode)
            case ReadSamples() if self.telemetry:
                future = self._pools["telemetry"].submit(self.telemetry.rack_traffic)
            case TopologyVersion():
                future = self._pools["store"].submit(self.store.record_topology, request)
        future.add_done_callback(lambda done: self._queue.put(lambda: self._return(call, done)))

    def _return(self, call: Call, future: Future[Any]) -> None:
        try:
            result = future.result()
        except (InputError, RunError) as error:
            log.warning("the plan in force stays: %s", error)
            result = None
        self.controller.handle(Returned(call, result), time.monotonic())
