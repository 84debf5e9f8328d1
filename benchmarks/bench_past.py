"""History at 256 racks: a week's size, the time of a past view, and what recording costs.

Usage: bench_past.py [STATE_FOLDER]. A folder that already holds the week is only read.

For the cost of a control cycle, one controller follows shifts of traffic on simulated switches,
with recording on and off by turns. For the rest no switch is connected, and the controller's tables
are filled in as a whole fabric would fill them. Every rack pair has a rate of its own in every
frame, which is the worst case for the size. The week's frames are written at the steps that
thinning would leave.
"""

import gc
import logging
import os
import statistics
import sys
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydantic_core import to_json

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from helpers.browser import chromium, dashboard
from timing import controller as live

from hybrid_dcn import Client, make_fabric, save_fabric
from hybrid_dcn.api.server import ApiServer
from hybrid_dcn.domain.requests import OpticsReport, TopologyVersion
from hybrid_dcn.domain.wiring import circuits_of, rack_pairs, wire
from hybrid_dcn.runtime.flow_rows import FlowRow
from hybrid_dcn.runtime.history import store
from hybrid_dcn.runtime.history.frames import frame_of
from hybrid_dcn.runtime.history.recorder import RACKS_A_SECOND, TURN_S, History
from hybrid_dcn.runtime.runtime import Runtime
from ocs_drivers import Health, Power

RACKS = 256
CYCLES = 30  # with history, and as many without
FRAME_S = RACKS / RACKS_A_SECOND
READS = "status", "devices", "demand", "links", "flows", "changes", "history/events"
FABRIC = {
    "racks": RACKS,
    "fixed": {"kind": "leaf-spine", "spines": 4, "gbps": 25},
    "optical": {"ports": 2, "gbps": 100},
}


def connect_everything(controller, rng):
    fabric, plane, optics = controller.fabric, controller.dataplane, controller.loop.optics
    for name, switch in fabric.nodes.items():
        plane.switches.connect(name, switch.dpid, 8)
    for port in fabric.port_gbps:
        plane.switches.online[port.switch].ports[port.number] = True
    ports = list(fabric.circuit_ports)
    ends = ((ports[a], ports[b]) for a, b in rng.permutation(len(ports)).reshape(-1, 2))
    wires = frozenset(wire(a, b) for a, b in ends if a.switch != b.switch)
    plane.forwarder.carrying, optics.proved, optics.report = wires, wires, OpticsReport(wires)
    controller.topology = TopologyVersion(1, tuple(rack_pairs(fabric, circuits_of(fabric, wires))))


def busy(now, rng):
    rates = rng.lognormal(16, 2, (RACKS, RACKS))
    held_back = np.where(rng.random(rates.shape) < 0.05, rng.uniform(1, 9, rates.shape), 1)
    measured = replace(now.measured, rates=rates, loads=rng.random(len(now.measured.loads)))
    power = {
        str(port): Power(*rng.normal(-3, 1, 2).round(2).tolist())
        for port in now.fabric.circuit_ports
    }
    pairs = [(f"r{a}", f"r{b}") for a, b in rng.integers(RACKS, size=(200, 2))]
    flows = [FlowRow(a, b, 7, rng.integers(1e9).item(), 9.0, True, (a, "s0", b)) for a, b in pairs]
    return replace(
        now,
        measured=measured,
        estimated=rates * held_back,
        light={"main": Health(power, ())},
        flows=lambda most: flows[:most],
    )


def cpu_s(job, times=40):
    started = time.thread_time()
    for _ in range(times):
        job()
    return (time.thread_time() - started) / times


def recording(runtime, now):
    """A second holds one snapshot and one turn; every few turns also send a frame."""
    snapshot_s = cpu_s(runtime.snapshots.refresh)
    runtime.snapshot = lambda: runtime.snapshots.latest
    with closing(History(runtime)) as history:
        history._write(history._frame(now, FRAME_S))
        frame_s = cpu_s(lambda: history._write(history._frame(now, FRAME_S)))
        turn_s = cpu_s(history._turn)
    share = snapshot_s + turn_s + frame_s / FRAME_S
    print(f"snapshot {snapshot_s * 1e3:.2f} ms, turn {turn_s * 1e3:.2f} ms, ", end="")
    print(f"frame {frame_s * 1e3:.1f} ms: {share:.2%} of the controller's process's time")


