"""The REST API's VMs, decisions and migrations."""

from apiflask import APIBlueprint
from pydantic import Field

from hybrid_dcn.api.context import history, who
from hybrid_dcn.orchestration.report import Status
from hybrid_dcn.runtime.orchestration import OrchestrationService
from topologies.base import Strict


class Approval(Strict):
    id: int = Field(description="Of the decision whose moves are to be made.")


def orchestration_blueprint(service: OrchestrationService) -> APIBlueprint:
    api = APIBlueprint("orchestration", __name__, url_prefix="/v1", tag="Orchestration")

    @api.get("/orchestration")
    @api.output(Status)
    def status() -> Status:
        """Servers and VMs, the latest decision and migrations, and who proposed each circuit"""
        return service.status()

    @api.get("/orchestration/state")
    def state() -> object:
        """The state that the latest decision was made for, as `xweaver orchestrate` reads it"""
        return service.state()

    @api.post("/orchestration/approve")
    @api.input(Approval, arg_name="approval")
    @api.output(Status)
    def approve(approval: Approval) -> Status:
        """Make the moves that the latest decision advises"""
        service.approve(approval.id, who())
        history().note("order", f"approved the VM moves of decision {approval.id}", who())
        return service.status()

    return api
