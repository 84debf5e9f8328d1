"""The demo on simulated switches: the real controller and dashboard, with fluid traffic."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from hybrid_dcn.base.state_folder import load_token
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.emulation.demo import RaceResult
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.own_controller import with_control
from hybrid_dcn.emulation.workloads import Phase, Run
from hybrid_dcn.simulation.live import TICK_S, Simulation, simulate
from topologies import save_fabric


def race(
    layout: Layout,
    planner: str,
    phases: list[Phase],
    on_start: Callable[[str], None],
    on_progress: Callable[[Run], None],
) -> RaceResult:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, XWEAVER_STATE_DIR=folder):
        save_fabric(with_control(layout.fabric, planner=planner), Path(folder, "fabric.yaml"))
        with simulate(Path(folder, "fabric.yaml")) as simulation:
            on_start(f"{simulation.url}#token={load_token()}")
            started = time.time()
            run = _transfer(simulation, phases, on_progress)
            changes = simulation.runtime.store.changes(limit=1000)
    return RaceResult.of(
        run, (when - started for when, change in changes if change.state == "done")
    )


def _transfer(
    simulation: Simulation, phases: list[Phase], on_progress: Callable[[Run], None]
) -> Run:
    fabric = simulation.network.fabric
    greed = sum(fabric.port_gbps.values()) / GBIT_PER_BYTE  # more than any path carries
    run, started, done = Run(delivered=[(0.0, 0)]), time.monotonic(), 0.0
    for phase in phases:
        began, before, left = time.monotonic(), simulation.delivered, phase
        while left:
            simulation.offered = dict.fromkeys(left, greed)
            time.sleep(TICK_S)
            now = simulation.delivered
            sent = {p: min(now.get(p, 0) - before.get(p, 0), size) for p, size in phase.items()}
            left = {pair: size for pair, size in phase.items() if sent[pair] < size}
            run.delivered.append((time.monotonic() - started, int(done + sum(sent.values()))))
            on_progress(run)
        run.phases_s.append(time.monotonic() - began)
        done += sum(phase.values())
    return run
