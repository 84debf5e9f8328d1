"""Tasks: generators that wait on conditions, so that sequences read as such and need no threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple, TypeVar

from hybrid_dcn.base.clock import Clock


class Until(NamedTuple):
    """Yielded to wait for `ready` or the deadline; the task is told whether it was `ready`."""

    ready: Callable[[], object] = bool
    deadline: float = math.inf


_Result = TypeVar("_Result")
Task = Generator[Until, bool, _Result]

# Yielded within long work, to let sockets and other tasks have their turn.
YIELD_TURN = Until(deadline=-math.inf)


def until_changed(read: Callable[[], object], deadline: float = math.inf) -> Until:
    before = read()
    return Until(lambda: read() != before, deadline)


def together(tasks: Iterable[Task[_Result]]) -> Task[list[_Result]]:
    """Runs each task up to its first wait before finishing any, so that their waits overlap."""
    results = []
    for task, wait in [(task, next(task)) for task in tasks]:
        try:
            while True:
                wait = task.send(bool(wait.ready()) or (yield wait))
        except StopIteration as end:
            results.append(end.value)
    return results


class Scheduler:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: dict[Task[object], Until | None] = {}

    @property
    def wake_at(self) -> float:
        waits = self._waiting.values()
        return min((wait.deadline if wait else -math.inf for wait in waits), default=math.inf)

    def spawn(self, task: Task[object]) -> None:
        self._waiting[task] = None

    def run(self) -> None:
        """Resume tasks until each is waiting."""
        resting: set[Task[object]] = set()
        progress = True
        while progress:
            progress = False
            for task, wait in list(self._waiting.items()):
                ready = bool(wait and wait.ready())
                if task in resting or (wait and not ready and self._clock.now < wait.deadline):
                    continue
                progress = True
                try:
                    self._waiting[task] = wait = task.send(ready) if wait else next(task)
                except StopIteration:
                    del self._waiting[task]
                if wait is YIELD_TURN:
                    resting.add(task)
