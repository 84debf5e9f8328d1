"""Loads a fabric file, and refuses one that can be planned for but not controlled."""

from __future__ import annotations

from pathlib import Path

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.routers import Routers
from ocs_drivers import OcsUsageError
from ocs_drivers.registry import full_address
from topologies import Fabric, FabricError, load_fabric
from topologies.fabric import check_routes


def load_for_control(path: Path) -> Fabric:
    fabric = load_fabric(path)
    try:
        check_routes(len(fabric.racks), len(fabric.port_gbps))
        _check_ethernet_switches(fabric)
        _check_urls(fabric)
        _check_routers(fabric)
    except FabricError as error:
        raise FabricError(f"{path}: {error}") from None
    return fabric


def _check_ethernet_switches(fabric: Fabric) -> None:
    for name in (name for name, switch in fabric.switches.items() if not switch.managed):
        ends = [(k.a.switch, k.b.switch) for k in fabric.links if name in (k.a.switch, k.b.switch)]
        if sorted(b if a == name else a for a, b in ends) != sorted(fabric.racks):
            cause = (
                "an Ethernet switch needs one link to each rack and no others; "
                "describe a core of several Ethernet switches as one"
            )
            raise FabricError(cause, ("switches", name))


def _check_urls(fabric: Fabric) -> None:
    for name, ocs in fabric.ocs.items():
        try:
            if ocs.url:
                full_address(ocs.url)
        except OcsUsageError as error:
            raise FabricError(str(error), ("ocs", name, "url")) from None


def _check_routers(fabric: Fabric) -> None:
    if fabric.dataplane == "bgp":
        routers = Routers(fabric)
        try:
            routers.password()
            routers.telemetry()
        except InputError as error:
            raise FabricError(str(error)) from None
