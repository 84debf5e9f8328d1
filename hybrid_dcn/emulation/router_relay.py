"""Carries the routers' BGP sessions and sFlow out of the emulation's namespace, to the controller.

The sockets that routers call are opened inside and served from outside. Each session goes on from
its router's stand-in address on loopback, so nothing is added to the machine's own network.
"""

from __future__ import annotations

import selectors
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hybrid_dcn.domain.routers import Routers
from hybrid_dcn.emulation.relay import POLL_S, splice
from topologies import Fabric

CALL_FOR_S = 5.0  # a router that is hung up on waits longer before each new try


def open_sockets(fabric: Fabric) -> tuple[socket.socket, socket.socket]:
    routers = Routers(fabric)
    controller = str(routers.controllers[0])
    sessions = socket.create_server((controller, fabric.bgp.port), backlog=256)
    for router in routers.named.values():
        _sign(sessions, str(router.address), routers.password())
    samples = socket.socket(type=socket.SOCK_DGRAM)
    samples.bind((controller, fabric.bgp.sflow_port))
    return sessions, samples


@contextmanager
def relay_routers(
    channel: socket.socket, fabric: Fabric, controller: tuple[str, int]
) -> Iterator[None]:
    """`channel` brings the sockets that `open_sockets` made."""
    routers, stopping = Routers(fabric), threading.Event()
    stand_ins = {str(r.address): str(routers.stand_in(name)) for name, r in routers.named.items()}
    host, password = socket.gethostbyname(controller[0]), routers.password()
    sessions, samples = (socket.socket(fileno=fd) for fd in socket.recv_fds(channel, 1, 2)[1])
    onward = socket.socket(type=socket.SOCK_DGRAM)

    def carry_session(near: socket.socket, source: str) -> None:
        deadline = time.monotonic() + CALL_FOR_S
        with near, suppress(OSError):
            while time.monotonic() < deadline:
                with socket.socket() as far:
                    far.bind((source, 0))
                    _sign(far, host, password)
                    if far.connect_ex((host, controller[1])) == 0:
                        for end in near, far:
                            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        splice(near, far)
                        return
                time.sleep(POLL_S)

    def carry(ready: object) -> None:
        if ready is samples:
            onward.sendto(samples.recv(1 << 16), (host, fabric.bgp.sflow_port))
        else:
            near, (address, _) = sessions.accept()
            arguments = near, stand_ins[address]
            threading.Thread(target=carry_session, args=arguments, daemon=True).start()

    def serve() -> None:
        with sessions, samples, onward, selectors.DefaultSelector() as selector:
            selector.register(sessions, selectors.EVENT_READ)
            selector.register(samples, selectors.EVENT_READ)
            while not stopping.is_set():
                for key, _ in selector.select(POLL_S):
                    with suppress(OSError, KeyError):
                        carry(key.fileobj)

    threading.Thread(target=serve, daemon=True).start()
    try:
        yield
    finally:
        stopping.set()


def _sign(connection: socket.socket, peer: str, password: str | None) -> None:
    if password:
        from exabgp.reactor.network.tcp import md5

        md5(connection, peer, 0, password, False)
