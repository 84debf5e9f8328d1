"""`?at=`: a read either takes a past time or refuses it, and never answers with the present."""

from __future__ import annotations

from datetime import UTC, datetime

from apiflask import HTTPError
from flask import Response, g, jsonify, request
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator
from pydantic_core import PydanticCustomError

from hybrid_dcn.api.access import READS
from hybrid_dcn.api.context import history, snapshot
from hybrid_dcn.runtime.snapshot import Snapshot
from topologies.base import Strict

TIME = "ISO 8601 (UTC unless it says) or Unix seconds."


class When(Strict):
    at: datetime | None = Field(None, description=f"A past time: {TIME}")

    @field_validator("at", mode="wrap")
    @classmethod
    def _show_how(cls, given: object, parse: ValidatorFunctionWrapHandler) -> object:
        try:
            return parse(given)
        except ValidationError:
            how = "write a time like 2030-01-31T03:00Z, or in Unix seconds"
            raise PydanticCustomError("time", how) from None

    def moment(self) -> float | None:
        """In Unix seconds."""
        g.took_time = True
        if self.at is None:
            return None
        if unix(self.at) > datetime.now(UTC).timestamp():
            raise HTTPError(422, f"at: {self.at.isoformat()} has not come yet")
        return unix(self.at)

    def snapshot(self) -> Snapshot:
        if (moment := self.moment()) is None:
            return snapshot()
        if then := history().at(moment):
            return then
        cause = "the controller was not running, or history does not reach so far back"
        raise HTTPError(404, f"at: nothing was recorded at {self.at}: {cause}")


class LenientWhen(When, extra="ignore"):
    """For the reads that have always passed over parameters that they do not know."""


def unix(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def utc(unix_s: float) -> datetime:
    return datetime.fromtimestamp(unix_s, UTC)


def refuse_on_writes() -> None:
    if "at" in request.args and request.method not in READS and request.blueprint:
        raise HTTPError(422, "at: only a read can take a past time")


def refuse_unless_taken(response: Response) -> Response:
    """After each request, so that no route, however new, can pass over `at` in silence."""
    ours = request.blueprint not in (None, "dashboard")
    if ours and "at" in request.args and response.status_code < 400 and "took_time" not in g:
        response.close()
        response = jsonify(error=f"at: {request.path} has no history, and knows only the present")
        response.status_code = 422
    return response
