"""A controller started for one emulation: the real `ryu-manager`, on free loopback ports."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import requests

from hybrid_dcn.base.errors import InputError, RunError
from topologies import Fabric, save_fabric

READY_TIMEOUT_S = 300  # the first start after installing compiles the planner
LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """A free port. It is left in TIME_WAIT, so that for a minute no other program is given it."""
    with socket.create_server((LOOPBACK, 0)) as server:
        with socket.create_connection(server.getsockname()):
            server.accept()[0].close()
        return int(server.getsockname()[1])


class OwnController:
    def __init__(
        self, fabric: Fabric, folder: Path, arguments: Sequence[str], variables: Mapping[str, str]
    ) -> None:
        self.folder, self.fabric_file = folder, folder / "fabric.yaml"
        self.openflow, api_port = (LOOPBACK, free_port()), free_port()
        self.fabric = fabric  # as the emulation should run it
        if fabric.dataplane == "bgp":
            ports = {"emulation_port": free_port(), "sflow_port": free_port()}
            bgp = fabric.bgp.model_copy(update=ports | {"host": IPv4Address(LOOPBACK)})
            self.fabric = fabric.model_copy(update={"bgp": bgp})
        save_fabric(self.fabric, self.fabric_file)
        self.url = f"http://{LOOPBACK}:{api_port}"
        self._command = [
            *("setpriv", "--pdeathsig", "TERM", sys.executable, "-P", "-m", "ryu_apps.launcher"),
            *("--ofp-listen-host", LOOPBACK, "--ofp-tcp-listen-port", str(self.openflow[1])),
            *("--wsapi-host", LOOPBACK, "--wsapi-port", str(api_port)),
            *("ryu_apps.xweaver", *arguments),
        ]
        own = {"XWEAVER_FABRIC": str(self.fabric_file), "XWEAVER_STATE_DIR": str(folder)}
        self._variables = {**os.environ, **variables, **own}
        self._session = requests.Session()
        self._session.trust_env = False  # loopback is never behind a proxy
        self.start()

    @property
    def log(self) -> str:
        return (self.folder / "controller.log").read_text(errors="replace")

    @property
    def token_file(self) -> Path:
        return self.folder / "token"

    @property
    def dashboard(self) -> str:
        return f"{self.url}/#token={self.token_file.read_text().strip()}"

    def start(self) -> None:
        with (self.folder / "controller.log").open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def stop(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()
        self.process.wait()

    def request(self, path: str, method: str = "GET", body: object = None) -> Any:
        token = self.token_file.read_text().strip()
        headers = {"Authorization": f"Bearer {token}"}
        reply = self._session.request(
            method, self.url + path, json=body, headers=headers, timeout=60
        )
        if not reply.ok:
            raise RunError(reply.json()["error"])
        return (
            reply.json() if "json" in reply.headers["Content-Type"] and reply.text else reply.text
        )

    def wait_ready(self) -> None:
        """Waits until every switch has its rules and the first plan is in force."""
        deadline, problems = time.monotonic() + READY_TIMEOUT_S, []
        while time.monotonic() < deadline:
            if self.process.poll() is not None:
                last = self.log.strip().rpartition("\n")[2].removeprefix("ryu-manager: ")
                raise (InputError if self.process.returncode == 2 else RunError)(last)
            with suppress(OSError):
                health = self.request("/healthz")
                problems = health["problems"]
                if health["ready"]:
                    return
            if "the worker did not start" in self.log:
                break
            time.sleep(0.1)
        raise RunError(f"the controller did not become ready: {'; '.join(problems)}")


@contextmanager
def own_controller(
    fabric: Fabric, arguments: Sequence[str] = (), variables: Mapping[str, str] | None = None
) -> Iterator[OwnController]:
    """`arguments` go to `ryu-manager`. Its state is thrown away afterwards."""
    with tempfile.TemporaryDirectory(prefix="xweaver-") as folder:
        controller = OwnController(fabric, Path(folder), arguments, variables or {})
        try:
            yield controller
        finally:
            controller.stop()


def with_control(fabric: Fabric, **settings: object) -> Fabric:
    """The fabric in mode auto, with those control settings that are not None.

    It has no etcd, since a controller that is made for one run must not join a site's election.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    control = fabric.control.model_copy(update={"etcd": ()} | given)
    return fabric.model_copy(update={"mode": "auto", "control": control})
