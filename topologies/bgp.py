"""The fabric file's `bgp` section, which `dataplane: bgp` reads."""

from __future__ import annotations

from ipaddress import IPv4Address, IPv6Address
from typing import Annotated

from pydantic import Field

from topologies.addressing import OneOrMore
from topologies.base import Name, Strict

# These go into routers' configurations, so nothing that could end a word or a line is allowed.
Interface = Annotated[str, Field(pattern=r"^[A-Za-z][\w./:-]{0,30}$")]
InterfacePattern = Annotated[str, Field(pattern=r"^[A-Za-z][\w./:-]{0,20}\{port\}[\w./:-]{0,8}$")]
IpPort = Annotated[int, Field(ge=1, le=65_535)]


class Router(Strict):
    """One rack's router."""

    address: IPv4Address  # where the controller calls it, and its sFlow agent's address
    loopback: IPv4Address | None = None  # an address that its own BGP announces to the fabric
    loopback6: IPv6Address | None = None
    interfaces: dict[int, Interface] = {}  # by port, where `bgp.interface` does not give the name
    ifindexes: dict[int, Annotated[int, Field(gt=0)]] = {}  # by port, where it is not the number
    recursive_weights: bool = False  # it weighs next hops that it resolves through other routes


class Bgp(Strict):
    controllers: Annotated[tuple[IPv4Address, ...], OneOrMore] = Field((), max_length=8)
    host: IPv4Address | None = None  # which of them this one is; loopback calls the emulation
    emulation_port: IpPort = 1790
    sflow_port: IpPort = 6343
    password_file: str | None = None
    interface: InterfacePattern = "swp{port}"
    restart_s: int = Field(60, ge=1, le=4095)  # BGP's field has 12 bits
    routers: dict[Name, Router] = {}

    @property
    def own_address(self) -> IPv4Address:
        if self.host:
            return self.host
        if len(self.controllers) == 1:
            return self.controllers[0]
        return IPv4Address("0.0.0.0" if self.controllers else "127.0.0.1")
