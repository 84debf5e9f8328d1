"""Questions that a snapshot cannot answer cheaply, so the controller's thread is asked."""

from __future__ import annotations

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.dataplane.state import Path
from hybrid_dcn.domain.host import Address
from hybrid_dcn.runtime.runtime import Runtime


def trace(runtime: Runtime, src: str, dst: str, hosts: tuple[Address, Address] | None) -> Path:
    """The way between two racks; with `hosts`, any steering of that pair counts too."""

    def ask() -> Path:
        controller = runtime.controller
        if not {src, dst} <= controller.fabric.racks.keys():
            raise RunError("the fabric was reloaded meanwhile; try again")
        return controller.dataplane.trace(src, dst, controller.loop.optics.proved, hosts)

    return runtime.run(ask)
