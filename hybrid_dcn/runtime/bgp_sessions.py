"""The speaker's process: BGP sessions with the routers, run by ExaBGP.

ExaBGP keeps each session: the state machine, capabilities, timers and parsing. Its own main loop
polls every session for each route that it is given, which would take minutes on a large fabric. So
the loop here is ours. It gives a session a turn when its socket is ready, and twice a second.

The process ends when its parent does, with no NOTIFICATION, so the routers keep their routes.
"""

from __future__ import annotations

import itertools
import logging
import os
import selectors
import signal
import socket
import sys
import time
from contextlib import suppress
from functools import partial

from exabgp.bgp.message import EOR, Message
from exabgp.bgp.message.action import Action
from exabgp.bgp.message.open.capability import Capability
from exabgp.bgp.message.update.attribute import Attribute
from exabgp.bgp.neighbor import Neighbor
from exabgp.configuration.configuration import Configuration
from exabgp.environment import getenv
from exabgp.logger import log as exabgp_log
from exabgp.protocol.family import AFI
from exabgp.reactor.network.error import NetworkError
from exabgp.reactor.network.incoming import Incoming
from exabgp.reactor.network.tcp import md5
from exabgp.reactor.peer import ACTION, Peer

from hybrid_dcn.base.pickled import receive, send
from hybrid_dcn.dataplane.bgp import messages as m
from hybrid_dcn.dataplane.bgp.encoding import encode

TICK_S = 0.5
CALL_S = 2.0
LONGEST_RETRY_S = 15.0  # a router that stays away is called less and less often, down to this
MESSAGES_A_TURN = 256  # from one router, before the others are served
VERSIONS = {AFI.ipv4: 4, AFI.ipv6: 6}
# With `auto`, we answer each router with its own AS number, so every session is internal.
NEIGHBOR = """neighbor {address} {{
  router-id {router_id}; local-address {router_id}; local-as auto; peer-as auto; hold-time {hold_s};
  passive true; manual-eor true; adj-rib-in false; adj-rib-out false;
  capability {{ graceful-restart {restart_s}; add-path send; nexthop enable; }}
  family {{ ipv4 unicast; ipv6 unicast; }}
  nexthop {{ ipv4 unicast ipv6; }}
}}
"""


class Session:
    """One connection. ExaBGP's `Peer` takes this for its reactor, and reports to `processes`."""

    def __init__(self, name: str, number: int, neighbor: Neighbor, io: socket.socket) -> None:
        self.name, self.number, self.io, self.processes = name, number, io, self
        self.events: list[m.RouterEvent] = []
        self.unsent = bytearray()
        self.opened: m.SessionUp | None = None
        self._changes: list[tuple[str, int | None]] = []
        self._complete: set[int] = set()
        self._reason = "the connection closed"
        self._peer = Peer(neighbor, self)
        self._peer.handle_connection(Incoming(AFI.ipv4, name, "", io))

    @property
    def closed(self) -> bool:
        return self._peer.proto is None

    def turn(self) -> bool:
        """Whether it wants another at once. ExaBGP must not write within a message of ours."""
        again = False
        try:
            del self.unsent[: self.io.send(self.unsent) if self.unsent else 0]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()  # ExaBGP will find the connection broken
        for _ in range(0 if self.unsent else MESSAGES_A_TURN):
            started = bool(self._peer.generator)
            again = self._peer.run() == ACTION.NOW or not started
            if self.closed or not again:
                break
        if self._changes or self._complete:
            routes = m.BestRoutes(self.name, self.number, self._changes, frozenset(self._complete))
            self.events.append(routes)
            self._changes, self._complete = [], set()
        return again

    def end(self) -> m.SessionDown:
        self._peer.shutdown()
        return m.SessionDown(self.name, self.number, self._reason)

    # What ExaBGP calls.

    def broken(self, _: Neighbor) -> bool:
        return False

    def connected(self, _: Neighbor) -> None:
        pass

    def up(self, _: Neighbor) -> None:
        agreed = self._peer.proto.negotiated
        offered, code = agreed.received_open.capabilities, Capability.CODE
        names = offered.get(code.HOSTNAME)
        self.opened = m.SessionUp(
            self.name,
            self.number,
            asn=int(agreed.peer_as),
            versions=frozenset(VERSIONS[afi] for afi, _ in agreed.families),
            add_path=all(agreed.addpath.send(*family) for family in agreed.families),
            graceful_restart=offered.announced(code.GRACEFUL_RESTART),
            hostname=names.host_name if names else "",
            domain=names.domain_name if names else "",
        )
        self.events.append(self.opened)

    def down(self, _: Neighbor, reason: str) -> None:
        self._reason = reason

    def message(self, _: int, __: Neighbor, ___: str, update: Message, *rest: object) -> None:
        if isinstance(update, EOR):
            self._complete.update(VERSIONS[nlri.afi] for nlri in update.nlris)
            return
        med = update.attributes.get(Attribute.CODE.MED)
        for nlri in update.nlris:
            present = nlri.action != Action.WITHDRAW
            self._changes.append((nlri.cidr.prefix(), (med.med if med else 0) if present else None))


