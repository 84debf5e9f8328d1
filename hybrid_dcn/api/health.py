"""Whether the controller is well, for people and for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from apiflask import APIBlueprint
from flask import Response, current_app
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import answers_with, runtime
from hybrid_dcn.api.controls import Change, Proposal, intent_of, logged
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.runtime.dataplanes import openflow_of
from hybrid_dcn.runtime.runtime import Runtime
from topologies.fabric import Mode

blueprint = APIBlueprint("health", __name__)

COUNTERS = {
    "polls": "Rounds of polling the switches' counters.",
    "refusals": "Errors that switches sent.",
    "unknown_switches": "Connections refused for a datapath id that the fabric lacks.",
    "bad_frames": "Packet-ins that could not be read.",
    "packet_ins_over_limit": "Packet-ins dropped for coming too fast.",
}


class Health(BaseModel):
    status: Literal["ok", "starting", "degraded"]
    ready: bool = Field(description="Every switch holds its rules, and a plan is in force.")
    switches: int
    switches_connected: int
    problems: list[str]


class Status(BaseModel):
    time: datetime
    fabric: str
    racks: int
    health: Health
    intent: Intent
    version: int = Field(description="The topology's.")
    circuits: list[RackPair]
    bytes_per_s: float = Field(description="Between racks, in all, in the last period.")
    busiest_link_load: float
    advice: Proposal | None
    order: Proposal | None = Field(description="What is being carried out, in one step or more.")
    last_change: Change | None
    parts: list[str] = Field(description="Of this API; some are there only when turned on.")


def problems(live: Runtime) -> Iterator[str]:
    controller = live.controller
    forwarder, optics = openflow_of(controller).forwarder, controller.loop.optics
    online = openflow_of(controller).switches.online
    missing = [
        name for name in openflow_of(controller).switches.names.values() if name not in online
    ]
    if missing:
        yield f"not connected: {', '.join(missing)}"
    yield from (f"switch {name}: {why}" for name, why in forwarder.problems.copy().items())
    if taken := sorted(openflow_of(controller).lease.taken.intersection(online)):
        yield f"standing by, since another controller holds: {', '.join(taken)}"
    yield from (f"link {k.a} - {k.b} {why}" for k, why in forwarder.links.problems().items())
    yield from (f"optical switch {name}: {why}" for name, why in optics.report.errors.items())
    yield from (f"port {port} is set aside after a failure" for port in sorted(optics.set_aside))
    yield from (f"port {port} is patched to a stranger's" for port in sorted(optics.report.blocked))
    yield from own_problems(live)


def own_problems(live: Runtime) -> Iterator[str]:
    """Those of the controller itself, and of no device."""
    if live.worker.error:
        yield f"worker: {live.worker.error}"
    for watcher in live.watchers:
        yield from watcher()
    if live.store.error:
        yield f"the optics stay still, since changes cannot be logged: {live.store.error}"


def health_of(live: Runtime) -> Health:
    controller, found = live.controller, list(problems(live))
    started = controller.started
    return Health(
        status="starting" if not started else "degraded" if found else "ok",
        ready=started and controller.dataplane.ready,
        switches=len(openflow_of(controller).switches.names),
        switches_connected=len(openflow_of(controller).switches.online),
        problems=found,
    )


@blueprint.get("/healthz")
@blueprint.output(Health)
def get_health() -> Health:
    """Answers 200 while the controller runs, and lists what is wrong"""
    return health_of(runtime())


@blueprint.get("/v1/status")
@blueprint.output(Status)
def get_status() -> dict[str, Any]:
    """The controller at a glance"""
    live = runtime()
    controller, latest = live.controller, live.controller.dataplane.latest
    advice, order = controller.loop.advice, controller.loop.order
    return controller.topology._asdict() | {
        "time": datetime.now(UTC),
        "fabric": controller.fabric.name,
        "racks": len(controller.fabric.racks),
        "health": health_of(live),
        "intent": intent_of(controller.loop),
        "bytes_per_s": latest.rates.sum(),
        "busiest_link_load": latest.loads.max(),
        "advice": advice and vars(advice),
        "order": order and vars(order),
        "last_change": next((logged(*row) for row in live.store.changes(limit=1)), None),
        "parts": list(current_app.blueprints),
    }


class _Metrics(Collector):
    def collect(self) -> Iterator[Metric]:
        live = runtime()
        controller = live.controller
        loop, latest, advice = controller.loop, controller.dataplane.latest, controller.loop.advice
        failed = any(change.state == "failed" for _, change in live.store.changes(limit=1))
        gauges = {
            "ready": ("1 while every switch holds its rules.", controller.dataplane.ready),
            "at_rest": ("1 while no decision or change is due.", controller.at_rest),
            "problems": ("Problems that /healthz lists.", len(list(problems(live)))),
            "switches": (
                "Managed switches in the fabric.",
                len(openflow_of(controller).switches.names),
            ),
            "switches_connected": (
                "Switches connected.",
                len(openflow_of(controller).switches.online),
            ),
            "links_down": (
                "Fixed links down.",
                len(openflow_of(controller).forwarder.links.failed) / 2,
            ),
            "circuits": ("Circuits that carry traffic.", len(controller.topology.circuits)),
            "ports_set_aside": (
                "Optical ports resting after a failure.",
                len(loop.optics.set_aside),
            ),
            "ocs_unreachable": ("Optical switches in error.", len(loop.optics.report.errors)),
            "worker_up": ("1 if the worker's last call succeeded.", live.worker.error is None),
            "store_up": ("1 if the store's last write succeeded.", live.store.error is None),
            "last_change_failed": ("1 if the last change stopped short.", failed),
            "frozen": ("1 while the optics are frozen.", loop.intent.frozen),
            "advice_gain": ("Of the advice that waits, or 0.", advice.gain if advice else 0),
            "change_seconds": ("How long a circuit that moves is idle.", loop.optics.change_s),
            "busiest_link_load": ("Of its rate, in the last period.", latest.loads.max()),
            "demand_bytes_per_second": ("Between racks, in all.", latest.rates.sum()),
        }
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"xweaver_{name}", meaning, value=float(value))
        modes = GaugeMetricFamily("xweaver_mode", "1 for the mode in force.", labels=["mode"])
        for mode in get_args(Mode):
            modes.add_metric([mode], mode == loop.mode)
        yield modes
        meaning = "Of the last poll, and of each step of the last whole change."
        steps = GaugeMetricFamily("xweaver_step_seconds", meaning, labels=["step"])
        for step, seconds in controller.times.seconds.items():
            steps.add_metric([step], seconds)
        yield steps
        yield CounterMetricFamily("xweaver_changes", "Changes begun.", value=loop.changes)
        for name, meaning in COUNTERS.items():
            yield CounterMetricFamily(f"xweaver_{name}", meaning, value=controller.counts[name])


_registry = CollectorRegistry()
_registry.register(_Metrics())
ProcessCollector(registry=_registry)


@blueprint.get("/metrics")
@blueprint.doc(responses=answers_with("text/plain", "Metrics"))
def get_metrics() -> Response:
    """Prometheus metrics"""
    return Response(generate_latest(_registry), content_type=CONTENT_TYPE_LATEST)
