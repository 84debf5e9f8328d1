"""sFlow from the emulation's switches to a controller's collector."""

from __future__ import annotations

import socket
import subprocess
import sys
import threading
from typing import IO

from hybrid_dcn.emulation import kdno_inside
from hybrid_dcn.emulation.own_controller import LOOPBACK, OwnController
from hybrid_dcn.emulation.testbed import Testbed

INSIDE = sys.executable, "-I", "-S", kdno_inside.__file__


def sample_every_switch(testbed: Testbed, controller: OwnController, one_in: int) -> None:
    """Has every switch send sFlow to the collector, until the emulation ends."""
    tap = testbed.popen(*INSIDE, stdout=subprocess.PIPE, text=True)
    port = controller.request("/v1/telemetry")["collector"]["sflow"]["port"]
    threading.Thread(target=_forward, args=(tap.stdout, port), daemon=True).start()
    target = f'target="{LOOPBACK}:{kdno_inside.SFLOW_PORT}"'
    sflow = "agent=lo", target, "header=128", f"sampling={one_in}", "polling=1"
    for bridge in testbed.layout.names.values():
        attach = "set", "bridge", bridge, "sflow=@s"
        testbed.run("ovs-vsctl", "--", "--id=@s", "create", "sflow", *sflow, "--", *attach)


def _forward(lines: IO[str], port: int) -> None:
    with lines, socket.socket(type=socket.SOCK_DGRAM) as sender:
        for line in lines:
            sender.sendto(bytes.fromhex(line), (LOOPBACK, port))
