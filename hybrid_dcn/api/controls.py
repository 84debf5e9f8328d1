"""The operator's controls, and the log of what they and the planner did."""

from __future__ import annotations

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from apiflask import APIBlueprint
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import runtime, who
from hybrid_dcn.control import operations
from hybrid_dcn.control.intent import Intent
from hybrid_dcn.control.requests import ChangeState
from hybrid_dcn.control.wiring import RackPair
from topologies.base import Strict

blueprint = APIBlueprint("controls", __name__, url_prefix="/v1")


class Proposal(BaseModel):
    id: int
    circuits: list[RackPair]
    reason: str
    gain: float


class Advice(BaseModel):
    advice: Proposal | None = Field(description="What the planner would do, were it allowed.")


class Change(BaseModel):
    id: int
    time: datetime
    who: str
    reason: str
    before: list[RackPair]
    after: list[RackPair]
    state: ChangeState
    detail: str
    seconds: float | None
    expected_gain: float
    measured_gain: float | None = Field(description="Old plan over new, on the next period.")


class Changes(BaseModel):
    changes: list[Change] = Field(description="Newest first.")


class Page(Strict):
    limit: int = Field(100, ge=1, le=1000)
    before: int = Field(1 << 62, ge=0, le=1 << 62, description="Only changes with a lower id.")


@blueprint.get("/intent")
@blueprint.output(Intent)
def get_intent() -> Intent:
    """The mode, freeze, pins, forbidden circuits and drains in force"""
    loop = runtime().controller.loop
    return loop.intent.model_copy(update={"mode": loop.mode})


@blueprint.patch("/intent")
@blueprint.input(Intent)
@blueprint.output(Intent)
def patch_intent(json_data: Intent) -> Any:
    """Replace the fields that are given"""
    operations.update_intent(runtime(), json_data.model_dump(exclude_unset=True), who())
    return get_intent()


@blueprint.post("/dry-run")
@blueprint.input(Intent)
@blueprint.output(Proposal)
def dry_run(json_data: Intent) -> dict[str, Any]:
    """What the planner would light if the intent were patched so; nothing changes"""
    return asdict(operations.dry_run(runtime(), json_data.model_dump(exclude_unset=True)))


@blueprint.get("/advice")
@blueprint.output(Advice)
def get_advice() -> dict[str, Any]:
    """The planner's advice, when it may not move the optics itself"""
    advice = runtime().controller.loop.advice
    return {"advice": advice and asdict(advice)}


@blueprint.post("/advice/<int:number>/approve")
@blueprint.output(Proposal, 202)
@blueprint.doc(responses=[422])
def approve(number: int) -> dict[str, Any]:
    """Carry out a piece of advice"""
    return asdict(operations.approve(runtime(), number, who()))


@blueprint.post("/rollback")
@blueprint.output(Proposal, 202)
@blueprint.doc(responses=[422])
def roll_back() -> dict[str, Any]:
    """Undo the last change; mode auto becomes approve"""
    return asdict(operations.roll_back(runtime(), who()))


@blueprint.post("/reload")
@blueprint.output({}, 204)
@blueprint.doc(responses=[422])
def reload() -> str:
    """Read the fabric file again; a bad file changes nothing"""
    runtime().reload()
    return ""


@blueprint.get("/changes")
@blueprint.input(Page, location="query")
@blueprint.output(Changes)
def get_changes(query_data: Page) -> dict[str, Any]:
    """The log of changes to the optics"""
    rows = runtime().store.changes(query_data.limit, query_data.before)
    return {"changes": [asdict(c) | {"time": datetime.fromtimestamp(t, UTC)} for t, c in rows]}
