"""What a view knows about the request that it is serving."""

from __future__ import annotations

from urllib.parse import unquote

from flask import current_app, request

from hybrid_dcn.control.runtime import Runtime

OPERATOR_HEADER = "X-Operator"


def runtime() -> Runtime:
    found: Runtime = current_app.extensions["runtime"]
    return found


def who() -> str:
    """For the log: the name that the caller gives, and where it called from."""
    given = unquote(request.headers.get(OPERATOR_HEADER, ""))[:64]
    name = "".join(filter(str.isprintable, given)) or "someone"
    return f"{name} at {request.remote_addr}"
