"""Round trips and time to change 64 circuits, beside a script that goes patch by patch.

Every request to the emulated switch waits LATENCY_S, as a management network and a slow CPU would.
"""

import time
from collections.abc import Sequence

from ocs_drivers import Circuit, Driver, SharedSwitch, Transceiver, open_driver
from ocs_drivers.emulator import Faults, serve

SCHEMES = ("polatis-tl1", "polatis-restconf+http", "calient-tl1", "calient-rest+http")
CIRCUITS = 64
LATENCY_S = 0.005


def pair_up(ids: Sequence[str]) -> list[Circuit]:
    return [frozenset(pair) for pair in zip(ids[::2], ids[1::2], strict=True)]


def patch_by_patch(driver: Driver, circuits: list[Circuit]) -> None:
    for patch in driver.patches():
        driver.change([patch], [])
    for circuit in circuits:
        for patch in driver.patches_for(*(Transceiver(port, port) for port in circuit)):
            driver.change([], [patch])


def measure(scheme: str, job: str, batched: bool) -> tuple[int, float]:
    with (
        serve(f"{scheme}://127.0.0.1:0", ports=2 * CIRCUITS, password="bench") as switch,
        open_driver(switch.url, password="bench") as driver,
    ):
        ids = switch.port_ids
        shared = SharedSwitch(driver, {port: Transceiver(port, port) for port in ids})
        shared.apply([] if job == "make" else pair_up(ids))
        wanted = [] if job == "clear" else pair_up(ids[1:] + ids[:1])
        switch.faults = Faults(slow_s=LATENCY_S)
        before, start = switch.requests, time.perf_counter()
        if batched:
            shared.apply(wanted)
        else:
            patch_by_patch(driver, wanted)
        result = switch.requests - before, time.perf_counter() - start
        assert shared.read().circuits == set(wanted)
        return result


def main() -> None:
    print(f"{CIRCUITS} circuits, {LATENCY_S * 1e3:g} ms a request: round trips (ms)")
    print(f"{'dialect':<23}{'job':<7}{'xWeaver':>13}{'patch by patch':>17}{'speed-up':>10}")
    for scheme in SCHEMES:
        for job in ("make", "move", "clear"):
            ours, plain = measure(scheme, job, True), measure(scheme, job, False)
            cells = [f"{trips} ({taken_s * 1e3:.0f})" for trips, taken_s in (ours, plain)]
            print(f"{scheme:<23}{job:<7}{cells[0]:>13}{cells[1]:>17}{plain[1] / ours[1]:>9.1f}x")


if __name__ == "__main__":
    main()
