"""The TCP server through which clients reach an emulated device, in one dialect."""

from __future__ import annotations

import hmac
import math
import socket
import socketserver
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ocs_drivers.address import Address
from ocs_drivers.emulator.device import Device
from ocs_drivers.emulator.faults import Faults

MAX_CONNECTIONS = 64
MAX_IDLE_S = 3600


class Front(socketserver.StreamRequestHandler):
    """The request handler for one client's connection. Each dialect subclasses it."""

    server: EmulatedSwitch
    timeout = MAX_IDLE_S
    disable_nagle_algorithm = True

    @staticmethod
    def port_id(nth: int) -> str:
        """What the device calls its nth port, counting from 1."""
        return str(nth)

    @classmethod
    def uses_tls(cls, address: Address) -> bool:
        return False

    @property
    def device(self) -> Device:
        return self.server.device

    def respond(self, carry_out: Callable[[], bytes], may_drop: bool = True) -> None:
        """Carries out one request and sends its reply, subject to the injected faults."""
        faults = self.device.faults
        if faults.silent or self.device.stopped.wait(faults.slow_s):
            return
        with self.device.lock:
            self.server.requests += may_drop
            drop = may_drop and faults.drop_every and self.server.requests % faults.drop_every == 0
            reply = carry_out()
            if reboot := self.device.reboot_due:
                self.device.wipe()
        self.connection.sendall(reply[: len(reply) // 2] if drop else reply)
        if reboot:
            self.server.hang_up()
        if drop or reboot:
            raise ConnectionAbortedError


class EmulatedSwitch(socketserver.ThreadingTCPServer):
    """`requests` counts what clients have asked since it started, TL1 logins aside."""

    allow_reuse_address = True
    request_queue_size = MAX_CONNECTIONS
    daemon_threads = True

    def __init__(
        self,
        address: Address,
        front: type[Front],
        device: Device,
        password: str | None,
        tls: ssl.SSLContext | None,
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        super().__init__((address.host, address.port or 0), front)
        self.url = str(replace(address, port=self.server_address[1]))
        self.device = device
        self.port_ids = device.port_ids
        self.requests = 0
        self.sessions_ended_at = -math.inf
        self._user, self._password, self._tls = address.user, password, tls
        self._clients: set[socket.socket] = set()

    @property
    def faults(self) -> Faults:
        return self.device.faults

    @faults.setter
    def faults(self, faults: Faults) -> None:
        self.device.faults = faults

    def admits(self, user: str, password: str) -> bool:
        if self._password is None:
            return True
        right = hmac.compare_digest(password.encode(), self._password.encode())
        return right and user == self._user

    def reboot(self) -> None:
        """Come back at once, with no patches and no sessions."""
        self.device.wipe()
        self.hang_up()

    def end_sessions(self) -> None:
        """Log every client out, as an idle time-out does: the connections stay open."""
        self.sessions_ended_at = time.monotonic()

    def hang_up(self) -> None:
        for client in self._clients.copy():
            with suppress(OSError):
                socket.socket.shutdown(client, socket.SHUT_RDWR)

    def get_request(self) -> tuple[socket.socket, object]:
        client, origin = super().get_request()
        if self._tls:
            client = self._tls.wrap_socket(client, server_side=True, do_handshake_on_connect=False)
        return client, origin

    def verify_request(self, request: Any, client_address: object) -> bool:
        self._clients.add(request)
        return len(self._clients) <= MAX_CONNECTIONS

    def close_request(self, request: Any) -> None:
        self._clients.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that goes away is no error."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)
