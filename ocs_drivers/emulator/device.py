"""The emulated hardware, whatever dialect it speaks: a table of patches and the light in them."""

from __future__ import annotations

import logging
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ocs_drivers.driver import Alarm, LightPath, Patch, Power
from ocs_drivers.emulator.faults import Faults

OnLight = Callable[[frozenset[LightPath]], None]
LAUNCH_DBM, LOSS_DB, DARK_DBM = -1.5, 1.7, -48.0
FLAP_EDGES = (0.4, 0.5, 0.7, 0.8, 1.0)  # on, off, on, off, on: as shares of the time to lock

log = logging.getLogger(__name__)


class Refusal(Exception):
    """A refused request. `code` is the TL1 error code, which HTTP dialects turn into a status."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code


class Device:
    def __init__(
        self, port_ids: Sequence[str], dark_s: float, on_light: OnLight | None, faults: Faults
    ) -> None:
        self.port_ids = tuple(port_ids)
        self.lock = threading.Condition()
        self.stopped = threading.Event()
        self.lit: frozenset[LightPath] = frozenset()
        self.reboot_due = False
        self._faults = faults
        self._dark_s = dark_s
        self._on_light = on_light
        self._known = frozenset(port_ids)
        self._by_input: dict[str, Patch] = {}
        self._by_output: dict[str, Patch] = {}
        self._locking: dict[LightPath, list[float]] = {}  # when each comes on, goes off, ...
        self._locked: set[LightPath] = set()
        self._shut: set[str] = set()
        self._changes = 0

    @property
    def faults(self) -> Faults:
        return self._faults

    @faults.setter
    def faults(self, faults: Faults) -> None:
        with self.lock:
            self._faults = faults
            self._publish()

    @property
    def patches(self) -> list[Patch]:
        with self.lock:
            in_order = (self._by_input.get(port) for port in self.port_ids)
            return list(dict.fromkeys(patch for patch in in_order if patch))

    def patch_from(self, port: str) -> Patch | None:
        return self._by_input.get(port)

    def patch_to(self, port: str) -> Patch | None:
        return self._by_output.get(port)

    def in_the_way_of(self, patch: Patch) -> set[Patch]:
        ends = ((self.patch_from(src), self.patch_to(dst)) for src, dst in patch.paths)
        return {other for pair in ends for other in pair if other}

    def check_ports(self, ports: Iterable[str]) -> None:
        if not self._known.issuperset(ports):
            raise Refusal("IIAC", "Invalid port")

    def change(self, remove: Iterable[Patch] = (), add: Sequence[Patch] = ()) -> None:
        """Applies a client's change, subject to the faults.

        A new patch displaces any in its way.
        """
        with self.lock:
            self.check_ports(port for patch in add for port in (patch.src, patch.dst))
            if self._faults.denied:
                raise Refusal("SROF", "Operation denied")
            if self._faults.lying:
                return
            moved = [self._move({patch}, None) for patch in remove]
            moved += [self._move(self.in_the_way_of(patch), patch) for patch in add]
            self._changes += 1
            if (every := self._faults.reboot_every) and self._changes % every == 0:
                self.reboot_due = True
            self._publish()
            if not all(moved):
                raise Refusal("SROF", "A mirror failed to move")

    def set_active(self, patch: Patch, active: bool) -> None:
        with self.lock:
            self.change()
            if not self._faults.lying:
                self._enter(replace(patch, active=active))

    def set_shutters(self, ports: Iterable[str], shut: bool) -> None:
        """Ports are written `in 3` or `out 3`."""
        with self.lock:
            self.change()
            if not self._faults.lying:
                self._shut = self._shut.union(ports) if shut else self._shut.difference(ports)
                self._publish()

    def is_shut(self, port: str) -> bool:
        return port in self._shut

    def wipe(self) -> None:
        with self.lock:
            for table in (self._by_input, self._by_output, self._locking, self._locked, self._shut):
                table.clear()
            self.reboot_due = False
            self._publish()

    def power(self, port: str) -> Power:
        patch = self.patch_to(port)
        lit = patch and any(path in self.lit for path in patch.paths if path[1] == port)
        in_dbm = DARK_DBM if port in self._faults.cut else LAUNCH_DBM
        return Power(in_dbm, LAUNCH_DBM - LOSS_DB if lit else DARK_DBM)

    def alarms(self) -> list[Alarm]:
        stuck = [Alarm(port, "major", "MIRROR-FAIL") for port in self._faults.stuck]
        return sorted(stuck + [Alarm(port, "minor", "LOS") for port in self._faults.cut])

    def keep_time(self) -> None:
        """Lights and darkens paths as their delays expire, until `stop` is called."""
        with self.lock:
            while not self.stopped.is_set():
                now = time.monotonic()
                self._publish()
                coming = [edge for edges in self._locking.values() for edge in edges if edge > now]
                self.lock.wait(min(coming) - time.monotonic() if coming else None)

    def stop(self) -> None:
        with self.lock:
            self.stopped.set()
            self.lock.notify_all()

    def _move(self, old: set[Patch], new: Patch | None) -> bool:
        if old == {new}:
            return True
        moving = [*old, new] if new else old
        if any(src in self._faults.stuck for patch in moving for src, _ in patch.paths):
            return False
        for src, dst in {path for patch in old for path in patch.paths}:
            if self._by_input.get(src) in old:
                del self._by_input[src], self._by_output[dst]
                self._locking.pop((src, dst), None)
                self._locked.discard((src, dst))
        if new:
            self._enter(new)
            flap_s, now = self._faults.flap_s, time.monotonic()
            waits_s = [share * flap_s for share in FLAP_EDGES] if flap_s else [self._dark_s]
            self._locking |= {path: [now + wait_s for wait_s in waits_s] for path in new.paths}
        return True

    def _enter(self, patch: Patch) -> None:
        for src, dst in patch.paths:
            self._by_input[src] = self._by_output[dst] = patch

    def _publish(self) -> None:
        now, cut, shut = time.monotonic(), self._faults.cut, self._shut
        for path in [path for path, edges in self._locking.items() if edges[-1] <= now]:
            del self._locking[path]
            self._locked.add(path)
        flickering = [path for path, edges in self._locking.items() if bisect_right(edges, now) % 2]
        lit = frozenset(self._locked.union(flickering) if flickering else self._locked)
        if cut or shut:
            lit = frozenset(
                (src, dst)
                for src, dst in lit
                if not (src in cut or dst in cut or f"in {src}" in shut or f"out {dst}" in shut)
            )
        if self._locking:
            self.lock.notify_all()
        if lit == self.lit:
            return
        self.lit = lit
        if self._on_light and not self.stopped.is_set():
            try:
                self._on_light(lit)
            except Exception:
                log.exception("the emulated switch could not pass its light on")
