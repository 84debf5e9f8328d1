"""History: the headline figures over time, and the events."""

from __future__ import annotations

import math
import time
from datetime import datetime

from apiflask import APIBlueprint
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import history, who
from hybrid_dcn.api.past import When, utc
from hybrid_dcn.runtime.history.store import LONGEST_TEXT, EventKind
from topologies.base import Strict

blueprint = APIBlueprint("history", __name__, url_prefix="/v1")

_TIMES = "since", "until", "worst"


class Span(When):
    seconds: float = Field(900, gt=0, le=1e9, description="The span ends at `at`, or now.")
    points: int = Field(300, ge=1, le=2000, description="About the most to give.")


class Point(BaseModel):
    """Each figure is the highest in its span, and each gain the mean."""

    since: datetime
    until: datetime
    worst: datetime = Field(description="When it had the most problems, or else the busiest link.")
    bytes_per_s: float
    busiest_link_load: float
    problems: int
    over_no_circuits: float | None
    over_matching: float | None


class Series(BaseModel):
    begins: datetime | None = Field(description="The oldest moment on record.")
    points: list[Point]


class Search(When):
    search: str = Field("", max_length=200, description="Only the events that hold this text.")
    before: int | None = Field(None, ge=0, le=1 << 62, description="The last page's `next_before`.")
    limit: int = Field(100, ge=1, le=1000)


class Event(BaseModel):
    id: int
    time: datetime
    kind: EventKind
    text: str
    who: str = Field(description="Empty for what nobody asked for.")


class Events(BaseModel):
    events: list[Event] = Field(description="Newest first.")
    next_before: int | None


class Note(Strict):
    text: str = Field(min_length=1, max_length=LONGEST_TEXT)


@blueprint.get("/history")
@blueprint.input(Span, location="query")
@blueprint.output(Series)
def get_series(query_data: Span) -> Series:
    """Traffic, the busiest link, problems and gains over time"""
    until = query_data.moment() or time.time()
    with history().reading() as store:
        begins, found = store.series(until - query_data.seconds, until, query_data.points)
    points = [
        Point(**point._asdict() | {key: utc(getattr(point, key)) for key in _TIMES})
        for point in found
    ]
    return Series(begins=None if begins is None else utc(begins), points=points)


@blueprint.get("/history/events")
@blueprint.input(Search, location="query")
@blueprint.output(Events)
def get_past_events(query_data: Search) -> Events:
    """Faults and their mending, changes, orders and notes, up to a time"""
    moment, limit = query_data.moment(), query_data.limit
    until = math.inf if moment is None else moment
    with history().reading() as store:
        found = store.events(until, query_data.before, query_data.search, limit + 1)
    events = [
        Event(id=number, time=utc(event.time), kind=event.kind, text=event.text, who=event.who)
        for number, event in found[:limit]
    ]
    return Events(events=events, next_before=events[-1].id if found[limit:] else None)


@blueprint.post("/history/events")
@blueprint.input(Note)
@blueprint.output({}, 204)
def add_note(json_data: Note) -> str:
    """Put a note on record, under the caller's name"""
    history().note("note", json_data.text, who())
    return ""
