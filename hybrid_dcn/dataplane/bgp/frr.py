"""The lines that a rack's router needs, in FRR's language. The emulation runs these very lines."""

from __future__ import annotations

from collections.abc import Iterator
from ipaddress import collapse_addresses

from hybrid_dcn.dataplane.bgp.addresses import MARKERS, CircuitAddresses
from hybrid_dcn.domain.routers import Routers
from topologies import Fabric, Port

FAMILIES = {4: ("ipv4", "ip"), 6: ("ipv6", "ipv6")}  # FRR's two words for each
FIRST_PRIVATE_AS, PRIVATE_ASES = 4_200_000_000, 94_967_295  # RFC 6996
# A session on a new circuit starts at the neighbour's next router advertisement.
ADVERTISEMENT_MS = 100


def router_lines(fabric: Fabric, rack: str) -> Iterator[str]:
    """They add to a working configuration, and name none of its neighbours or policies."""
    routers, addresses = Routers(fabric), CircuitAddresses(fabric)
    ports = addresses.ports[rack]
    yield from _policies(fabric, addresses, ports)
    yield from _interfaces(routers, addresses, ports)
    yield "! A next hop on a dark port must not resolve through a default route."
    yield "no ipv6 nht resolve-via-default"
    yield "router bgp"
    yield " ! Send a new neighbour its routes at once."
    yield " coalesce-time 0"
    yield from _controller_sessions(fabric, routers)
    if ports:
        yield from _circuit_sessions(fabric, routers, addresses, ports)
    yield "exit"


def _policies(fabric: Fabric, addresses: CircuitAddresses, ports: list[Port]) -> Iterator[str]:
    yield "! The controller sees and steers only the racks' subnets, and nothing is passed on."
    subnets = [subnet for rack in fabric.racks.values() for subnet in rack.subnets]
    for version, (_, ip) in FAMILIES.items():
        own = collapse_addresses(subnet for subnet in subnets if subnet.version == version)  # type: ignore[type-var]
        prefixes = [f"{prefix} le {prefix.max_prefixlen}" for prefix in own]
        if not prefixes:
            continue
        yield from (f"{ip} prefix-list XWEAVER-RACKS permit {prefix}" for prefix in prefixes)
        match = f"match {ip} address prefix-list XWEAVER-RACKS"
        yield from _route_map(f"XWEAVER-IN{version}", 10, match, "set community no-advertise")
        yield from _route_map(f"XWEAVER-OUT{version}", 10, match)
    yield "! Each optical port has a marker, which tells the controller where its circuit leads."
    yield f"ipv6 prefix-list XWEAVER-MARKERS permit {MARKERS} ge 128"
    markers = "match ipv6 address prefix-list XWEAVER-MARKERS"
    yield from _route_map("XWEAVER-OUT6", 20, markers)
    yield from _route_map("XWEAVER-HIDE", 10, "set community no-advertise")
    yield from ("route-map XWEAVER-NONE deny 10", "exit")
    for port in ports:
        name = f"XWEAVER-PORT{port.number}"
        yield f"ipv6 prefix-list {name} permit {addresses.marker(port)}"
        yield from _route_map(f"{name}-OUT", 10, f"match ipv6 address prefix-list {name}")
        tags = f"set metric {port.number}", "set community no-export"
        yield from _route_map(f"{name}-IN", 10, markers, *tags)


def _route_map(name: str, sequence: int, *clauses: str) -> Iterator[str]:
    yield f"route-map {name} permit {sequence}"
    yield from (f" {clause}" for clause in clauses)
    yield "exit"


def _interfaces(routers: Routers, addresses: CircuitAddresses, ports: list[Port]) -> Iterator[str]:
    yield "interface lo"
    yield from (f" ipv6 address {addresses.marker(port)}" for port in ports)
    yield "exit"
    for nth, port in enumerate(ports):
        yield f"interface {routers.interface(port)}"
        for subnet in range(addresses.subnets):
            yield f" ipv6 address {addresses.address(subnet, port)}/{64 if subnet == nth else 128}"
        yield f" ipv6 nd ra-interval msec {ADVERTISEMENT_MS}"
        yield " ipv6 nd ra-lifetime 0"
        yield " no ipv6 nd suppress-ra"
        yield "exit"


def _controller_sessions(fabric: Fabric, routers: Routers) -> Iterator[str]:
    """The controller calls, since FRR only waits for a neighbour that is restarting."""
    settings = ["remote-as internal", "passive", "capability extended-nexthop"]
    if password := routers.password():
        settings.append(f"password {password}")
    for controller in routers.controllers:
        yield from (f" neighbor {controller} {setting}" for setting in settings)
    steered = {subnet.version for each in fabric.racks.values() for subnet in each.subnets}
    for version, (family, _) in FAMILIES.items():
        yield f" address-family {family} unicast"
        yield "  maximum-paths ibgp 64"
        inbound = f"XWEAVER-IN{version}" if version in steered else "XWEAVER-NONE"
        for controller in routers.controllers:
            yield f"  neighbor {controller} route-map {inbound} in"
            yield f"  neighbor {controller} route-map XWEAVER-OUT{version} out"
            yield f"  neighbor {controller} activate"
        yield " exit-address-family"


def _circuit_sessions(
    fabric: Fabric, routers: Routers, addresses: CircuitAddresses, ports: list[Port]
) -> Iterator[str]:
    rack, names = ports[0].switch, [routers.interface(port) for port in ports]
    # Racks often share an AS number, so on circuits each goes by one of its own.
    own_as = FIRST_PRIVATE_AS + int(fabric.racks[rack].subnet.network_address) % PRIVATE_ASES
    for name in names:
        yield f" neighbor {name} interface v6only remote-as external"
        yield f" neighbor {name} shutdown"  # until it has its filters, in case its circuit is lit
        yield f" neighbor {name} local-as {own_as} no-prepend replace-as"
        yield f" neighbor {name} timers 1 3"
        yield f" neighbor {name} timers connect 1"
        yield f" neighbor {name} advertisement-interval 0"
        yield f" neighbor {name} graceful-restart-disable"
    yield " address-family ipv4 unicast"
    yield from (f"  no neighbor {name} activate" for name in names)
    yield " exit-address-family"
    yield " address-family ipv6 unicast"
    yield "  ! The aggregate hides the markers from every neighbour but the one on their port."
    yield f"  aggregate-address {addresses.markers_of(rack)} summary-only route-map XWEAVER-HIDE"
    for port, name in zip(ports, names, strict=True):
        yield f"  network {addresses.marker(port)}"
        yield f"  neighbor {name} route-map XWEAVER-PORT{port.number}-IN in"
        yield f"  neighbor {name} route-map XWEAVER-NONE out"
        yield f"  neighbor {name} unsuppress-map XWEAVER-PORT{port.number}-OUT"
        yield f"  neighbor {name} activate"
    yield " exit-address-family"
    yield from (f" no neighbor {name} shutdown" for name in names)
