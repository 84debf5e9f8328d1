"""Process 1 of a BGP emulation's namespaces: Linux routers that run FRR, and pmacct for sFlow."""

from __future__ import annotations

import itertools
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mininet.link import Link
from mininet.net import Mininet
from mininet.node import Node

from hybrid_dcn.dataplane.bgp.frr import router_lines
from hybrid_dcn.domain.emulated import as_host_and_domain
from hybrid_dcn.domain.routers import Routers
from hybrid_dcn.emulation.frr_config import plain_lines
from hybrid_dcn.emulation.inside import cable, isolate, run, serve
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.namespaces import FRR_FOLDER
from hybrid_dcn.emulation.shaping import FRAME_BYTES, port_commands, routing_commands
from topologies import Port

SAMPLES_PER_S = 400  # from the fastest port, when full. More notice traffic sooner, and cost CPU.
FIRST_SPARE_IFINDEX = 1 << 24
CONVERGE_S = 60
KERNEL_SETTINGS = (
    "net.ipv4.ip_forward=1",
    "net.ipv6.conf.all.forwarding=1",
    "net.ipv6.conf.all.disable_ipv6=0",
    "net.ipv6.conf.default.accept_dad=0",
    "net.ipv4.conf.all.rp_filter=0",
    "net.ipv4.conf.default.rp_filter=0",
    # Hash on addresses, protocol and ports, as a switch does. Policy 1 would use the sending
    # socket's own hash, which changes at each time-out and so lets a flow escape a full link.
    *(f"net.ipv{version}.fib_multipath_hash_fields=0x37" for version in (4, 6)),
    *(f"net.ipv{version}.fib_multipath_hash_policy=3" for version in (4, 6)),
)
SAMPLING = """table inet sflow {{
  chain forward {{
    type filter hook forward priority 0;
    numgen random mod {rate} == 0 log group 1
  }}
}}
"""
# pmacct takes what it has captured for the whole packet, so it must capture all of it.
AGENT = """daemonize: true
snaplen: 9216
uacctd_group: 1
uacctd_ext_sampling_rate: {rate}
plugins: sfprobe
sfprobe_receiver: {controller}:{port}
sfprobe_agentip: {address}
"""


class Router(Node):
    """At the prompt, `r0 vtysh` reaches that router's own FRR."""

    def __init__(self, name: str, **options: object) -> None:
        private = ["/run/frr", "/var/tmp"]
        super().__init__(name, **options | {"inNamespace": True, "privateDirs": private})
        self.call("sysctl", "-qw", *KERNEL_SETTINGS)

    def call(self, *command: str, script: str | None = None) -> str:
        return run("mnexec", "-a", str(self.pid), *command, script=script)

    def start(self, _: object) -> None:
        """Mininet starts a switch before its links have rates, which is too soon."""


def link_kind(layout: Layout) -> type[Link]:
    """A cable whose ends on routers have the names and ifIndexes that the fabric file gives."""
    routers, spare = Routers(layout.fabric), itertools.count(FIRST_SPARE_IFINDEX)
    switches = {node: name for name, node in layout.names.items()}
    ifindexes = {
        (layout.names[port.switch], routers.interface(port)): ifindex
        for ports in routers.uplinks.values()
        for ifindex, port in ports.items()
    }

    class Cable(Link):
        def intfName(self, node: Node, number: int) -> str:
            if node.name in switches:
                return layout.interface(Port(switches[node.name], number))
            return str(super().intfName(node, number))

        def makeIntfPair(self, a: str, b: str, *ends: Node, **_: object) -> None:
            near, far = (
                f"name {name} index {ifindexes.get((node.name, name)) or next(spare)} "
                f"netns {node.pid}"
                for name, node in zip((a, b), ends[-2:], strict=True)
            )
            run(*f"ip link add {near} type veth peer {far}".split())

    return Cable


