"""Finds which rack port is on which optical port, by looping ports back on themselves.

Each optical port is looped back in its own half of the rounds, and a rack port that is up in
just those rounds is on it. All patterns have the same number of rounds, so one reading that is
lost or spurious matches no port at all, and never the wrong one.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import combinations, count
from math import comb

from ocs_drivers.driver import Driver, Patch, Transceiver
from ocs_drivers.errors import OcsError, OcsUsageError
from ocs_drivers.reconcile import Difference, difference, name_some, reconcile
from ocs_drivers.shared import Wiring

POLL_S = 0.1
SETTLE_MARGIN, SETTLE_EXTRA_S = 1.5, 0.5

PortsUp = Callable[[], Collection[str]]


@dataclass(frozen=True)
class Discovery:
    found: dict[str, Transceiver]
    """By rack port."""
    dark_s: float
    """How long the slowest of them took to come up for good."""
    unclear: list[str]
    """Rack ports that came up, but did not follow one optical port alone."""


def patterns(ports: int) -> tuple[int, list[tuple[int, ...]]]:
    """The fewest rounds that tell this many ports apart, and the rounds for each port."""
    rounds = next(rounds for rounds in count(2) if comb(rounds, rounds // 2) >= ports)
    return rounds, list(combinations(range(rounds), rounds // 2))[:ports]


def discover(
    driver: Driver, ports: Mapping[str, Transceiver], ports_up: PortsUp, wait_s: float
) -> Discovery:
    """`ports` must all be free, and are left so. `wait_s` is the longest that a link may take."""
    loops = _Loops(driver, ports)
    rounds, rounds_of_port = patterns(len(ports))
    port_with = dict(zip(rounds_of_port, ports, strict=True))
    loops.refuse_busy(driver.patches(), ours=())
    up_anyway = set(ports_up())
    try:
        loops.make(ports)
        lock_s = _watch(lambda: set(ports_up()) - up_anyway, wait_s)
        settle_s = min(wait_s, SETTLE_MARGIN * max(lock_s.values(), default=0) + SETTLE_EXTRA_S)
        seen = []
        for nth in range(rounds + 1 if lock_s else 0):  # nothing is looped in the last round
            looped = [port for pattern, port in port_with.items() if nth in pattern]
            loops.hold(looped, settle_s)
            seen.append(set(ports_up()))
    finally:
        loops.clear()
    followers = defaultdict(list)
    for rack_port in lock_s:
        pattern = tuple(nth for nth, up in enumerate(seen) if rack_port in up)
        followers[pattern].append(rack_port)
    found = {
        followers[pattern][0]: ports[port]
        for pattern, port in port_with.items()
        if len(followers[pattern]) == 1
    }
    dark_s = max((lock_s[rack_port] for rack_port in found), default=0.0)
    return Discovery(found, dark_s, sorted(lock_s.keys() - found.keys()))


def _watch(ports_up: PortsUp, wait_s: float) -> dict[str, float]:
    """The ports that are up at the end, each with the time when it last came up."""
    start, since_s = time.monotonic(), dict[str, float]()
    while time.monotonic() - start < wait_s:
        time.sleep(POLL_S)
        since_s = {port: since_s.get(port, time.monotonic() - start) for port in ports_up()}
    return since_s


class _Loops:
    def __init__(self, driver: Driver, ports: Mapping[str, Transceiver]) -> None:
        self._driver = driver
        self._wiring = Wiring(driver, ports)
        self._loop = {name: Patch(at.tx, at.rx) for name, at in self._wiring.ports.items()}

    def refuse_busy(self, table: list[Patch], ours: Collection[Patch]) -> None:
        if busy := sorted(set(self._wiring.touching(table)).difference(ours)):
            raise OcsUsageError(
                f"discovery needs free ports, and these are patched: {name_some(busy)}"
            )

    def make(self, names: Collection[str]) -> None:
        def compare(table: list[Patch]) -> Difference:
            self.refuse_busy(table, self._loop.values())
            wanted = {self._loop[name].paths: [self._loop[name]] for name in names}
            return difference(self._made(table), wanted)

        reconcile(self._driver, compare)

    def hold(self, names: Collection[str], hold_s: float) -> None:
        self.make(names)
        time.sleep(hold_s)
        if set(self._wiring.touching(self._driver.patches())) != {self._loop[n] for n in names}:
            raise OcsError("something else is changing these ports; is a controller using them?")

    def clear(self) -> None:
        try:
            reconcile(self._driver, lambda table: difference(self._made(table), {}))
        except OcsError as error:
            raise OcsError(f"{error}; some ports may still be looped back") from None

    def _made(self, table: list[Patch]) -> set[Patch]:
        return set(table).intersection(self._loop.values())
