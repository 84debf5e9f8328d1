"""Joins the controller to the emulated routers: its BGP sessions go in, and their sFlow comes out.

Each router is reached at a stand-in address on loopback, so that nothing is added to the machine's
own network.
"""

from __future__ import annotations

import selectors
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.listening import is_loopback, listen
from hybrid_dcn.domain.routers import BGP_PORT, Routers
from hybrid_dcn.emulation.namespaces import Namespaces
from hybrid_dcn.emulation.relay import POLL_S, splice
from topologies import Fabric


@contextmanager
def relay_routers(namespaces: Namespaces, fabric: Fabric) -> Iterator[None]:
    routers, bgp, stopping = Routers(fabric), fabric.bgp, threading.Event()
    controller, password = str(routers.controllers[0]), routers.password()

    def carry_session(near: socket.socket, router: str) -> None:
        with near, suppress(OSError), namespaces.open_socket(socket.SOCK_STREAM) as far:
            far.bind((controller, 0))
            _sign(far, router, password)
            far.connect((router, BGP_PORT))
            for end in near, far:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            splice(near, far)

    def serve() -> None:
        while not stopping.is_set():
            for key, _ in selector.select(POLL_S):
                with suppress(OSError):
                    if key.data is None:
                        onward.sendto(samples.recv(1 << 16), (str(bgp.own_address), bgp.sflow_port))
                    else:
                        session = key.data[0].accept()[0], key.data[1]
                        threading.Thread(target=carry_session, args=session, daemon=True).start()

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        onward = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        samples = stack.enter_context(namespaces.open_socket(socket.SOCK_DGRAM))
        samples.bind((controller, bgp.sflow_port))
        selector.register(samples, selectors.EVENT_READ)
        for name, router in routers.named.items():
            listener = stack.enter_context(listen(*routers.endpoint(name), f"{name}'s stand-in"))
            _sign(listener, str(bgp.own_address), password)
            selector.register(listener, selectors.EVENT_READ, (listener, str(router.address)))
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopping.set)
        yield


def check_controller(fabric: Fabric) -> None:
    if not is_loopback(str(fabric.bgp.own_address)):
        raise InputError(
            "your controller would call the real routers. Give it and the emulation a copy of "
            "the fabric file with `host: 127.0.0.1` under `bgp`"
        )


def _sign(connection: socket.socket, peer: str, password: str | None) -> None:
    if password:
        from exabgp.reactor.network.tcp import md5

        md5(connection, peer, 0, password, False)
