"""Fabrics for plain Mininet: `mn --custom topologies/mininet.py --topo fabric,FILE`.

Plain Mininet has no optical switch. Circuits named after the file, as in `fabric,FILE,r0:r5`,
are cabled for good; `xweaver emulate` has optics that move.
"""

import re
import sys

from mininet.topo import Topo

from topologies import Fabric, FabricError, Port, load_fabric
from topologies.file import DEMO_FABRIC


def bridge_names(fabric: Fabric) -> dict[str, str]:
    """Mininet puts names in shell commands, and Linux allows an interface 15 characters."""
    plain = all(re.fullmatch(r"[a-z]{1,3}\d{1,3}|[a-z]{3,6}", name) for name in fabric.nodes)
    return {name: name if plain else f"sw{nth}" for name, nth in fabric.index.items()}


class FabricTopo(Topo):
    """Links have `bw`, a thousandth of their rate, which `--link tc` enforces."""

    def build(self, fabric: Fabric, *circuits: tuple[str, str]) -> None:
        self.bridges = bridge_names(fabric)
        for name, switch in fabric.nodes.items():
            options = {"protocols": "OpenFlow13"} if switch.managed else {"failMode": "standalone"}
            self.addSwitch(self.bridges[name], dpid=f"{switch.dpid or 0:016x}", **options)
        for name, rack in fabric.racks.items():
            bridge, subnet = self.bridges[name], rack.subnet
            router = fabric.subnets[name][0].router
            addresses = (address for address in subnet.hosts() if address != router)
            for number, address in zip(rack.host_ports, addresses, strict=False):
                ip, route = f"{address}/{subnet.prefixlen}", f"via {router}"
                host = self.addHost(f"{bridge}h{number}", ip=ip, defaultRoute=route)
                self.addLink(host, bridge, port2=number)
        for link in fabric.links:
            self._cable(link.a, link.b, link.gbps)
        free = dict(fabric.circuit_ports)
        for pair in circuits:
            a, b = (next((port for port in free if port.switch == rack), None) for rack in pair)
            if a is None or b is None or a == b:
                raise FabricError(f"{':'.join(pair)}: not two racks with a free optical port each")
            self._cable(a, b, min(fabric.ocs[free.pop(port)].gbps for port in (a, b)))

    def _cable(self, a: Port, b: Port, gbps: float) -> None:
        self.addLink(self.bridges[a.switch], self.bridges[b.switch], a.number, b.number, bw=gbps)


def from_command_line(path: object = DEMO_FABRIC, *circuits: object) -> FabricTopo:
    try:
        pairs = (str(circuit).partition(":")[::2] for circuit in circuits)
        return FabricTopo(load_fabric(str(path)), *pairs)
    except FabricError as mistake:
        sys.exit(f"mn: {mistake}")  # any other exception makes mn clean up the whole machine


topos = {"fabric": from_command_line}
