"""The OpenFlow sessions: which switches are connected, and requests to them.

Each request has an xid from our own range, by which its replies and refusals are known. `ask` reads
something, `confirm` waits until earlier changes are made, and `attempt` makes changes that a switch
may refuse. Any other refusal is kept on the connection, and the forwarder reads that switch back.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow.capabilities import Capabilities
from hybrid_dcn.dataplane.openflow.cookieless import CookieTable
from hybrid_dcn.dataplane.openflow.messages import (
    CHANGE_XID,
    COOKIES_ASKED,
    OUR_XIDS,
    PUNT,
    Ask,
    DeleteRuleAt,
    GroupFeatures,
    Message,
    PortState,
    Refused,
    Reply,
    Rule,
    RuleStats,
    Subject,
    Tried,
    trial_rule,
)
from hybrid_dcn.domain.emulated import Emulation
from topologies import Fabric, Port

REPLY_TIMEOUT_S = 10.0
# Between looks at a switch that is still making its changes: quick steps against its CPU's time.
FIRST_LOOK_S, LAST_LOOK_S = 0.02, 0.25
MARKER_PRIORITIES = range(100, 200)  # a marker differs from the last ones by its priority
FEWEST_TIMED = 20  # changes; the barriers among fewer would flatter the switch
QUICK_PER_S = 500  # changes; a switch that is quicker adds little to the time of the optics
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
    ruled_out: dict[str, int] = field(default_factory=dict)  # capabilities, after refusals
    cookie_table: CookieTable | None = None  # if the switch keeps no cookies
    model: tuple[str, ...] = ()  # its maker, hardware and software
    emulation: Emulation | None = None
    ports: dict[int, bool] = field(default_factory=dict)  # up or not
    greeted: bool = False  # examined, and no other controller holds it
    refusal: str | None = None  # the switch turned down a rule or a group


@dataclass(eq=False)
class _Question:
    """One question, put to several switches under one xid."""

    xid: int
    subject: Subject
    waiting: set[str]
    parts: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    answers: dict[str, list[Any]] = field(default_factory=dict)


class _Marker(NamedTuple):
    rule: Rule
    xid: int


def _xid() -> int:
    return OUR_XIDS[1 + next(_questions) % (len(OUR_XIDS) - 1)]


class TrialResult(NamedTuple):
    """Of changes that a switch was free to refuse."""

    refusals: dict[str, str]  # the first of each batch
    listed: list[RuleStats]  # the trial rules that it then held
    early_barrier: bool
    seconds: float


class Switches:
    def __init__(self, fabric: Fabric, clock: Clock, on_port: Callable[[Port, bool], None]) -> None:
        self._clock, self._on_port = clock, on_port
        self.names = {s.dpid: name for name, s in fabric.nodes.items() if s.managed}
        self.online: dict[str, Connection] = {}
        self.outbox: defaultdict[int, list[Message]] = defaultdict(list)
        self.capabilities: dict[str, Capabilities] = {}  # as last found, connected or not
        self._open: dict[int, _Question] = {}
        self._tried: dict[int, list[str]] = {}  # the refusals so far, by xid
        self._markers = itertools.cycle(MARKER_PRIORITIES)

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
            if connection.cookie_table:
                messages = connection.cookie_table.to_switch(messages)
            self.outbox[connection.dpid].extend(messages)

    def ask(
        self,
        names: Iterable[str],
        subject: Subject,
        timeout_s: float = REPLY_TIMEOUT_S,
        group: int = 0,
        generation: int = 0,
    ) -> Task[dict[str, list[Any]]]:
        """The whole answer of each switch that gave one in time."""
        return (yield from self.answers(self.put(names, subject, group, generation), timeout_s))

    def confirm(self, names: Iterable[str], timeout_s: float = REPLY_TIMEOUT_S) -> Task[set[str]]:
        """The switches that have made every change sent to them so far.

        One that answers barriers early is sent a marker rule, and is done when it lists that.
        """
        online = [self.online[name] for name in names if name in self.online]
        deadline = self._clock.now + timeout_s
        marked = [(c, self._mark(c)) for c in online if c.capabilities.early_barriers]
        done = set((yield from self.ask((c.name for c in online), "barrier", timeout_s)))
        for connection, marker in marked:
            if (yield from self._await_marker(connection, marker, deadline)) is None:
                done.discard(connection.name)
        return done

    def note_speed(self, name: str, changes: int, seconds: float) -> None:
        """A busy controller makes a switch seem slow, so the best that has been seen is kept."""
        connection = self.online.get(name)
        if connection and connection.capabilities.rules_per_s and changes >= FEWEST_TIMED:
            best = max(connection.capabilities.rules_per_s, changes / max(seconds, 1e-3))
            known = replace(
                connection.capabilities, rules_per_s=best if best < QUICK_PER_S else None
            )
            connection.capabilities = self.capabilities[name] = known

    def attempt(
        self, connection: Connection, batches: Mapping[str, list[Message]]
    ) -> Task[TrialResult | None]:
        """Send changes that may be refused, and wait until all are dealt with. None: no answer."""
        name, started, xids = connection.name, self._clock.now, {key: _xid() for key in batches}
        if self.online.get(name) is not connection:
            return None
        for key, batch in batches.items():
            self._tried[xids[key]] = []
            self.send(name, (m if isinstance(m, Ask) else Tried(m, xids[key]) for m in batch))
        marker = self._mark(connection)
        listing, barrier = self.put([name], "trial_rules"), self.put([name], "barrier")
        yield from self.answers(barrier, REPLY_TIMEOUT_S)
        overtaken = name in barrier.answers and name in listing.waiting
        listed = (yield from self.answers(listing, REPLY_TIMEOUT_S)).get(name)
        unlisted = listed is not None and not self._is_dealt_with(marker, listed)
        deadline = self._clock.now + REPLY_TIMEOUT_S
        rules = yield from self._await_marker(connection, marker, deadline, listed)
        errors = {key: self._tried.pop(xid) for key, xid in xids.items()}
        if self.online.get(name) is not connection or listed is None:
            return None
        refusals = {key: said[0] for key, said in errors.items() if said}
        early = rules is not None and (overtaken or unlisted)
        return TrialResult(refusals, rules or listed, early, self._clock.now - started)

    def put(
        self, names: Iterable[str], subject: Subject, group: int = 0, generation: int = 0
    ) -> _Question:
        asked = [name for name in names if name in self.online]
        question = _Question(_xid(), subject, set(asked))
        self._open[question.xid] = question
        for name in asked:
            self.send(name, [Ask(subject, question.xid, group, generation)])
        return question

    def answers(self, question: _Question, timeout_s: float) -> Task[dict[str, list[Any]]]:
        yield Until(lambda: not question.waiting, self._clock.now + timeout_s)
        del self._open[question.xid]
        return question.answers

    def _mark(self, connection: Connection) -> _Marker:
        marker = _Marker(trial_rule(Rule(0, 0, (), PUNT), next(self._markers)), _xid())
        self._tried[marker.xid] = []
        self.send(connection.name, [Ask("barrier"), Tried(*marker), Ask("barrier")])
        return marker

    def _is_dealt_with(self, marker: _Marker, listed: list[RuleStats]) -> bool:
        priority = marker.rule.priority
        return bool(self._tried[marker.xid]) or any(rule.priority == priority for rule in listed)

    def _await_marker(
        self,
        connection: Connection,
        marker: _Marker,
        deadline: float,
        listed: list[RuleStats] | None = None,
    ) -> Task[list[RuleStats] | None]:
        """The switch's trial rules, once it has listed or refused the marker."""
        name, wait_s = connection.name, FIRST_LOOK_S
        while listed is None or not self._is_dealt_with(marker, listed):
            if self.online.get(name) is not connection or self._clock.now >= deadline:
                listed = None
                break
            yield Until(deadline=self._clock.now + wait_s)
            wait_s = min(1.5 * wait_s, LAST_LOOK_S)
            listed = (yield from self.ask([name], "trial_rules")).get(name)
        del self._tried[marker.xid]
        if self.online.get(name) is connection:
            markers = {r.priority for r in listed or () if r.priority in MARKER_PRIORITIES}
            places = (
                marker.rule.place._replace(priority=n) for n in {marker.rule.priority} | markers
            )
            self.send(name, (Tried(DeleteRuleAt(place)) for place in places))
        return listed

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
                table = self.online[name].cookie_table
                if table and question.subject in COOKIES_ASKED:
                    parts = table.from_switch(question.subject, parts)
                question.answers[name] = parts
            if not reply.more or len(parts) > MOST_REPLY_ITEMS:
                question.waiting.remove(name)

    def on_refusal(self, name: str, refused: Refused) -> None:
        if refused.xid in self._open:
            self._open[refused.xid].waiting.discard(name)
        elif refused.xid in self._tried:
            self._tried[refused.xid].append(refused.error)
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
        asked_before = False
        while self.online.get(name) is connection:
            late_at = self._clock.now + REPLY_TIMEOUT_S
            description = (yield from self.ask([name], "description")).get(name)
            if not description and (self._clock.now < late_at or asked_before):
                description = [""]  # it will not say, and can forward all the same
            ports = (yield from self.ask([name], "ports")).get(name)
            if description and ports is not None and self.online.get(name) is connection:
                connection.model = tuple(description[1:])
                connection.emulation = Emulation.read(description[0])
                for state in ports:
                    self.on_port(name, state)
                return True
            asked_before = ports is not None
            yield Until(deadline=self._clock.now + 1)
        return False
