"""A network path to a server on loopback, which counts round trips and can make them slow."""

import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit


@contextmanager
def far_away(url, round_trip_s=0):
    """A round trip begins whenever the client speaks after the server has."""
    target, path = urlsplit(url), SimpleNamespace(round_trips=0)

    class Relay(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", target.port)) as server:
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                other, spoke_last = {self.request: server, server: self.request}, server
                while ready := select.select(other, [], [], 600)[0]:
                    if not (data := ready[0].recv(1 << 20)):
                        return
                    if ready[0] is self.request and spoke_last is server:
                        path.round_trips += 1
                        time.sleep(round_trip_s)
                    spoke_last = ready[0]
                    other[spoke_last].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        path.url = url.replace(f":{target.port}", f":{relay.server_address[1]}")
        try:
            yield path
        finally:
            relay.shutdown()
