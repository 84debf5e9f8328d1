"""The live controller, with simulated switches on real OpenFlow sockets."""

import re
import threading
import time
from contextlib import contextmanager

import numpy as np
from helpers.live import change_states
from helpers.waiting import eventually
from helpers.wire import wire_fleet

from hybrid_dcn.emulation.own_controller import own_controller
from hybrid_dcn.runtime.runtime import MOST_QUEUED
from hybrid_dcn.traffic.patterns import generate
from timing import Cost, Row, peak_mb
from topologies import make_fabric

STEPS = "poll", "decide", "log", "drain routes", "drain wait", "switch", "probe", "install"
OWN_STEPS = "decide", "log", "drain routes", "install"
FRAMEWORKS = {"ryu": "Ryu", "os-ken": "os-ken"}
HOSTS_A_RACK = 250


def fabric_of(racks, **control):
    return make_fabric(
        {
            "racks": racks,
            "fixed": {"kind": "leaf-spine", "spines": 2, "gbps": 25},
            "optical": {"ports": 1 if racks <= 16 else 4, "gbps": 100},
            "control": control,
        }
    )


@contextmanager
def running(fabric, framework, *apps):
    with (
        own_controller(fabric, apps, {"XWEAVER_FRAMEWORK": framework}) as controller,
        wire_fleet(fabric, controller) as fleet,
    ):
        controller.wait_ready()
        yield controller, fleet
        assert "disconnected" not in controller.log


@contextmanager
def reading(controller):
    """Yields the seconds of each REST read made meanwhile."""
    stop, seconds = threading.Event(), []

    def read():
        while not stop.wait(0.05):
            started = time.monotonic()
            controller.request("/v1/topology")
            seconds.append(time.monotonic() - started)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield seconds
    finally:
        stop.set()
        reader.join()


def patterns(racks, count):
    """In bytes a second: each rack has a new partner every time, and sends a little to all."""
    rng, ports = np.random.default_rng(racks), len(fabric_of(racks).circuit_ports) / racks
    for background in generate("random", racks, count, seed=racks):
        rates = background / background.sum(axis=1).max() * 2e9
        a, b = rng.permutation(racks).reshape(2, -1)
        rates[a, b] = rates[b, a] = ports * 1e10
        yield rates


def shift(controller, fleet, pattern):
    """The seconds of each step, and in all, until the optics have followed the traffic."""
    before, started = change_states(controller).count("done"), time.monotonic()
    fleet.offer(pattern)
    eventually(lambda: change_states(controller).count("done") > before)
    whole_s = fleet.rerouted_at - started
    steps = re.findall(r'step_seconds{step="(.+)"} (\S+)', controller.request("/metrics"))
    return {name: float(seconds) for name, seconds in steps} | {"whole": whole_s}


def changes(racks, framework, count, **control):
    fabric, started, shifts = fabric_of(racks, **control), time.monotonic(), []
    with running(fabric, framework) as (controller, fleet), reading(controller) as reads_s:
        start_s = time.monotonic() - started
        fleet.echoes_s.clear()
        for pattern in patterns(racks, count):
            shifts.append(shift(controller, fleet, pattern))
            time.sleep(2.3 if racks < 100 else 0)  # so that it is a pattern, and not noise
        memory_mb = peak_mb(controller.process.pid)

    def row(feature, seconds, *against):
        size = f"{racks} racks, {FRAMEWORKS[framework]}, {fabric.control.period_s:g} s"
        return Row(feature, "live", size, Cost(seconds, memory_mb), *against)

    def median_s(*steps):
        return np.median([sum(each[step] for step in steps) for each in shifts])

    yield row("start, to circuits lit", start_s)
    yield row("traffic shift to new routes", median_s("whole"))
    if framework == "ryu" and racks != 80:
        yield from (row(f"  {step}", median_s(step)) for step in STEPS)
    if racks == 8:
        yield row("own share of a change", median_s(*OWN_STEPS))
        return
    yield row("own share, and the poll", median_s("poll", *OWN_STEPS))
    yield row("topology meanwhile, p99", np.quantile(reads_s, 0.99))
    yield row("slowest echo meanwhile", max(fleet.echoes_s), "Open vSwitch's time-out", 5)


def hosts(racks):
    """Each sends its first ARP, and answers when the controller checks it."""
    fabric = fabric_of(racks)
    with running(fabric, "ryu") as (controller, fleet):
        started = time.monotonic()
        for nth, (name, rack) in enumerate(fabric.racks.items()):
            # No more wait at once than the controller queues; real hosts would ask again.
            eventually(lambda nth=nth: nth * HOSTS_A_RACK - fleet.arp_answers < MOST_QUEUED / 2)
            fleet.ask_arp(name, list(rack.subnet.hosts())[:HOSTS_A_RACK])
        eventually(lambda: fleet.arp_answers == racks * HOSTS_A_RACK)
        last = f"/v1/hosts?offset={racks * HOSTS_A_RACK - 1}"
        eventually(lambda: controller.request(last)["hosts"])
        cost = Cost(time.monotonic() - started, peak_mb(controller.process.pid))
    size = f"{racks * HOSTS_A_RACK:,} hosts"
    return Row("learn and answer hosts", "live", size, cost)


def rows(_folder):
    for framework in FRAMEWORKS:
        yield from changes(8, framework, 7)
    yield from changes(80, "ryu", 3)
    for framework in FRAMEWORKS:
        yield from changes(256, framework, 2, period_s=5)
    yield from map(hosts, (4, 40))
    yield from changes(256, "ryu", 2)
