"""What happens, as a stream of server-sent events."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from dataclasses import asdict

from apiflask import APIBlueprint, HTTPError
from flask import Response, current_app, request
from flask.blueprints import BlueprintSetupState
from pydantic import Field
from pydantic_core import to_json

from hybrid_dcn.api.context import answers_with, runtime
from hybrid_dcn.api.controls import logged
from hybrid_dcn.api.health import health_of
from hybrid_dcn.domain.requests import Change
from hybrid_dcn.runtime.runtime import Runtime
from topologies.base import Strict

blueprint = APIBlueprint("events", __name__, url_prefix="/v1")

STREAM = "text/event-stream"
MOST_STREAMS = 8  # each takes one of the server's threads
LOOK_EVERY_S = 0.25
MOST_QUIET_S = 2.0  # only a write finds out that the listener has gone
MOST_MISSED = 100


class Listening(Strict):
    seconds: float = Field(3600, ge=0, le=86_400, description="The stream ends after so long.")


@blueprint.get("/events")
@blueprint.input(Listening, location="query")
@blueprint.doc(responses=answers_with(STREAM, "Events"))
def get_events(query_data: Listening) -> Response:
    """The topology, intent, advice and health, then each as it alters, and each change's progress

    With Last-Event-ID, the changes since that one come first.
    """
    live, slots = runtime(), current_app.extensions["streams"]
    last = request.headers.get("Last-Event-ID", type=int)
    if not slots.acquire(blocking=False):
        raise HTTPError(429, f"{MOST_STREAMS} streams are open already")
    response = Response(_stream(_EventSource(live, last), query_data.seconds), mimetype=STREAM)
    response.call_on_close(slots.release)
    return response


@blueprint.record_once
def _limit_streams(setup: BlueprintSetupState) -> None:
    setup.app.extensions["streams"] = threading.BoundedSemaphore(MOST_STREAMS)


class _EventSource:
    def __init__(self, live: Runtime, last_change: int | None) -> None:
        begun = live.snapshot().changes
        self._live, self._sent = live, dict[str, object]()
        self._change = begun if last_change is None else min(max(last_change, 0), begun)
        self._change_sent: Change | None = None
        self._resumed = last_change is not None

    def new_events(self) -> Iterator[str]:
        now = self._live.snapshot()
        advice = now.advice
        states = {
            "health": health_of(now),
            "intent": now.intent,
            "advice": {"advice": advice and asdict(advice)},
            "topology": now.topology._asdict(),
        }
        for name, state in states.items():
            identity = advice and advice.id if name == "advice" else state  # its gain wavers
            if name not in self._sent or self._sent[name] != identity:
                self._sent[name] = identity
                yield _event(name, state)
        yield from self._changes(now.changes)

    def _changes(self, begun: int) -> Iterator[str]:
        """The last one sent is sent again when it ends, and when its gain is measured."""
        count = min(max(begun - self._change, 0) + 1, MOST_MISSED)
        for when, change in reversed(self._live.store.changes(count, before=begun + 1)):
            known = self._change_sent or self._resumed or change.id > self._change
            if known and change != self._change_sent:
                yield f"id: {change.id}\n" + _event("change", logged(when, change))
            self._change, self._change_sent = change.id, change


def _stream(source: _EventSource, seconds: float) -> Iterator[str]:
    written_at = time.monotonic()
    deadline = written_at + seconds
    while True:
        news, now = "".join(source.new_events()), time.monotonic()
        if news or now > written_at + MOST_QUIET_S:
            written_at = now
            yield news or ":\n\n"
        if now >= deadline:
            return
        time.sleep(LOOK_EVERY_S)


def _event(name: str, data: object) -> str:
    return f"event: {name}\ndata: {to_json(data).decode()}\n\n"
