"""Builds the REST API: its routes, its JSON, its OpenAPI description and the form of an error."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from apiflask import APIFlask, HTTPError
from apiflask.types import ResponseHeaderType
from flask.json.provider import JSONProvider
from pydantic_core import from_json, to_json

from hybrid_dcn.api import (
    access,
    analysis,
    controls,
    dashboard,
    devices,
    events,
    flows,
    health,
    history,
    hosts,
    metrics,
    model,
    past,
    routes,
    topology,
    traffic,
)
from hybrid_dcn.api.telemetry import telemetry_blueprint
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.runtime.history.recorder import History
from hybrid_dcn.runtime.runtime import Runtime
from topologies import FabricError

PARTS = (
    *(health, metrics, topology, routes, hosts, traffic, flows, devices),
    *(analysis, controls, model, events, history, dashboard),
)
MOST_CAUSES = 8
ERROR_SCHEMA = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "string", "description": "The place and the cause."}},
}
ANY_ERROR = {
    "description": "No token (401), a mistake (400 to 422), busy (429) or a failure (503)",
    "content": {"application/json": {"schema": ERROR_SCHEMA}},
}


class _QuickJson(JSONProvider):
    """Several times quicker than Flask's on a large matrix, and it refuses endless nesting."""

    def dumps(self, obj: object, **kwargs: object) -> str:
        return to_json(obj, inf_nan_mode="null").decode() + "\n"

    def loads(self, s: str | bytes, **kwargs: object) -> object:
        try:
            return from_json(s)
        except ValueError as error:
            raise HTTPError(400, f"the body is not JSON: {error}") from None


def make_app(runtime: Runtime, token: str, on_loopback: bool) -> APIFlask:
    app = APIFlask(__name__, title="xWeaver", version=version("xweaver"), docs_path=None)
    app.json = _QuickJson(app)
    app.extensions["runtime"] = runtime
    app.extensions["history"] = recorded = History(runtime)
    app.extensions["analysis"] = analysis.Analysis(runtime, recorded)
    app.config.update(
        OPENAPI_VERSION="3.1.0",
        MAX_CONTENT_LENGTH=access.MOST_BODY_BYTES,
        HTTP_ERROR_SCHEMA=ERROR_SCHEMA,
        VALIDATION_ERROR_SCHEMA=ERROR_SCHEMA,
        SECURITY_SCHEMES={"token": {"type": "http", "scheme": "bearer"}},
    )
    app.before_request(lambda: access.admit(token, on_loopback))
    app.before_request(past.refuse_on_writes)
    app.after_request(access.harden)
    app.after_request(past.refuse_unless_taken)  # the last one named runs first
    app.spec_processor(_finish_description)
    app.error_processor(_explain)
    for mistake in (InputError, FabricError):
        app.register_error_handler(mistake, lambda error: ({"error": str(error)}, 422))
    app.register_error_handler(RunError, lambda error: ({"error": str(error)}, 503))
    for part in PARTS:
        app.register_blueprint(part.blueprint)
    if runtime.telemetry:
        app.register_blueprint(telemetry_blueprint(runtime.telemetry))
    return app


def _finish_description(spec: Any) -> Any:
    for operations in spec["paths"].values():
        for method, operation in operations.items():
            operation["responses"]["default"] = ANY_ERROR
            optional: list[dict[str, object]] = [{}] if method.upper() in access.READS else []
            operation["security"] = [{"token": []}, *optional]
    return _without_tuples(spec)


def _without_tuples(node: object) -> object:
    """Ours are pairs of one type. As plain arrays, more of OpenAPI's tools understand them."""
    if isinstance(node, list):
        return list(map(_without_tuples, node))
    if not isinstance(node, dict):
        return node
    if (items := node.get("prefixItems")) and all(item == items[0] for item in items):
        node = {key: value for key, value in node.items() if key != "prefixItems"}
        node["items"] = items[0]
    return {key: _without_tuples(value) for key, value in node.items()}


def _explain(error: HTTPError) -> tuple[dict[str, str], int, ResponseHeaderType]:
    causes = list(_causes(error.detail, ()))[:MOST_CAUSES]
    return (
        {"error": "; ".join(causes) or str(error.message)},
        error.status_code,
        error.headers or {},
    )


def _causes(detail: object, place: tuple[str, ...]) -> Iterator[str]:
    """The outermost key only says whether the mistake is in the body or in the query."""
    if isinstance(detail, dict):
        for key, inner in detail.items():
            yield from _causes(inner, (*place, str(key)))
    elif detail:
        cause = ", ".join(map(str, detail)) if isinstance(detail, list) else detail
        yield f"{'.'.join(place[1:]).replace('_schema', 'the body')}: {cause}"
