"""The plan in force, the hosts, and the way that packets take from one host to another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from apiflask import APIBlueprint, HTTPError
from flask import Response, jsonify
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import runtime
from hybrid_dcn.api.places import locate
from hybrid_dcn.control.controller import Controller
from hybrid_dcn.dataplane.trunks import NOWHERE
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.planning.export import plan_json
from hybrid_dcn.runtime.dataplanes import openflow_of
from topologies import Port
from topologies.base import Strict
from topologies.fabric import Routing

blueprint = APIBlueprint("routes", __name__, url_prefix="/v1")

WEIGHTS_A_PAGE = 16_000
HOSTS_A_PAGE = 4096

Forwarding = dict[str, dict[str, dict[str, int]]]
Way = Literal["planned", "fixed", "circuit"]  # which groups a packet follows at a switch


class Offset(Strict):
    offset: int = Field(0, ge=0, le=1 << 31, description="The last page's `next_offset`.")


class PlanPage(BaseModel):
    circuits: list[RackPair]
    routing: Routing
    forwarding: Forwarding = Field(description="Weights by switch, destination and next hop.")
    next_offset: int | None = Field(description="Where the other switches follow, if any do.")


class HostPlace(BaseModel):
    address: str
    mac: str
    port: str
    vlan: int | None


class Hosts(BaseModel):
    hosts: list[HostPlace]
    next_offset: int | None


class Ends(Strict):
    src: str = Field(description="A host's IP address, or a rack.")
    dst: str


class Hop(BaseModel):
    a: str = Field(description="The port that sends.")
    b: str
    kind: Literal["fixed", "circuit"]
    share: float = Field(description="Of the flows from src to dst.")


class Path(BaseModel):
    src_rack: str
    dst_rack: str
    path: list[str] = Field(description="The switches that the most flows pass.")
    hops: list[Hop] = Field(description="Every link that some of the flows take.")
    delivered: float = Field(description="The share that arrives: under 1 if a route is missing.")


@blueprint.get("/plan")
@blueprint.input(Offset, location="query")
@blueprint.output(PlanPage)
def get_plan(query_data: Offset) -> Response:
    """The plan in force; a large fabric's forwarding comes in pages"""
    controller = runtime().controller
    fabric, plan, first = controller.fabric, controller.loop.plan, query_data.offset
    if plan is None:
        raise HTTPError(404, "there is no plan yet; /healthz says why")
    beyond = plan.tail[plan.tail.searchsorted(first) + WEIGHTS_A_PAGE // len(fabric.racks) :]
    end = max(int(beyond[0]), first + 1) if len(beyond) else len(fabric.nodes)
    network, nodes = Network.of(fabric), np.arange(len(fabric.nodes))
    page = replace(network, managed=network.managed & (first <= nodes) & (nodes < end))
    return jsonify(plan_json(page, plan) | {"next_offset": end if end < len(nodes) else None})


@blueprint.get("/hosts")
@blueprint.input(Offset, location="query")
@blueprint.output(Hosts)
def get_hosts(query_data: Offset) -> Response:
    """The hosts that have been seen, and where"""
    known = list(openflow_of(runtime().controller).forwarder.hosts.known.values())
    end = query_data.offset + HOSTS_A_PAGE
    hosts = [
        {"address": str(h.address), "mac": h.mac, "port": f"{h.rack}:{h.port}", "vlan": h.vlan}
        for h in known[query_data.offset : end]
    ]
    return jsonify(hosts=hosts, next_offset=end if end < len(known) else None)


@blueprint.get("/path")
@blueprint.input(Ends, location="query")
@blueprint.output(Path)
def get_path(query_data: Ends) -> dict[str, Any]:
    """The way from one host to another, by the rules that the switches hold"""
    controller = runtime().controller
    src, a = locate(controller, query_data.src, "src")
    dst, b = locate(controller, query_data.dst, "dst")
    steered = openflow_of(controller).forwarder.steered.get((a, b)) if a and b else None
    tracer = _Tracer(controller, dst)
    way: Way = "planned" if steered is None else "circuit" if steered else "fixed"
    shares, delivered = tracer.spread(src, way)
    optical = controller.fabric.circuit_ports
    hops = [
        Hop(a=str(p), b=str(tracer.far[p]), kind="circuit" if p in optical else "fixed", share=part)
        for p, part in shares.items()
    ]
    path = tracer.likeliest(src, way)
    return {"src_rack": src, "dst_rack": dst, "path": path, "hops": hops, "delivered": delivered}


class _Tracer:
    """Follows the installed groups towards one rack."""

    def __init__(self, controller: Controller, rack: str) -> None:
        self._fabric, self._forwarder, self._rack = (
            controller.fabric,
            openflow_of(controller).forwarder,
            rack,
        )
        ends = [(link.a, link.b) for link in self._fabric.links]
        ends += controller.loop.optics.proved
        self.far = dict(ends) | {b: a for a, b in ends}

    def spread(self, start: str, way: Way) -> tuple[dict[Port, float], float]:
        """The share of the flows that each port sends, and the share that arrives."""
        sent: defaultdict[Port, float] = defaultdict(float)
        held, arrived = {(start, way): 1.0}, 0.0
        for _ in range(2 * len(self._fabric.nodes)):
            onward: defaultdict[tuple[str, Way], float] = defaultdict(float)
            for (switch, way), share in held.items():
                arrived += share * (switch == self._rack)
                for port, part, next_way in self._choices(switch, way):
                    sent[port] += share * part
                    onward[self.far[port].switch, next_way] += share * part
            held = onward
        return sent, round(arrived, 9)

    def likeliest(self, start: str, way: Way) -> list[str]:
        path = [start]
        for _ in range(2 * len(self._fabric.nodes)):
            if not (choices := list(self._choices(path[-1], way))):
                break
            port, _, way = max(choices, key=lambda choice: choice[1])
            path.append(self.far[port].switch)
        return path

    def _choices(self, switch: str, way: Way) -> Iterator[tuple[Port, float, Way]]:
        if switch == self._rack:
            return
        buckets, way = self._buckets(switch, way)
        trunks, counts = np.unique(buckets, return_counts=True)
        for trunk, count in zip(trunks.tolist(), counts.tolist(), strict=True):
            if (port := self._forwarder.trunks.ports[trunk]) in self.far:
                yield port, count / len(buckets), way

    def _buckets(self, switch: str, way: Way) -> tuple[list[int], Way]:
        """The trunk of each bucket. A packet that has once taken the fixed way keeps to it."""
        fabric, trunks, rack = self._fabric, self._forwarder.trunks, self._fabric.index[self._rack]
        own = range(len(trunks.ports))[trunks.of(fabric.index[switch])]
        direct = [n for n in own if (p := self.far.get(trunks.ports[n])) and p.switch == self._rack]
        if not fabric.nodes[switch].managed:
            return direct, way
        programmed = self._forwarder.programmed.get(switch)
        if programmed is None:
            return [], way
        if way == "circuit":
            if circuits := [
                trunk for trunk in direct if trunks.ports[trunk] in fabric.circuit_ports
            ]:
                return circuits, way
        elif way == "planned" and programmed.planned[rack, 0] != NOWHERE:
            return programmed.planned[rack].tolist(), way
        return (np.flatnonzero(programmed.fixed[:, rack]) + own.start).tolist(), "fixed"
