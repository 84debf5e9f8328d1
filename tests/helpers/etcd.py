"""A real etcd cluster on loopback, and wires to it and to controllers that a test can cut."""

import selectors
import socket
import socketserver
import struct
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

from helpers.serving import direct_session
from helpers.waiting import eventually

from hybrid_dcn.emulation.own_controller import free_port

ERROR, FEATURES_REPLY, CHANGES = 1, 6, (14, 15, 29)  # the changes are to flows, groups and meters
IS_SLAVE = struct.pack("!HH", 1, 10)


@contextmanager
def etcd_cluster(folder, members=1, scheme="http", options=()):
    """Yields each member's process, by its port for clients."""
    peers = {f"m{nth}": f"http://127.0.0.1:{free_port()}" for nth in range(members)}
    cluster, running = ",".join(f"{name}={url}" for name, url in peers.items()), {}
    with ExitStack() as stack:
        for name, peer in peers.items():
            port = free_port()
            url = f"{scheme}://127.0.0.1:{port}"
            command = ["setpriv", "--pdeathsig", "KILL", "etcd", "--name", name, *options]
            command += ["--data-dir", folder / name, "--initial-cluster", cluster]
            command += ["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]
            command += ["--listen-client-urls", url, "--advertise-client-urls", url]
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            running[port] = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(running[port].kill)
        for port in running if scheme == "http" else ():
            eventually(lambda port=port: _is_healthy(port))
        yield running


def _is_healthy(port):
    with suppress(OSError), direct_session() as session:
        return "true" in session.get(f"http://127.0.0.1:{port}/health", timeout=5).text


class Wire(socketserver.ThreadingTCPServer):
    """Forwards to a port. While it is cut, bytes vanish, as they do in a partition."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.far, self.port, self.cut = ("127.0.0.1", port), self.server_address[1], False
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, near, _):
        session, damaged = {near: bytearray(), "dpid": None}, False
        with (
            suppress(OSError),
            socket.create_connection(self.far) as far,
            selectors.DefaultSelector() as selector,
        ):
            session[far] = bytearray()
            for source, sink in (near, far), (far, near):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(source, selectors.EVENT_READ, sink)
            while self.is_cut(session) or not damaged:
                for key, _ in selector.select(0.5):
                    if not (data := key.fileobj.recv(1 << 16)):
                        return
                    damaged |= self.is_cut(session)
                    if not damaged:
                        self.watch(session, session[key.fileobj], data)
                        key.data.sendall(data)

    def is_cut(self, session):
        return self.cut

    def watch(self, session, unread, data):
        pass


class OpenFlowWire(Wire):
    """Notes when the controller changed each switch. `cut` is a set of datapath ids."""

    def __init__(self, port):
        super().__init__(port)
        self.cut, self.writes, self.refused = set(), {}, 0

    def is_cut(self, session):
        return session["dpid"] in self.cut

    def watch(self, session, unread, data):
        unread += data
        while len(unread) >= 8 and len(unread) >= (length := int.from_bytes(unread[2:4])):
            kind, body = unread[1], bytes(unread[8:length])
            del unread[:length]
            if kind == FEATURES_REPLY:
                session["dpid"] = int.from_bytes(body[:8])
            elif kind in CHANGES:
                self.writes.setdefault(session["dpid"], []).append(time.monotonic())
            elif kind == ERROR and body[:4] == IS_SLAVE and body[5] in CHANGES:
                self.writes[session["dpid"]].pop()
                self.refused += 1
