"""The traffic that was measured, and the traffic that a scheduler says is about to start."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import numpy as np
from apiflask import APIBlueprint, HTTPError
from flask import Response, jsonify
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import runtime, snapshot
from hybrid_dcn.api.past import LenientWhen, When, utc
from hybrid_dcn.api.places import locate
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import GBIT_PER_BYTE
from hybrid_dcn.runtime import announcements
from hybrid_dcn.runtime.snapshot import Snapshot
from topologies.base import Strict

blueprint = APIBlueprint("traffic", __name__, url_prefix="/v1")

MOST_TRANSFERS = 8192
LONGEST_NAME = 64

Matrix = list[list[int]]


class Demand(BaseModel):
    """Each matrix has a row for each source rack and a column for each destination."""

    time: datetime
    racks: list[str]
    period_s: float
    scale: float = Field(description="An emulation's rates over the fabric file's; otherwise 1.")
    bytes: Matrix | None = Field(description="Since the last start or reload. Null with `at`.")
    bytes_per_s: Matrix = Field(description="Measured in the last period.")
    estimated_bytes_per_s: Matrix = Field(description="The same, had no link been full.")


class Transfer(Strict):
    src: str = Field(description="A rack, or a host's IP address.")
    dst: str
    bytes: float = Field(ge=0, le=1e18)


class Collective(Strict):
    kind: Literal["ring", "all-to-all"]
    hosts: list[str] = Field(min_length=1, max_length=MOST_TRANSFERS, description="In rank order.")
    bytes: float | None = Field(
        None, gt=0, le=1e18, description="From each host to each partner. Default: it never ends."
    )


class Announcement(Strict):
    """It needs `traffic`, a `collective`, or both."""

    traffic: list[Transfer] = Field([], max_length=MOST_TRANSFERS)
    collective: Collective | None = None
    seconds: float = Field(ge=0.1, le=86_400, description="From now until it should be done.")


class Announced(BaseModel):
    name: str
    bytes_per_s: float = Field(description="Between racks, in all.")
    seconds_left: float


class Announcements(BaseModel):
    announcements: list[Announced]


@blueprint.get("/demand")
@blueprint.input(LenientWhen, location="query")
@blueprint.output(Demand)
def get_demand(query_data: When) -> Response:
    """The rack-to-rack traffic"""
    now = query_data.snapshot()
    latest = now.measured
    return jsonify(
        time=utc(now.time),
        racks=list(now.fabric.racks),
        period_s=now.fabric.control.period_s,
        scale=now.scale,
        bytes=None if query_data.at else _whole(latest.total_bytes),
        bytes_per_s=_whole(latest.rates),
        estimated_bytes_per_s=_whole(now.estimated),
    )


@blueprint.get("/announcements")
@blueprint.output(Announcements)
def get_announcements() -> Announcements:
    """The announced traffic that is being planned for"""
    return _announced(snapshot())


@blueprint.put("/announcements/<name>")
@blueprint.input(Announcement)
@blueprint.output(Announcements)
def announce(name: str, json_data: Announcement) -> Announcements:
    """Announce traffic that is about to start, in place of any under the same name"""
    if len(name) > LONGEST_NAME or not name.isprintable():
        raise InputError(f"a name is 1 to {LONGEST_NAME} printable characters")
    now = snapshot()
    if not (json_data.traffic or json_data.collective):
        raise InputError("an announcement needs traffic, or a collective")
    sent = matrix_of(now, json_data.traffic)
    if json_data.collective:
        sent += _collective_matrix(now, json_data.collective, json_data.seconds)
    try:
        announcements.announce(runtime(), now.fabric, name, sent, json_data.seconds)
    except announcements.TooManyAnnouncements as error:
        raise HTTPError(429, str(error)) from None
    return _announced(snapshot())


@blueprint.delete("/announcements/<name>")
@blueprint.output({}, 204)
def withdraw(name: str) -> str:
    """Withdraw an announcement: the traffic is over, or will not come"""
    if name not in announcements.standing(snapshot().expected):
        raise HTTPError(404, f"no announcement called {name!r} stands")
    announcements.withdraw(runtime(), name)
    return ""


def matrix_of(now: Snapshot, transfers: Sequence[Transfer]) -> np.ndarray:
    """Bytes from rack to rack, without those that stay in one."""
    fabric = now.fabric
    demand = np.zeros((len(fabric.racks), len(fabric.racks)))
    for nth, transfer in enumerate(transfers):
        src, _ = locate(now, transfer.src, f"traffic.{nth}.src")
        dst, _ = locate(now, transfer.dst, f"traffic.{nth}.dst")
        demand[fabric.index[src], fabric.index[dst]] += transfer.bytes
    np.fill_diagonal(demand, 0)
    return demand


def _collective_matrix(now: Snapshot, job: Collective, seconds: float) -> np.ndarray:
    fabric = now.fabric
    places = (locate(now, host, f"collective.hosts.{nth}") for nth, host in enumerate(job.hosts))
    racks, count = np.array([fabric.index[rack] for rack, _ in places]), len(fabric.racks)
    hosts = np.bincount(racks, minlength=count)
    flows = np.outer(hosts, hosts)
    if job.kind == "ring":
        flows = np.bincount(racks * count + np.roll(racks, -1), minlength=count**2).reshape(
            flows.shape
        )
    np.fill_diagonal(flows, 0)
    line_rate = max(fabric.port_gbps.values()) / GBIT_PER_BYTE
    return np.asarray(flows * (job.bytes or line_rate * seconds / max(flows.max(), 1)))


def _announced(now: Snapshot) -> Announcements:
    period_s = now.fabric.control.period_s
    standing = [
        Announced(name=name, bytes_per_s=demand.sum() / period_s, seconds_left=left_s)
        for name, (demand, left_s) in announcements.standing(now.expected).items()
    ]
    return Announcements(announcements=standing)


def _whole(matrix: np.ndarray) -> Matrix:
    rows: Matrix = matrix.round().astype(np.int64).tolist()
    return rows
