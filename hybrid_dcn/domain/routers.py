"""The routers of a BGP fabric: their addresses, their interfaces, and how they are recognised."""

from __future__ import annotations

import re
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_network

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.secret_file import read_secret
from topologies import Fabric, Port
from topologies.bgp import Router
from topologies.telemetry import Agent, Collectd, Sflow, Telemetry

BGP_PORT = 179
# A file that names no routers exists only in the emulation. RFC 2544 keeps this range for tests.
EMULATED_CONTROLLER = IPv4Address("198.18.255.254")
FIRST_EMULATED_ROUTER = IPv4Address("198.18.0.1")
FIRST_EMULATED_LOOPBACK = IPv4Address("198.19.0.1"), IPv6Address("2001:2::1")
FIRST_STAND_IN = IPv4Address("127.179.0.1")


class Routers:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric, self._bgp = fabric, fabric.bgp
        self.controllers = self._bgp.controllers or (EMULATED_CONTROLLER,)
        self.named = {
            name: self._bgp.routers.get(name) or _emulated(nth)
            for nth, name in enumerate(fabric.racks)
        }

    def interface(self, port: Port) -> str:
        own = self.named[port.switch].interfaces if port.switch in self.named else {}
        return own.get(port.number) or self._bgp.interface.format(port=port.number)

    def ifindex(self, port: Port) -> int:
        return self.named[port.switch].ifindexes.get(port.number, port.number)

    @cached_property
    def uplinks(self) -> dict[str, dict[int, Port]]:
        """Each rack's fixed and optical ports, by ifIndex."""
        uplinks: dict[str, dict[int, Port]] = {name: {} for name in self.named}
        for port in (port for port in self._fabric.port_gbps if port.switch in uplinks):
            if (other := uplinks[port.switch].setdefault(self.ifindex(port), port)) != port:
                place = f"bgp.routers.{port.switch}.ifindexes"
                raise InputError(f"{place}: {other} and {port} have the same ifIndex")
        return uplinks

    def endpoint(self, rack: str) -> tuple[str, int]:
        """Where the controller calls it. One on loopback calls the emulation's stand-in for it."""
        if self._bgp.own_address.is_loopback:
            return str(FIRST_STAND_IN + self._fabric.index[rack]), self._bgp.emulation_port
        return str(self.named[rack].address), BGP_PORT

    def password(self) -> str | None:
        """The TCP MD5 key of the sessions with the controller."""
        if self._bgp.password_file is None:
            return None
        place = f"bgp.password_file: {self._bgp.password_file}"
        password = read_secret("bgp.password_file", self._bgp.password_file)
        if not re.fullmatch(r"[!-~]{1,80}", password) or "?" in password:
            raise InputError(f"{place}: write 1 to 80 ASCII characters, with no space or `?`")
        return password

    def telemetry(self) -> Telemetry:
        """The file's telemetry settings, with each router as an sFlow agent."""
        given = self._fabric.telemetry or Telemetry(collectd=Collectd(port=None))
        agents = {
            router.address: Agent(rack=name, uplink_ifindexes=tuple(self.uplinks[name]))
            for name, router in self.named.items()
        }
        sflow = Sflow(
            host=self._bgp.own_address,
            port=self._bgp.sflow_port,
            senders=(*given.sflow.senders, *map(ip_network, agents)),
            agents={**given.sflow.agents, **agents},
        )
        return given.model_copy(update={"sflow": sflow})


def _emulated(nth: int) -> Router:
    loopback, loopback6 = FIRST_EMULATED_LOOPBACK
    address = FIRST_EMULATED_ROUTER + nth
    return Router(address=address, loopback=loopback + nth, loopback6=loopback6 + nth)
