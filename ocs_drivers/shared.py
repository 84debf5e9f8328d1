"""Changes our own ports on an optical switch that other users share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ocs_drivers.driver import Alarm, Driver, LightPath, Patch, Power, Transceiver
from ocs_drivers.errors import OcsUsageError
from ocs_drivers.reconcile import Difference, difference, reconcile

Circuit = frozenset[str]
"""The names of the two ports that a duplex circuit joins."""


@dataclass(frozen=True)
class Light:
    """The duplex circuits among our ports, and our ports that are patched to another user's."""

    circuits: frozenset[Circuit] = frozenset()
    blocked: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Health:
    """Power and alarms, by our port names. Alarms on other users' ports are left out."""

    power: Mapping[str, Power]
    alarms: tuple[Alarm, ...]


class Wiring:
    """Our transceivers by name, with their port ids as the driver writes them."""

    def __init__(self, driver: Driver, ports: Mapping[str, Transceiver]) -> None:
        self.ports = {name: driver.locate(fibres) for name, fibres in ports.items()}
        self.senders = {fibres.tx: name for name, fibres in self.ports.items()}
        self.receivers = {fibres.rx: name for name, fibres in self.ports.items()}
        for name, fibres in self.ports.items():
            for other in {self.senders[fibres.tx], self.receivers[fibres.rx]} - {name}:
                raise OcsUsageError(f"{name} and {other} are on the same optical port")

    def owners(self, patch: Patch) -> set[str | None]:
        """The names of the ports that a patch uses, with None for a port that is not ours."""
        ends = ((self.senders.get(src), self.receivers.get(dst)) for src, dst in patch.paths)
        return {name for pair in ends for name in pair}

    def touching(self, table: Iterable[Patch]) -> list[Patch]:
        return [patch for patch in table if self.owners(patch) != {None}]

    def within(self, table: Iterable[Patch]) -> list[Patch]:
        return [patch for patch in table if None not in self.owners(patch)]

    def paths(self, a: str, b: str) -> frozenset[LightPath]:
        one, other = self.ports[a], self.ports[b]
        return frozenset([(one.tx, other.rx), (other.tx, one.rx)])

    def light(self, table: Collection[Patch]) -> Light:
        owners = map(self.owners, table)
        blocked = {name for names in owners if None in names for name in names if name is not None}
        paths = (path for patch in self.within(table) for path in patch.paths)
        heard = {(self.senders[src], self.receivers[dst]) for src, dst in paths}
        circuits = (frozenset((a, b)) for a, b in heard if a != b and (b, a) in heard)
        return Light(frozenset(circuits), frozenset(blocked))


class SharedSwitch:
    """Changes only patches that have every end on one of `ports`. Threads may share it."""

    def __init__(self, driver: Driver, ports: Mapping[str, Transceiver]) -> None:
        self.driver = driver
        self._ports = dict(ports)
        self._lock = threading.Lock()

    @cached_property
    def _wiring(self) -> Wiring:
        return Wiring(self.driver, self._ports)

    def read(self) -> Light:
        with self._lock:
            return self._wiring.light(self.driver.patches())

    def apply(
        self, circuits: Collection[Circuit], before_write: Callable[[], None] = lambda: None
    ) -> Light:
        """Light these circuits and no others, leaving out those on blocked ports.

        Raises OcsError unless the switch, read back, shows just that. `before_write` is called
        before each command that changes the switch, and may raise to stop there.
        """
        self._check(circuits)
        with self._lock:
            wiring = self._wiring  # checks our ports before anything is read
            table = reconcile(self.driver, lambda now: self._compare(now, circuits), before_write)
            return wiring.light(table)

    def health(self) -> Health:
        with self._lock:
            wiring, power, alarms = self._wiring, self.driver.power(), self.driver.alarms()
        ours = {
            name: Power(power.get(at.tx, Power()).in_dbm, power.get(at.rx, Power()).out_dbm)
            for name, at in wiring.ports.items()
        }
        named = {
            replace(alarm, port=names[alarm.port])
            for alarm in alarms
            for names in ({"": ""}, wiring.senders, wiring.receivers)
            if alarm.port in names
        }
        measured = {name: reading for name, reading in ours.items() if reading != Power()}
        return Health(measured, tuple(sorted(named)))

    def _check(self, circuits: Collection[Circuit]) -> None:
        taken: set[str] = set()
        for circuit in set(circuits):
            if len(circuit) != 2:
                raise OcsUsageError(f"a circuit joins two different ports, not {sorted(circuit)}")
            for name in circuit:
                if name not in self._ports:
                    raise OcsUsageError(f"{name} is not one of our ports on this optical switch")
                if name in taken:
                    raise OcsUsageError(f"{name} cannot be in two circuits")
                taken.add(name)

    def _compare(self, table: list[Patch], circuits: Collection[Circuit]) -> Difference:
        wiring = self._wiring
        blocked = wiring.light(table).blocked
        wanted = {
            wiring.paths(a, b): self.driver.patches_for(wiring.ports[a], wiring.ports[b])
            for a, b in (sorted(circuit) for circuit in circuits if blocked.isdisjoint(circuit))
        }
        return difference(wiring.within(table), wanted)
