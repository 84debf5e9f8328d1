"""The OpenFlow connections: who is there, what they can do, and questions put to them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow.capabilities import Capabilities
from hybrid_dcn.dataplane.openflow.messages import (
    CHANGE_XID,
    OUR_XIDS,
    Ask,
    GroupFeatures,
    Message,
    PortState,
    Refused,
    Reply,
    Subject,
)
from hybrid_dcn.domain.emulated import Emulation
from topologies import Fabric, Port

REPLY_TIMEOUT_S = 10.0
MOST_REPLY_ITEMS = 1 << 20
# Shared, so that after a reload no reply to the old controller passes for one to the new.
_questions = itertools.count()


@dataclass(eq=False)
class Connection:
    """One life of a switch's OpenFlow session."""

    name: str
    dpid: int
    tables: int
    features: GroupFeatures | None = None
    capabilities: Capabilities = field(default_factory=Capabilities)
    emulation: Emulation | None = None
    ports: dict[int, bool] = field(default_factory=dict)  # up or not
    greeted: bool = False  # examined, and no other controller holds it
    refusal: str | None = None  # the switch turned down a rule or a group


@dataclass(eq=False)
class _Question:
    """One question, put to several switches under one xid."""

    waiting: set[str]
    parts: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    answers: dict[str, list[Any]] = field(default_factory=dict)


class Switches:
    def __init__(self, fabric: Fabric, clock: Clock, on_port: Callable[[Port, bool], None]) -> None:
        self._clock, self._on_port = clock, on_port
        self.names = {s.dpid: name for name, s in fabric.nodes.items() if s.managed}
        self.online: dict[str, Connection] = {}
        self.outbox: defaultdict[int, list[Message]] = defaultdict(list)
        self._open: dict[int, _Question] = {}

    @property
    def emulation(self) -> Emulation | None:
        return next((c.emulation for c in list(self.online.values()) if c.emulation), None)

    def is_up(self, port: Port) -> bool:
        connection = self.online.get(port.switch)
        return bool(connection and connection.ports.get(port.number))

    def is_down(self, port: Port) -> bool:
        """Known to be. A port that the switch lacks is down, once the switch has listed them."""
        connection = self.online.get(port.switch)
        return bool(connection and not connection.ports.get(port.number, not connection.greeted))

    def send(self, name: str, messages: Iterable[Message]) -> None:
        if connection := self.online.get(name):
            self.outbox[connection.dpid].extend(messages)

    def ask(
        self,
        names: Iterable[str],
        subject: Subject,
        timeout_s: float = REPLY_TIMEOUT_S,
        group: int = 0,
    ) -> Task[dict[str, list[Any]]]:
        """The whole answer of each switch that gave one in time."""
        asked = [name for name in names if name in self.online]
        xid = OUR_XIDS[1 + next(_questions) % (len(OUR_XIDS) - 1)]
        question = self._open[xid] = _Question(set(asked))
        for name in asked:
            self.send(name, [Ask(subject, xid, group)])
        yield Until(lambda: not question.waiting, self._clock.now + timeout_s)
        del self._open[xid]
        return question.answers

    def connect(self, name: str, dpid: int, tables: int) -> Connection:
        self.disconnect(name)
        connection = self.online[name] = Connection(name, dpid, tables)
        return connection

    def disconnect(self, name: str) -> None:
        if connection := self.online.pop(name, None):
            self.outbox.pop(connection.dpid, None)
        for question in self._open.values():
            question.waiting.discard(name)

    def on_reply(self, name: str, reply: Reply) -> None:
        question = self._open.get(reply.xid)
        if question and name in question.waiting:
            parts = question.parts[name]
            parts += reply.items
            if not reply.more:
                question.answers[name] = parts
            if not reply.more or len(parts) > MOST_REPLY_ITEMS:
                question.waiting.remove(name)

    def on_refusal(self, name: str, refused: Refused) -> None:
        if refused.xid in self._open:
            self._open[refused.xid].waiting.discard(name)
        elif refused.xid == CHANGE_XID and not self.online[name].refusal:
            self.online[name].refusal = refused.error

    def on_port(self, name: str, state: PortState) -> None:
        ports = self.online[name].ports
        if ports.get(state.number) != state.up:
            ports[state.number] = state.up
            self._on_port(Port(name, state.number), state.up)

    def learn_features(self, connections: Iterable[Connection]) -> Task[None]:
        unknown = {c.name: c for c in connections if not c.features}
        for name, features in (yield from self.ask(unknown, "features")).items():
            unknown[name].features = features[0] if features else None

    def examine(self, connection: Connection) -> Task[bool]:
        """Learn its features and ports. False if it went away first."""
        name = connection.name
        yield from self.learn_features([connection])
        while self.online.get(name) is connection:
            description = (yield from self.ask([name], "description")).get(name)
            ports = (yield from self.ask([name], "ports")).get(name)
            if description and ports is not None and self.online.get(name) is connection:
                connection.emulation = Emulation.read(description[0])
                for state in ports:
                    self.on_port(name, state)
                return True
            yield Until(deadline=self._clock.now + 1)
        return False
