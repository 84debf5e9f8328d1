"""The planner's model, which adapts to the traffic."""

from __future__ import annotations

import logging
from collections.abc import Mapping

from apiflask import APIBlueprint
from pydantic import BaseModel, Field

from hybrid_dcn.api.context import history, runtime, who
from hybrid_dcn.runtime import operations

log = logging.getLogger(__name__)

blueprint = APIBlueprint("model", __name__, url_prefix="/v1")


class ModelStatus(BaseModel):
    model: str | None = Field(description="Its folder; null for the shipped weights.")
    adapted: bool
    tuning: bool = Field(description="A challenger is being trained.")
    matrices_recorded: int
    next_look_in_matrices: int = Field(description="Until the traffic is next tested for drift.")
    events: list[dict[str, object]]


@blueprint.get("/model")
@blueprint.output(ModelStatus)
def get_model() -> Mapping[str, object]:
    """The model in force, and what adapting it has led to"""
    return operations.model_status(runtime())


@blueprint.post("/model/rollback")
@blueprint.output(ModelStatus)
def roll_back_model() -> Mapping[str, object]:
    """Go back to the model before the last promotion"""
    status = operations.roll_back_model(runtime())
    log.info("%s rolled the model back", who())
    history().note("order", "rolled the model back", who())
    return status
