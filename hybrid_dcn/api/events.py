"""What happens, as a stream of server-sent events."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from apiflask import APIBlueprint, HTTPError
from flask import Response, request
from pydantic import Field
from pydantic_core import to_json

from hybrid_dcn.api.context import answers_with, kept, runtime
from hybrid_dcn.api.controls import logged
from hybrid_dcn.api.health import health_of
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
    live, places = runtime(), kept(_places)
    last = request.headers.get("Last-Event-ID", type=int)
    if not places.acquire(blocking=False):
        raise HTTPError(429, f"{MOST_STREAMS} streams are open already")
    response = Response(_stream(_Watch(live, last), query_data.seconds), mimetype=STREAM)
    response.call_on_close(places.release)
    return response


def _places(_: Runtime) -> threading.Semaphore:
    return threading.BoundedSemaphore(MOST_STREAMS)


class _Watch:
    def __init__(self, live: Runtime, last_change: int | None) -> None:
        begun = live.snapshot().changes
        self._live, self._told = live, dict[str, Any]()
        self._change = begun if last_change is None else min(max(last_change, 0), begun)
        self._change_told: Any = None
        self._resumed = last_change is not None

    def news(self) -> Iterator[str]:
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
            if name not in self._told or self._told[name] != identity:
                self._told[name] = identity
                yield _event(name, state)
        yield from self._changes(now.changes)

    def _changes(self, begun: int) -> Iterator[str]:
        """The last one told is told again when it ends, and when its gain is measured."""
        count = min(max(begun - self._change, 0) + 1, MOST_MISSED)
        for when, change in reversed(self._live.store.changes(count, before=begun + 1)):
            known = self._change_told or self._resumed or change.id > self._change
            if known and change != self._change_told:
                yield f"id: {change.id}\n" + _event("change", logged(when, change))
            self._change, self._change_told = change.id, change


def _stream(watch: _Watch, seconds: float) -> Iterator[str]:
    spoke_at = time.monotonic()
    deadline = spoke_at + seconds
    while True:
        news, now = "".join(watch.news()), time.monotonic()
        if news or now > spoke_at + MOST_QUIET_S:
            spoke_at = now
            yield news or ":\n\n"
        if now >= deadline:
            return
        time.sleep(LOOK_EVERY_S)


def _event(name: str, data: Any) -> str:
    return f"event: {name}\ndata: {to_json(data).decode()}\n\n"
