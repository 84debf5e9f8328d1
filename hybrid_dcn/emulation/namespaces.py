"""The emulation's own network, mount and process namespaces, and running commands in them."""

from __future__ import annotations

import ctypes
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hybrid_dcn.base.errors import InputError, RunError

OVS_FOLDER = "/run/openvswitch"
OPENFLOW_SOCKET = f"{OVS_FOLDER}/controller.sock"
COMMAND_TIMEOUT_S = 30
WITHOUT = "`xweaver demo --simulate` and `xweaver replay` run without it."
PACKAGES = {
    "ping": "iputils-ping",
    "mnexec": "mininet",
    "ovs-vswitchd": "openvswitch-switch",
    "ethtool": "ethtool",
    "tc": "iproute2",
    "unshare": "util-linux",
}
ROUTER_PACKAGES = {"vtysh": "frr", "uacctd": "pmacct", "nft": "nftables"}
FRR_FOLDER = "/usr/lib/frr"


def environment() -> dict[str, str]:
    ovs = dict.fromkeys(("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR"), OVS_FOLDER)
    return {**os.environ, **ovs, "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}


def check_machine(dataplane: str = "openflow") -> None:
    if sys.platform != "linux":
        raise InputError(f"the emulation needs Linux. {WITHOUT}")
    path = environment()["PATH"]
    tools = PACKAGES | (ROUTER_PACKAGES if dataplane == "bgp" else {})
    missing = [package for tool, package in tools.items() if not shutil.which(tool, path=path)]
    if missing:
        raise InputError(
            f"the emulation needs: sudo apt-get install {' '.join(missing)}\n{WITHOUT}"
        )
    if os.geteuid() != 0:
        command = " ".join([str(Path(sys.argv[0]).absolute()), *sys.argv[1:]])
        cause = "the emulation makes network namespaces, so it needs root"
        raise InputError(f"{cause}: sudo {command}\n{WITHOUT}")


class Namespaces:
    """They last as long as their first process, which is killed whenever ours ends."""

    def __init__(self, module: str) -> None:
        self.channel, theirs = socket.socketpair()
        isolate = "unshare", "--net", "--pid", "--mount-proc", "--kill-child"
        first = sys.executable, "-P", "-m", module, str(theirs.fileno())
        with theirs:
            self._holder = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *isolate, *first],
                pass_fds=[theirs.fileno()],
                env=environment(),
            )

    def path(self, inner: str) -> str:
        return f"/proc/{self._holder.pid}/root{inner}"

    def open_socket(self, kind: int) -> socket.socket:
        """Opens a socket on the emulation's network, from a short-lived thread that enters it."""

        def enter_and_open() -> socket.socket:
            with Path(f"/proc/{self._holder.pid}/ns/net").open() as network:
                if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), 0):
                    raise OSError(ctypes.get_errno(), "cannot enter the emulation's network")
            return socket.socket(type=kind)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_open).result()

    def command(self, *command: str) -> list[str]:
        own = f"/proc/{self._holder.pid}/ns"
        spaces = f"--net={own}/net", f"--mount={own}/mnt", f"--pid={own}/pid_for_children"
        return ["nsenter", *spaces, "--", *command]

    def run(self, *command: str, script: str | None = None) -> str:
        done = subprocess.run(
            self.command(*command),
            input=script or "",
            env=environment(),
            text=True,
            capture_output=True,
            timeout=COMMAND_TIMEOUT_S,
            process_group=0,
        )
        if done.returncode:
            raise RunError(f"`{' '.join(command)}` failed: {(done.stderr or done.stdout).strip()}")
        return done.stdout

    def close(self) -> None:
        self.channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._holder.wait(2)
        self._holder.kill()
        self._holder.wait()
