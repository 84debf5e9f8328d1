"""The demo: the same ordinary applications under xWeaver, and under three peers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from time import time
from typing import Any, NamedTuple

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.base.files import whole_file
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.own_controller import own_controller, with_control
from hybrid_dcn.emulation.testbed import emulate
from hybrid_dcn.emulation.traffic import traffic_on
from hybrid_dcn.emulation.workloads import Run, run_with_probes
from hybrid_dcn.traffic.jobs import Phase, phases_of
from topologies import Fabric, make_fabric
from topologies.fabric import Routing

APPLICATIONS = "copy", "shuffle", "experts", "striped"  # one phase of each, in a row
SIZE = 0.5  # of their usual bytes, so that even the slowest peer is done in about a minute


class Contender(NamedTuple):
    title: str
    colour: str
    routing: Routing = "weighted"


CONTENDERS = {  # by planner
    "xweaver": Contender("xWeaver", "#0072b2"),
    "edmonds": Contender("Edmonds matching with ECMP", "#009e73", "ecmp"),
    "mesh": Contender("circuits that never move", "#e69f00"),
    "static": Contender("no circuits", "#777777"),
}


def race_fabric() -> Fabric:
    fixed, optical = {"kind": "leaf-spine", "spines": 2, "gbps": 25}, {"ports": 2, "gbps": 100}
    return make_fabric({"name": "demo", "racks": 8, "fixed": fixed, "optical": optical})


def phases_for(layout: Layout, seed: int) -> list[Phase]:
    workloads = enumerate(APPLICATIONS, seed * len(APPLICATIONS))
    return [next(phases_of(name, layout.fabric, layout.scale * SIZE, n)) for n, name in workloads]


def fabric_for(layout: Layout, planner: str) -> Fabric:
    return with_control(layout.fabric, planner=planner, routing=CONTENDERS[planner].routing)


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
    """Runs the phases on a new network, under a controller that is told nothing of them."""
    fabric = fabric_for(layout, planner)
    with own_controller(fabric) as controller, emulate(layout, controller.openflow) as testbed:
        controller.wait_ready()
        with traffic_on(testbed) as traffic:
            if not traffic.all_reachable():
                raise RunError(f"the hosts cannot reach each other:\n{controller.log}")
            on_start(controller.dashboard)
            started = time()
            run = run_with_probes(traffic, phases, on_progress=on_progress)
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
        "applications": APPLICATIONS,
        "link_rates": layout.describe_rates(),
    }


def plot(layout: Layout, outcomes: dict[str, RaceResult], path: Path, how: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    unit, unit_bytes = ("MB", 1e6) if layout.scale < 1 else ("GB", 1e9)
    for name, outcome in outcomes.items():
        seconds, delivered = zip(*outcome.run.delivered, strict=True)
        label = f"{CONTENDERS[name].title}: {outcome.completion_s:.1f} s"
        axes.plot(
            seconds,
            [size / unit_bytes for size in delivered],
            color=CONTENDERS[name].colour,
            label=label,
            lw=2,
        )
    for nth, at_s in enumerate(outcomes["xweaver"].changes_at_s):
        label = "_" if nth else "xWeaver moves the optics"
        axes.axvline(
            at_s, color=CONTENDERS["xweaver"].colour, linestyle=":", linewidth=1, label=label
        )
    axes.set(xlabel="seconds", ylabel=f"{unit} delivered", xlim=0, ylim=0)
    axes.set_title(f"The same applications, {how}: {layout.describe_rates()}", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with whole_file(path) as partial:
        figure.savefig(partial, dpi=130)
