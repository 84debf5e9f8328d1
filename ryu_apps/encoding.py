"""xWeaver's plain messages, as OpenFlow 1.3 bytes."""

from __future__ import annotations

import struct
from functools import lru_cache
from itertools import repeat
from typing import Any

from hybrid_dcn.forwarding import messages as m
from hybrid_dcn.forwarding.packets import VLAN
from ryu_apps.framework import module, parser
from ryu_apps.framework import ofproto as of

_PROTOCOL = module("ofproto.ofproto_protocol").ProtocolDesc(of.OFP_VERSION)
_GROUP_MOD = struct.Struct(of.OFP_HEADER_PACK_STR + of.OFP_GROUP_MOD_PACK_STR[1:])
_ALL_ONES = 2**64 - 1


def encode(message: m.Message) -> bytes:
    match message:
        case m.Rule():
            return _rule(message)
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
        kind, buckets = of.OFPGT_SELECT, map(_select_bucket, group.ports, repeat(group.relabel))
    else:
        kind, buckets = of.OFPGT_FF, map(_bucket, group.buckets)
    body = b"".join(buckets)
    header = of.OFP_VERSION, of.OFPT_GROUP_MOD, _GROUP_MOD.size + len(body), m.CHANGE_XID
    return _GROUP_MOD.pack(*header, command, kind, group.id) + body


@lru_cache(maxsize=1 << 15)
def _select_bucket(port: int, relabel: str | None) -> bytes:
    return _bucket(m.SelectGroup(0, (), relabel).bucket(port), weight=1)


def _pack(message: Any, xid: int = m.CHANGE_XID) -> bytes:
    message.set_xid(xid)
    message.serialize()
    return bytes(message.buf)


@lru_cache(maxsize=1 << 15)
def _rule(rule: m.Rule) -> bytes:
    steps = []
    if rule.actions:
        steps.append(parser.OFPInstructionActions(of.OFPIT_APPLY_ACTIONS, _actions(rule.actions)))
    if rule.goto is not None:
        steps.append(parser.OFPInstructionGotoTable(rule.goto))
    fields = {"priority": rule.priority, "idle_timeout": rule.idle_s, "instructions": steps}
    match = parser.OFPMatch(**dict(rule.match))
    message = parser.OFPFlowMod(_PROTOCOL, rule.cookie, 0, rule.table, match=match, **fields)
    return _pack(message, xid=0 if rule.idle_s else m.CHANGE_XID)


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
    if subject in ("rules", "counters"):
        counted = m.COOKIE_COUNTED * (subject == "counters")
        cookie = {"cookie": m.COOKIE_TAG | counted, "cookie_mask": m.COOKIE_TAG_MASK | counted}
        return parser.OFPFlowStatsRequest(_PROTOCOL, **cookie)
    simple = {
        "barrier": parser.OFPBarrierRequest,
        "groups": parser.OFPGroupDescStatsRequest,
        "ports": parser.OFPPortDescStatsRequest,
        "port_counters": parser.OFPPortStatsRequest,
        "description": parser.OFPDescStatsRequest,
        "features": parser.OFPGroupFeaturesStatsRequest,
    }
    return simple[subject](_PROTOCOL)