def write_week(folder, samples, end):
    spec, age, ages = to_json(samples[0].fabric.to_spec()), 60.0, []
    while age < 7 * store.DAY:
        step = max((step for beyond, step in store.STEPS if age >= beyond), default=FRAME_S)
        ages.append((age := age + step, step))
    frames = [frame_of(sample, spec, 0) for sample in samples]
    started = time.thread_time()
    with closing(store.HistoryStore(folder)) as history:
        for nth, (age, step) in enumerate(reversed(ages)):
            frame = frames[nth % len(frames)]._replace(time=end - age, until=end - age + step)
            events = [store.Event(frame.time, "change", "x" * store.LONGEST_TEXT)] * 52
            history.write(frame, events)  # so that their log fills too
    each_ms = (time.thread_time() - started) / len(ages) * 1e3
    size = sum(file.stat().st_size for file in folder.glob(f"{store.FILE_NAME}*"))
    print(f"a week: {len(ages):,} frames, {size / 1e6:.0f} MB, {each_ms:.1f} ms to write each")


def read_past(url, end, rng):
    client, api_s, page_s = Client(url), [], []
    moments = [
        datetime.fromtimestamp(end - age, UTC) for age in rng.uniform(99, 6.9 * store.DAY, 8)
    ]
    for moment in moments:
        started = time.perf_counter()
        client.text("/v1/history", seconds=7 * store.DAY)
        for read in READS:
            client.text(f"/v1/{read}", at=moment.isoformat())
        api_s.append(time.perf_counter() - started)
    with chromium() as browser, dashboard(browser, url, timezone_id="UTC") as page:
        page.wait_for_selector("#links tbody tr")
        for moment in moments:
            started = time.perf_counter()
            page.fill("#moment", f"{moment:%Y-%m-%dT%H:%M}")
            page.wait_for_selector("#past-time:has-text('As recorded')")
            page_s.append(time.perf_counter() - started)
    for name, seconds in (("all its reads", api_s), ("on the page", page_s)):
        print(
            f"a past view, {name}: {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s"
        )


def cycles():
    """A cycle is a poll and all of the controller's own work on the change that follows."""
    fabric, seconds = live.fabric_of(RACKS), {True: [], False: []}
    app = str(Path(live.__file__).with_name("pausing_history.py"))
    with live.running(fabric, "ryu", app) as (controller, fleet):
        paused = controller.folder / "paused"
        for nth, pattern in enumerate(live.patterns(RACKS, 2 * CYCLES + 1)):
            recorded = nth % 4 in (0, 1)  # so that neither always follows the other
            paused.unlink(missing_ok=True) if recorded else paused.touch()
            time.sleep(TURN_S)
            steps = live.shift(controller, fleet, pattern)
            if nth:
                seconds[recorded].append(sum(steps[step] for step in ("poll", *live.OWN_STEPS)))
    on, off = np.array(seconds[True]), np.array(seconds[False])
    error = 1.96 * np.sqrt((on.var(ddof=1) + off.var(ddof=1)) / CYCLES) / off.mean()
    print(f"a control cycle: {on.mean():.3f} s with history, {off.mean():.3f} s without: ", end="")
    print(f"{on.mean() / off.mean() - 1:+.1%}, to within {error:.1%}")


def main(folder):
    rng, file = np.random.default_rng(0), folder / "fabric.yaml"
    gc.set_threshold(20_000, 20, 1000)  # as ryu-manager does
    logging.disable(logging.WARNING)
    os.environ["XWEAVER_STATE_DIR"] = str(folder)
    if not file.exists():
        save_fabric(make_fabric(FABRIC), file)
        with closing(Runtime(file, channel=None)) as runtime:
            connect_everything(runtime.controller, rng)
            runtime.snapshots.refresh()
            samples = [busy(runtime.snapshots.latest, rng) for _ in range(4)]
            write_week(runtime.store.folder, samples, file.stat().st_mtime)
            recording(runtime, samples[0])
    with (
        closing(Runtime(file, channel=None)) as runtime,
        closing(ApiServer(runtime, "127.0.0.1", 0, None, None)) as api,
    ):
        runtime.start(on_mistake=print)
        api.start()
        read_past(api.url.rstrip("/"), file.stat().st_mtime, rng)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
    cycles()
