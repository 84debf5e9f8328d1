"""Changes that a person asks for by port, as `xweaver ocs` makes them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TypeVar

from ocs_drivers.driver import PORT_PATTERN, Driver, LightPath, Patch, Transceiver
from ocs_drivers.errors import OcsError, OcsUsageError
from ocs_drivers.reconcile import Difference, difference, name_some, reconcile
from ocs_drivers.shared import Wiring

MAX_PORTS = 4096
MOST_REMAKES = 2
_Result = TypeVar("_Result")
_PORT = re.compile(f"({PORT_PATTERN})(?:/({PORT_PATTERN}))?")
_RANGE = re.compile(r"((?:[0-9A-Za-z]+\.)*)([0-9]{1,5})-\1?([0-9]{1,5})")


def parse_port(text: str) -> Transceiver:
    """`3`, `1.2.3`, or `3/4` for a transceiver that sends into 3 and receives from 4."""
    if found := _PORT.fullmatch(text.strip()):
        return Transceiver(found[1], found[2] or found[1])
    raise OcsUsageError(f"{text!r} is not a port; write it like 3, 1.2.3, or TX/RX")


def parse_ports(text: str) -> dict[str, Transceiver]:
    """Ports and ranges with commas between them, such as `1-8,12` or `1.1.1-1.1.8`."""
    items: list[str] = []
    for item in text.replace(",", " ").split():
        if found := _RANGE.fullmatch(item):
            numbers = range(int(found[2]), int(found[3]) + 1)
            if not numbers:
                raise OcsUsageError(f"the range {item} runs backwards")
            items += (f"{found[1]}{number}" for number in numbers)
        else:
            items.append(item)
        if len(items) > MAX_PORTS:
            raise OcsUsageError(f"a list has at most {MAX_PORTS} ports")
    if not items:
        raise OcsUsageError("the list of ports is empty")
    return {item: parse_port(item) for item in items}


def port_order(port: str) -> list[str]:
    """A sort key that puts 2 before 10, and 1.1.2 before 1.1.10."""
    return [part.zfill(8) for part in port.split(".")]


@dataclass(frozen=True)
class Listing:
    """Light paths for display. Two that mirror each other are shown as one circuit."""

    circuits: list[LightPath]
    one_way: list[LightPath]

    @classmethod
    def of(cls, paths: Collection[LightPath]) -> Listing:
        circuits, one_way = [], []
        for src, dst in sorted(paths, key=lambda path: port_order(path[0])):
            if src == dst or (dst, src) not in paths:
                one_way.append((src, dst))
            elif port_order(src) < port_order(dst):
                circuits.append((src, dst))
        return cls(circuits, one_way)


def paths_of(patches: Iterable[Patch]) -> frozenset[LightPath]:
    return frozenset(path for patch in patches for path in patch.paths)


def connect(driver: Driver, a: Transceiver, b: Transceiver, force: bool = False) -> list[Patch]:
    """Returns the patches that `force` broke."""
    if a == b:
        raise OcsUsageError(f"a circuit joins two different ports, not {a} and {b}")
    wiring = Wiring(driver, {str(a): a, str(b): b})
    paths = wiring.paths(str(a), str(b))
    broken: set[Patch] = set()

    def compare(table: list[Patch]) -> Difference:
        present = wiring.touching(table)
        in_the_way = [patch for patch in present if not patch.paths <= paths]
        if in_the_way and not force:
            raise OcsUsageError(
                f"connecting {a} and {b} would break {name_some(in_the_way)}; "
                "a busy port is taken only with --force"
            )
        broken.update(in_the_way)
        return difference(present, {paths: driver.patches_for(*wiring.ports.values())})

    reconcile(driver, compare)
    return sorted(broken)


def disconnect(driver: Driver, a: Transceiver, b: Transceiver) -> None:
    """Removes the light between a and b, one-way or both ways, and nothing else."""
    wiring = Wiring(driver, {str(a): a, str(b): b})
    paths = wiring.paths(str(a), str(b))
    present = wiring.touching(driver.patches())
    if present and not any(patch.paths <= paths for patch in present):
        raise OcsUsageError(f"{a} and {b} are not joined; their patches are {name_some(present)}")
    reconcile(driver, lambda table: difference([p for p in table if p.paths <= paths], {}))


def restore(
    driver: Driver, saved: Collection[LightPath], ports: dict[str, Transceiver]
) -> list[Patch]:
    """Restores the saved patches among `ports`.

    Returns the saved paths on those ports that are still missing, because making them would
    take or break a port outside `ports`.
    """
    wiring = Wiring(driver, ports)
    patches = [Patch(*path) for path in saved]

    def compare(table: list[Patch]) -> Difference:
        foreign = paths_of(set(table).difference(wiring.within(table)))
        inputs, outputs = {src for src, _ in foreign}, {dst for _, dst in foreign}
        free = (p for p in wiring.within(patches) if p.src not in inputs and p.dst not in outputs)
        listing = Listing.of(paths_of(free))
        groups = [[Patch(*path)] for path in listing.one_way] + [
            driver.patches_for(Transceiver(a, a), Transceiver(b, b)) for a, b in listing.circuits
        ]
        return difference(wiring.within(table), {paths_of(group): group for group in groups})

    lit = paths_of(reconcile(driver, compare))
    return sorted(patch for patch in wiring.touching(patches) if not patch.paths <= lit)


def lastingly(driver: Driver, make: Callable[[], _Result]) -> _Result:
    """Make patches, and make them again if the switch drops them. Returns the first result."""
    result = make()
    for _ in range(MOST_REMAKES):
        if driver.patches_last():
            return result
        make()
    if not driver.patches_last():
        raise OcsError(f"{driver.settings.address}: the switch drops new patches within seconds")
    return result
