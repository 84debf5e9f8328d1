"""The REST API's frame: who may ask, how much, and the one shape of an error."""

from __future__ import annotations

import hmac
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from apiflask import APIFlask, HTTPError
from flask import Response, request

from hybrid_dcn.api import controls, health, topology
from hybrid_dcn.api.listening import is_loopback
from hybrid_dcn.api.telemetry import telemetry_blueprint
from hybrid_dcn.control.runtime import Runtime
from hybrid_dcn.errors import InputError, RunError
from topologies import FabricError

MOST_BODY_BYTES = 1 << 20
READS = ("GET", "HEAD", "OPTIONS")
ERROR_SCHEMA = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "string", "description": "The place and the cause."}},
}


def make_app(runtime: Runtime, token: str, on_loopback: bool) -> APIFlask:
    app = APIFlask(__name__, title="xWeaver", version=version("xweaver"), docs_path=None)
    app.extensions["runtime"] = runtime
    app.config.update(
        OPENAPI_VERSION="3.1.0",
        MAX_CONTENT_LENGTH=MOST_BODY_BYTES,
        HTTP_ERROR_SCHEMA=ERROR_SCHEMA,
        VALIDATION_ERROR_SCHEMA=ERROR_SCHEMA,
        SECURITY_SCHEMES={"token": {"type": "http", "scheme": "bearer"}},
    )
    app.before_request(lambda: _admit(token, on_loopback))
    app.after_request(_harden)
    app.spec_processor(_mark_writes)
    app.error_processor(_explain)
    for mistake in (InputError, FabricError):
        app.register_error_handler(mistake, lambda error: ({"error": str(error)}, 422))
    app.register_error_handler(RunError, lambda error: ({"error": str(error)}, 503))
    for module in (topology, controls, health):
        app.register_blueprint(module.blueprint)
    if runtime.telemetry:
        app.register_blueprint(telemetry_blueprint(runtime.telemetry))
    return app


def _admit(token: str, on_loopback: bool) -> None:
    """A page in the operator's browser cannot set this header, nor reach us under its own name."""
    shown = request.headers.get("Authorization", "").split(maxsplit=1)
    bearer = shown[1].strip() if len(shown) == 2 and shown[0].lower() == "bearer" else ""
    if hmac.compare_digest(bearer.encode(), token.encode()):
        return
    if request.method not in READS or not on_loopback:
        message = "this needs the bearer token, which is in the controller's state folder"
        raise HTTPError(401, message, headers={"WWW-Authenticate": "Bearer"})
    if not is_loopback(urlsplit(f"//{request.host}").hostname):
        raise HTTPError(403, "without the token, call this API by a loopback address")


def _harden(response: Response) -> Response:
    policy = "default-src 'self'; frame-ancestors 'none'"
    response.headers.setdefault("Content-Security-Policy", policy)
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers["Cache-Control"] = "no-store"
    return response


def _mark_writes(spec: Any) -> Any:
    refusal = {"description": "No token", "content": {"application/json": {"schema": ERROR_SCHEMA}}}
    for operations in spec["paths"].values():
        for method, operation in operations.items():
            operation["responses"]["401"] = refusal
            if method.upper() not in READS:
                operation["security"] = [{"token": []}]
    return spec


def _explain(error: HTTPError) -> tuple[dict[str, str], int, Any]:
    message = "; ".join(_causes(error.detail, ())) or str(error.message)
    return {"error": message}, error.status_code, error.headers


def _causes(detail: Any, place: tuple[str, ...]) -> Iterator[str]:
    if isinstance(detail, dict):
        for key, inner in detail.items():
            yield from _causes(inner, (*place, str(key)))
    elif detail:
        cause = ", ".join(map(str, detail)) if isinstance(detail, list) else detail
        yield f"{'.'.join(place)}: {cause}"
