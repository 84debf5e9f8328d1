"""Process 1 of the emulation's namespaces: Open vSwitch and Mininet. All ends when it does."""

from __future__ import annotations

import resource
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from mininet.cli import CLI
from mininet.log import setLogLevel
from mininet.net import Mininet
from mininet.node import OVSSwitch

from hybrid_dcn.base.pickled import receive, send
from hybrid_dcn.emulation.buffers import enlarge_packet_sockets
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.namespaces import OPENFLOW_SOCKET, OVS_FOLDER
from hybrid_dcn.emulation.shaping import shaping_commands

# Emulated links hold a few frames. BBR, if the machine has it, or the usual first burst would swamp
# them, and leave some flows in time-outs for many seconds. Every kernel has Reno.
TCP_SETTINGS = "congctl reno initcwnd 2 rto_min 30ms"


def run(*command: str, script: str | None = None) -> None:
    subprocess.run(command, input=script, text=True, check=True, capture_output=True)


def start_open_vswitch() -> None:
    """A private one: /run is our own, so the host's daemons cannot even be seen."""
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    run("ip", "link", "set", "lo", "up")
    with suppress(FileNotFoundError):  # or the switches' own ports would chatter
        Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    Path(OVS_FOLDER).mkdir()
    daemon = "--detach", "--pidfile", "--log-file", "-vconsole:off", "-vsyslog:off"
    run("ovsdb-tool", "create")
    run("ovsdb-server", f"--remote=punix:{OVS_FOLDER}/db.sock", *daemon)
    run("ovs-vsctl", "--no-wait", "init")
    run("ovs-vswitchd", "--disable-system", *daemon)


def build(layout: Layout) -> Any:
    fabric, names = layout.fabric, layout.names
    Mininet.inited = True  # its set-up would raise limits of the whole machine
    net = Mininet(controller=None, switch=OVSSwitch, autoSetMacs=True, build=False)
    for name, switch in fabric.nodes.items():
        mode = "secure" if switch.managed else "standalone"
        dpid = f"{switch.dpid or 1:016x}"
        net.addSwitch(names[name], dpid=dpid, datapath="user", failMode=mode, batch=True)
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
    run("tc", "-batch", "-", script="\n".join(shaping_commands(layout)) + "\n")
    return net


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


def main(channel: socket.socket) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # the parent decides what Ctrl-C ends
    setLogLevel("error")
    layout, description = receive(channel)
    try:
        start_open_vswitch()
        net = build(layout)
        enlarge_buffers(layout)
        connect(layout, description)
    except subprocess.CalledProcessError as error:
        send(channel, f"`{' '.join(error.cmd[:3])}` failed: {error.stderr.strip()}")
        return
    except OSError as error:
        send(channel, str(error))
        return
    send(channel, {host.name: host.pid for host in net.hosts})
    while receive(channel) == "prompt":
        signal.signal(signal.SIGINT, signal.default_int_handler)
        setLogLevel("output")
        CLI(net)
        send(channel, "done")


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main(socket.socket(fileno=int(sys.argv[1])))
