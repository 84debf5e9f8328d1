"""Hosts, as every data plane knows them."""

from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

Address = IPv4Address | IPv6Address


class Host(NamedTuple):
    address: Address
    mac: str
    rack: str
    port: int
    vlan: int | None = None
