"""Which data plane a fabric gets."""

from __future__ import annotations

from pathlib import Path

from hybrid_dcn.dataplane.bgp.plane import BgpPlane
from hybrid_dcn.dataplane.interface import Context, DataPlane
from hybrid_dcn.dataplane.openflow.plane import OpenFlowPlane
from hybrid_dcn.domain.routers import Routers
from hybrid_dcn.telemetry.service import TelemetryService
from topologies import Fabric


def make_dataplane(context: Context) -> DataPlane:
    return BgpPlane(context) if context.fabric.dataplane == "bgp" else OpenFlowPlane(context)


def make_sampler(fabric: Fabric, folder: Path) -> TelemetryService | None:
    """A BGP fabric needs sFlow even with no `telemetry` section, and then stores none of it."""
    if fabric.dataplane == "bgp":
        store = folder if fabric.telemetry else None
        return TelemetryService(fabric, Routers(fabric).telemetry(), store)
    return TelemetryService(fabric, fabric.telemetry, folder) if fabric.telemetry else None


def keys_read_once(fabric: Fabric) -> tuple[str, ...]:
    """What a reload cannot change in a fabric, since the listeners are built on it."""
    routers = ("bgp", "racks", "links", "circuit_ports") if fabric.dataplane == "bgp" else ()
    return "name", "dataplane", "telemetry", *routers