def start_router(layout: Layout, name: str, router: Router, description: str) -> None:
    fabric = layout.fabric
    ports = [port for port in layout.mbps if port.switch == name]
    shaping = (c(layout, port) for port in ports for c in (port_commands, routing_commands))
    router.call("tc", "-batch", "-", script="\n".join(itertools.chain(*shaping)) + "\n")
    lines = list(plain_lines(fabric, name))
    if name in fabric.racks:
        attach_rack(layout, name, router)
        start_sflow(layout, name, router)
        lines += router_lines(fabric, name)
    names, rest = Path(f"/run/{router.name}.names"), Path(f"/run/{router.name}.conf")
    names.write_text("hostname {}\ndomainname {}\n".format(*as_host_and_domain(description)))
    for daemon in ("mgmtd", "zebra", "bgpd"):  # FRR has had the first since version 9
        if program := shutil.which(daemon, path=FRR_FOLDER):
            own = ("--config_file", str(names)) if daemon == "bgpd" else ()
            router.call(program, "--daemon", "--profile", "datacenter", "--vty_port", "0", *own)
    rest.write_text("\n".join(lines) + "\n")
    router.call("vtysh", "--inputfile", str(rest))


def attach_rack(layout: Layout, name: str, router: Router) -> None:
    """Attaches a rack's hosts by a bridge, and its management port, which leads to the relay."""
    routers, outside = Routers(layout.fabric), f"mgmt-{layout.fabric.index[name]}"
    address, controller = routers.named[name].address, routers.controllers[0]
    run(*f"ip link add {outside} up type veth peer name mgmt netns {router.pid}".split())
    run(*f"ip address add {controller} peer {address} dev {outside}".split())
    commands = [f"address add {address} peer {controller} dev mgmt", "link set mgmt up"]
    commands += ["link set lo up", "link add hosts up type bridge"]
    for subnet in layout.fabric.subnets[name]:
        commands.append(f"address add {subnet.router}/{subnet.subnet.prefixlen} dev hosts")
    ports = (host.port for host in layout.hosts if host.port.switch == name)
    commands += [f"link set {layout.interface(port)} master hosts" for port in ports]
    router.call("ip", "-batch", "-", script="\n".join(commands) + "\n")


def start_sflow(layout: Layout, name: str, router: Router) -> None:
    routers, file = Routers(layout.fabric), Path(f"/run/{router.name}.sflow")
    frames_per_s = max(layout.mbps.values()) * 1e6 / 8 / FRAME_BYTES
    rate = max(round(frames_per_s / SAMPLES_PER_S), 1)
    router.call("nft", "-f", "-", script=SAMPLING.format(rate=rate))
    places = {"controller": routers.controllers[0], "address": routers.named[name].address}
    file.write_text(AGENT.format(rate=rate, port=layout.fabric.bgp.sflow_port, **places))
    agent = ["mnexec", "-a", str(router.pid), "uacctd", "-f", str(file)]
    subprocess.run(agent, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def await_routes(layout: Layout, routers: dict[str, Router]) -> None:
    """Waits until each rack has BGP routes to the others. A link `via` the optics may be dark."""
    racks, deadline = layout.fabric.racks, time.monotonic() + CONVERGE_S
    for name in () if any(link.via for link in layout.fabric.links) else racks:
        wanted = {str(rack.subnet) for rack in racks.values()}
        while not wanted <= set(routers[name].call("ip", "route").split()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"FRR on {name} found no route to some of the racks")
            time.sleep(0.2)


def start(layout: Layout, description: str) -> Mininet:
    isolate()
    Path("/run/frr").mkdir()
    net = Mininet(controller=None, switch=Router, link=link_kind(layout), build=False)
    routers = {name: net.addSwitch(node) for name, node in layout.names.items()}
    cable(net, layout)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: start_router(layout, name, routers[name], description), routers))
    await_routes(layout, routers)
    return net


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])), start)
