"""Moving every circuit of an emulated switch that is a 5 ms round trip away.

The peer is a script that lists the patches, sends one at a time, and reads nothing back.
"""

import os
import subprocess
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from unittest.mock import patch

from helpers.distance import far_away

from ocs_drivers import SharedSwitch, Transceiver, open_driver
from ocs_drivers.emulator import port_id
from timing import XWEAVER, Row, call, xweaver
from timing.cli import quickest, typer_alone

SCHEMES = "polatis-tl1", "polatis-restconf+http", "calient-tl1", "calient-rest+http"
ROUND_TRIP_S = 0.005


@contextmanager
def emulated(scheme, ports):
    words = [XWEAVER, "ocs-sim", f"{scheme}://127.0.0.1:0", f"--ports={ports}", "--dark-s=0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as switch:
        try:
            with far_away(switch.stdout.readline().decode().strip(), ROUND_TRIP_S) as path:
                yield path.url
        finally:
            switch.terminate()


def moving(url, circuits, one_by_one=False):
    ids = [port_id(url, nth + 1) for nth in range(2 * circuits)]
    driver = open_driver(url)
    shared = SharedSwitch(driver, {port: Transceiver(port, port) for port in ids})
    orders = ids, ids[1:] + ids[:1]
    topologies = cycle([list(map(frozenset, zip(o[::2], o[1::2], strict=True))) for o in orders])
    shared.apply(next(topologies))
    move = partial(patch_by_patch, driver) if one_by_one else shared.apply
    return lambda: move(next(topologies))


def patch_by_patch(driver, circuits):
    for old in driver.patches():
        driver.change([old], [])
    for circuit in circuits:
        for new in driver.patches_for(*(Transceiver(port, port) for port in circuit)):
            driver.change([], [new])


def rows(folder):
    with patch.dict(os.environ, XWEAVER_OCS_PASSWORD="bench"):
        for scheme in SCHEMES:
            yield from moves(scheme)
        for scheme in SCHEMES[:2]:
            with emulated(scheme, 128) as url:
                moving(url, 64)
                cost = quickest(xweaver, "ocs", url, "list")
                yield Row(f"ocs list, {name(scheme)}", "CLI", "64 circuits", cost, *typer_alone())


def moves(scheme):
    def cost(circuits, one_by_one=False):
        with emulated(scheme, 2 * circuits) as url:
            return call(moving, url, circuits, one_by_one)

    row = partial(Row, f"move, {name(scheme)}", "Python")
    for circuits in (4, 64):
        ours, theirs = cost(circuits), cost(circuits, one_by_one=True)
        yield row(f"{circuits} circuits", ours, "patch by patch", theirs.seconds, peer=True)
    yield row("640 circuits", cost(640))


def name(scheme):
    return scheme.removesuffix("+http")
