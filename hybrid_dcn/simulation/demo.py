"""The demo on simulated switches: the real controller and dashboard, with fluid traffic."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

from hybrid_dcn.base.state_folder import load_token
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.emulation.demo import RaceResult, fabric_for
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.workloads import Run, run_phases
from hybrid_dcn.simulation.live import TICK_S, Simulation, simulate
from hybrid_dcn.simulation.network import Pair
from hybrid_dcn.traffic.jobs import Message, Phase
from topologies import save_fabric

MOST_MESSAGES = 64


def race(
    layout: Layout,
    planner: str,
    phases: list[Phase],
    on_start: Callable[[str], None],
    on_progress: Callable[[Run], None],
) -> RaceResult:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, XWEAVER_STATE_DIR=folder):
        save_fabric(fabric_for(layout, planner), Path(folder, "fabric.yaml"))
        with simulate(Path(folder, "fabric.yaml")) as simulation:
            on_start(f"{simulation.url}#token={load_token()}")
            started = time.time()
            run = run_phases(_FluidHosts(simulation), phases, on_progress=on_progress)
            changes = simulation.runtime.store.changes(limit=1000)
    return RaceResult.of(
        run, (when - started for when, change in changes if change.state == "done")
    )


class _FluidHosts:
    """A pair sends as fast as it can until all of its messages have arrived."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._lock = simulation, threading.Lock()
        fabric = simulation.network.fabric
        self._racks = list(fabric.racks)
        self._greed = sum(fabric.port_gbps.values()) / GBIT_PER_BYTE  # more than any path carries
        self._ends: dict[Pair, float] = {}  # the count of delivered bytes at which each is done
        self._sent = 0.0
        self._pool = ThreadPoolExecutor(MOST_MESSAGES)

    def send(self, message: Message) -> Future[float]:
        pair = self._racks[message.src], self._racks[message.dst]
        with self._lock:
            begin = max(self._ends.get(pair, 0), self._simulation.delivered.get(pair, 0))
            self._ends[pair], self._sent = begin + message.bytes, self._sent + message.bytes
        return self._pool.submit(self._await, pair)

    def delivered_bytes(self) -> int:
        return int(self._sent - sum(self._left().values()))

    def stop_transfers(self) -> None:
        self._ends = {}

    def _await(self, pair: Pair) -> float:
        started = time.monotonic()
        while pair in self._left():
            time.sleep(TICK_S / 2)
        return time.monotonic() - started

    def _left(self) -> dict[Pair, float]:
        with self._lock:
            delivered = self._simulation.delivered
            left = {pair: end - delivered.get(pair, 0) for pair, end in self._ends.items()}
            left = {pair: size for pair, size in left.items() if size > 0}
            self._simulation.offered = dict.fromkeys(left, self._greed)
        return left
