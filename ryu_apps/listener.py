"""The OpenFlow listener, in place of the framework's own.

Ryu's lets two controllers share a port unnoticed, and its TLS serves the first switch alone.
"""

from __future__ import annotations

import logging
import socket
import ssl
import threading
import time
from contextlib import closing

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.listening import listen, tls_context
from hybrid_dcn.dataplane.openflow.messages import OUR_XIDS
from ryu_apps import main_thread
from ryu_apps.framework import CONF, controller
from ryu_apps.framework_types import Message

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 8192
HANDSHAKE_TIMEOUT_S = 10.0
USUAL_PORT = 6653
OLD_PORT = 6633  # the frameworks try it beside 6653 when no port is given


class _Datapath(controller.Datapath):
    def set_xid(self, message: Message) -> int:
        """The framework starts each session's xids at random, and must keep out of ours."""
        if self.xid + 1 in OUR_XIDS:
            self.xid: int = OUR_XIDS[-1]
        return int(super().set_xid(message))

    def _recv_loop(self) -> None:
        """os-ken would say that the switch has gone only when its echo timer next fires."""
        try:
            super()._recv_loop()
        finally:
            self.close()


def server_loop(_: object, tcp_port: int | None, tls_port: int | None) -> None:
    secure = bool(CONF.ctl_cert or CONF.ctl_privkey or CONF.ca_certs)
    port = (tls_port if secure else tcp_port) or USUAL_PORT
    chosen = CONF.ofp_tcp_listen_port or CONF.ofp_ssl_listen_port
    try:
        tls = tls_context(CONF.ctl_cert, CONF.ctl_privkey, CONF.ca_certs) if secure else None
        server = listen(CONF.ofp_listen_host, port, "OpenFlow")
    except InputError as mistake:
        if chosen or port != OLD_PORT:
            main_thread.stop(mistake)
        return
    log.info("OpenFlow listens on %s:%d%s", CONF.ofp_listen_host, port, " (TLS)" * secure)
    places = threading.BoundedSemaphore(MOST_CONNECTIONS)
    while places.acquire():
        try:
            accepted = server.accept()
        except OSError as error:
            log.warning("cannot accept a switch: %s", error.strerror)
            places.release()
            time.sleep(1)
        else:
            threading.Thread(target=_serve, args=(*accepted, tls, places), daemon=True).start()


def _serve(
    connection: socket.socket,
    peer: tuple[str, int],
    tls: ssl.SSLContext | None,
    places: threading.Semaphore,
) -> None:
    try:
        if tls:
            connection.settimeout(HANDSHAKE_TIMEOUT_S)
            connection = tls.wrap_socket(connection, server_side=True)
        with closing(_Datapath(connection, peer)) as datapath:
            datapath.serve()
    except Exception as error:
        log.warning("dropped the connection from %s: %r", peer[0], error)
    finally:
        connection.close()
        places.release()
