"""The demo: the same shifting hot spots with no circuits, with fixed ones, and under xWeaver."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from time import time
from typing import Any

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.base.files import whole_file
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.own_controller import own_controller, with_control
from hybrid_dcn.emulation.testbed import emulate
from hybrid_dcn.emulation.traffic import traffic_on
from hybrid_dcn.emulation.workloads import Phase, Run, run_phases

PHASES = 5
CONTENDERS = {"xweaver": "xWeaver", "mesh": "circuits that never move", "static": "no circuits"}
COLOURS = {"xweaver": "#0072b2", "mesh": "#e69f00", "static": "#777777"}


@dataclass(frozen=True)
class RaceResult:
    run: Run
    changes_at_s: list[float]

    @classmethod
    def of(cls, run: Run, changes_at_s: Iterable[float]) -> RaceResult:
        """The circuits that were lit before the traffic began are not a move."""
        return cls(run, sorted(at_s for at_s in changes_at_s if at_s > 0))

    @property
    def completion_s(self) -> float:
        return sum(self.run.phases_s)


def race(
    layout: Layout,
    planner: str,
    phases: list[Phase],
    on_start: Callable[[str], None],
    on_progress: Callable[[Run], None],
) -> RaceResult:
    """A fresh controller and a fresh network. The controller is told nothing of the phases."""
    fabric = with_control(layout.fabric, planner=planner)
    with own_controller(fabric) as controller, emulate(layout, controller.openflow) as testbed:
        controller.wait_ready()
        with traffic_on(testbed) as traffic:
            if not traffic.all_reachable():
                raise RunError(f"the hosts cannot reach each other:\n{controller.log}")
            on_start(controller.dashboard)
            started = time()
            run = run_phases(traffic, phases, on_progress=on_progress)
        changes = [c for c in controller.request("/v1/changes")["changes"] if c["state"] == "done"]
    times = (datetime.fromisoformat(change["time"]).timestamp() - started for change in changes)
    return RaceResult.of(run, times)


def summary(layout: Layout, outcomes: dict[str, RaceResult]) -> dict[str, Any]:
    ours = outcomes["xweaver"]
    return {
        "reconfigurations": len(ours.changes_at_s),
        "probe_sent": ours.run.probe_sent,
        "probe_lost": ours.run.probe_lost,
        "probe_on_circuits": ours.run.probe_on_circuits,
        "completion_s": {name: round(o.completion_s, 2) for name, o in outcomes.items()},
        "phases_s": {name: [round(s, 2) for s in o.run.phases_s] for name, o in outcomes.items()},
        "link_rates": layout.describe_rates(),
    }


def plot(layout: Layout, outcomes: dict[str, RaceResult], path: Path, how: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    unit, unit_bytes = ("MB", 1e6) if layout.scale < 1 else ("GB", 1e9)
    for name, outcome in outcomes.items():
        seconds, delivered = zip(*outcome.run.delivered, strict=True)
        label = f"{CONTENDERS[name]}: {outcome.completion_s:.1f} s"
        axes.plot(
            seconds,
            [size / unit_bytes for size in delivered],
            color=COLOURS[name],
            label=label,
            lw=2,
        )
    for nth, at_s in enumerate(outcomes["xweaver"].changes_at_s):
        label = "_" if nth else "xWeaver moves the optics"
        axes.axvline(at_s, color=COLOURS["xweaver"], linestyle=":", linewidth=1, label=label)
    axes.set(xlabel="seconds", ylabel=f"{unit} delivered", xlim=0, ylim=0)
    axes.set_title(f"The same transfers, {how}: {layout.describe_rates()}", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with whole_file(path) as partial:
        figure.savefig(partial, dpi=130)
