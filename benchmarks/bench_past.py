"""History at 256 racks: a week's size, the time of a past view, and what recording costs.

The switches are simulated. Every rack pair has a rate of its own in every frame, which is the worst
case for the size. The week's frames are written at the steps that thinning would leave.
"""

import gc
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

from hybrid_dcn import Client, make_fabric, save_fabric
from hybrid_dcn.runtime.history import store
from hybrid_dcn.runtime.history.frames import frame_of
from hybrid_dcn.runtime.history.recorder import RACKS_A_SECOND, History
from hybrid_dcn.simulation.live import simulate

RACKS = 256
FRAME_S = RACKS / RACKS_A_SECOND
READS = "status", "devices", "demand", "links", "flows", "changes", "history/events"
FABRIC = {
    "racks": RACKS,
    "fixed": {"kind": "leaf-spine", "spines": 4, "gbps": 25},
    "optical": {"ports": 2, "gbps": 100},
    "control": {"period_s": 600, "adapt": False},  # keeps the simulated switches out of the times
}


def busy(now, rng):
    rates = rng.lognormal(16, 2, (RACKS, RACKS))
    held_back = np.where(rng.random(rates.shape) < 0.05, rng.uniform(1, 9, rates.shape), 1)
    measured = replace(now.measured, rates=rates, loads=rng.random(len(now.measured.loads)))
    return replace(now, measured=measured, estimated=rates * held_back)


def cpu_s(job, times=40):
    started = time.thread_time()
    for _ in range(times):
        job()
    return (time.thread_time() - started) / times


def recording(runtime, now):
    """A second holds one snapshot and one turn; every few turns also send a frame."""
    snapshot_s = runtime.run(lambda: cpu_s(runtime.snapshots.refresh))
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


def main():
    rng = np.random.default_rng(0)
    gc.set_threshold(20_000, 20, 1000)  # as ryu-manager does
    with TemporaryDirectory() as folder:
        os.environ["XWEAVER_STATE_DIR"] = folder
        save_fabric(make_fabric(FABRIC), Path(folder, "fabric.yaml"))
        with simulate(Path(folder, "fabric.yaml")) as simulation:
            runtime, began = simulation.runtime, time.time()
            simulation.wait_until(
                lambda: runtime.snapshot().light and runtime.snapshot().at_rest, 300
            )
            samples = [busy(runtime.snapshot(), rng) for _ in range(4)]
            recording(runtime, samples[0])
            write_week(runtime.store.folder, samples, began - 300)
            read_past(simulation.url.rstrip("/"), began - 300, rng)


if __name__ == "__main__":
    main()
