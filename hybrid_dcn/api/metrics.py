"""The controller's state, for Prometheus."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import get_args

from apiflask import APIBlueprint
from flask import Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from hybrid_dcn.api.context import answers_with, runtime, snapshot
from hybrid_dcn.api.health import health_of
from hybrid_dcn.api.port_metrics import port_metrics
from topologies.fabric import Mode

blueprint = APIBlueprint("metrics", __name__)

COUNTERS = {
    "polls": "Rounds of polling the switches' counters.",
    "refusals": "Errors that switches sent.",
    "unknown_switches": "Connections refused for a datapath id that the fabric lacks.",
    "bad_frames": "Packet-ins that could not be read.",
    "packet_ins_over_limit": "Packet-ins dropped for coming too fast.",
}


class _Metrics(Collector):
    def collect(self) -> Iterator[Metric]:
        live, now = runtime(), snapshot()
        health, optics, advice = health_of(now), now.optics, now.advice
        failed = any(change.state == "failed" for _, change in live.store.changes(limit=1))
        gauges = {
            "active": ("1 unless this controller stands by.", now.role == "active"),
            "load_mismatches": ("Links whose load is far from the plan's.", len(now.mismatches)),
            "ready": ("1 while every switch holds its rules.", now.ready),
            "at_rest": ("1 while no decision or change is due.", now.at_rest),
            "problems": ("Problems that /healthz lists.", len(health.problems)),
            "switches": ("Managed switches in the fabric.", health.switches),
            "switches_connected": ("Switches connected.", health.switches_connected),
            "links_down": ("Fixed links down.", len(now.network.failed) / 2),
            "optical_alarms": (
                "Standing on our ports.",
                sum(len(r.alarms) for r in now.light.values()),
            ),
            "snapshot_age_seconds": (
                "Since the controller's thread last answered.",
                time.time() - now.time,
            ),
            "circuits": ("Circuits that carry traffic.", len(now.topology.circuits)),
            "ports_set_aside": ("Optical ports resting after a failure.", len(optics.set_aside)),
            "ocs_unreachable": ("Optical switches in error.", len(optics.report.errors)),
            "worker_up": ("1 if the worker's last call succeeded.", live.worker_up),
            "store_up": ("1 if the store's last write succeeded.", live.store.error is None),
            "last_change_failed": ("1 if the last change stopped short.", failed),
            "frozen": ("1 while the optics are frozen.", now.intent.frozen),
            "advice_gain": ("Of the advice that waits, or 0.", advice.gain if advice else 0),
            "change_seconds": ("How long a circuit that moves is idle.", optics.change_s),
            "busiest_link_load": ("Of its rate, in the last period.", now.measured.loads.max()),
            "demand_bytes_per_second": ("Between racks, in all.", now.measured.rates.sum()),
        }
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"xweaver_{name}", meaning, value=float(value))
        modes = GaugeMetricFamily("xweaver_mode", "1 for the mode in force.", labels=["mode"])
        for mode in get_args(Mode):
            modes.add_metric([mode], mode == now.mode)
        yield modes
        meaning = "Of the last poll, and of each step of the last whole change."
        steps = GaugeMetricFamily("xweaver_step_seconds", meaning, labels=["step"])
        for step, seconds in now.step_seconds.items():
            steps.add_metric([step], seconds)
        yield steps
        yield CounterMetricFamily("xweaver_changes", "Changes begun.", value=now.changes)
        for name, meaning in COUNTERS.items():
            yield CounterMetricFamily(f"xweaver_{name}", meaning, value=now.counts.get(name, 0))


_registry = CollectorRegistry()
_registry.register(_Metrics())
ProcessCollector(registry=_registry)


@blueprint.get("/metrics")
@blueprint.doc(responses=answers_with("text/plain", "Metrics"))
def get_metrics() -> Response:
    """Prometheus metrics"""
    text = generate_latest(_registry).decode() + port_metrics(runtime().snapshots.latest)
    return Response(text, content_type=CONTENT_TYPE_LATEST)
