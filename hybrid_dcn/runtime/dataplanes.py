"""Which data plane a fabric gets."""

from __future__ import annotations

from hybrid_dcn.dataplane.bgp.plane import BgpPlane
from hybrid_dcn.dataplane.interface import Context, DataPlane
from hybrid_dcn.dataplane.openflow.plane import OpenFlowPlane


def make_dataplane(context: Context) -> DataPlane:
    return BgpPlane(context) if context.fabric.dataplane == "bgp" else OpenFlowPlane(context)
