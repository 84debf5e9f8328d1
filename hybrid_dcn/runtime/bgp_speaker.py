"""Keeps the BGP speaker's process running, and carries messages between it and the controller."""

from __future__ import annotations

import logging
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.pickled import receive, send
from hybrid_dcn.dataplane.bgp import messages as m
from hybrid_dcn.domain.routers import Routers
from topologies import Fabric

log = logging.getLogger(__name__)

RESTART_S = 1.0


class BgpSpeaker:
    def __init__(self, fabric: Fabric, post: Callable[[m.RouterEvent], None]) -> None:
        routers, bgp, self._post = Routers(fabric), fabric.bgp, post
        self._settings = m.SpeakerSettings(
            host=str(bgp.listen_host),
            port=bgp.port,
            router_id=str(routers.controllers[0]),
            restart_s=bgp.restart_s,
            password=routers.password(),
            routers={str(routers.caller(name)): name for name in fabric.racks},
        )
        self._updates: queue.SimpleQueue[m.Update | None] = queue.SimpleQueue()
        self._process: subprocess.Popen[bytes] | None = None
        self._error: str | None = None
        self._closed = False

    def start(self) -> None:
        """Raises InputError if it cannot listen."""
        self._channel = self._launch()
        log.info("BGP listens on %s:%d", self._settings.host, self._settings.port)
        for work in self._read, self._write:
            threading.Thread(target=work, name="bgp", daemon=True).start()

    def send(self, update: m.Update) -> None:
        self._updates.put(update)

    def hang_up(self) -> None:
        """End every session. The routers keep our routes, call again, and list their own anew."""
        if self._process:
            self._process.kill()

    def close(self) -> None:
        self._closed = True
        self._updates.put(None)
        self.hang_up()

    def problems(self) -> list[str]:
        return [f"BGP speaker: {self._error}"] if self._error else []

    def _launch(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            module = "hybrid_dcn.runtime.bgp_sessions"
            command = [sys.executable, "-P", "-m", module, str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
            )
        try:
            send(ours, self._settings)
            mistake = receive(ours)
        except (OSError, EOFError):
            raise RunError("the BGP speaker did not start") from None
        if mistake:
            raise InputError(f"bgp: {mistake}")
        return ours

    def _read(self) -> None:
        while not self._closed:
            sessions: dict[str, int] = {}
            with suppress(OSError, EOFError):
                while True:
                    for event in receive(self._channel):
                        if isinstance(event, m.SessionUp):
                            sessions[event.router] = event.session
                        self._post(event)
            self.hang_up()
            for router, session in sessions.items():
                self._post(m.SessionDown(router, session, "the BGP speaker was restarted"))
            self._relaunch()

    def _relaunch(self) -> None:
        while self._process and self._process.wait() is not None and not self._closed:
            try:
                self._channel, self._error = self._launch(), None
                return
            except (InputError, RunError) as error:
                self._error = str(error)
                time.sleep(RESTART_S)

    def _write(self) -> None:
        while update := self._updates.get():
            with suppress(OSError):  # its session has ended, which `_read` reports
                send(self._channel, update)
