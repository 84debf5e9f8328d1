"""Carries the switches' OpenFlow sessions out of the emulation's namespace, to the controller."""

from __future__ import annotations

import selectors
import socket
import socketserver
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from hybrid_dcn.emulation.profile_relay import SwitchMemory, filter_session
from hybrid_dcn.emulation.profiles import Profile

POLL_S = 0.1


@contextmanager
def relay(
    path: str, controller: tuple[str, int], profiles: Mapping[int, Profile] | None = None
) -> Iterator[None]:
    """`profiles` gives switches, by datapath id, the limits of hardware."""
    limited = {dpid: SwitchMemory(profile) for dpid, profile in (profiles or {}).items()}

    class Session(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            # With no controller yet, the switch is hung up on and tries again.
            with suppress(OSError), socket.create_connection(controller, timeout=10) as far:
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if limited:
                    filter_session(self.request, far, limited)
                else:
                    splice(self.request, far)

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = 256

    with Server(path, Session) as server:
        threading.Thread(target=server.serve_forever, args=[POLL_S], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def splice(one: socket.socket, other: socket.socket) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(one, selectors.EVENT_READ, (one, other))
        selector.register(other, selectors.EVENT_READ, (other, one))
        while True:
            for key, _ in selector.select():
                source, sink = key.data
                if not (data := source.recv(1 << 16)):
                    return
                sink.sendall(data)
