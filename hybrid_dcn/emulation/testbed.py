"""An emulated fabric: Mininet, Open vSwitch and optical switches, wired to a controller."""

from __future__ import annotations

import secrets
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.base.pickled import receive, send
from hybrid_dcn.domain.emulated import Emulation
from hybrid_dcn.emulation.cross_connect import CrossConnect
from hybrid_dcn.emulation.layout import EmulatedHost, Layout
from hybrid_dcn.emulation.namespaces import OPENFLOW_SOCKET, Namespaces, check_machine, environment
from hybrid_dcn.emulation.optics import serve_optics
from hybrid_dcn.emulation.profiles import Profile
from hybrid_dcn.emulation.relay import relay
from hybrid_dcn.emulation.router_relay import check_controller, relay_routers
from ocs_drivers.emulator import EmulatedSwitch

START_TIMEOUT_S = 180


@dataclass(frozen=True)
class Testbed:
    __test__ = False  # not a test case, whatever pytest makes of the name

    layout: Layout
    namespaces: Namespaces
    optics: dict[str, EmulatedSwitch]
    host_pids: dict[str, int]

    def run(self, *command: str, on: EmulatedHost | None = None) -> str:
        """Runs a command on a host, or else where `ovs-vsctl` and `ip link` reach the switches."""
        return self.namespaces.run(*self._entering(on), *command)

    def run_on_switch(self, name: str, *command: str) -> str:
        """Runs a command in the namespaces of a switch's ports. On a BGP router, `vtysh` works."""
        pid = self.host_pids[self.layout.names[name]]
        return self.namespaces.run("mnexec", "-a", str(pid), *command)

    def popen(self, *command: str, on: EmulatedHost | None = None, **options: Any) -> Any:
        """Starts a process in the emulation. It ends with the emulation at the latest."""
        whole = self.namespaces.command(*self._entering(on), *command)
        return subprocess.Popen(whole, env=environment(), process_group=0, **options)

    def prompt(self) -> None:
        """Runs Mininet's prompt until the user leaves it. Ctrl-C there stops only the command."""
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            send(self.namespaces.channel, "prompt")
            receive(self.namespaces.channel)
        except EOFError:
            raise RunError("Mininet ended unexpectedly") from None
        finally:
            signal.signal(signal.SIGINT, before)

    def _entering(self, host: EmulatedHost | None) -> tuple[str, ...]:
        return ("mnexec", "-a", str(self.host_pids[host.name])) if host else ()


@contextmanager
def emulate(
    layout: Layout, controller: tuple[str, int], profiles: Mapping[str, Profile] | None = None
) -> Iterator[Testbed]:
    """Starts an emulation, even before its controller. `profiles` sets hardware limits."""
    check_machine(layout.fabric.dataplane)
    routed = layout.fabric.dataplane == "bgp"
    if routed:
        check_controller(layout.fabric)
    password = secrets.token_hex(8)
    with ExitStack() as stack:
        namespaces = Namespaces(f"hybrid_dcn.emulation.{'routers_inside' if routed else 'inside'}")
        stack.callback(namespaces.close)
        optics = {}
        for name, ocs in layout.fabric.ocs.items():
            wires = CrossConnect(ocs, layout, namespaces)
            optics[name] = stack.enter_context(serve_optics(ocs, wires.show, password))
        ports = tuple(switch.server_address[1] for switch in optics.values())
        try:
            send(namespaces.channel, (layout, Emulation(layout.scale, password, ports).describe()))
            answer = receive(namespaces.channel, time.monotonic() + START_TIMEOUT_S)
        except (EOFError, OSError):
            answer = "in a container, it needs --privileged"
        if isinstance(answer, str):
            raise RunError(f"the emulation did not start: {answer}")
        if routed:
            stack.enter_context(relay_routers(namespaces, layout.fabric))
        else:
            limits = {layout.fabric.nodes[n].dpid or 0: p for n, p in (profiles or {}).items()}
            stack.enter_context(relay(namespaces.path(OPENFLOW_SOCKET), controller, limits))
        yield Testbed(layout, namespaces, optics, answer)
