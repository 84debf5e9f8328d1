"""Sends to the switches without ever blocking the controller: each has a thread and a queue."""

from __future__ import annotations

import logging
import queue
import socket
import threading
from contextlib import suppress

from hybrid_dcn.dataplane.openflow.messages import Message
from ryu_apps import encoding
from ryu_apps.framework_types import Datapath

log = logging.getLogger(__name__)

MOST_BATCHES = 10_000


class Datapaths:
    def __init__(self) -> None:
        self._sessions: dict[int, tuple[Datapath, queue.Queue[bytes | None]]] = {}

    def add(self, datapath: Datapath) -> bool:
        """False if another switch with the same id is still connected."""
        if datapath.id in self._sessions:
            address = datapath.address[0]
            log.error("refused the switch at %s: dpid %#x is already in use", address, datapath.id)
            _cut(datapath)
            return False
        batches: queue.Queue[bytes | None] = queue.Queue()
        self._sessions[datapath.id] = datapath, batches
        threading.Thread(target=_write, args=(datapath, batches), daemon=True).start()
        return True

    def has(self, datapath: Datapath) -> bool:
        return self._sessions.get(datapath.id, (None,))[0] is datapath

    def remove(self, datapath: Datapath) -> None:
        self._sessions.pop(datapath.id)[1].put(None)

    def send(self, dpid: int, messages: list[Message]) -> None:
        if session := self._sessions.get(dpid):
            session[1].put(b"".join(map(encoding.encode, messages)))
            if session[1].qsize() > MOST_BATCHES:
                _cut(session[0])  # it is read back when it reconnects

    def hang_up(self, dpid: int) -> None:
        if session := self._sessions.get(dpid):
            _cut(session[0])


def _cut(datapath: Datapath) -> None:
    with suppress(OSError):
        datapath.socket.shutdown(socket.SHUT_RDWR)


def _write(datapath: Datapath, batches: queue.Queue[bytes | None]) -> None:
    try:
        for batch in iter(batches.get, None):
            datapath.send(batch)
    finally:
        _cut(datapath)
