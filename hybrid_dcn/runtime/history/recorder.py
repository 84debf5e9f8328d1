"""Records the controller's history, and reads it back.

Once a second a thread turns the snapshots since its last turn into events, and sends those and a
frame to the history's own process. The controller's thread only takes the snapshots.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic_core import to_json

from hybrid_dcn.base import hand_log
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.runtime.history import events
from hybrid_dcn.runtime.history.frames import frame_of, snapshot_of
from hybrid_dcn.runtime.history.store import (
    Event,
    EventKind,
    Frame,
    HistoryStore,
    start_quietly,
)
from hybrid_dcn.runtime.runtime import Runtime
from hybrid_dcn.runtime.snapshot import Snapshot
from topologies import Fabric

log = logging.getLogger(__name__)

TURN_S = 1.0
RACKS_A_SECOND = 64  # between frames: a larger fabric's are further apart, to spare CPU and disk
FRAME_OUTLASTS_S = 10.0  # a longer gap between frames reads as "nothing was recorded"
STARTING_S = 30.0  # until then, what is not yet connected is no event
MOST_WAITING = 10_000  # events, while the file cannot be written
MOST_SNAPSHOTS = 64  # in one turn
ROWS_A_TURN = 1000  # of the logs of changes and of orders


class History:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._began = runtime, time.time()
        self._last = runtime.snapshots.latest
        folder = runtime.store.folder
        self._worker = Worker(start_quietly, folder)
        self._hand_log = hand_log.Reader(folder)
        self._snapshots: deque[Snapshot] = deque(maxlen=MOST_SNAPSHOTS)
        self._waiting: deque[Event] = deque(maxlen=MOST_WAITING)
        self._problems: set[str] = set()
        self._change = self._last.changes  # the last whose end is on record
        self._order, self._open_orders = 0, set[int]()  # likewise; some are only accepted
        self._framed_at = -math.inf
        self._fabric: tuple[Fabric, bytes] | None = None
        self._error: str | None = None
        self._stopping, self._turning = threading.Event(), threading.Lock()
        self.gains: tuple[float, float] | None = None  # for the next frame

    def start(self) -> None:
        self._order = next((order.id for _, order in self._runtime.store.orders(1)), 0)
        self.note("note", "the controller started")
        self._runtime.watchers.append(lambda: filter(None, [self._error]))
        self._runtime.snapshots.on_change = self._snapshots.append
        threading.Thread(target=self._run, name="history", daemon=True).start()

    def close(self) -> None:
        self._stopping.set()
        if self._turning.acquire(timeout=TURN_S):
            self.note("note", "the controller stopped")
            with suppress(InputError, RunError):
                if self._worker.error is None:
                    self._write(None)
        self._worker.close()

    def note(self, kind: EventKind, text: str, who: str = "") -> None:
        self._waiting.append(Event(time.time(), kind, text, who))

    def at(self, moment: float) -> Snapshot | None:
        """None if nothing was recorded then."""
        with self.reading() as store:
            frame = store.frame_at(moment)
        return frame and snapshot_of(frame)

    @contextmanager
    def reading(self) -> Iterator[HistoryStore]:
        """A file that cannot be used is no mistake of the reader's, so this raises RunError."""
        try:
            yield self._worker.remote()
        except InputError as error:
            raise RunError(str(error)) from None

    def _run(self) -> None:
        while not self._stopping.wait(TURN_S):
            with self._turning:
                try:
                    self._turn()
                    self._error = None
                except Exception as error:
                    text = f"history is not being recorded: {error}"
                    if text != self._error and not self._stopping.is_set():
                        log.error("%s", text, exc_info=not isinstance(error, InputError | RunError))
                    self._error = text

    def _turn(self) -> None:
        now = self._runtime.snapshot()
        taken = [self._snapshots.popleft() for _ in range(len(self._snapshots))]
        for snapshot in sorted([*taken, now], key=lambda snapshot: snapshot.serial):
            if snapshot.serial > self._last.serial:
                self._waiting.extend(self._between(self._last, snapshot))
                self._last = snapshot
        self._waiting.extend(self._logged())
        self._waiting.extend(Event(at, "order", *rest) for at, *rest in self._hand_log.read())
        every_s = max(len(now.fabric.racks) / RACKS_A_SECOND, TURN_S)
        waited_s = abs(self._last.time - self._framed_at)
        due = waited_s > every_s - TURN_S / 2 or (waited_s and self._waiting)
        self._write(self._frame(self._last, every_s) if due else None)

    def _between(self, before: Snapshot, now: Snapshot) -> Iterator[Event]:
        if now.generation != before.generation:
            self._began = now.time
        yield from events.circuit_events(before, now)
        if now.started or now.time > self._began + STARTING_S:
            was, self._problems = self._problems, events.problems_of(now)
            yield from events.problem_events(now.time, was, self._problems)

    def _logged(self) -> Iterator[Event]:
        """What the state store has gained, which says who did it."""
        store = self._runtime.store
        if unseen := min(self._last.changes - self._change, ROWS_A_TURN):
            for began, change in reversed(store.changes(unseen)):
                if change.id > self._change and change.state != "started":
                    self._change = change.id
                    yield events.change_event(began, change)
        newest = next((order.id for _, order in store.orders(1)), 0)
        if unseen := newest - min([self._order + 1, *self._open_orders]) + 1:
            for given, order in reversed(store.orders(min(max(unseen, 0), ROWS_A_TURN))):
                if order.id > self._order:
                    yield events.order_event(given, order)
                elif order.id in self._open_orders and order.state != "accepted":
                    yield events.order_event(time.time(), order)
                accepted = order.state == "accepted"
                (self._open_orders.add if accepted else self._open_orders.discard)(order.id)
        self._order = newest

    def _frame(self, now: Snapshot, every_s: float) -> Frame:
        if not self._fabric or self._fabric[0] is not now.fabric:
            self._fabric = now.fabric, to_json(now.fabric.to_spec())
        gains, self.gains, self._framed_at = self.gains, None, now.time
        return frame_of(now, self._fabric[1], every_s + FRAME_OUTLASTS_S)._replace(gains=gains)

    def _write(self, frame: Frame | None) -> None:
        """Events that could not be written wait for the next turn."""
        batch = list(self._waiting)
        if frame or batch:
            self._worker.remote().write(frame, batch)
            for _ in batch:
                self._waiting.popleft()
            self._hand_log.confirm()
