"""What an emulated router is configured with before xWeaver's lines are added: a plain BGP fabric.

Each router has its own AS, each fixed link a numbered eBGP session, and racks carry no transit.
"""

from __future__ import annotations

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from hybrid_dcn.dataplane.bgp.frr import FAMILIES
from hybrid_dcn.domain.routers import Routers
from topologies import Fabric, Port
from topologies.addressing import Address

FIRST_AS = 65_000
FIRST_LINK: dict[int, Address] = {4: IPv4Address("198.18.128.0"), 6: IPv6Address("2001:2:0:1::")}
FIRST_ROUTER_ID = IPv4Address("198.18.64.1")


class LinkEnd(NamedTuple):
    port: Port
    own: Address
    neighbour: Address


def link_ends(fabric: Fabric, name: str) -> Iterator[LinkEnd]:
    """For each of this router's fixed links, and each IP version that the racks use."""
    for version in {subnet.version for rack in fabric.racks.values() for subnet in rack.subnets}:
        for nth, link in enumerate(fabric.links):
            a, b = (FIRST_LINK[version] + 2 * nth + end for end in (0, 1))
            ends = LinkEnd(link.a, a, b), LinkEnd(link.b, b, a)
            yield from (end for end in ends if end.port.switch == name)


def plain_lines(fabric: Fabric, name: str) -> Iterator[str]:
    routers, ends, nth = Routers(fabric), list(link_ends(fabric, name)), fabric.index[name]
    for end in ends:
        yield f"interface {routers.interface(end.port)}"
        yield f" {FAMILIES[end.own.version][1]} address {end.own}/{end.own.max_prefixlen - 1}"
    router = routers.named.get(name)
    loopbacks = [a for a in (router.loopback, router.loopback6) if a] if router else []
    yield "interface lo"
    yield from (f" {FAMILIES[a.version][1]} address {a}/{a.max_prefixlen}" for a in loopbacks)
    yield "bgp as-path access-list OWN permit ^$"
    yield f"router bgp {FIRST_AS + nth}"
    yield f" bgp router-id {FIRST_ROUTER_ID + nth}"
    for default in ("ipv4-unicast", "show-hostname", "show-nexthop-hostname"):
        yield f" no bgp default {default}"
    yield " bgp bestpath as-path multipath-relax"
    for end in ends:
        yield f" neighbor {end.neighbour} remote-as external"
        yield f" neighbor {end.neighbour} timers connect 1"
    subnets = fabric.racks[name].subnets if router else ()
    for version, (family, _) in FAMILIES.items():
        yield f" address-family {family} unicast"
        yield from (f"  network {subnet}" for subnet in subnets if subnet.version == version)
        yield from (f"  network {a}/{a.max_prefixlen}" for a in loopbacks if a.version == version)
        for end in (end for end in ends if end.own.version == version):
            yield f"  neighbor {end.neighbour} activate"
            if router:
                yield f"  neighbor {end.neighbour} filter-list OWN out"
        yield " exit-address-family"
    yield "exit"
