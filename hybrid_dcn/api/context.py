"""What a view knows about the request that it is serving."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from flask import current_app, request

from hybrid_dcn.base.listening import OPERATOR_HEADER
from hybrid_dcn.runtime.history.recorder import History
from hybrid_dcn.runtime.runtime import Runtime
from hybrid_dcn.runtime.snapshot import Snapshot

_Kept = TypeVar("_Kept")


def runtime() -> Runtime:
    found: Runtime = current_app.extensions["runtime"]
    return found


def snapshot() -> Snapshot:
    return runtime().snapshot()


def history() -> History:
    found: History = current_app.extensions["history"]
    return found


def kept(make: Callable[[Runtime], _Kept]) -> _Kept:
    """This app's one `make(runtime)`, made when it is first wanted."""
    made: dict[Any, _Kept] = current_app.extensions.setdefault("kept", {})
    return made[make] if make in made else made.setdefault(make, make(runtime()))


def answers_with(media_type: str, description: str) -> Any:
    """For the OpenAPI description of an answer that has no model."""
    return {200: {"description": description, "content": {media_type: {}}}}


def who() -> str:
    """For the log: the name that the caller gives, and where it called from."""
    given = unquote(request.headers.get(OPERATOR_HEADER, ""))[:64]
    name = "".join(filter(str.isprintable, given)) or "someone"
    return f"{name} at {request.remote_addr}"
