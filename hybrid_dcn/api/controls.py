"""The operator's controls, and the log of what they and the planner did."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from apiflask import APIBlueprint, HTTPError
from flask import Response, jsonify
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import history, runtime, snapshot, who
from hybrid_dcn.api.past import LenientWhen, When
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain import requests
from hybrid_dcn.domain.intent import Intent, unordered
from hybrid_dcn.domain.wiring import RackPair
from hybrid_dcn.runtime import operations, problems
from hybrid_dcn.runtime.snapshot import Snapshot
from topologies.base import Strict

blueprint = APIBlueprint("controls", __name__, url_prefix="/v1")

CIRCUITS_A_PAGE = 10_000  # a large fabric's changes are long, so fewer come at once
LONGEST_ORDER = 200  # characters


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
    id: int = Field(description="Of the advice; once ordered, of the order in `/v1/orders`.")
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


class Order(BaseModel):
    id: int
    time: datetime
    who: str
    what: str
    state: requests.OrderState = Field(description="`accepted` ends as `done` or `failed`.")
    detail: str


class Orders(BaseModel):
    orders: list[Order] = Field(description="Newest first.")


class Drain(BaseModel):
    name: str
    state: Literal["draining", "drained", "blocked"]
    crossing: list[str] = Field(description="What still crosses it, and why.")


class Drains(BaseModel):
    drains: list[Drain]


class UnlitPin(BaseModel):
    racks: RackPair
    why: str


class Rollback(Strict):
    change: int | None = Field(
        None, ge=1, lt=1 << 62, description="Go back to before it. Default: the last that ended."
    )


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
    return set_intent(json_data.model_dump(exclude_unset=True))


@blueprint.post("/intent/edit")
@blueprint.input(Edit)
@blueprint.output(Intent)
def edit_intent(json_data: Edit) -> Intent:
    """Add to the pins, forbidden circuits and drains, or take from them, leaving the rest"""
    add, remove = (Intent.model_construct(**dict(x)) for x in (json_data.add, json_data.remove))
    said = filter(None, (add.describe(Intent()), Intent().describe(remove)))
    what = "; ".join(said)[:LONGEST_ORDER] or _asked({})
    return operations.edit_intent(runtime(), partial(_edited, json_data), who(), what)


@blueprint.get("/intent/log")
@blueprint.input(Newest, location="query")
@blueprint.output(IntentLog)
def get_intent_log(query_data: Newest) -> dict[str, object]:
    """Who set the intent, when, and to what"""
    rows = runtime().store.intents(_affordable(query_data.limit))
    return {"intents": [{"time": when, "who": name, "intent": to} for when, name, to in rows]}


@blueprint.post("/dry-run")
@blueprint.input(Intent)
@blueprint.output(Proposal)
def dry_run(json_data: Intent) -> dict[str, object]:
    """What the planner would light if the intent were patched so; nothing changes"""
    return asdict(operations.dry_run(runtime(), lambda _: json_data.model_dump(exclude_unset=True)))


@blueprint.post("/dry-run/edit")
@blueprint.input(Edit)
@blueprint.output(Proposal)
def dry_run_edit(json_data: Edit) -> dict[str, object]:
    """What the planner would light if the intent were edited so; nothing changes"""
    return asdict(operations.dry_run(runtime(), partial(_edited, json_data)))


@blueprint.get("/advice")
@blueprint.input(LenientWhen, location="query")
@blueprint.output(Advice)
def get_advice(query_data: When) -> dict[str, object]:
    """The planner's advice, when it may not move the optics itself"""
    advice = query_data.snapshot().advice
    return {"advice": advice and asdict(advice)}


@blueprint.post("/advice/<int:number>/approve")
@blueprint.output(Proposal, 202)
def approve(number: int) -> dict[str, object]:
    """Carry out a piece of advice, unless other advice has replaced it"""
    return asdict(operations.approve(runtime(), number, who()))


@blueprint.post("/rollback")
@blueprint.input(Rollback, location="query")
@blueprint.output(Proposal, 202)
def roll_back(query_data: Rollback) -> dict[str, object]:
    """Go back to the circuits before a change; mode auto becomes approve"""
    return asdict(operations.roll_back(runtime(), query_data.change, who()))


@blueprint.get("/orders")
@blueprint.input(Newest, location="query")
@blueprint.output(Orders)
def get_orders(query_data: Newest) -> dict[str, object]:
    """What operators have ordered, and how each order ended"""
    return {"orders": [logged(*row) for row in runtime().store.orders(query_data.limit)]}


@blueprint.get("/orders/<int:number>")
@blueprint.output(Order)
def get_order(number: int) -> dict[str, object]:
    """One order, and how it ended"""
    for when, order in runtime().store.orders(1, before=min(number, 1 << 62) + 1):
        if order.id == number:
            return logged(when, order)
    raise HTTPError(404, f"there is no order {number}")


@blueprint.get("/drains")
@blueprint.output(Drains)
def get_drains() -> Drains:
    """Whether traffic has left each drained switch or port; if not, what crosses it and why"""
    return Drains(drains=drains_of(snapshot()))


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


def set_intent(fields: Mapping[str, object]) -> Intent:
    return operations.edit_intent(runtime(), lambda _: fields, who(), _asked(fields))


def drains_of(now: Snapshot) -> list[Drain]:
    return [
        Drain(name=name, state="draining", crossing=[])
        if crossing is None
        else Drain(name=name, state="blocked" if crossing else "drained", crossing=crossing)
        for name, crossing in problems.drains(now).items()
    ]


def logged(unix_s: float, entry: requests.Change | requests.Order) -> dict[str, object]:
    return vars(entry) | {"time": datetime.fromtimestamp(unix_s, UTC)}


def _asked(body: Mapping[str, object]) -> str:
    """For the record of an order that changed nothing."""
    if list(body) == ["frozen"]:
        return "freeze" if body["frozen"] else "unfreeze"
    if list(body) == ["mode"] and body["mode"]:
        return f"mode {body['mode']}"
    return f"edit the intent: {json.dumps(body, ensure_ascii=False)[:LONGEST_ORDER]}"


def _affordable(limit: int) -> int:
    return min(limit, CIRCUITS_A_PAGE // max(_optical_ports(), 1) + 1)


def _optical_ports() -> int:
    return len(runtime().snapshots.latest.fabric.circuit_ports)


def _edited(edit: Edit, intent: Intent) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key in Lists.model_fields:
        now, add, remove = (unordered(getattr(x, key)) for x in (intent, edit.add, edit.remove))
        for item in remove - now:
            named = repr(item) if isinstance(item, str) else " - ".join(item)
            raise InputError(f"{named} is not {key}")
        if add or remove:
            fields[key] = list(((now - remove) | add).elements())
    return fields
