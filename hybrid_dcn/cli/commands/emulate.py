"""`xweaver emulate`."""

from __future__ import annotations

import json
import os
import signal
import time
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.cli.options import AsJson, ModelFolder, PlannerName

if TYPE_CHECKING:
    from hybrid_dcn.emulation.testbed import Testbed

CONTROLLER_WAIT_S = 600


class Workload(StrEnum):
    COPY = "copy"
    STRIPED = "striped"
    SHUFFLE = "shuffle"
    TRAINING = "training"
    EXPERTS = "experts"
    HOT_SPOTS = "hot-spots"
    STEADY = "steady"


def register(app: typer.Typer) -> None:
    app.command()(emulate)


def emulate(
    fabric_file: Annotated[
        Path | None,
        typer.Argument(metavar="[FABRIC]", help="Default: XWEAVER_FABRIC, or the demo fabric."),
    ] = None,
    controller: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST:PORT",
            help="A controller that you start; repeat for more. Default: its own.",
        ),
    ] = None,
    workload: Annotated[
        Workload | None, typer.Option(help="Run this in place of the Mininet prompt.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, help="How long the workload runs.")] = 60,
    seed: Annotated[int, typer.Option(help="Picks the workload's rack pairs.")] = 0,
    switch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[SWITCH=]NAME",
            help="Give the switches, or one, the limits of aruba, picos, catalyst, exos, dell or "
            "slow.",
        ),
    ] = None,
    planner: PlannerName = None,
    model: ModelFolder = None,
    as_json: AsJson = False,
) -> None:
    """Bring a fabric up on Mininet, with emulated optical switches. Needs root."""
    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.emulation import testbed
    from hybrid_dcn.emulation.layout import Layout
    from hybrid_dcn.emulation.more_controllers import also_connect
    from hybrid_dcn.emulation.namespaces import check_machine
    from hybrid_dcn.emulation.own_controller import own_controller, with_control
    from hybrid_dcn.emulation.profiles import choose_profiles
    from topologies.file import DEMO_FABRIC, load_fabric

    if controller and (planner or model):
        raise InputError("your controller takes its planner and model from its own fabric file")
    if as_json and not workload:
        raise InputError("--json needs a --workload to report on")
    addresses = list(dict.fromkeys(map(_address, controller or ())))
    address, others = next(iter(addresses), None), addresses[1:]
    layout = Layout(load_fabric(fabric_file or os.environ.get("XWEAVER_FABRIC") or DEMO_FABRIC))
    profiles = choose_profiles(layout.fabric, switch or ())
    if (others or switch) and layout.fabric.dataplane == "bgp":
        raise InputError("emulated BGP routers take one --controller, and no --switch")
    check_machine(layout.fabric.dataplane)
    for stop in (signal.SIGINT, signal.SIGTERM):  # a shell starts background jobs deaf to SIGINT
        signal.signal(stop, signal.default_int_handler)
    with ExitStack() as stack:
        own = None
        if address is None:
            own_file = str(Path(planner).absolute()) if planner and ".py:" in planner else planner
            fabric = with_control(
                layout.fabric, planner=own_file, model=model and str(model.absolute())
            )
            own = stack.enter_context(own_controller(fabric))
            layout, address = Layout(own.fabric), own.openflow
        bed = stack.enter_context(testbed.emulate(layout, address, profiles))
        for nth, other in enumerate(others, 2):
            stack.enter_context(also_connect(bed, other, nth, profiles))
        notes.print(f"Emulating {layout.fabric.name}: {layout.describe_rates()}")
        for name, ocs in bed.optics.items():
            notes.print(f"The optical switch {name} is at {ocs.url}")
        if own:
            own.wait_ready()
            notes.print(f"The controller is in mode auto, and its dashboard is at {own.dashboard}")
            notes.print("For `xweaver status` and its kin, as root:")
            notes.print(f"  export XWEAVER_API={own.url} XWEAVER_TOKEN_FILE={own.token_file}")
        if workload:
            result = _run_workload(bed, workload, seconds, seed)
            print(json.dumps(result) if as_json else _describe(result))
        else:
            bed.prompt()


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.removeprefix("tcp:").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(f"--controller {text}: write it like 127.0.0.1:6653")
    return host.strip("[]"), int(port)


class _WorkloadResult(TypedDict):
    seconds: float
    delivered_bytes: int
    phases_s: list[float]
    probe_sent: int
    probe_lost: int
    probe_on_circuits: int


def _run_workload(testbed: Testbed, name: str, seconds: float, seed: int) -> _WorkloadResult:
    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.emulation.traffic import traffic_on
    from hybrid_dcn.emulation.workloads import pairs_of, run_with_probes
    from hybrid_dcn.traffic.jobs import Phase, phases_of

    def announce(phase: Phase) -> Phase:
        notes.print("Now sending: " + ", ".join(map(" > ".join, pairs_of(phase, traffic.racks))))
        return phase

    with traffic_on(testbed) as traffic:
        deadline = time.monotonic() + CONTROLLER_WAIT_S
        notes.print("Waiting for the controller to connect the hosts")
        while not traffic.all_reachable():
            if time.monotonic() > deadline:
                raise RunError(
                    "the hosts cannot reach each other; does the controller run this fabric?"
                )
            time.sleep(0.2)
        phases = phases_of(name, testbed.layout.fabric, testbed.layout.scale, abs(seed))
        run = run_with_probes(traffic, map(announce, phases), seconds)
    took_s, delivered = run.delivered[-1]
    return {
        "seconds": round(took_s, 2),
        "delivered_bytes": delivered,
        "phases_s": [round(phase_s, 2) for phase_s in run.phases_s],
        "probe_sent": run.probe_sent,
        "probe_lost": run.probe_lost,
        "probe_on_circuits": run.probe_on_circuits,
    }


def _describe(result: _WorkloadResult) -> str:
    mbps = result["delivered_bytes"] * 8e-6 / result["seconds"]
    return (
        f"Delivered {result['delivered_bytes'] / 1e6:.1f} MB in {result['seconds']:.1f} s "
        f"({mbps:.1f} Mbit/s); lost {result['probe_lost']} of {result['probe_sent']:,} probes"
    )
