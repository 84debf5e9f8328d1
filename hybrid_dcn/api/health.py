"""Whether the controller is well, for people and for Prometheus."""

from __future__ import annotations

import time
from datetime import datetime
from typing import Literal

from apiflask import APIBlueprint
from flask import current_app
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import runtime, snapshot
from hybrid_dcn.api.controls import Change, Drain, Proposal, UnlitPin, drains_of, logged
from hybrid_dcn.api.past import LenientWhen, When, utc
from hybrid_dcn.control.controller import Role
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.runtime.problems import problems, unlit_pins
from hybrid_dcn.runtime.snapshot import Snapshot

blueprint = APIBlueprint("health", __name__)


class Health(BaseModel):
    status: Literal["ok", "starting", "degraded"]
    ready: bool = Field(description="Every switch holds its rules, and a plan is in force.")
    switches: int
    switches_connected: int
    problems: list[str]


class Mismatch(BaseModel):
    """Loads are shares of the rate of all links from one switch to the other."""

    src: str
    dst: str
    planned: float
    measured: float


class Status(BaseModel):
    time: datetime = Field(description="When the controller was in this state.")
    age_s: float = Field(
        description="Since then; of the present, it grows if the controller hangs."
    )
    fabric: str
    role: Role = Field(description="A standby writes nothing to any device.")
    racks: int
    health: Health
    intent: Intent
    drains: list[Drain]
    unlit_pins: list[UnlitPin]
    version: int = Field(description="The topology's.")
    circuits: list[RackPair]
    bytes_per_s: float = Field(description="Between racks, in all, in the last period.")
    busiest_link_load: float
    mismatches: list[Mismatch] = Field(description="Loads far from the plan's, worst first.")
    advice: Proposal | None
    order: Proposal | None = Field(description="What is being carried out, in one step or more.")
    last_change: Change | None
    parts: list[str] = Field(description="Of this API; some are there only when turned on.")


def health_of(now: Snapshot) -> Health:
    found, switches = list(problems(now)), now.network.switches.values()
    starting = not now.started and now.role != "standby"
    return Health(
        status="starting" if starting else "degraded" if found else "ok",
        ready=now.started and now.ready,
        switches=sum(switch.condition != "unmanaged" for switch in switches),
        switches_connected=sum(switch.connected for switch in switches),
        problems=found,
    )


@blueprint.get("/healthz")
@blueprint.output(Health)
def get_health() -> Health:
    """Answers 200 while the controller runs, and lists what is wrong"""
    return health_of(snapshot())


@blueprint.get("/v1/status")
@blueprint.input(LenientWhen, location="query")
@blueprint.output(Status)
def get_status(query_data: When) -> dict[str, object]:
    """The controller at a glance"""
    now = query_data.snapshot()
    last = runtime().store.changes(limit=1, before=now.changes + 1)
    latest, advice, order = now.measured, now.advice, now.order
    return now.topology._asdict() | {
        "time": utc(now.time),
        "age_s": max(time.time() - now.time, 0),
        "fabric": now.fabric.name,
        "racks": len(now.fabric.racks),
        "health": health_of(now),
        "role": now.role,
        "intent": now.intent,
        "drains": drains_of(now),
        "unlit_pins": [UnlitPin(racks=pair, why=why) for pair, why in unlit_pins(now)],
        "bytes_per_s": latest.rates.sum(),
        "busiest_link_load": latest.loads.max(),
        "mismatches": list(map(vars, now.mismatches)),
        "advice": advice and vars(advice),
        "order": order and vars(order),
        "last_change": next((logged(*row) for row in last), None),
        "parts": list(current_app.blueprints),
    }
