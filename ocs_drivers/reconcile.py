"""Bringing a switch to a wanted state: read, send the difference, read back."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ocs_drivers.driver import Driver, LightPath, Patch, Step
from ocs_drivers.errors import OcsError, OcsLoginError, OcsRefused

MAX_FRUITLESS_ATTEMPTS = 3
READING_HOLDS_S = 0.5
PATCHES_NAMED = 6

Wanted = Mapping[frozenset[LightPath], Sequence[Patch]]
"""Light paths that belong together, such as a circuit's two, and the patches that make them."""


@dataclass(frozen=True)
class Difference:
    remove: Sequence[Patch]
    add: Sequence[Patch]
    activate: Sequence[Patch]

    def __len__(self) -> int:
        return len(self.remove) + len(self.add) + len(self.activate)

    def __str__(self) -> str:
        faults = {"still there": self.remove, "missing": self.add, "not active": self.activate}
        return "; ".join(f"{what}: {name_some(some)}" for what, some in faults.items() if some)


Compare = Callable[[list[Patch]], Difference]
"""From a switch's table to what is amiss in it."""


def name_some(patches: Sequence[Patch]) -> str:
    more = len(patches) - PATCHES_NAMED
    return ", ".join(map(str, patches[:PATCHES_NAMED])) + (f" and {more} more" if more > 0 else "")


def difference(removable: Collection[Patch], wanted: Wanted) -> Difference:
    """The changes that are needed. Complete circuits stay; partial ones are finished or remade."""
    carrier = {path: patch for patch in removable for path in patch.paths}
    needed: set[Patch] = set()
    for paths, patches in wanted.items():
        whole = all(path in carrier and not carrier[path].paths > paths for path in paths)
        needed.update([carrier[path] for path in paths] if whole else patches)
    return Difference(
        remove=sorted(patch for patch in removable if patch not in needed),
        add=sorted(needed.difference(removable)),
        activate=sorted(patch for patch in removable if patch in needed and not patch.active),
    )


def reconcile(
    driver: Driver, compare: Compare, before_write: Callable[[], None] = lambda: None
) -> list[Patch]:
    """Sends the difference that `compare` finds until none is left. Returns the last table.

    A reply proves nothing either way, so every attempt starts from a fresh reading.
    `before_write` may raise, to stop there.
    """
    table = driver.patches()
    todo = compare(table)
    least, fruitless, singly = len(todo), 0, False
    while todo:
        failure = _send(driver, compare, todo, singly, before_write)
        singly = singly or isinstance(failure, OcsRefused)
        table = _read_back(driver)
        todo = compare(table)
        if not (todo.remove or todo.add or failure):
            break  # a switch may go on listing a patch as not active after agreeing to activate it
        fruitless = 0 if len(todo) < least else fruitless + 1
        least = min(least, len(todo))
        if fruitless == MAX_FRUITLESS_ATTEMPTS:
            cause = failure or f"{driver.settings.address}: the switch reported success"
            raise OcsError(f"{cause}; read back, its patches are not as wanted ({todo})")
    return table


def _read_back(driver: Driver) -> list[Patch]:
    try:
        return driver.patches()
    except OcsError as error:
        raise type(error)(f"{error}; the change before it may have been made in part") from None


def _send(
    driver: Driver,
    compare: Compare,
    todo: Difference,
    singly: bool,
    before_write: Callable[[], None],
) -> OcsError | None:
    """A refused batch may be too long or hold one bad port, so the next goes patch by patch."""
    steps = driver.steps(todo.remove, todo.add)
    if singly:
        steps = [([patch], []) for patch in todo.remove] + [([], [patch]) for patch in todo.add]
    refusal = None
    try:
        for remove, add in _still_due(steps, todo, lambda: compare(driver.patches())):
            before_write()
            try:
                driver.change(remove, add)
            except OcsRefused as error:
                refusal = refusal or error
        if todo.activate:
            before_write()
        driver.activate(todo.activate)
    except OcsLoginError:
        raise
    except OcsError as error:
        return error
    return refusal


def _still_due(
    steps: list[Step], todo: Difference, look_again: Callable[[], Difference]
) -> Iterator[Step]:
    """Yields the steps still needed. On a slow switch, another user may take a port meanwhile."""
    due, read_at = {*todo.remove, *todo.add}, time.monotonic()
    for remove, add in filter(any, steps):
        if time.monotonic() - read_at > READING_HOLDS_S:
            todo = look_again()
            due, read_at = {*todo.remove, *todo.add}, time.monotonic()
        yield [patch for patch in remove if patch in due], [patch for patch in add if patch in due]
