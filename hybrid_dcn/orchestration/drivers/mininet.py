"""Mininet hosts as VMs. The emulation moves them, and answers one line of JSON on a Unix socket."""

from __future__ import annotations

import json
import socket
from typing import Any

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.orchestration.drivers.base import Inventory, Whereabouts
from topologies.orchestration import Orchestration

TIMEOUT_S = 30
MOST_REPLY_BYTES = 1 << 20


class Driver:
    def __init__(self, settings: Orchestration) -> None:
        self._path = str(settings.socket)

    def inventory(self) -> Inventory:
        return Inventory.model_validate(self._ask())

    def start(self, vm: str, target: str) -> None:
        self._ask(vm=vm, target=target)

    def locate(self, vm: str) -> Whereabouts:
        """The emulation answers only between moves."""
        guest = self.inventory().vms.get(vm)
        return Whereabouts(server=guest and guest.server, moving=False)

    def abort(self, vm: str) -> None:
        """A move is never seen under way, so there is none to stop."""

    def _ask(self, **move: str) -> Any:
        try:
            with socket.socket(socket.AF_UNIX) as channel, channel.makefile("rb") as replies:
                channel.settimeout(TIMEOUT_S)
                channel.connect(self._path)
                channel.sendall(json.dumps(move).encode() + b"\n")
                reply = json.loads(replies.readline(MOST_REPLY_BYTES))
        except (OSError, ValueError) as error:
            raise RunError(f"the emulation at {self._path} does not answer: {error}") from None
        if "error" in reply:
            raise RunError(reply["error"])
        return reply
