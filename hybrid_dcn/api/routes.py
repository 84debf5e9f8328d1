"""The plan in force, the hosts, and the way that packets take from one host to another."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from typing import Literal

import numpy as np
from apiflask import APIBlueprint, HTTPError
from flask import Response, jsonify
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import runtime, snapshot
from hybrid_dcn.api.places import locate
from hybrid_dcn.dataplane import state
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.planning.export import plan_json
from hybrid_dcn.runtime import queries
from topologies.base import Strict
from topologies.fabric import Routing

blueprint = APIBlueprint("routes", __name__, url_prefix="/v1")

WEIGHTS_A_PAGE = 16_000
HOSTS_A_PAGE = 4096

Forwarding = dict[str, dict[str, dict[str, int]]]


class Offset(Strict):
    offset: int = Field(0, ge=0, le=1 << 31, description="The last page's `next_offset`.")


class HostSearch(Offset):
    search: str = Field("", description="Only hosts whose address, MAC or port holds this text.")
    on: str = Field("", description="Only hosts on this rack, or on this port.")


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
    load: float = Field(description="Of all traffic, in this direction, as a share of the rate.")


class Path(BaseModel):
    src_rack: str
    dst_rack: str
    path: list[str] = Field(description="The switches that the most flows pass.")
    hops: list[Hop] = Field(description="Every link that some of the flows take.")
    busiest: Hop | None = Field(description="The hop with the highest load.")
    delivered: float = Field(description="The share that arrives: under 1 if a route is missing.")


@blueprint.get("/plan")
@blueprint.input(Offset, location="query")
@blueprint.output(PlanPage)
def get_plan(query_data: Offset) -> Response:
    """The plan in force; a large fabric's forwarding comes in pages"""
    now = snapshot()
    fabric, plan, first = now.fabric, now.plan, query_data.offset
    if plan is None:
        raise HTTPError(404, "there is no plan yet; /healthz says why")
    beyond = plan.tail[plan.tail.searchsorted(first) + WEIGHTS_A_PAGE // len(fabric.racks) :]
    end = max(int(beyond[0]), first + 1) if len(beyond) else len(fabric.nodes)
    network, nodes = Network.of(fabric), np.arange(len(fabric.nodes))
    page = replace(network, managed=network.managed & (first <= nodes) & (nodes < end))
    return jsonify(plan_json(page, plan) | {"next_offset": end if end < len(nodes) else None})


@blueprint.get("/hosts")
@blueprint.input(HostSearch, location="query")
@blueprint.output(Hosts)
def get_hosts(query_data: HostSearch) -> Response:
    """The hosts that have been seen, and where"""
    search, on, end = (
        query_data.search.lower(),
        query_data.on.lower(),
        query_data.offset + HOSTS_A_PAGE,
    )

    def is_sought(host: state.HostPlace) -> bool:
        port = f"{host.rack}:{host.port}".lower()
        there = on in ("", host.rack.lower(), port)
        return there and (not search or search in f"{host.address} {host.mac} {port}")

    known = snapshot().network.hosts.values()
    page = list(islice(filter(is_sought, known), query_data.offset, end + 1))
    hosts = [
        {"address": str(h.address), "mac": h.mac, "port": f"{h.rack}:{h.port}", "vlan": h.vlan}
        for h in page[:HOSTS_A_PAGE]
    ]
    return jsonify(hosts=hosts, next_offset=end if page[HOSTS_A_PAGE:] else None)


@blueprint.get("/path")
@blueprint.input(Ends, location="query")
@blueprint.output(Path)
def get_path(query_data: Ends) -> Path:
    """The way from one host to another, by the rules that the switches hold"""
    now = snapshot()
    src, a = locate(now, query_data.src, "src")
    dst, b = locate(now, query_data.dst, "dst")
    path = queries.trace(runtime(), src, dst, (a, b) if a and b else None)
    optical, index, loads = now.fabric.circuit_ports, now.trunks.index, now.measured.loads
    hops = [
        Hop(
            a=str(port),
            b=str(far),
            kind="circuit" if port in optical else "fixed",
            share=share,
            load=loads[index[port]] if port in index else 0,
        )
        for port, far, share in path.hops
    ]
    return Path(
        src_rack=src,
        dst_rack=dst,
        path=list(path.switches),
        hops=hops,
        busiest=max(hops, key=lambda hop: hop.load, default=None),
        delivered=path.delivered,
    )
