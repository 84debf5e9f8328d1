"""Checks of a fabric's subnets, routers, routes, bindings and VLANs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from topologies.addressing import UNTAGGED, Address, Prefix, Subnet
from topologies.fabric import Fabric, FabricError, Place

MOST_NESTED_ROUTES = 16  # each level takes an OpenFlow priority


def check_addresses(fabric: Fabric) -> None:
    _check_subnets(fabric)
    for address, place in _named_hosts(fabric):
        subnet = fabric.subnet_of(address)
        if subnet is None:
            raise FabricError(f"{address} is in no rack's subnet", place)
        if address == subnet.router:
            raise FabricError(
                f"{address} is the fabric's own `router` address, not a host's", place
            )
    for address, ports in fabric.bindings.items():
        for port in ports:
            rack = fabric.racks.get(port.switch)
            if not rack or port.number not in rack.host_ports:
                raise FabricError(f"{port} is not a rack's host port", ("bindings", str(address)))
    _check_routes(fabric)
    for nth, group in enumerate(fabric.joined_vlans):
        for vlan in set(group) - {UNTAGGED, *fabric.vlans}:
            raise FabricError(f"no rack lists VLAN {vlan}", ("joined_vlans", nth))


def _subnets(fabric: Fabric) -> Iterator[tuple[Subnet, str, Place, Place]]:
    """Each as written, with its rack, its own place and its router's."""
    for name, rack in fabric.racks.items():
        keys: list[tuple[Place, Place]] = [(("subnet",), ("router",))]
        keys += [(("subnet6",), ("router6",))] * bool(rack.subnet6)
        keys += [(("extra_subnets", nth),) * 2 for nth in range(len(rack.extra_subnets))]
        for subnet, (own, router) in zip(rack.written_subnets, keys, strict=True):
            yield subnet, name, ("racks", name, *own), ("racks", name, *router)
        if rack.router6 and not rack.subnet6:
            raise FabricError("it needs a subnet6", ("racks", name, "router6"))


def _check_subnets(fabric: Fabric) -> None:
    prefixes: list[tuple[Prefix, str, Place]] = []
    for subnet, name, place, router_place in _subnets(fabric):
        prefix, router = subnet.subnet, subnet.router
        prefixes.append((prefix, name, place))
        broadcast = prefix[-1] if prefix.version == 4 else None
        if router and (router not in prefix or router in (prefix[0], broadcast)):
            raise FabricError(f"{router} is not a usable address of {prefix}", router_place)
        if subnet.vlan and subnet.vlan not in fabric.racks[name].vlans:
            raise FabricError(f"{subnet.vlan} is not among {name}'s vlans", place)
    prefixes.sort(key=lambda item: (item[0].version, item[0], item[1]))
    for (first, other, _), (second, _, place) in pairwise(prefixes):
        if first.version == second.version and second[0] in first:
            raise FabricError(f"{second} overlaps {other}'s {first}", place)


def _named_hosts(fabric: Fabric) -> Iterator[tuple[Address, Place]]:
    yield from ((address, ("gateways", nth)) for nth, address in enumerate(fabric.gateways))
    yield from ((address, ("bindings", str(address))) for address in fabric.bindings)
    for nth, route in enumerate(fabric.routes):
        yield from ((address, ("routes", nth, "via")) for address in route.via)


def _check_routes(fabric: Fabric) -> None:
    seen = {route.to for route in fabric.all_routes[len(fabric.routes) :]}
    for nth, route in enumerate(fabric.routes):
        place, around = ("routes", nth, "to"), fabric.subnet_of(route.to[0])
        if route.to in seen:
            raise FabricError(f"{route.to} has a route already; list its hosts together", place)
        seen.add(route.to)
        if around and route.to[-1] in around.subnet:
            raise FabricError(f"{route.to} lies within a rack's subnet, {around.subnet}", place)
        if fabric.route_depths[route.to] > MOST_NESTED_ROUTES:
            raise FabricError(f"more than {MOST_NESTED_ROUTES} other routes contain it", place)
        if any(address.version != route.to.version for address in route.via):
            raise FabricError(
                f"{route.to} needs IPv{route.to.version} hosts", ("routes", nth, "via")
            )
