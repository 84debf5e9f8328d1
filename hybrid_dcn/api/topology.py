"""The topology, now and in the past, and the links and ports that it is made of."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from apiflask import APIBlueprint
from flask import Response, jsonify
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import answers_with, runtime, snapshot
from hybrid_dcn.api.controls import set_intent
from hybrid_dcn.api.past import LenientWhen, When, utc
from hybrid_dcn.domain.requests import TopologyVersion
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.runtime.snapshot import Snapshot
from topologies import Port, graphs
from topologies.base import Strict
from topologies.fabric import Mode

blueprint = APIBlueprint("topology", __name__, url_prefix="/v1")

GRAPHML = "application/graphml+xml"


class Topology(BaseModel):
    version: int = Field(description="Rises whenever the circuits that carry traffic change.")
    racks: list[str]
    circuits: list[RackPair]
    pinned: list[RackPair] = Field(description="As of now, whatever the time asked for.")
    mode: Mode = Field(description="As of now, whatever the time asked for.")


class Pins(Strict):
    circuits: list[RackPair] = Field(max_length=8192, description="Replaces all earlier pins.")


class LinkState(BaseModel):
    a: str
    b: str
    kind: Literal["fixed", "circuit"]
    gbps: float
    state: Literal["up", "down", "drained"]
    load: tuple[float, float] = Field(description="From a and from b, as shares of the rate.")
    problem: str | None = Field(None, description="Such as that it is miswired.")


class Links(BaseModel):
    time: datetime
    links: list[LinkState]


class PortState(BaseModel):
    up: bool
    load: float | None = Field(description="Of a link or circuit: sent, as a share of its rate.")


class Ports(BaseModel):
    time: datetime
    ports: dict[str, PortState]


@blueprint.get("/topology")
@blueprint.input(When, location="query")
@blueprint.output(Topology)
def get_topology(query_data: When) -> Topology:
    """The circuits that carry traffic, now or at a past time"""
    return _described(_topology_at(query_data.moment()))


@blueprint.put("/topology")
@blueprint.input(Pins)
@blueprint.output(Topology)
def put_topology(json_data: Pins) -> Topology:
    """Pin circuits"""
    set_intent({"pinned": json_data.circuits})
    return _described(_topology_at(None))


@blueprint.get("/topology/node-link")
@blueprint.input(When, location="query")
@blueprint.doc(responses=answers_with("application/json", "A graph"))
def get_node_link(query_data: When) -> Response:
    """The switches, links and circuits as NetworkX's node-link JSON"""
    return jsonify(_graph_at(query_data.moment()))


@blueprint.get("/topology/graphml")
@blueprint.input(When, location="query")
@blueprint.doc(responses=answers_with(GRAPHML, "A graph"))
def get_graphml(query_data: When) -> Response:
    """The switches, links and circuits as GraphML"""
    return Response("\n".join(graphs.graphml(_graph_at(query_data.moment()))), mimetype=GRAPHML)


@blueprint.get("/links")
@blueprint.input(LenientWhen, location="query")
@blueprint.output(Links)
def get_links(query_data: When) -> Response:
    """Every fixed link, and every circuit that carries traffic, with its load"""
    now = query_data.snapshot()
    fabric, loads = now.fabric, _loads(now)
    states = dict.fromkeys(now.drained, "drained") | dict.fromkeys(now.network.failed, "down")

    def describe(a: Port, b: Port, kind: str) -> dict[str, object]:
        ends = {"a": str(a), "b": str(b), "kind": kind, "gbps": fabric.port_gbps[a]}
        return ends | {"state": states.get(a, "up"), "load": (loads[a], loads[b])}

    problems = {link.a: {"problem": why} for link, why in now.network.link_problems.items()}
    links = [describe(k.a, k.b, "fixed") | problems.get(k.a, {}) for k in fabric.links]
    trunks = now.trunks
    circuits = sorted(sorted(map(trunks.index.__getitem__, ends)) for ends in now.carrying)
    links += [describe(trunks.ports[a], trunks.ports[b], "circuit") for a, b in circuits]
    return jsonify(time=utc(now.time), links=links)


@blueprint.get("/ports")
@blueprint.input(LenientWhen, location="query")
@blueprint.output(Ports)
def get_ports(query_data: When) -> Response:
    """Every port of every connected switch, in the fabric file or not"""
    now = query_data.snapshot()
    loads = _loads(now)
    ports = {
        f"{name}:{number}": {"up": up, "load": loads.get(Port(name, number))}
        for name, switch in now.network.switches.items()
        for number, up in switch.ports.items()
    }
    return jsonify(time=utc(now.time), ports=ports)


def _loads(now: Snapshot) -> dict[Port, float]:
    return dict(zip(now.trunks.ports, now.measured.loads.round(4).tolist(), strict=True))


def _topology_at(at: float | None) -> TopologyVersion:
    """The state store has every change to the second, where history has only samples."""
    return snapshot().topology if at is None else runtime().store.topology_at(at)


def _described(topology: TopologyVersion) -> Topology:
    now = snapshot()
    return Topology(
        version=topology.version,
        racks=list(now.fabric.racks),
        circuits=list(topology.circuits),
        pinned=list(now.intent.pinned),
        mode=now.mode,
    )


def _graph_at(at: float | None) -> dict[str, object]:
    """On today's wiring: a past circuit whose rack has lost its optical ports is left out."""
    fabric, topology = snapshot().fabric, _topology_at(at)
    optical = {port.switch for port in fabric.circuit_ports}
    graph = graphs.node_link(fabric, filter(optical.issuperset, topology.circuits))
    graph["graph"]["version"] = topology.version
    return graph
