"""How a fabric is laid out in an emulation: its names, its hosts and its rates."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import islice

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.routers import Routers
from topologies import Fabric, Port, Rack
from topologies.mininet import bridge_names

MOST_SWITCHES = 64  # even idle bridges slow the userspace datapath
MOST_PORT_NUMBER = 65279  # Open vSwitch's
HOSTS_A_RACK = 2
# Over all racks' uplinks: the userspace datapath carries about 500 Mbit/s in all.
TOTAL_MBPS = 320.0


@dataclass(frozen=True)
class EmulatedHost:
    name: str
    port: Port
    address: str
    prefix: int
    gateway: str


class Layout:
    def __init__(self, fabric: Fabric, total_mbps: float = TOTAL_MBPS) -> None:
        if len(fabric.nodes) > MOST_SWITCHES:
            raise InputError(
                f"{fabric.name} has {len(fabric.nodes)} switches, and the emulation holds "
                f"{MOST_SWITCHES}; `xweaver replay` has no such limit"
            )
        self.fabric = fabric
        self.names = bridge_names(fabric)
        self.hosts = [h for name, rack in fabric.racks.items() for h in self._hosts(name, rack)]
        gbps = fabric.port_gbps
        uplinks = sum(rate for port, rate in gbps.items() if port.switch in fabric.racks)
        self.scale = min(total_mbps / 1000 / uplinks, 1.0)
        self.mbps = {port: rate * 1000 * self.scale for port, rate in gbps.items()}
        optical = (port for ocs in fabric.ocs.values() for port in ocs.ports)
        self.fibre_ends = {port: f"optics-{nth}" for nth, port in enumerate(optical)}
        for port in (*gbps, *(host.port for host in self.hosts)):
            if port.number > MOST_PORT_NUMBER:
                raise InputError(f"{port}: Open vSwitch numbers ports up to {MOST_PORT_NUMBER}")
        self._routers = Routers(fabric) if fabric.dataplane == "bgp" else None
        if self._routers:
            self._check_routers(self._routers)

    def interface(self, port: Port) -> str:
        if self._routers is None:
            return f"{self.names[port.switch]}-eth{port.number}"
        return self._routers.interface(port)

    def host(self, rack: str, nth: int = 0) -> EmulatedHost:
        return [host for host in self.hosts if host.port.switch == rack][nth]

    def describe_rates(self) -> str:
        unit, mbps_each = ("Mbit/s", 1) if self.scale < 1 else ("Gbit/s", 1000)

        def kinds(optical: bool) -> str:
            ports = (p for p in self.mbps if (p in self.fabric.circuit_ports) == optical)
            rates = {self.mbps[port] / mbps_each for port in ports}
            return " and ".join(f"{rate:.3g}" for rate in sorted(rates)) + f" {unit}"

        circuits = f", circuits {kinds(True)}" if self.fabric.circuit_ports else ""
        slowed = f" (1/{1 / self.scale:.0f} of the fabric's)" if self.scale < 1 else ""
        return f"fixed links {kinds(False)}{circuits}{slowed}"

    def _check_routers(self, routers: Routers) -> None:
        routers.password()
        for ports in routers.uplinks.values():
            if 1 in ports:
                raise InputError(f"{ports[1]}: on Linux, ifIndex 1 is the loopback interface's")
        for port in self.mbps:
            if not re.fullmatch(r"[\w.-]{1,15}", name := routers.interface(port)):
                raise InputError(f"{port}: Linux cannot name an interface {name}")

    def _hosts(self, name: str, rack: Rack) -> list[EmulatedHost]:
        subnet = rack.subnet
        if subnet.num_addresses < 8:
            raise InputError(f"racks.{name}.subnet: the emulation needs a /29 or larger")
        router = self.fabric.subnets[name][0].router
        addresses = (address for address in subnet.hosts() if address != router)
        places = islice(zip(rack.host_ports, addresses, strict=False), HOSTS_A_RACK)
        return [
            EmulatedHost(
                f"{self.names[name]}h{nth}",
                Port(name, n),
                str(ip),
                subnet.prefixlen,
                str(router),
            )
            for nth, (n, ip) in enumerate(places, 1)
        ]
