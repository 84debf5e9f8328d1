"""The OpenFlow session behind `xweaver conformance`. It prints the report as JSON.

It is a program and not an app: one switch needs one socket, and the framework only as a parser.
"""

from __future__ import annotations

from ryu_apps import framework  # isort: skip

import json
import select
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.listening import listen
from hybrid_dcn.base.tasks import Scheduler
from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow.conformance import Check, Conformance, Report
from ryu_apps import decoding, encoding
from ryu_apps.framework import ofproto as of

HANDSHAKE_S = 10.0
TEST_S = 300.0
_HEADER = struct.Struct(of.OFP_HEADER_PACK_STR)
_parse = framework.module("ofproto.ofproto_parser").msg


class Session:
    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._unread, self._dpid = connection, bytearray(), 0
        connection.settimeout(HANDSHAKE_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def greet(self) -> m.Connected:
        self._say(of.OFPT_HELLO)
        deadline = time.monotonic() + HANDSHAKE_S
        while (left_s := deadline - time.monotonic()) > 0:
            for event in self.receive(left_s):
                if isinstance(event, m.Connected):
                    return event
        raise RunError("the switch connected, but gave no features in OpenFlow 1.3")

    def receive(self, wait_s: float) -> Iterator[m.SwitchEvent]:
        if select.select([self.socket], [], [], max(wait_s, 0))[0]:
            if not (data := self.socket.recv(1 << 16)):
                raise RunError("the switch hung up; is it set to OpenFlow 1.3, over plain TCP?")
            self._unread += data
        while len(self._unread) >= (length := max(int.from_bytes(self._unread[2:4]), _HEADER.size)):
            message = bytes(self._unread[:length])
            del self._unread[:length]
            if event := self._decode(message):
                yield event

    def _decode(self, data: bytes) -> m.SwitchEvent | None:
        version, kind, length, xid = _HEADER.unpack_from(data)
        if kind == of.OFPT_HELLO:
            self._say(of.OFPT_FEATURES_REQUEST)
        elif kind == of.OFPT_ECHO_REQUEST:
            self._say(of.OFPT_ECHO_REPLY, xid, data[_HEADER.size :])
        elif version == of.OFP_VERSION:
            message = _parse(encoding.PROTOCOL, version, kind, length, xid, data)
            match kind if message else None:
                case of.OFPT_FEATURES_REPLY:
                    self._dpid = message.datapath_id
                    return m.Connected(self._dpid, message.n_tables)
                case of.OFPT_BARRIER_REPLY:
                    return m.Reply(self._dpid, xid)
                case of.OFPT_MULTIPART_REPLY if message.type != of.OFPMP_TABLE_FEATURES:
                    more = bool(message.flags & of.OFPMPF_REPLY_MORE)
                    return m.Reply(self._dpid, xid, decoding.items_of(message), more)
                case of.OFPT_ERROR:
                    return m.Refused(self._dpid, xid, decoding.error_text(message))
                case of.OFPT_PACKET_IN:
                    return m.PacketIn(self._dpid, message.match["in_port"], bytes(message.data))
        return None

    def _say(self, kind: int, xid: int = 0, body: bytes = b"") -> None:
        self.socket.sendall(
            _HEADER.pack(of.OFP_VERSION, kind, _HEADER.size + len(body), xid) + body
        )


def await_switch(
    host: str, port: int, dpid: int | None, wait_s: float
) -> tuple[Session, m.Connected]:
    deadline, others = time.monotonic() + wait_s, set()
    with listen(host, port, "OpenFlow") as server:
        while select.select([server], [], [], max(deadline - time.monotonic(), 0))[0]:
            session = Session(server.accept()[0])
            connected = session.greet()
            if dpid in (None, connected.dpid):
                return session, connected
            others.add(f"{connected.dpid:016x}")
            session.socket.close()
            if time.monotonic() > deadline:
                break
    seen = f"; these did: {', '.join(sorted(others))}" if others else ""
    raise RunError(f"the switch did not connect to {host}:{port} in {wait_s:g} s{seen}")


def examine(session: Session, connected: m.Connected, ports: tuple[int, int]) -> Report:
    clock = Clock(time.monotonic())
    test, scheduler, deadline = (
        Conformance(clock, connected, ports),
        Scheduler(clock),
        clock.now + TEST_S,
    )

    def flush() -> None:
        messages = test.switches.outbox.pop(connected.dpid, [])
        session.socket.sendall(b"".join(map(encoding.encode, messages)))

    scheduler.spawn(test.run())
    try:
        while scheduler.wake_at < float("inf"):
            if clock.now > deadline:
                raise RunError("the switch does not answer a request for its description or ports")
            for event in session.receive(scheduler.wake_at - time.monotonic()):
                test.handle(event)
            clock.now = time.monotonic()
            scheduler.run()
            flush()
    except (RunError, OSError) as error:
        test.note(Check("the session lasts", False, True, str(error)))
        test.report.pipeline = None
    finally:
        test.clean_up()
        with suppress(OSError):
            flush()
    return test.report


def main() -> None:
    asked = json.loads(sys.argv[1])
    host, port = asked["listen"]
    decoding.read_long_replies_quickly()
    try:
        session, connected = await_switch(host, port, asked["dpid"], asked["wait_s"])
        print(json.dumps(asdict(examine(session, connected, tuple(asked["ports"])))))
    except (InputError, RunError, OSError) as error:
        print(json.dumps({"error": str(error), "mistake": isinstance(error, InputError)}))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
