"""Checks of a fabric whose data plane is BGP."""

from __future__ import annotations

import rustworkx as rx

from topologies.fabric import Fabric, FabricError

OPENFLOW_ONLY = "orchestration", "gateways", "routes", "bindings", "joined_vlans", "dhcp_servers"


def check_bgp(fabric: Fabric) -> None:
    bgp = fabric.bgp
    if fabric.dataplane != "bgp":
        if bgp.model_fields_set:
            raise FabricError("this section needs `dataplane: bgp`", ("bgp",))
        return
    for key in OPENFLOW_ONLY:
        if getattr(fabric, key):
            cause = "with `dataplane: bgp` the routers keep their own hosts; remove this key"
            raise FabricError(cause, (key,))
    if bgp.routers or bgp.controllers:
        _check_routers(fabric)
    _check_no_transit(fabric)


def _check_routers(fabric: Fabric) -> None:
    routers, owners = fabric.bgp.routers, dict.fromkeys(fabric.bgp.controllers, "a controller")
    if not owners:
        raise FabricError("give the address that routers reach you at", ("bgp", "controllers"))
    for name in (name for name in fabric.racks if name not in routers):
        raise FabricError(f"the rack {name} is missing", ("bgp", "routers"))
    for name, router in routers.items():
        place = "bgp", "routers", name
        if name not in fabric.racks:
            raise FabricError(f"there is no rack called {name!r}", place)
        if (owner := owners.setdefault(router.address, name)) != name:
            raise FabricError(f"{router.address} is {owner}'s too", (*place, "address"))
        for key, address in ("loopback", router.loopback), ("loopback6", router.loopback6):
            if address and (home := fabric.home_of(address)):
                cause = (
                    f"a loopback must lie outside the subnets that are steered, such as {home}'s"
                )
                raise FabricError(cause, (*place, key))


def _check_no_transit(fabric: Fabric) -> None:
    """A router stops announcing a prefix while it is steered, so no other may depend on that."""
    if len(fabric.racks) == 2 and fabric.links:
        return
    core = rx.PyDiGraph[None, None]()  # links lead into racks, and never out of them
    core.add_nodes_from([None] * len(fabric.nodes))
    for position, link in enumerate(fabric.links):
        ends = link.a.switch, link.b.switch
        if all(end in fabric.racks for end in ends):
            cause = "with `dataplane: bgp` no fixed link may join two racks, as in a ring"
            raise FabricError(cause, ("links", position))
        arcs = ((a, b) for a, b in (ends, ends[::-1]) if a not in fabric.racks)
        core.add_edges_from_no_data([(fabric.index[a], fabric.index[b]) for a, b in arcs])
    racks = set(range(len(fabric.racks)))
    if not any(racks <= rx.descendants(core, fabric.index[name]) for name in fabric.switches):
        cause = "with `dataplane: bgp` racks must reach each other without passing a third rack"
        raise FabricError(cause, ("links",))
