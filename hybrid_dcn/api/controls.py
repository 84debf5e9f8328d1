"""The operator's controls, and the log of what they and the planner did."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from apiflask import APIBlueprint
from flask import Response, jsonify
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import history, runtime, snapshot, who
from hybrid_dcn.api.past import LenientWhen, When
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain import requests
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.runtime import operations
from topologies.base import Strict

blueprint = APIBlueprint("controls", __name__, url_prefix="/v1")

CIRCUITS_A_PAGE = 10_000  # a large fabric's changes are long, so fewer come at once
_editing = threading.Lock()


class Lists(Strict):
    pinned: list[RackPair] = Field([], max_length=8192)
    forbidden: list[RackPair] = Field([], max_length=8192)
    drained: list[str] = Field([], max_length=8192)


class Edit(Strict):
    add: Lists = Field(Lists(), description="What is there already is not added again.")
    remove: Lists = Lists()


class Asked(BaseModel):
    time: datetime
    who: str
    intent: Intent


class IntentLog(BaseModel):
    intents: list[Asked] = Field(description="Newest first.")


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
    state: requests.ChangeState
    detail: str
    seconds: float | None
    expected_gain: float
    measured_gain: float | None = Field(description="Old plan over new, on the next period.")


class Changes(BaseModel):
    changes: list[Change] = Field(description="Newest first.")


class Newest(Strict):
    limit: int = Field(100, ge=1, le=1000, description="At most; fewer on a large fabric.")


class Page(Newest, When):
    before: int = Field(1 << 62, ge=0, le=1 << 62, description="Only changes with a lower id.")


@blueprint.get("/intent")
@blueprint.input(LenientWhen, location="query")
@blueprint.output(Intent)
def get_intent(query_data: When) -> Intent:
    """The mode, freeze, pins, forbidden circuits and drains in force"""
    return query_data.snapshot().intent


@blueprint.patch("/intent")
@blueprint.input(Intent)
@blueprint.output(Intent)
def patch_intent(json_data: Intent) -> Intent:
    """Replace the fields that are given"""
    return set_intent(lambda _: json_data.model_dump(exclude_unset=True))


@blueprint.post("/intent/edit")
@blueprint.input(Edit)
@blueprint.output(Intent)
def edit_intent(json_data: Edit) -> Intent:
    """Add to the pins, forbidden circuits and drains, or take from them, leaving the rest"""
    return set_intent(lambda intent: _edited(intent, json_data))


@blueprint.get("/intent/log")
@blueprint.input(Newest, location="query")
@blueprint.output(IntentLog)
def get_intent_log(query_data: Newest) -> dict[str, Any]:
    """Who set the intent, when, and to what"""
    rows = runtime().store.intents(_affordable(query_data.limit))
    return {"intents": [{"time": when, "who": name, "intent": to} for when, name, to in rows]}


@blueprint.post("/dry-run")
@blueprint.input(Intent)
@blueprint.output(Proposal)
def dry_run(json_data: Intent) -> dict[str, Any]:
    """What the planner would light if the intent were patched so; nothing changes"""
    return asdict(operations.dry_run(runtime(), _sized(json_data.model_dump(exclude_unset=True))))


@blueprint.post("/dry-run/edit")
@blueprint.input(Edit)
@blueprint.output(Proposal)
def dry_run_edit(json_data: Edit) -> dict[str, Any]:
    """What the planner would light if the intent were edited so; nothing changes"""
    fields = _edited(snapshot().intent, json_data)
    return asdict(operations.dry_run(runtime(), _sized(fields)))


@blueprint.get("/advice")
@blueprint.input(LenientWhen, location="query")
@blueprint.output(Advice)
def get_advice(query_data: When) -> dict[str, Any]:
    """The planner's advice, when it may not move the optics itself"""
    advice = query_data.snapshot().advice
    return {"advice": advice and asdict(advice)}


@blueprint.post("/advice/<int:number>/approve")
@blueprint.output(Proposal, 202)
def approve(number: int) -> dict[str, Any]:
    """Carry out a piece of advice"""
    return asdict(operations.approve(runtime(), number, who()))


@blueprint.post("/rollback")
@blueprint.output(Proposal, 202)
def roll_back() -> dict[str, Any]:
    """Undo the last change; mode auto becomes approve"""
    return asdict(operations.roll_back(runtime(), who()))


@blueprint.post("/reload")
@blueprint.output({}, 204)
def reload() -> str:
    """Read the fabric file again; a bad file changes nothing"""
    runtime().reload()
    history().note("order", "reloaded the fabric file", who())
    return ""


@blueprint.get("/changes")
@blueprint.input(Page, location="query")
@blueprint.output(Changes)
def get_changes(query_data: Page) -> Response:
    """The log of changes to the optics"""
    begun = query_data.snapshot().changes if query_data.at else query_data.before
    rows = runtime().store.changes(_affordable(query_data.limit), min(query_data.before, begun + 1))
    return jsonify(changes=[logged(when, change) for when, change in rows])


def set_intent(change: Callable[[Intent], Mapping[str, Any]]) -> Intent:
    """One caller at a time, so that none undoes another's edit."""
    live = runtime()
    with _editing:
        operations.update_intent(live, _sized(change(live.snapshot().intent)), who())
        return live.snapshots.latest.intent


def logged(unix_s: float, change: requests.Change) -> dict[str, Any]:
    return vars(change) | {"time": datetime.fromtimestamp(unix_s, UTC)}


def _sized(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """The controller's own thread looks for each pin's ports, so hopeless lists stop here."""
    pins, ports = len(fields.get("pinned", ())), _optical_ports()
    if pins > ports:
        raise InputError(f"pinned: {pins} circuits cannot be pinned on {ports} optical ports")
    return fields


def _affordable(limit: int) -> int:
    return min(limit, CIRCUITS_A_PAGE // max(_optical_ports(), 1) + 1)


def _optical_ports() -> int:
    return len(runtime().snapshots.latest.fabric.circuit_ports)


def _edited(intent: Intent, edit: Edit) -> dict[str, Any]:
    fields = {}
    for key in Lists.model_fields:
        now, add, remove = (_counted(getattr(x, key)) for x in (intent, edit.add, edit.remove))
        for item in remove - now:
            named = repr(item) if isinstance(item, str) else " - ".join(item)
            raise InputError(f"{named} is not {key}")
        if add or remove:
            fields[key] = list(((now - remove) | add).elements())
    return fields


def _counted(items: Iterable[RackPair | str]) -> Counter[Any]:
    """A circuit is the same whichever rack is named first."""
    return Counter(item if isinstance(item, str) else tuple(sorted(item)) for item in items)
