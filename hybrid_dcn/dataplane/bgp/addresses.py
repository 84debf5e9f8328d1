"""The IPv6 addresses that give routes a way over a circuit, whichever two ports it joins.

Each optical port has a *marker*: a /128 that its router announces through that port alone. The
router that hears it tells the controller, which so learns what is at the far end of each circuit.

A next hop must be directly connected, since FRR 8 ignores the weight of one that it resolves
through another route. So a router's nth optical port is on subnet n, and every optical port has an
address in each subnet. The far port's address in subnet n then means "out of my nth port".

An address is 48 bits of unique local prefix, 16 of subnet, the rack's IPv4 network address, and the
port's number. None depends on the order of the fabric file, so adding a rack renumbers no other.
"""

from __future__ import annotations

from collections import defaultdict
from ipaddress import IPv6Address, IPv6Network

from topologies import Fabric, Port

BLOCK = IPv6Network("fd78:7765:6176::/48")
MARKER_SUBNET = 0xFFFF
MARKERS = IPv6Network((int(BLOCK[0]) | MARKER_SUBNET << 64, 64))


class CircuitAddresses:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self.ports: defaultdict[str, list[Port]] = defaultdict(list)  # each rack's, in order
        for port in sorted(fabric.circuit_ports):
            self.ports[port.switch].append(port)
        self.subnets = max(map(len, self.ports.values()), default=0)

    def address(self, subnet: int, port: Port) -> IPv6Address:
        rack = int(self._fabric.racks[port.switch].subnet.network_address)
        return BLOCK.network_address + (subnet << 64 | rack << 32 | port.number)

    def marker(self, port: Port) -> str:
        return f"{self.address(MARKER_SUBNET, port)}/128"

    def markers_of(self, rack: str) -> str:
        return f"{self.address(MARKER_SUBNET, Port(rack, 0))}/96"

    def next_hop(self, near: Port, far: Port) -> IPv6Address:
        return self.address(self.ports[near.switch].index(near), far)
