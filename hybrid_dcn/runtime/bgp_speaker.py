"""Keeps the BGP speaker's process running, and carries messages between it and the controller.

It runs only from a `Connect` until `hang_up`. So a standby holds no session, and the routes that it
left when it was active lapse instead of being kept for it.
"""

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

from hybrid_dcn.base.pickled import receive, send
from hybrid_dcn.dataplane.bgp import messages as m
from hybrid_dcn.domain.routers import Routers
from topologies import Fabric

log = logging.getLogger(__name__)

RESTART_S = 1.0
MODULE = "hybrid_dcn.runtime.bgp_sessions"


class BgpSpeaker:
    def __init__(self, fabric: Fabric, post: Callable[[m.RouterEvent], None]) -> None:
        routers, bgp, self._post = Routers(fabric), fabric.bgp, post
        self._settings = m.SpeakerSettings(
            host=str(bgp.own_address),
            router_id=str(routers.controllers[0]),
            restart_s=bgp.restart_s,
            password=routers.password(),
            routers={name: routers.endpoint(name) for name in fabric.racks},
        )
        self._outbox: queue.SimpleQueue[tuple[socket.socket, object] | None] = queue.SimpleQueue()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._lock, self._failed = threading.RLock(), False

    def start(self) -> None:
        threading.Thread(target=self._write, name="bgp-write", daemon=True).start()

    def send(self, command: m.RouterCommand) -> None:
        if isinstance(command, m.Connect):
            self._launch()
        elif running := self._running:
            self._outbox.put((running[1], command))

    def hang_up(self) -> None:
        """End every session without a word, so that the routers keep our routes for a while."""
        with self._lock:
            running, self._running, self._failed = self._running, None, False
        if running:
            running[0].kill()

    def close(self) -> None:
        self._outbox.put(None)
        self.hang_up()

    def problems(self) -> list[str]:
        return ["the BGP speaker has stopped, and is being started again"] * self._failed

    def _launch(self) -> None:
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            self.hang_up()
            command = [sys.executable, "-P", "-m", MODULE, str(theirs.fileno())]
            process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
            )
            self._outbox.put((ours, self._settings))
            self._running = process, ours
        threading.Thread(target=self._read, args=(process, ours), name="bgp", daemon=True).start()

    def _read(self, process: subprocess.Popen[bytes], channel: socket.socket) -> None:
        sessions: dict[str, int] = {}
        with suppress(OSError, EOFError):
            while (events := receive(channel)) and self._running == (process, channel):
                for event in events:
                    if isinstance(event, m.SessionUp):
                        sessions[event.router] = event.session
                    self._post(event)
        process.kill()
        process.wait()
        for router, session in sessions.items():
            self._post(m.SessionDown(router, session, "the BGP speaker stopped"))
        self._outbox.put((channel, None))
        if self._running == (process, channel):
            log.error("the BGP speaker has stopped")
            self._failed = True
            time.sleep(RESTART_S)
            with self._lock:
                if self._running == (process, channel):
                    self._launch()

    def _write(self) -> None:
        """A channel is closed here too, so that it is never closed in the middle of a write."""
        while item := self._outbox.get():
            channel, message = item
            with suppress(OSError):  # the process has ended, which `_read` reports
                channel.close() if message is None else send(channel, message)
