"""What a view knows about the request that it is serving."""

from __future__ import annotations

from urllib.parse import unquote

from apiflask.types import ResponsesObjectType
from flask import current_app, request

from hybrid_dcn.base.listening import OPERATOR_HEADER
from hybrid_dcn.runtime.history.recorder import History
from hybrid_dcn.runtime.runtime import Runtime
from hybrid_dcn.runtime.snapshot import Snapshot


def runtime() -> Runtime:
    found: Runtime = current_app.extensions["runtime"]
    return found


def snapshot() -> Snapshot:
    return runtime().snapshot()


def history() -> History:
    found: History = current_app.extensions["history"]
    return found


def answers_with(media_type: str, description: str) -> ResponsesObjectType:
    """For the OpenAPI description of an answer that has no model."""
    return {200: {"description": description, "content": {media_type: {}}}}


def who() -> str:
    """For the log: the name that the caller gives, and where it called from."""
    given = unquote(request.headers.get(OPERATOR_HEADER, ""))[:64]
    name = "".join(filter(str.isprintable, given)) or "someone"
    return f"{name} at {request.remote_addr}"