class Speaker:
    def __init__(self, channel: socket.socket, settings: m.SpeakerSettings) -> None:
        self._channel, self._settings, self._neighbors = channel, settings, _neighbors(settings)
        self._sessions: dict[str, Session] = {}
        self._calls: dict[str, tuple[socket.socket, float]] = {}  # unanswered, with their deadlines
        self._absent_since: dict[str, float] = {}
        self._called_at: dict[str, float] = {}
        self._numbers = itertools.count(time.time_ns())
        self._due: set[Session] = set()
        self._events: list[m.RouterEvent] = []
        self._selector = selectors.DefaultSelector()
        self._selector.register(channel, selectors.EVENT_READ, self._take_update)

    def run(self) -> None:
        tick_at = 0.0
        while True:
            wait_s = 0 if self._due else max(tick_at - time.monotonic(), 0)
            for key, _ in self._selector.select(wait_s):
                key.data()
            if time.monotonic() >= tick_at:
                tick_at = time.monotonic() + TICK_S
                self._tick()
            due, self._due = self._due, set()
            for session in due:
                self._serve(session)
            if self._events:
                send(self._channel, self._events)
                self._events = []

    def _tick(self) -> None:
        now = time.monotonic()
        self._due.update(self._sessions.values())
        for name in self._settings.routers.keys() - self._sessions.keys():
            if name not in self._calls:
                absent_s = now - self._absent_since.setdefault(name, now)
                if now >= self._called_at.get(name, 0) + min(absent_s / 10, LONGEST_RETRY_S):
                    self._called_at[name] = now
                    self._call(name)
            elif now > self._calls[name][1]:
                self._end_call(name).close()
                self._events.append(m.SessionDown(name, 0, "no answer, or the wrong password"))

    def _call(self, name: str) -> None:
        settings, connection = self._settings, socket.socket()
        connection.setblocking(False)
        try:
            connection.bind((settings.host, 0))
            if settings.password:
                md5(connection, settings.routers[name][0], 0, settings.password, False)
            with suppress(BlockingIOError):
                connection.connect(settings.routers[name])
        except (OSError, NetworkError) as error:
            connection.close()
            self._events.append(m.SessionDown(name, 0, str(error)))
        else:
            self._calls[name] = connection, time.monotonic() + CALL_S
            self._selector.register(connection, selectors.EVENT_WRITE, partial(self._answer, name))

    def _end_call(self, name: str) -> socket.socket:
        connection = self._calls.pop(name)[0]
        self._selector.unregister(connection)
        return connection

    def _answer(self, name: str) -> None:
        connection = self._end_call(name)
        if error := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            connection.close()
            self._events.append(m.SessionDown(name, 0, os.strerror(error)))
            return
        session = Session(name, next(self._numbers), self._neighbors[name], connection)
        self._sessions[name] = session
        self._selector.register(connection, selectors.EVENT_READ)
        self._due.add(session)

    def _serve(self, session: Session) -> None:
        descriptor, again = session.io.fileno(), session.turn()
        self._events += session.events
        session.events = []
        if session.closed:
            self._selector.unregister(descriptor)
            if session.opened:
                del self._absent_since[session.name]
            self._events.append(self._sessions.pop(session.name).end())
            return
        if again:
            self._due.add(session)
        awaited = selectors.EVENT_WRITE if session.unsent else selectors.EVENT_READ
        self._selector.modify(descriptor, awaited, lambda: self._due.add(session))

    def _take_update(self) -> None:
        update: m.Update = receive(self._channel)
        session = self._sessions.get(update.router)
        if session and session.opened and session.number == update.session:
            session.unsent += encode(update, session.opened)
            self._due.add(session)


def _neighbors(settings: m.SpeakerSettings) -> dict[str, Neighbor]:
    environment = getenv()
    environment.log.enable = environment.log.routes = False
    exabgp_log.init(environment)
    logging.disable(logging.WARNING)  # the controller logs why each session ends
    common = settings._asdict() | {"hold_s": m.HOLD_S}
    names = {address: name for name, (address, _) in settings.routers.items()}
    text = "".join(NEIGHBOR.format(address=address, **common) for address in names)
    configuration = Configuration([text], text=True)
    if not configuration.reload():
        raise ValueError(f"ExaBGP refused its configuration: {configuration.error}")
    neighbors = {names[str(n["peer-address"])]: n for n in configuration.neighbors.values()}
    for neighbor in neighbors.values():
        neighbor.api |= dict.fromkeys(
            ("neighbor-changes", "receive-parsed", "receive-update"), True
        )
    return neighbors


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    with suppress(EOFError, ConnectionError):
        parent = socket.socket(fileno=int(sys.argv[1]))
        Speaker(parent, receive(parent)).run()
