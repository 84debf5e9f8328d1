"""The live controller's own time, from a poll to the installed rules, on real OpenFlow sockets.

Usage: bench_controller.py [RACKS ...]
"""

import re
import sys
import threading
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.waiting import eventually
from helpers.wire import wire_fleet

from hybrid_dcn.emulation.own_controller import own_controller
from hybrid_dcn.traffic.patterns import generate
from topologies import make_fabric

STEPS = "poll", "decide", "drain routes", "install"
WAITS = "drain wait", "switch", "probe"


def step_seconds(controller):
    text = controller.request("/metrics")
    return {name: float(s) for name, s in re.findall(r'step_seconds{step="(.+)"} (\S+)', text)}


def read_often(controller, stop, seconds):
    while not stop.wait(0.02):
        started = time.monotonic()
        controller.request("/v1/topology")
        seconds.append(time.monotonic() - started)


def measure(racks, framework):
    large = racks > 16
    fabric = make_fabric(
        {
            "racks": racks,
            "fixed": {"kind": "leaf-spine", "spines": 2, "gbps": 25},
            "optical": {"ports": 4 if large else 1, "gbps": 100},
            "control": {"period_s": 5 if large else 0.5, "adapt": False},
        }
    )
    patterns = generate("skewed", racks, 12, seed=racks)
    with (
        own_controller(fabric, variables={"XWEAVER_FRAMEWORK": framework}) as controller,
        wire_fleet(fabric, controller) as fleet,
    ):
        controller.wait_ready()
        stop, reads_s, cycles = threading.Event(), [], []
        reader = threading.Thread(target=read_often, args=(controller, stop, reads_s))
        reader.start()
        fleet.echoes_s.clear()

        def done():
            return sum(c["state"] == "done" for c in controller.request("/v1/changes")["changes"])

        for pattern in patterns[: 2 if large else 7]:
            before = done()
            fleet.offer(pattern / pattern.sum(axis=1).max() * 2e10)
            eventually(lambda before=before: done() > before, 90)
            time.sleep(0.1)
            cycles.append(step_seconds(controller))
            time.sleep(0 if large else 3)
        stop.set()
        reader.join()
        status = Path(f"/proc/{controller.process.pid}/status").read_text()
        dropped = controller.log.count("disconnected")
    steps = [1e3 * np.median([cycle[step] for cycle in cycles]) for step in STEPS + WAITS]
    extras = 1e3 * np.quantile(reads_s, 0.99), 1e3 * max(fleet.echoes_s), dropped
    memory_mb = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024
    return *steps[:4], sum(steps[:4]), *steps[4:], *extras, memory_mb


def main():
    columns = *STEPS, "own total", *WAITS, "REST p99", "worst echo", "dropped", "peak MB"
    print(
        "Median ms of each step of a change; `own total` leaves out the optics and the drain wait"
    )
    print(f"{'racks':>5} {'under':>7}" + "".join(f"{column:>13}" for column in columns))
    for racks in map(int, sys.argv[1:] or (8, 256)):
        for framework in ("ryu", "os-ken"):
            row = measure(racks, framework)
            print(
                f"{racks:5} {framework:>7}" + "".join(f"{cell:13.0f}" for cell in row), flush=True
            )


if __name__ == "__main__":
    main()
