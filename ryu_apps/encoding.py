"""xWeaver's plain messages, as OpenFlow 1.3 bytes."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import Any

from hybrid_dcn.forwarding import messages as m
from hybrid_dcn.forwarding.packets import VLAN
from ryu_apps.framework import module, parser
from ryu_apps.framework import ofproto as of

_PROTOCOL = module("ofproto.ofproto_protocol").ProtocolDesc(of.OFP_VERSION)
_GROUP_MOD = struct.Struct(of.OFP_HEADER_PACK_STR + of.OFP_GROUP_MOD_PACK_STR[1:])
_FLOW_MOD = struct.Struct(of.OFP_HEADER_PACK_STR + of.OFP_FLOW_MOD_PACK_STR0[1:])
_COOKIES_ASKED = {
    "rules": (m.COOKIE_TAG, m.COOKIE_TAG_MASK),
    "counters": (m.COOKIE_TAG | m.COOKIE_COUNTED, m.COOKIE_TAG_MASK | m.COOKIE_COUNTED),
    "leases": (m.COOKIE_TAG_LEASE, m.COOKIE_TAG_MASK),
}
_ALL_ONES = 2**64 - 1


def encode(message: m.Message) -> bytes:
    match message:
        case m.Rule():
            return _flow_mod(message)
        case m.PutGroup(group, exists):
            return _group_mod(group, of.OFPGC_MODIFY if exists else of.OFPGC_ADD)
        case m.DeleteGroup(group_id):
            return _pack(parser.OFPGroupMod(_PROTOCOL, of.OFPGC_DELETE, 0, group_id))
        case m.DeleteRule(cookie):
            where = {"out_port": of.OFPP_ANY, "out_group": of.OFPG_ANY}
            delete = cookie, _ALL_ONES, of.OFPTT_ALL, of.OFPFC_DELETE
            return _pack(parser.OFPFlowMod(_PROTOCOL, *delete, **where))
        case m.PacketOut(frame, actions):
            source = of.OFP_NO_BUFFER, of.OFPP_CONTROLLER
            return _pack(parser.OFPPacketOut(_PROTOCOL, *source, _actions(actions), frame), xid=0)
    return _pack(_question(message.subject), message.xid)


def _group_mod(group: m.Group, command: int) -> bytes:
    """Joined from buckets encoded once: the framework takes 3 ms for a group of 256."""
    if isinstance(group, m.SelectGroup):
        by_port = _select_buckets(group.relabel, group.stamps, group.watches)
        kind, buckets = of.OFPGT_SELECT, map(by_port.__getitem__, group.ports)
    else:
        kind, buckets = of.OFPGT_FF, map(_bucket, group.buckets)
    body = b"".join(buckets)
    header = of.OFP_VERSION, of.OFPT_GROUP_MOD, _GROUP_MOD.size + len(body), m.CHANGE_XID
    return _GROUP_MOD.pack(*header, command, kind, group.id) + body


class _SelectBuckets(dict[int, bytes]):
    """By port, each encoded when it is first asked for."""

    def __init__(self, relabel: str | None, stamps: m.Stamps, watches: bool) -> None:
        self._like = m.SelectGroup(0, (), relabel, stamps, watches)

    def __missing__(self, port: int) -> bytes:
        return self.setdefault(port, _bucket(self._like.bucket(port), weight=1))


_select_buckets = lru_cache(maxsize=1 << 12)(_SelectBuckets)


def _flow_mod(rule: m.Rule) -> bytes:
    """Joined from parts encoded once, too: a large fabric has 100,000 different rules."""
    fields = b"".join(sorted(map(_field, rule.match)))  # a field must follow those that it needs
    match = struct.pack("!HH", of.OFPMT_OXM, 4 + len(fields)) + fields
    body = match + bytes(-len(match) % 8) + _instructions(rule.actions, rule.goto)
    xid = 0 if rule.idle_s else m.CHANGE_XID
    header = of.OFP_VERSION, of.OFPT_FLOW_MOD, _FLOW_MOD.size + len(body), xid
    entry = rule.cookie, 0, rule.table, of.OFPFC_ADD, rule.idle_s, 0, rule.priority
    return _FLOW_MOD.pack(*header, *entry, of.OFP_NO_BUFFER, of.OFPP_ANY, of.OFPG_ANY, 0) + body


@lru_cache(maxsize=1 << 15)
def _field(field: tuple[str, Any]) -> bytes:
    buffer, match = bytearray(), parser.OFPMatch(**dict([field]))
    match.serialize(buffer, 0)
    return bytes(buffer[4 : match.length])


@lru_cache(maxsize=1 << 15)
def _instructions(actions: tuple[m.Action, ...], goto: int | None) -> bytes:
    buffer = bytearray()
    if actions:
        parser.OFPInstructionActions(of.OFPIT_APPLY_ACTIONS, _actions(actions)).serialize(buffer, 0)
    if goto is not None:
        parser.OFPInstructionGotoTable(goto).serialize(buffer, len(buffer))
    return bytes(buffer)


def _pack(message: Any, xid: int = m.CHANGE_XID) -> bytes:
    message.set_xid(xid)
    message.serialize()
    return bytes(message.buf)


@lru_cache(maxsize=1 << 15)
def _bucket(bucket: m.Bucket, weight: int = 0) -> bytes:
    buffer, actions = bytearray(), _actions(bucket.actions)
    parser.OFPBucket(weight, bucket.watch_port, bucket.watch_group, actions).serialize(buffer, 0)
    return bytes(buffer)


def _actions(actions: tuple[m.Action, ...]) -> list[Any]:
    return [_action(action) for action in actions]


def _action(action: m.Action) -> Any:
    match action.kind:
        case "output":
            return parser.OFPActionOutput(action.value, of.OFPCML_NO_BUFFER)
        case "group":
            return parser.OFPActionGroup(action.value)
        case "push_vlan":
            return parser.OFPActionPushVlan(VLAN)
        case "pop_vlan":
            return parser.OFPActionPopVlan()
    return parser.OFPActionSetField(**{action.kind: action.value})


def _question(subject: m.Subject) -> Any:
    if subject in _COOKIES_ASKED:
        cookie, mask = _COOKIES_ASKED[subject]
        return parser.OFPFlowStatsRequest(_PROTOCOL, cookie=cookie, cookie_mask=mask)
    simple = {
        "barrier": parser.OFPBarrierRequest,
        "groups": parser.OFPGroupDescStatsRequest,
        "ports": parser.OFPPortDescStatsRequest,
        "port_counters": parser.OFPPortStatsRequest,
        "description": parser.OFPDescStatsRequest,
        "features": parser.OFPGroupFeaturesStatsRequest,
    }
    return simple[subject](_PROTOCOL)
