"""Serves the API, on one production server under both Ryu and os-ken."""

from __future__ import annotations

import logging
import socket
import ssl
import sys
import threading
from wsgiref.types import WSGIApplication

from cheroot import wsgi
from cheroot.ssl.builtin import BuiltinSSLAdapter

from hybrid_dcn.api.access import MOST_BODY_BYTES
from hybrid_dcn.api.analysis import Analysis
from hybrid_dcn.api.app import make_app
from hybrid_dcn.base.listening import is_loopback, listen, tls_context
from hybrid_dcn.base.state_folder import load_token
from hybrid_dcn.runtime.history.recorder import History
from hybrid_dcn.runtime.runtime import Runtime

log = logging.getLogger(__name__)

THREADS = 32
WAITING_CONNECTIONS = 256
MOST_HEADER_BYTES = 16 << 10
CLIENT_TIMEOUT_S = 5


class _Server(wsgi.Server):
    """Takes a socket that is already bound, so that a port in use is reported at start-up."""

    bound: socket.socket

    def bind(self, *_: object) -> socket.socket:
        self.bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or replies wait 40 ms
        self.socket = self.bound
        return self.bound

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        clients_fault = isinstance(sys.exception(), ssl.SSLError | ConnectionError | TimeoutError)
        ours = traceback and not clients_fault
        log.log(level if ours else logging.DEBUG, msg, exc_info=ours)


class _Tls(BuiltinSSLAdapter):
    """Shakes hands in the request's thread. Cheroot's way lets one silent client stall them all."""

    def wrap(self, sock: socket.socket) -> tuple[socket.socket, dict[str, str]]:
        secured = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return secured, {"wsgi.url_scheme": "https"}


class ApiServer:
    def __init__(
        self, runtime: Runtime, host: str, port: int, certificate: str | None, key: str | None
    ) -> None:
        self.app = make_app(runtime, load_token(), on_loopback=is_loopback(host))
        self.history: History = self.app.extensions["history"]
        self._analysis: Analysis = self.app.extensions["analysis"]
        self._server = _Server(
            (host, port),
            self.app,
            numthreads=THREADS,
            max=THREADS,
            request_queue_size=WAITING_CONNECTIONS,
            accepted_queue_size=WAITING_CONNECTIONS,
            accepted_queue_timeout=0,
            timeout=CLIENT_TIMEOUT_S,
        )
        self._server.max_request_header_size = MOST_HEADER_BYTES
        # Under eventlet, a kept connection is not heard again until the next half-second poll.
        self._server.keep_alive_conn_limit = 0
        self._server.max_request_body_size = 16 * MOST_BODY_BYTES  # the app refuses sooner, in JSON
        if certificate or key:
            context = tls_context(certificate, key)
            self._server.ssl_adapter = _Tls(certificate, key)
            self._server.ssl_adapter.context = context
        elif not is_loopback(host):
            log.warning("the API's token will cross the network unencrypted; give --wsapi-cert")
        self._server.bound = listen(host, port, "the REST API")
        scheme, name = "https" if certificate else "http", f"[{host}]" if ":" in host else host
        self.url = f"{scheme}://{name}:{self._server.bound.getsockname()[1]}/"

    def start(self, others: WSGIApplication | None = None) -> None:
        """`others` is a WSGI app, of other Ryu apps, for the paths that are not ours."""
        if others:
            methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]
            view = self.app.doc(hide=True)(lambda path: others)
            self.app.route("/<path:path>", methods=methods, endpoint="others")(view)
        self.history.start()
        self._analysis.start()
        self._server.prepare()
        threading.Thread(target=self._server.serve, name="api", daemon=True).start()

    def close(self) -> None:
        self._server.stop()
        self._analysis.close()
        self.history.close()
