"""The large flows."""

from __future__ import annotations

from datetime import datetime

from apiflask import APIBlueprint
from flask import Response, jsonify
from pydantic import BaseModel, Field

from hybrid_dcn.api.past import When, utc

blueprint = APIBlueprint("flows", __name__, url_prefix="/v1")


class Fastest(When):
    limit: int = Field(200, ge=1, le=4096)
    offset: int = Field(0, ge=0, le=1 << 31, description="The last page's `next_offset`.")


class Flow(BaseModel):
    src: str = Field(description="A rack, as is `dst`.")
    dst: str
    bucket: int | None = Field(description="Its hash. Null: the pair's flows, taken together.")
    bytes_per_s: float
    age_s: float
    held_back: bool = Field(description="It would send more if it could.")
    path: list[str] | None = Field(description="Its switches. Null: it follows the plan's splits.")


class Flows(BaseModel):
    time: datetime
    many: bool = Field(description="The traffic is in so many flows that it splits like a fluid.")
    flows: list[Flow] = Field(description="The fastest first.")
    next_offset: int | None


@blueprint.get("/flows")
@blueprint.input(Fastest, location="query")
@blueprint.output(Flows)
def get_flows(query_data: Fastest) -> Response:
    """The flows that are large enough for a path of their own"""
    now, end = query_data.snapshot(), query_data.offset + query_data.limit
    rows = now.flows(end + 1)
    return jsonify(
        time=utc(now.time),
        many=now.many_flows,
        flows=[row._asdict() for row in rows[query_data.offset : end]],
        next_offset=end if rows[end:] else None,
    )
