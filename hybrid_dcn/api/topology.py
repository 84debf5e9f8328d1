"""The topology, the demand and the ports."""

from __future__ import annotations

from typing import Any

from apiflask import APIBlueprint
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import runtime, who
from hybrid_dcn.control import operations
from hybrid_dcn.control.wiring import RackPair
from topologies import Port
from topologies.base import Strict
from topologies.fabric import Mode

blueprint = APIBlueprint("topology", __name__, url_prefix="/v1")

Matrix = list[list[float]]


class Topology(BaseModel):
    version: int = Field(description="Rises whenever the circuits that carry traffic change.")
    racks: list[str]
    circuits: list[RackPair]
    pinned: list[RackPair]
    mode: Mode


class Pins(Strict):
    circuits: list[RackPair] = Field(max_length=8192, description="Replaces all earlier pins.")


class Demand(BaseModel):
    """Each matrix has a row for each source rack and a column for each destination."""

    racks: list[str]
    period_s: float
    bytes: list[list[int]] = Field(description="Since the controller started or reloaded.")
    bytes_per_s: Matrix = Field(description="Measured in the last period.")
    estimated_bytes_per_s: Matrix = Field(description="The same, had no link been full.")


class PortState(BaseModel):
    up: bool
    load: float | None = Field(description="Of a link or circuit: sent, as a share of its rate.")


class Ports(BaseModel):
    ports: dict[str, PortState]


def current_topology() -> Topology:
    controller = runtime().controller
    version, circuits = controller.topology
    return Topology(
        version=version,
        racks=list(controller.fabric.racks),
        circuits=list(circuits),
        pinned=list(controller.loop.intent.pinned),
        mode=controller.loop.mode,
    )


@blueprint.get("/topology")
@blueprint.output(Topology)
def get_topology() -> Topology:
    """The circuits that carry traffic"""
    return current_topology()


@blueprint.put("/topology")
@blueprint.input(Pins)
@blueprint.output(Topology)
def put_topology(json_data: Pins) -> Topology:
    """Pin circuits"""
    operations.update_intent(runtime(), {"pinned": json_data.circuits}, who())
    return current_topology()


@blueprint.get("/demand")
@blueprint.output(Demand)
def get_demand() -> Demand:
    """The rack-to-rack traffic"""
    controller = runtime().controller
    latest = controller.meter.latest
    return Demand.model_construct(
        racks=list(controller.fabric.racks),
        period_s=controller.fabric.control.period_s,
        bytes=latest.total_bytes.astype(int).tolist(),
        bytes_per_s=latest.rates.round().tolist(),
        estimated_bytes_per_s=latest.estimated.round().tolist(),
    )


@blueprint.get("/ports")
@blueprint.output(Ports)
def get_ports() -> dict[str, Any]:
    """Every port of every connected switch, in the fabric file or not"""
    controller = runtime().controller
    loads = dict(zip(controller.forwarder.lanes.ports, controller.meter.latest.loads, strict=True))
    ports = {
        f"{name}:{number}": {"up": up, "load": loads.get(Port(name, number))}
        for name, connection in controller.switches.online.copy().items()
        for number, up in connection.ports.copy().items()
    }
    return {"ports": ports}
