"""Which data plane a fabric gets."""

from __future__ import annotations

from hybrid_dcn.control.controller import Controller
from hybrid_dcn.dataplane.interface import Context, DataPlane
from hybrid_dcn.dataplane.openflow.plane import OpenFlowPlane


def make_dataplane(context: Context) -> DataPlane:
    return OpenFlowPlane(context)


def openflow_of(controller: Controller) -> OpenFlowPlane:
    assert isinstance(controller.dataplane, OpenFlowPlane)
    return controller.dataplane
