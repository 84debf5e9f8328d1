"""Tests one switch with real frames, over a cable between two of its spare ports.

The trial says which entries a switch accepts. This says whether they then work. A frame is sent out
of the first port and comes in on the second, where the rule under test gives it another destination
MAC and sends it round the cable again. A rule for that MAC hands it to us.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.base.tasks import Task, Until
from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.capabilities import DEC_TTL, Capabilities
from hybrid_dcn.dataplane.openflow.counters import Count, Counters, counting_costs
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.rules import REFRESH
from hybrid_dcn.dataplane.openflow.switches import Switches
from hybrid_dcn.dataplane.openflow.trial import GROUP, OUTER_GROUP, Trial
from topologies import Fabric
from topologies.fabric import Switch

NAME = "switch"
RETURN_MAC = "0e:78:00:00:00:05"
PRIORITY = 21_990  # above xWeaver's own rules
TTL = 64
FLOWS = 64  # enough that a hash which ignores them is not mistaken for luck
ARRIVAL_S = 2.0
COUNTERS_S = 65.0  # three of the slowest refreshes that a manual gives
COUNTERS_GAP_S = 0.1
_RELABEL = m.Action("eth_dst", RETURN_MAC)
_TO_GROUP = m.Action("group", GROUP)


class Check(NamedTuple):
    name: str
    works: bool | None  # None: it could not be tested
    essential: bool = False
    detail: str = ""


@dataclass
class Report:
    dpid: str
    tables: int
    model: list[str] = field(default_factory=list)
    capabilities: dict[str, object] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)  # the switch's own words
    checks: list[dict[str, object]] = field(default_factory=list)
    counters: dict[str, object] = field(default_factory=dict)
    pipeline: str | None = None  # None: xWeaver cannot run on it
    costs: list[str] = field(default_factory=list)


class Conformance:
    """Give it the switch's events, run its task, and send what gathers in `switches.outbox`."""

    def __init__(self, clock: Clock, connected: m.Connected, ports: tuple[int, int]) -> None:
        fabric = Fabric.model_construct(racks={}, switches={NAME: Switch(dpid=connected.dpid)})
        self._clock, (self._out, self._in) = clock, ports
        self.switches = Switches(fabric, clock, lambda port, up: None)
        self._connection = self.switches.connect(NAME, connected.dpid, connected.tables)
        self.report = Report(f"{connected.dpid:016x}", connected.tables)
        self._arrived: list[m.PacketIn] = []
        self._serials = itertools.count(1)
        self._added: set[m.RulePlace] = set()

    def handle(self, event: m.SwitchEvent) -> None:
        if isinstance(event, m.Reply):
            self.switches.on_reply(NAME, event)
        elif isinstance(event, m.Refused):
            self.switches.on_refusal(NAME, event)
        elif isinstance(event, m.PacketIn) and event.frame[:6].hex(":") == RETURN_MAC:
            self._arrived.append(event)

    def run(self) -> Task[None]:
        connection = self._connection
        yield from self.switches.examine(connection)
        self.report.model = list(connection.model)
        dark = [str(port) for port in (self._out, self._in) if not connection.ports.get(port)]
        detail = f"missing or down: {', '.join(dark)}" if dark else ""
        if not self.note(Check("both ports are up", not dark, True, detail)):
            return
        trial = Trial(self._clock, self.switches, connection, [self._out, self._in])
        able = connection.capabilities = yield from trial.run()
        self.report.capabilities, self.report.refusals = asdict(able), trial.refusals
        if (yield from self._check_essentials()):
            yield from self._check_options(able)
            rules, ports = yield from self._check_counters()
            self.report.pipeline = able.pipeline
            self.report.costs = [*able.costs(), *counting_costs(rules, ports)]
        self.clean_up()
        yield from self.switches.confirm([NAME])

    def clean_up(self) -> None:
        changes: list[m.Message] = [m.DeleteRuleAt(place) for place in self._added]
        changes += m.DeleteGroup(OUTER_GROUP), m.DeleteGroup(GROUP)
        self.switches.send(NAME, map(m.Tried, changes))

    def _check_essentials(self) -> Task[bool]:
        refusal = yield from self._put(m.Rule(0, PRIORITY, (("eth_dst", RETURN_MAC),), m.PUNT))
        came = [] if refusal else (yield from self._send(to=RETURN_MAC))
        cabled = any(packet.port == self._in for packet in came)
        detail = "" if cabled else refusal or "nothing came back; is there a cable between them?"
        if not self.note(Check("a frame comes back to the controller", cabled, True, detail)):
            return False
        macs = _RELABEL, m.Action("eth_src", m.TRIAL_MAC)
        rule = self._rule(*macs, m.Action("output", self._out))
        return (yield from self._check("rules rewrite both MACs", [rule], _has_new_source, True))

    def _check_options(self, able: Capabilities) -> Task[None]:
        """The controller goes by what a switch accepts, so what then fails is a fault."""
        out, back = m.Action("output", self._out), m.Action("output", m.IN_PORT)
        select = m.SelectGroup(GROUP, (self._out,) * 2, watches=able.watches)
        onward = m.Bucket((_TO_GROUP,), watch_group=GROUP)
        spare = m.Bucket((_RELABEL, out), watch_port=self._out)
        first = m.Rule(0, PRIORITY, self._rule().match, goto=1)
        second = m.Rule(1, PRIORITY, self._rule().match, (_RELABEL, out))
        options: list[tuple[str, bool, list[m.Message], Callable[[list[m.PacketIn]], bool]]] = [
            ("a second table", not able.one_table, [second, first], bool),
            ("IN_PORT", able.in_port, [self._rule(_RELABEL, back)], bool),
            ("dec_ttl", able.dec_ttl, [self._rule(_RELABEL, DEC_TTL, out)], _has_lower_ttl),
            (
                "select groups forward",
                able.buckets > 1,
                [m.PutGroup(select, exists=False), self._rule(_RELABEL, _TO_GROUP)],
                lambda came: len(came) == FLOWS,
            ),
            (
                # What hashes to the port that it came in on is dropped.
                "select groups spread flows",
                able.buckets > 1,
                [m.PutGroup(select._replace(ports=(self._out, self._in)), exists=True)],
                lambda came: FLOWS // 8 < len(came) < FLOWS - FLOWS // 8,
            ),
            (
                "fast failover falls back",
                able.pipeline == "full",
                [
                    m.PutGroup(m.SelectGroup(GROUP, ()), exists=True),
                    m.PutGroup(m.FailoverGroup(OUTER_GROUP, (onward, spare)), exists=False),
                    self._rule(m.Action("group", OUTER_GROUP)),
                ],
                bool,
            ),
        ]
        for name, accepted, changes, passes in options:
            if accepted:
                yield from self._check(name, changes, passes)
            else:
                self.note(Check(name, None, detail="the switch does not take it"))

    def _check_counters(self) -> Task[tuple[Counters, Counters]]:
        yield from self._put(self._rule(_RELABEL, m.Action("output", self._out)), REFRESH)
        rules, ports, deadline = Counters(1), Counters(1), self._clock.now + COUNTERS_S
        while self._clock.now < deadline and None in (rules.refresh_s, ports.refresh_s):
            yield from self._read_counters(rules, ports)
        for _ in range(8 * (max(rules.refresh_s or 0, ports.refresh_s or 0) < 1)):
            yield from self._read_counters(rules, ports)  # enough to tell live from quick
        for kind, counters in (("rule", rules), ("port", ports)):
            every_s = counters.refresh_s and round(counters.refresh_s, 1)
            self.report.counters[kind] = {"refresh_s": every_s, "bytes": counters.counts_bytes}
            detail = f"every {every_s} s" if every_s else "live" if counters.live else "never"
            self.note(Check(f"{kind} counters rise", every_s is not None, detail=detail))
        return rules, ports

    def _read_counters(self, rules: Counters, ports: Counters) -> Task[None]:
        self._emit(m.TRIAL_MAC, flows=1)
        yield Until(deadline=self._clock.now + COUNTERS_GAP_S / 2)
        if rules.still_s < 1:
            self.switches.send(NAME, [m.Tried(REFRESH), m.Ask("barrier")])
        yield Until(deadline=self._clock.now + COUNTERS_GAP_S / 2)
        at = self._clock.now
        listed = (yield from self.switches.ask([NAME], "trial_rules")).get(NAME, [])
        ours = (rule for rule in listed if (rule.table, rule.priority) == (0, PRIORITY))
        rules.add(
            {rule.priority: Count(0, rule.bytes, rule.packets, rule.age_s) for rule in ours}, at
        )
        listed = (yield from self.switches.ask([NAME], "port_counters")).get(NAME, [])
        ours = (port for port in listed if port.number == self._out)
        ports.add({port.number: Count(0, port.sent_bytes, port.sent_packets) for port in ours}, at)

    def _check(
        self,
        name: str,
        changes: list[m.Message],
        passes: Callable[[list[m.PacketIn]], bool],
        essential: bool = False,
    ) -> Task[bool]:
        if refusal := (yield from self._put(*changes)):
            return self.note(Check(name, False, essential, refusal))
        came = yield from self._send(to=m.TRIAL_MAC)
        detail = f"{len(came)} of {FLOWS} flows came back"
        return self.note(Check(name, passes(came), essential, detail))

    def note(self, check: Check) -> bool:
        self.report.checks.append(check._asdict())
        return bool(check.works)

    def _rule(self, *actions: m.Action) -> m.Rule:
        match = ("in_port", self._in), ("eth_dst", m.TRIAL_MAC), ("eth_type", packets.IPV4)
        subnet = "ipv4_dst", ("192.0.2.0", "255.255.255.0")
        return m.Rule(0, PRIORITY, (*match, subnet), actions, tag=m.COOKIE_TAG_TRIAL)

    def _put(self, *changes: m.Message) -> Task[str | None]:
        """The switch's refusal, if any."""
        self._added |= {change.place for change in changes if isinstance(change, m.Rule)}
        steps = [step for change in changes for step in (change, m.Ask("barrier"))]
        outcome = yield from self.switches.attempt(self._connection, {"": steps})
        yield Until(deadline=self._clock.now + COUNTERS_GAP_S)  # for the switch's caches
        return outcome.refusals.get("") if outcome else "the switch did not answer"

    def _send(self, to: str) -> Task[list[m.PacketIn]]:
        serial, self._arrived = self._emit(to, FLOWS), []

        def came() -> list[m.PacketIn]:
            return [packet for packet in self._arrived if packet.frame[18:20] == serial]

        yield Until(lambda: len(came()) >= FLOWS, self._clock.now + ARRIVAL_S)
        return came()

    def _emit(self, to: str, flows: int) -> bytes:
        """Returns what the frames have as their IP identification."""
        serial = (next(self._serials) & 0xFFFF).to_bytes(2)
        out = (m.Action("output", self._out),)
        frames = (_tcp_frame(to, serial, flow) for flow in range(flows))
        self.switches.send(NAME, (m.PacketOut(frame, out) for frame in frames))
        return serial


def _tcp_frame(to: str, serial: bytes, flow: int) -> bytes:
    """Between documentation addresses. Flows differ in their source address and port."""
    ends = bytes([198, 51, 100, flow + 1, 192, 0, 2, 1])
    head = b"\x45\0\0\x28" + serial + b"\x40\0" + bytes([TTL, 6])
    checksum = -int.from_bytes(head + ends) % 0xFFFF
    segment = struct.pack("!HH8xBBH4x", 40_000 + flow, 9, 5 << 4, 0x10, 1024)
    return packets.Frame(
        to, FABRIC_MAC, packets.IPV4, head + checksum.to_bytes(2) + ends + segment
    ).pack()


def _has_new_source(came: Iterable[m.PacketIn]) -> bool:
    return any(packet.frame[6:12].hex(":") == m.TRIAL_MAC for packet in came)


def _has_lower_ttl(came: Iterable[m.PacketIn]) -> bool:
    return any(packet.frame[22] == TTL - 1 for packet in came)
