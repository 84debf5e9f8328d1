"""Python objects over a socket pair. Unlike `multiprocessing`'s, it lets green threads run."""

from __future__ import annotations

import pickle
import socket
import time
from typing import Any


def send(channel: socket.socket, message: object) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    channel.sendall(len(data).to_bytes(8) + data)


def receive(channel: socket.socket, deadline: float | None = None) -> Any:
    """Only for a socket pair shared with our own child: the other end is trusted."""

    def exactly(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            channel.settimeout(deadline and max(deadline - time.monotonic(), 1e-3))
            part = channel.recv(min(size - len(data), 1 << 20))
            if not part:
                raise EOFError
            data += part
        return data

    return pickle.loads(exactly(int.from_bytes(exactly(8))))
