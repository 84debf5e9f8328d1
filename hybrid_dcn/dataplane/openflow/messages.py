"""The part of OpenFlow 1.3 that xWeaver speaks, as plain values that no framework defines."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

import numpy as np

from hybrid_dcn.dataplane.interface import DeviceCommand, DeviceEvent

IN_PORT = 0xFFFFFFF8
CONTROLLER = 0xFFFFFFFD
ANY = 0xFFFFFFFF
UNSUPPORTED = 2**64 - 1  # the value of a counter that a switch does not keep
VLAN_PRESENT = 0x1000
OUR_XIDS = range(0x78000000, 0x79000000)
CHANGE_XID = OUR_XIDS[0]  # of all that we send but questions, so that a refusal is known as ours

TRIAL_MAC = "0e:78:00:00:00:04"

# A cookie is our tag, two flags, and a digest of the rule.
COOKIE_TAG = 0x7877 << 48
COOKIE_TAG_ANSWER = 0x7878 << 48  # never read back
COOKIE_TAG_TRIAL = 0x787A << 48  # it matches `TRIAL_MAC`, and so no traffic
COOKIE_TAG_MASK = 0xFFFF << 48
COOKIE_COUNTED = 1 << 47  # its bytes go into the matrix
COOKIE_DELIVERS = 1 << 46  # it says where a host is
COOKIE_DIGEST = COOKIE_DELIVERS - 1


class Action(NamedTuple):
    kind: str  # "output", "group", "push_vlan", "pop_vlan", "dec_ttl", or an OXM field to set
    value: Any = None


PUNT = (Action("output", CONTROLLER),)
Match = tuple[tuple[str, Any], ...]  # OXM names; a masked value is (value, mask)


class RulePlace(NamedTuple):
    """What a switch knows a rule by. A rule that is added to a place replaces the one there."""

    table: int
    priority: int
    match: Match


@dataclass(frozen=True)
class Rule:
    table: int
    priority: int
    match: Match
    actions: tuple[Action, ...] = ()
    goto: int | None = None
    counts: str | None = None  # the rack that this rule's bytes are bound for
    idle_s: int = 0  # if set, the rule lapses by itself, and it is no fault if it is refused
    tag: int = COOKIE_TAG
    before_groups: bool = False  # it must be there before the groups sent with it change
    optional: bool = False  # it is no fault if it is refused
    hard_s: int = 0  # if set, the rule lapses this long after it is added
    meter: int = 0

    def __hash__(self) -> int:
        return self.cookie

    @cached_property
    def place(self) -> RulePlace:
        fields = (pair for pair in self.match if not _is_wildcard(pair[1]))
        return RulePlace(self.table, self.priority, tuple(sorted(fields)))

    @cached_property
    def cookie(self) -> int:
        """Equal for rules that do the same, so a switch's cookies say which rules it has.

        Changing how it is made costs one rewrite of every rule, in place, at the next start.
        """
        words: list[object] = [self.table, self.priority, self.goto or 0, self.meter]
        for name, value in (*self.place.match, *self.actions):
            words += (name, *value) if isinstance(value, tuple) else (name, value or 0)
        text = " ".join(map(str, words))
        digest = int.from_bytes(blake2b(text.encode(), digest_size=6).digest()) >> 2
        delivers = any(action.kind == "eth_src" for action in self.actions)
        flags = COOKIE_COUNTED * (self.counts is not None) | COOKIE_DELIVERS * delivers
        return self.tag | flags | digest


def _is_wildcard(value: object) -> bool:
    return isinstance(value, tuple) and value[1] in (0, "0.0.0.0", "::")


def trial_rule(rule: Rule, priority: int) -> Rule:
    """The rule, narrowed so that it carries no traffic. Such rules differ by their priorities."""
    match = ("eth_dst", TRIAL_MAC), *rule.match
    return replace(rule, priority=priority, match=match, tag=COOKIE_TAG_TRIAL)


class Bucket(NamedTuple):
    actions: tuple[Action, ...]
    watch_port: int = ANY
    watch_group: int = ANY


Stamps = tuple[tuple[int, str], ...]  # ports, each with a source MAC to set on the way out


class SelectGroup(NamedTuple):
    """A bucket of weight 1 for each of `ports`, which it sends to."""

    id: int
    ports: tuple[int, ...]
    relabel: str | None = None  # a destination MAC to set first
    stamps: Stamps = ()
    watches: bool = True  # a bucket is passed over while its port is down

    def bucket(self, port: int) -> Bucket:
        macs = Action("eth_dst", self.relabel), Action("eth_src", dict(self.stamps).get(port))
        actions = (*(action for action in macs if action.value), Action("output", port))
        return Bucket(actions, watch_port=port if self.watches else ANY)


class FailoverGroup(NamedTuple):
    id: int
    buckets: tuple[Bucket, ...]


class PathGroup(NamedTuple):
    """A select group whose buckets, each of weight 1, differ in more than their ports."""

    id: int
    buckets: tuple[Bucket, ...]


Group = SelectGroup | FailoverGroup | PathGroup


class PutGroup(NamedTuple):
    group: Group
    exists: bool


@dataclass(frozen=True)
class DeleteGroup:
    id: int


@dataclass(frozen=True)
class DeleteRule:
    cookie: int


@dataclass(frozen=True)
class DeleteRuleAt:
    place: RulePlace


class SetTables(NamedTuple):
    """A table-features message. Each table matches the same fields, and may lead to the next."""

    tables: int
    rules: int  # in each
    matched: tuple[str, ...]
    masked: tuple[str, ...]
    set_fields: tuple[str, ...]
    actions: tuple[str, ...]


@dataclass(frozen=True)
class Tried:
    """A change that the switch may refuse with no harm done. A refusal carries this xid."""

    message: Message
    xid: int = 0


@dataclass(frozen=True)
class PutMeter:
    """Adds or changes a meter that drops what exceeds its rate."""

    id: int
    packets_per_s: int
    burst: int


@dataclass(frozen=True)
class ReportExpired:
    """Asks for packets whose TTL ran out, which a switch does not send by default."""


@dataclass(frozen=True)
class PacketOut:
    frame: bytes
    actions: tuple[Action, ...]


Subject = Literal[
    "barrier",
    "rules",
    "counters",
    "all_rules",  # whoever made them, with their matches and actions
    "trial_rules",
    "generation",  # the reply has the generation id of the switch's last master
    "master",  # become it, with the generation id given
    "groups",
    "buckets",  # the counters of one group
    "ports",
    "port_counters",
    "description",
    "features",
    "meters",  # the reply has the highest id of a meter that counts packets, or 0
]


# The cookies, under a mask, of the rules that these subjects list.
COOKIES_ASKED: dict[str, tuple[int, int]] = {
    "rules": (COOKIE_TAG, COOKIE_TAG_MASK),
    "counters": (COOKIE_TAG | COOKIE_COUNTED, COOKIE_TAG_MASK | COOKIE_COUNTED),
}


@dataclass(frozen=True)
class Ask:
    """A request whose `Reply` carries the same xid."""

    subject: Subject
    xid: int = 0
    group: int = 0
    generation: int = 0


Change = Rule | PutGroup | DeleteGroup | DeleteRule | DeleteRuleAt | PutMeter | SetTables
Message = Change | Tried | ReportExpired | PacketOut | Ask


class RuleStats(NamedTuple):
    """An item of a reply that lists rules. Most of our own come with no match or actions."""

    cookie: int
    bytes: int
    age_s: float
    match: Mapping[str, Any] = {}
    actions: tuple[Action, ...] = ()
    packets: int = 0
    table: int = 0
    priority: int = 0


class PortState(NamedTuple):
    number: int
    up: bool


class PortCounters(NamedTuple):
    number: int
    sent_bytes: int
    faults: tuple[int, ...] = ()  # dropped in, dropped out, errors in, errors out
    sent_packets: int = 0
    received_bytes: int = 0
    received_packets: int = 0


class BucketCounters(NamedTuple):
    counts: np.ndarray  # [buckets, 2] of packets and bytes


class GroupFeatures(NamedTuple):
    select: bool
    fast_failover: bool  # and groups that lead to groups, which it is of no use without
    max_groups: int
    watches: bool = True  # select groups can pass over a port that is down


@dataclass(frozen=True)
class Connected(DeviceEvent):
    dpid: int
    tables: int


@dataclass(frozen=True)
class Disconnected(DeviceEvent):
    dpid: int


@dataclass(frozen=True)
class Reply(DeviceEvent):
    dpid: int
    xid: int
    items: list[Any] = field(default_factory=list)
    more: bool = False  # another part follows


@dataclass(frozen=True)
class Refused(DeviceEvent):
    dpid: int
    xid: int
    error: str


@dataclass(frozen=True)
class PortChanged(DeviceEvent):
    dpid: int
    state: PortState


@dataclass(frozen=True)
class PacketIn(DeviceEvent):
    dpid: int
    port: int
    frame: bytes


SwitchEvent = Connected | Disconnected | Reply | Refused | PortChanged | PacketIn


@dataclass(frozen=True)
class Send(DeviceCommand):
    dpid: int
    messages: list[Message]


@dataclass(frozen=True)
class HangUp(DeviceCommand):
    dpid: int
