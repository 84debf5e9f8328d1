"""Enlarges the packet sockets of Open vSwitch's userspace datapath, which has no setting for it.

It sends to all ports through one socket, whose default buffer is full once some ninety frames
wait in any of their queues; it then drops frames for idle ports too. The default can be raised
only for the whole machine, so each socket is borrowed from the process and enlarged by itself.
"""

from __future__ import annotations

import ctypes
import os
import socket
from pathlib import Path

BUFFER_BYTES = 16 << 20
PIDFD_GETFD = 438  # the same on every architecture; Linux 5.6
SO_SNDBUFFORCE, SO_RCVBUFFORCE = 32, 33


def enlarge_packet_sockets(pid: int) -> None:
    syscall, process = ctypes.CDLL(None, use_errno=True).syscall, os.pidfd_open(pid)
    rows = Path(f"/proc/{pid}/net/packet").read_text().splitlines()[1:]
    packet_sockets = {f"socket:[{row.split()[-1]}]" for row in rows}
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        if os.path.realpath(entry).rpartition("/")[2] in packet_sockets:
            borrowed = syscall(PIDFD_GETFD, process, int(entry.name), 0)
            if borrowed < 0:
                raise OSError(ctypes.get_errno(), "cannot enlarge Open vSwitch's buffers")
            with socket.socket(fileno=borrowed) as shared:
                shared.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, BUFFER_BYTES)
                shared.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)
    os.close(process)
