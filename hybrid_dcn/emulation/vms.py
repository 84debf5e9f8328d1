"""Mininet hosts as VMs. One moves by having its link plugged into another rack's switch."""

from __future__ import annotations

import json
import socketserver
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.emulation.layout import EmulatedHost, Layout
from hybrid_dcn.emulation.testbed import Testbed
from hybrid_dcn.orchestration.drivers.base import Inventory
from topologies import Fabric, Port, make_fabric

FIRST_PORT = 101
ANNOUNCEMENTS = 5  # as many as QEMU makes, since any one may be lost
MOST_REQUEST_BYTES = 4096


def vm_layout(fabric: Fabric, placement: Mapping[str, str]) -> Layout:
    """Each VM has a port number of its own, on whichever rack it is, and telemetry its address."""
    assert fabric.orchestration
    hosts = []
    for nth, (vm, server) in enumerate(placement.items()):
        rack = fabric.orchestration.servers[server].rack
        subnet, port = fabric.racks[rack].subnet, Port(rack, FIRST_PORT + nth)
        router = fabric.subnets[rack][0].router
        address = next(islice((a for a in subnet.hosts() if a != router), nth, None))
        hosts.append(EmulatedHost(vm, port, str(address), subnet.prefixlen, str(router)))
    spec = fabric.to_spec()
    for described in spec["racks"].values():
        described["host_ports"] = [host.port.number for host in hosts]
    spec["telemetry"]["vms"] = {host.name: host.address for host in hosts}
    layout = Layout(make_fabric(spec))
    layout.hosts = hosts
    return layout


class EmulatedVms:
    """A host's processes and addresses never change, so its connections outlive a move."""

    def __init__(self, testbed: Testbed, inventory: Inventory) -> None:
        self._testbed, self.inventory = testbed, inventory
        self._hosts = {host.name: host for host in testbed.layout.hosts}

    @property
    def placement(self) -> dict[str, str]:
        return {name: vm.server for name, vm in self.inventory.vms.items()}

    def move(self, vm: str, target: str) -> None:
        if vm not in self._hosts or target not in self.inventory.servers:
            raise RunError(f"the emulation has no VM {vm!r}, or no server {target!r}")
        layout, host, run = self._testbed.layout, self._hosts[vm], self._testbed.run
        assert layout.fabric.orchestration
        bridge = layout.names[layout.fabric.orchestration.servers[target].rack]
        link = layout.interface(host.port)
        numbered = "set", "interface", link, f"ofport_request={host.port.number}"
        run("ovs-vsctl", "del-port", link, "--", "add-port", bridge, link, "--", *numbered)
        self._announce(host)
        self.inventory.vms[vm].server = target

    def _announce(self, host: EmulatedHost) -> None:
        """Sends a gratuitous ARP after a move, as QEMU does, by setting the MAC again."""
        link, run = f"{host.name}-eth0", self._testbed.run
        mac = json.loads(run("ip", "-json", "link", "show", link, on=host))[0]["address"]
        run("sysctl", "-qw", f"net.ipv4.conf.{link}.arp_notify=1", on=host)
        for _ in range(ANNOUNCEMENTS):
            run("ip", "link", "set", link, "address", mac, on=host)


@contextmanager
def serve_vms(testbed: Testbed, inventory: Inventory) -> Iterator[EmulatedVms]:
    """Answers the orchestrator's `mininet` driver, one request at a time."""
    vms, settings = EmulatedVms(testbed, inventory), testbed.layout.fabric.orchestration
    assert settings and settings.socket

    class Session(socketserver.StreamRequestHandler):
        timeout = 5

        def handle(self) -> None:
            try:
                if move := json.loads(self.rfile.readline(MOST_REQUEST_BYTES)):
                    vms.move(**move)
                reply = vms.inventory.model_dump_json()
            except RunError as error:
                reply = json.dumps({"error": str(error)})
            self.wfile.write(reply.encode() + b"\n")

    with socketserver.UnixStreamServer(settings.socket, Session) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield vms
        finally:
            server.shutdown()
