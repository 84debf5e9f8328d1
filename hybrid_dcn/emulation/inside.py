"""Process 1 of the emulation's namespaces. It runs Open vSwitch and Mininet until it exits."""

from __future__ import annotations

import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mininet.cli import CLI
from mininet.log import setLogLevel
from mininet.net import Mininet
from mininet.node import OVSSwitch

from hybrid_dcn.base.pickled import receive, send
from hybrid_dcn.emulation.buffers import enlarge_packet_sockets
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.namespaces import OPENFLOW_SOCKET, OVS_FOLDER
from hybrid_dcn.emulation.shaping import port_commands

# Emulated links hold a few frames. BBR, if the machine has it, or the usual first burst would swamp
# them, and leave some flows in time-outs for many seconds. Every kernel has Reno.
TCP_SETTINGS = "congctl reno initcwnd 2 rto_min 30ms"


def run(*command: str, script: str | None = None) -> str:
    return subprocess.run(command, input=script, text=True, check=True, capture_output=True).stdout


def isolate() -> None:
    """Mounts a private /run, which hides the host's daemons from the emulation."""
    Mininet.inited = True  # its set-up would raise limits of the whole machine
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    run("ip", "link", "set", "lo", "up")
    with suppress(FileNotFoundError):  # or the switches' own ports would chatter
        Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def start_open_vswitch() -> None:
    Path(OVS_FOLDER).mkdir()
    daemon = "--detach", "--pidfile", "--log-file", "-vconsole:off", "-vsyslog:off"
    run("ovsdb-tool", "create")
    run("ovsdb-server", f"--remote=punix:{OVS_FOLDER}/db.sock", *daemon)
    run("ovs-vsctl", "--no-wait", "init")
    run("ovs-vswitchd", "--disable-system", *daemon)


def build(layout: Layout) -> Mininet:
    fabric, names = layout.fabric, layout.names
    net = Mininet(controller=None, switch=OVSSwitch, autoSetMacs=True, build=False)
    for name, switch in fabric.nodes.items():
        mode = "secure" if switch.managed else "standalone"
        dpid = f"{switch.dpid or 1:016x}"
        net.addSwitch(names[name], dpid=dpid, datapath="user", failMode=mode, batch=True)
    cable(net, layout)
    ports = (line for port in layout.mbps for line in port_commands(layout, port))
    run("tc", "-batch", "-", script="\n".join(ports) + "\n")
    return net


def cable(net: Mininet, layout: Layout) -> None:
    """Add the hosts, the links and the optics' ports to its switches, and start it."""
    fabric, names = layout.fabric, layout.names
    for host in layout.hosts:
        route = f"via {host.gateway} {TCP_SETTINGS}"
        net.addHost(host.name, ip=f"{host.address}/{host.prefix}", defaultRoute=route)
        net.addLink(host.name, names[host.port.switch], port2=host.port.number)
    for link in fabric.links:
        if not link.via:
            net.addLink(names[link.a.switch], names[link.b.switch], link.a.number, link.b.number)
    optics = net.addHost("ocs-panel", inNamespace=False, ip=None)
    for port, far_end in layout.fibre_ends.items():
        net.addLink(names[port.switch], optics, port.number, intfName2=far_end)
    net.hosts.remove(optics)
    run(
        "ip",
        "-batch",
        "-",
        script="".join(f"link set {e} down\n" for e in layout.fibre_ends.values()),
    )
    net.start()
    for host in net.hosts:  # the userspace datapath fills in no checksums
        host.cmd(f"ethtool -K {host.intf()} tx off")
    fibres = "".join(f"qdisc add dev {end} ingress\n" for end in layout.fibre_ends.values())
    run("tc", "-batch", "-", script=fibres)


def enlarge_buffers(layout: Layout) -> None:
    port = layout.hosts[0].port
    blank_frame = "00" * 60  # the sending socket is made for the first frame
    run("ovs-ofctl", "packet-out", layout.names[port.switch], "none", str(port.number), blank_frame)
    enlarge_packet_sockets(int(Path(OVS_FOLDER, "ovs-vswitchd.pid").read_text()))


def connect(layout: Layout, description: str) -> None:
    command = ["ovs-vsctl"]
    for name, switch in layout.fabric.nodes.items():
        if switch.managed:
            bridge = layout.names[name]
            command += ["--", f"--id=@{bridge}", "create", "controller", "max_backoff=1000"]
            command += [f'target="unix:{OPENFLOW_SOCKET}"', "connection_mode=out-of-band"]
            command += ["--", "set", "bridge", bridge, f"controller=@{bridge}"]
            command += [f'other_config:dp-desc="{description}"', "protocols=OpenFlow13"]
    run(*command)


def start(layout: Layout, description: str) -> Mininet:
    isolate()
    start_open_vswitch()
    net = build(layout)
    enlarge_buffers(layout)
    connect(layout, description)
    return net


def serve(channel: socket.socket, start: Callable[[Layout, str], Mininet]) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # the parent decides what Ctrl-C ends
    setLogLevel("error")
    layout, description = receive(channel)
    try:
        net = start(layout, description)
    except subprocess.CalledProcessError as error:
        said = f"{error.stderr or ''}{error.stdout or ''}".strip()
        send(channel, f"`{' '.join(error.cmd[:4])}` failed: {said}")
        return
    except OSError as error:
        send(channel, str(error))
        return
    send(channel, {node.name: node.pid for node in (*net.hosts, *net.switches)})
    while receive(channel) == "prompt":
        signal.signal(signal.SIGINT, signal.default_int_handler)
        setLogLevel("output")
        CLI(net)
        send(channel, "done")


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])), start)
