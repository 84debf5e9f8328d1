"""Small programs that KD-NO's demo runs inside the emulation. Only the standard library is used."""

from __future__ import annotations

import select
import socket
import sys

SFLOW_PORT = 6343
BEAT_S = 0.1
PATIENCE_S = 90
BUFFER_BYTES = 4 << 20


def tap() -> None:
    """The switches have a loopback of their own, so their sFlow datagrams leave by a pipe."""
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        listener.bind(("127.0.0.1", SFLOW_PORT))
        while True:
            print(listener.recv(65_535).hex(), flush=True)


def heartbeat(address: str, port: str) -> None:
    """Keeps one TCP connection busy until standard input closes. Fails if any byte is not taken."""
    with socket.create_connection((address, int(port)), PATIENCE_S) as connection:
        while not select.select([sys.stdin], [], [], BEAT_S)[0]:
            connection.sendall(b".")
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)  # the other end closes once it has read everything


if __name__ == "__main__":
    if sys.argv[1:]:
        heartbeat(*sys.argv[1:])
    else:
        tap()
