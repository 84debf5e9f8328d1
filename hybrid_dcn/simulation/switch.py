"""An OpenFlow switch's tables, simulated: apply messages, then ask where a packet goes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, NamedTuple

import numpy as np

from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.emulation.profiles import Profile
from hybrid_dcn.simulation.counters import Counts, PeriodicCopy

Headers = dict[str, int]  # by OXM name
FRAME_BYTES = 1514
_UNLIMITED = Profile()
CAPABLE = m.GroupFeatures(select=True, fast_failover=True, max_groups=1 << 20)


class Output(NamedTuple):
    share: float  # of the flows that have these headers
    port: int
    headers: Headers


@lru_cache(maxsize=1 << 16)
def number(value: int | str) -> int:
    """A port, a MAC address or an IP address, as an integer."""
    if isinstance(value, int):
        return value
    is_mac = len(value) == 17 and value[2::3] == ":::::"
    return int(value.replace(":", ""), 16) if is_mac else int(ip_address(value))


@dataclass
class _Flow:
    rule: m.Rule
    born: float
    bytes: float = 0.0
    packets: float = 0.0


class SimulatedSwitch:
    def __init__(self, dpid: int, ports: Iterable[int], description: str = "simulated") -> None:
        self.dpid, self.description = dpid, description
        self.tables, self.features, self.most_rules = 8, CAPABLE, 1 << 30
        self.profile = Profile()
        self.up = dict.fromkeys(ports, False)
        self.sent_bytes, self.sent_packets = (dict.fromkeys(self.up, 0.0) for _ in range(2))
        self.received = {port: [0.0, 0.0] for port in self.up}  # bytes and packets, from hosts
        self.declared: m.SetTables | None = None
        self._rule_copy, self._port_copy, self._busy_until = PeriodicCopy(), PeriodicCopy(), 0.0
        self.groups: dict[int, m.Group] = {}
        self.flows: dict[int, _Flow] = {}  # by cookie
        self.meters: dict[int, m.PutMeter] = {}  # they are held, but drop nothing
        self.most_meters = 1024
        self.generation: int | None = None  # its last master's
        # By (priority, table, masks), then by the masked values: a few look-ups find any rule.
        self._index: dict[
            tuple[int, int, tuple[tuple[str, int], ...]], dict[tuple[int, ...], _Flow]
        ] = {}

    def use_profile(self, profile: Profile) -> None:
        self.profile, self.tables = profile, min(self.tables, profile.tables)
        self.features = self.features._replace(max_groups=min(profile.groups, 1 << 20))
        self.most_meters *= profile.meters

    def wipe(self) -> None:
        self.groups, self.flows, self.generation, self._index = {}, {}, None, {}
        self.declared = None

    def delay_s(self, message: m.Message, now: float) -> float:
        """How long the message waits behind earlier changes. Whoever calls `apply` waits it out."""
        if self.profile.changes_per_s and isinstance(message, m.Change | m.Tried):
            self._busy_until = max(self._busy_until, now) + 1 / self.profile.changes_per_s
        elif message != m.Ask("barrier", getattr(message, "xid", 0)) or self.profile.early_barriers:
            return 0
        return max(self._busy_until - now, 0)

    def apply(self, message: m.Message, now: float) -> m.Reply | m.Refused | None:
        """Applies any message but a packet-out, which `SimulatedNetwork` handles."""
        if isinstance(message, m.Tried):
            refused = self.apply(message.message, now)
            return refused and replace(refused, xid=message.xid)
        if isinstance(message, m.Ask):
            about_groups = message.subject in ("groups", "features", "buckets")
            if about_groups and not self.profile.describes_groups:
                return m.Refused(self.dpid, message.xid, "OFPBRC_BAD_MULTIPART")
            if message.subject == "master":
                if self.generation is not None and (message.generation - self.generation) >> 63 & 1:
                    return m.Refused(self.dpid, message.xid, "OFPRRFC_STALE")
                self.generation = message.generation
            return m.Reply(self.dpid, message.xid, self._answer(message, now))
        error = None
        match message:
            case m.Rule() if not message.idle_s and not message.hard_s:  # nothing lapses here
                error = self._add_rule(message, now)
                error = None if message.optional else error
            case m.PutMeter():
                self.meters[message.id] = message
            case m.PutGroup(group, exists):
                error = self._put_group(group, exists)
            case m.DeleteRule(cookie):
                for held in [cookie] if self.profile.cookies else list(self.flows):
                    self._delete_rule(held)
            case m.DeleteRuleAt(place):
                shape, key = _place(m.Rule(*place))
                if flow := self._index.get(shape, {}).get(key):
                    self._delete_rule(flow.rule.cookie)
            case m.SetTables():
                error = self._set_tables(message)
            case m.DeleteGroup(group_id):
                self.groups.pop(group_id, None)
                using = m.Action("group", group_id)
                for cookie in [c for c, flow in self.flows.items() if using in flow.rule.actions]:
                    self._delete_rule(cookie)
        return m.Refused(self.dpid, m.CHANGE_XID, error) if error else None

    def is_rerouted_by(self, message: m.Message) -> bool:
        if isinstance(message, m.Rule):
            return not message.idle_s and message.cookie not in self.flows
        return not isinstance(message, m.Ask | m.PacketOut | m.PutMeter | m.ReportExpired | m.Tried)

    def forward(
        self, headers: Headers, count_bytes: float = 0, frame_bytes: int = FRAME_BYTES
    ) -> list[Output]:
        """Where a packet goes, in shares. If they sum to less than 1, the rest is dropped."""
        table: int | None = 0
        outputs: list[Output] = []
        headers = dict(headers)
        while table is not None and (flow := self._look_up(table, headers)):
            flow.bytes += count_bytes
            flow.packets += count_bytes / frame_bytes
            outputs += self.act(flow.rule.actions, headers)
            table = flow.rule.goto
        return outputs

    def act(self, actions: Iterable[m.Action], headers: Headers) -> Iterator[Output]:
        """Carries out actions on a packet, rewriting `headers` in place."""
        for kind, value in actions:
            if kind == "output" and value != headers["in_port"]:
                yield Output(1, headers["in_port"] if value == m.IN_PORT else value, dict(headers))
            elif kind == "group":
                for bucket, share in self._live_buckets(value):
                    for output in self.act(bucket.actions, dict(headers)):
                        yield output._replace(share=output.share * share)
            elif kind == "pop_vlan":
                headers["vlan_vid"] = 0
            elif kind == "dec_ttl" and "ttl" in headers:
                if headers["ttl"] <= 1:
                    yield Output(1, m.CONTROLLER, dict(headers))
                    return
                headers["ttl"] -= 1
            elif kind != "output" and value is not None:
                headers[kind] = number(value)

    def _live_buckets(self, group_id: int) -> list[tuple[m.Bucket, float]]:
        group = self.groups[group_id]
        if isinstance(group, m.FailoverGroup):
            return [(b, 1.0) for b in group.buckets if self._is_live(b)][:1]
        if isinstance(group, m.PathGroup):
            paths = {b: count for b, count in Counter(group.buckets).items() if self._is_live(b)}
            return [(bucket, count / sum(paths.values())) for bucket, count in paths.items()]
        live = Counter(port for port in group.ports if self.up.get(port) or not group.watches)
        return [(group.bucket(port), count / live.total()) for port, count in live.items()]

    def _is_live(self, bucket: m.Bucket) -> bool:
        if bucket.watch_group != m.ANY:
            return bool(self._live_buckets(bucket.watch_group))
        return bucket.watch_port == m.ANY or bool(self.up.get(bucket.watch_port))

    def _look_up(self, table: int, headers: Headers) -> _Flow | None:
        for (_, in_table, masks), flows in self._index.items():
            if in_table == table:
                key = tuple([headers.get(field, 0) & mask for field, mask in masks])
                if key in flows:
                    return flows[key]
        return None

    def _set_tables(self, wanted: m.SetTables) -> str | None:
        if error := self.profile.tables_refusal(wanted):
            return error
        self.flows, self._index, self.declared = {}, {}, wanted
        return None

    def _add_rule(self, rule: m.Rule, now: float) -> str | None:
        if max(rule.table, rule.goto or 0) >= self.tables:
            return "OFPFMFC_BAD_TABLE_ID"
        if error := self.profile.rule_refusal(rule, self.declared):
            return error
        if self._lacks_groups(rule.actions):
            return "OFPBAC_BAD_OUT_GROUP"
        if rule.meter and rule.meter not in self.meters:
            return "OFPMMFC_UNKNOWN_METER"
        shape, key = _place(rule)
        if shape not in self._index:
            self._index = dict(sorted((self._index | {shape: {}}).items(), reverse=True))
        old = self._index[shape].get(key)
        if not old and len(self.flows) >= self.most_rules:
            return "OFPFMFC_TABLE_FULL"
        if old:
            del self.flows[old.rule.cookie]
        counts = (old.bytes, old.packets) if old else ()
        self._index[shape][key] = self.flows[rule.cookie] = _Flow(rule, now, *counts)
        return None

    def _delete_rule(self, cookie: int) -> None:
        if flow := self.flows.pop(cookie, None):
            shape, key = _place(flow.rule)
            del self._index[shape][key]

    def _put_group(self, group: m.Group, exists: bool) -> str | None:
        if exists != (group.id in self.groups):
            return "OFPGMFC_UNKNOWN_GROUP" if exists else "OFPGMFC_GROUP_EXISTS"
        limited, others = self.profile != _UNLIMITED, len(self.groups) - exists
        if limited and (error := self.profile.group_refusal(_buckets(group), others)):
            return error
        if not isinstance(group, m.SelectGroup):
            if not self.features.fast_failover:
                return "OFPGMFC_BAD_TYPE"
            if any(self._lacks_groups(bucket.actions) for bucket in group.buckets):
                return "OFPBAC_BAD_OUT_GROUP"
        elif group.ports and group.watches and not self.features.watches:
            return "OFPGMFC_WATCH_UNSUPPORTED"
        if not exists and len(self.groups) >= self.features.max_groups:
            return "OFPGMFC_OUT_OF_GROUPS"
        self.groups[group.id] = group
        return None

    def _lacks_groups(self, actions: Iterable[m.Action]) -> bool:
        return any(kind == "group" and value not in self.groups for kind, value in actions)

    def _answer(self, question: m.Ask, now: float) -> list[Any]:
        match subject := question.subject:
            case "buckets" if isinstance(group := self.groups.get(question.group), m.PathGroup):
                # Simulated traffic is a fluid, which fills every bucket alike.
                counts = round(now * 1e3), round(now * 1e6)
                return [m.BucketCounters(np.full((len(group.buckets), 2), counts, np.uint64))]
            case "rules" | "counters" | "all_rules" | "trial_rules":
                return self._listing(subject, now)
            case "generation" | "master":
                return [2**64 - 1 if self.generation is None else self.generation]
            case "groups":
                return list(map(_as_read_back, self.groups.values()))
            case "ports":
                return [m.PortState(*port) for port in self.up.items()]
            case "port_counters":
                return self._port_counters(now)
            case "description":
                return [self.description]
            case "meters":
                return [self.most_meters]
            case "features":
                return [self.features]
        return []

    def _listing(self, subject: m.Subject, now: float) -> list[m.RuleStats]:
        profile, flows = self.profile, list(self.flows.values())
        counts: Counts = {flow.rule.place: (flow.bytes, flow.packets) for flow in flows}
        counts = self._rule_copy.shown(counts, now, profile.rule_refresh_s, self._phase)
        if subject == "trial_rules":
            flows = [flow for flow in flows if ("eth_dst", m.TRIAL_MAC) in flow.rule.match]
        elif subject in m.COOKIES_ASKED and profile.cookies:
            wanted, mask = m.COOKIES_ASKED[subject]
            flows = [flow for flow in flows if flow.rule.cookie & mask == wanted]
        listed = []
        for rule, born in ((flow.rule, flow.born) for flow in flows):
            sent, packets = map(self._wrapped, counts[rule.place])
            sent = sent if profile.counts_bytes else m.UNSUPPORTED
            rest = dict(rule.match), rule.actions, packets, rule.table, rule.priority
            listed.append(m.RuleStats(rule.cookie * profile.cookies, sent, now - born, *rest))
        return listed

    def _port_counters(self, now: float) -> list[m.PortCounters]:
        counts: Counts = {
            n: (self.sent_bytes[n], self.sent_packets[n], *self.received[n]) for n in self.up
        }
        counts = self._port_copy.shown(counts, now, self.profile.port_refresh_s, self._phase)
        shown = ((port, *map(self._wrapped, counts[port])) for port in self.up)
        return [m.PortCounters(port, sent, (), *rest) for port, sent, *rest in shown]

    def _wrapped(self, count: float) -> int:
        return int(count + 1e-6) % (1 << self.profile.counter_bits)

    @property
    def _phase(self) -> float:
        """Each switch copies its counters on a clock of its own."""
        return self.dpid * 0.618 % 1


def _buckets(group: m.Group) -> Sequence[m.Bucket]:
    return [*map(group.bucket, group.ports)] if isinstance(group, m.SelectGroup) else group.buckets


def _as_read_back(group: m.Group) -> m.Group:
    if not isinstance(group, m.SelectGroup):
        return group
    return group._replace(stamps=tuple(s for s in sorted(group.stamps) if s[0] in group.ports))


@lru_cache(maxsize=1 << 15)
def _place(rule: m.Rule) -> tuple[tuple[int, int, tuple[tuple[str, int], ...]], tuple[int, ...]]:
    pairs = [(field, v if isinstance(v, tuple) else (v, -1)) for field, v in sorted(rule.match)]
    masks = tuple((field, number(mask)) for field, (_, mask) in pairs)
    return (rule.priority, rule.table, masks), tuple(number(value) for _, (value, _) in pairs)
