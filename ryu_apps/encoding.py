"""Encodes the messages of `dataplane.openflow.messages` as OpenFlow 1.3 bytes.

What is sent by the hundred thousand is joined from parts that are each packed once. The
frameworks' own classes would take seconds.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address
from itertools import repeat
from typing import Any

from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow.packets import VLAN
from ryu_apps.framework import module, parser
from ryu_apps.framework import ofproto as of

PROTOCOL = module("ofproto.ofproto_protocol").ProtocolDesc(of.OFP_VERSION)
_FIELDS = {field.name: field for field in of.oxm_types}
_ACTIONS = {
    "output": of.OFPAT_OUTPUT,
    "group": of.OFPAT_GROUP,
    "push_vlan": of.OFPAT_PUSH_VLAN,
    "pop_vlan": of.OFPAT_POP_VLAN,
    "set_field": of.OFPAT_SET_FIELD,
    "dec_ttl": of.OFPAT_DEC_NW_TTL,
}
_QUESTIONS = {
    "barrier": parser.OFPBarrierRequest,
    "all_rules": parser.OFPFlowStatsRequest,
    "groups": parser.OFPGroupDescStatsRequest,
    "ports": parser.OFPPortDescStatsRequest,
    "port_counters": parser.OFPPortStatsRequest,
    "description": parser.OFPDescStatsRequest,
    "features": parser.OFPGroupFeaturesStatsRequest,
    "meters": parser.OFPMeterFeaturesStatsRequest,
}
_ALL_ONES = 2**64 - 1
_UNBUFFERED = of.OFP_NO_BUFFER, of.OFPP_ANY, of.OFPG_ANY, 0  # how every flow-mod of ours ends
_cached = lru_cache(maxsize=1 << 15)


def encode(message: m.Message) -> bytes:
    match message:
        case m.Rule():
            return _put_rule(message)
        case m.PutGroup():
            return _put_group(message.group, of.OFPGC_MODIFY if message.exists else of.OFPGC_ADD)
        case m.DeleteGroup(group_id):
            return _group_mod(of.OFPGC_DELETE, 0, group_id)
        case m.DeleteRule(cookie):
            entry = cookie, _ALL_ONES, of.OFPTT_ALL, of.OFPFC_DELETE, 0, 0, 0
            head = struct.pack(of.OFP_FLOW_MOD_PACK_STR0, *entry, *_UNBUFFERED)
            return _message(of.OFPT_FLOW_MOD, head + _match(()))
        case m.PutMeter():  # adding fails if it exists, and then the change is what counts
            return _put_meter(message, of.OFPMC_ADD, 0) + _put_meter(message, of.OFPMC_MODIFY)
        case m.ReportExpired():  # every reason, for packet-ins, ports and removed rules
            return _message(of.OFPT_SET_ASYNC, struct.pack("!6I", 7, 0, 7, 7, 15, 0), xid=0)
        case m.DeleteRuleAt(place):
            entry = 0, 0, place.table, of.OFPFC_DELETE_STRICT, 0, 0, place.priority
            head = struct.pack(of.OFP_FLOW_MOD_PACK_STR0, *entry, *_UNBUFFERED)
            return _message(of.OFPT_FLOW_MOD, head + _match(place.match))
        case m.SetTables():
            return _set_tables(message)
        case m.Tried(m.PutMeter() as meter, xid):
            return _put_meter(meter, of.OFPMC_ADD, 0) + _put_meter(meter, of.OFPMC_MODIFY, xid)
        case m.Tried(change, xid):
            packed = encode(change)
            return packed[:4] + xid.to_bytes(4) + packed[8:]
        case m.Ask("generation" | "master" as subject):
            role = of.OFPCR_ROLE_MASTER if subject == "master" else of.OFPCR_ROLE_NOCHANGE
            body = struct.pack(of.OFP_ROLE_REQUEST_PACK_STR, role, message.generation)
            return _message(of.OFPT_ROLE_REQUEST, body, message.xid)
        case m.PacketOut(frame, actions):
            steps, source = _actions(actions), (of.OFP_NO_BUFFER, of.OFPP_CONTROLLER)
            head = struct.pack(of.OFP_PACKET_OUT_PACK_STR, *source, len(steps))
            return _message(of.OFPT_PACKET_OUT, head + steps + frame, xid=0)
    return _message(*_question(message.subject, message.group), message.xid)


def _message(kind: int, body: bytes, xid: int = m.CHANGE_XID) -> bytes:
    length = of.OFP_HEADER_SIZE + len(body)
    return struct.pack(of.OFP_HEADER_PACK_STR, of.OFP_VERSION, kind, length, xid) + body


def _put_group(group: m.Group, command: int) -> bytes:
    if isinstance(group, m.SelectGroup):
        by_port = _select_buckets(group.relabel, group.stamps, group.watches)
        kind, buckets = of.OFPGT_SELECT, map(by_port.__getitem__, group.ports)
    elif isinstance(group, m.PathGroup):
        kind, buckets = of.OFPGT_SELECT, map(_bucket, group.buckets, repeat(1))
    else:
        return _put_failover_group(group, command)
    return _group_mod(command, kind, group.id, buckets)


@_cached
def _put_failover_group(group: m.FailoverGroup, command: int) -> bytes:
    return _group_mod(command, of.OFPGT_FF, group.id, map(_bucket, group.buckets))


def _group_mod(command: int, kind: int, group_id: int, buckets: Iterable[bytes] = ()) -> bytes:
    head = struct.pack(of.OFP_GROUP_MOD_PACK_STR, command, kind, group_id)
    return _message(of.OFPT_GROUP_MOD, head + b"".join(buckets))


@_cached
def _put_rule(rule: m.Rule) -> bytes:
    entry = rule.cookie, 0, rule.table, of.OFPFC_ADD, rule.idle_s, rule.hard_s, rule.priority
    body = struct.pack(of.OFP_FLOW_MOD_PACK_STR0, *entry, *_UNBUFFERED) + _match(rule.match)
    if rule.meter:
        body += _padded(of.OFPIT_METER, rule.meter.to_bytes(4))
    if rule.actions:
        body += _padded(of.OFPIT_APPLY_ACTIONS, bytes(4) + _actions(rule.actions))
    if rule.goto is not None:
        body += _padded(of.OFPIT_GOTO_TABLE, bytes([rule.goto]))
    return _message(of.OFPT_FLOW_MOD, body, xid=0 if rule.idle_s or rule.optional else m.CHANGE_XID)


def _put_meter(meter: m.PutMeter, command: int, xid: int = m.CHANGE_XID) -> bytes:
    head = struct.pack(
        of.OFP_METER_MOD_PACK_STR, command, of.OFPMF_PKTPS | of.OFPMF_BURST, meter.id
    )
    band = _padded(of.OFPMBT_DROP, struct.pack("!II", meter.packets_per_s, meter.burst))
    return _message(of.OFPT_METER_MOD, head + band, xid)


def _set_tables(wanted: m.SetTables) -> bytes:
    def fields(kind: int, names: tuple[str, ...], masked: tuple[str, ...] = ()) -> object:
        ids = [parser.OFPOxmId(name, hasmask=name in masked) for name in names]
        return parser.OFPTableFeaturePropOxm(kind, oxm_ids=ids)

    def table(number: int) -> object:
        onward = list(range(number + 1, wanted.tables))
        steps = [of.OFPIT_APPLY_ACTIONS, *[of.OFPIT_GOTO_TABLE] * bool(onward)]
        instructions = list(map(parser.OFPInstructionId, steps))
        actions = [parser.OFPActionId(_ACTIONS[kind]) for kind in wanted.actions]
        properties = [
            parser.OFPTableFeaturePropInstructions(of.OFPTFPT_INSTRUCTIONS, None, instructions),
            parser.OFPTableFeaturePropNextTables(of.OFPTFPT_NEXT_TABLES, None, onward),
            parser.OFPTableFeaturePropActions(of.OFPTFPT_WRITE_ACTIONS, None, []),
            parser.OFPTableFeaturePropActions(of.OFPTFPT_APPLY_ACTIONS, None, actions),
            fields(of.OFPTFPT_MATCH, wanted.matched, wanted.masked),
            fields(of.OFPTFPT_WILDCARDS, wanted.matched),
            fields(of.OFPTFPT_WRITE_SETFIELD, ()),
            fields(of.OFPTFPT_APPLY_SETFIELD, wanted.set_fields),
        ]
        name = f"xweaver-{number}".encode()
        return parser.OFPTableFeaturesStats(number, name, 0, 0, 0, wanted.rules, properties)

    request = parser.OFPTableFeaturesStatsRequest(PROTOCOL, 0, [*map(table, range(wanted.tables))])
    request.serialize()
    return _message(request.msg_type, bytes(request.buf[of.OFP_HEADER_SIZE :]))


class _SelectBuckets(dict[int, bytes]):
    """By port, each packed when it is first asked for."""

    def __init__(self, relabel: str | None, stamps: m.Stamps, watches: bool) -> None:
        self._like = m.SelectGroup(0, (), relabel, stamps, watches)

    def __missing__(self, port: int) -> bytes:
        return self.setdefault(port, _bucket(self._like.bucket(port), weight=1))


_select_buckets = lru_cache(maxsize=1 << 12)(_SelectBuckets)


@_cached
def _bucket(bucket: m.Bucket, weight: int = 0) -> bytes:
    steps, watched = _actions(bucket.actions), (bucket.watch_port, bucket.watch_group)
    head = struct.pack(of.OFP_BUCKET_PACK_STR, of.OFP_BUCKET_SIZE + len(steps), weight, *watched)
    return head + steps


def _actions(actions: tuple[m.Action, ...]) -> bytes:
    return b"".join(map(_action, actions))


@_cached
def _action(action: m.Action) -> bytes:
    match action.kind:
        case "output":
            return _padded(of.OFPAT_OUTPUT, struct.pack("!IH", action.value, of.OFPCML_NO_BUFFER))
        case "group":
            return _padded(of.OFPAT_GROUP, action.value.to_bytes(4))
        case "push_vlan":
            return _padded(of.OFPAT_PUSH_VLAN, VLAN.to_bytes(2))
        case "dec_ttl":
            return _padded(of.OFPAT_DEC_NW_TTL, b"")
        case "pop_vlan":
            return _padded(of.OFPAT_POP_VLAN, b"")
    return _padded(of.OFPAT_SET_FIELD, _field(action))


def _padded(kind: int, body: bytes) -> bytes:
    """An action or an instruction. Its length counts its padding, which a match's does not."""
    body += bytes(-(4 + len(body)) % 8)
    return struct.pack("!HH", kind, 4 + len(body)) + body


def _match(match: m.Match) -> bytes:
    fields = b"".join(sorted(map(_field, match)))  # a field must follow those that it needs
    return (
        struct.pack("!HH", of.OFPMT_OXM, 4 + len(fields)) + fields + bytes(-(4 + len(fields)) % 8)
    )


@_cached
def _field(named: tuple[str, Any]) -> bytes:
    field, masked = _FIELDS[named[0]], isinstance(named[1], tuple)
    parts = named[1] if masked else named[1:]
    value = b"".join(_value(part, field.type.size) for part in parts)
    return (field.oxm_type << 9 | masked << 8 | len(value)).to_bytes(4) + value


def _value(value: int | str, size: int) -> bytes:
    if isinstance(value, int):
        return value.to_bytes(size)
    return bytes.fromhex(value.replace(":", "")) if size == 6 else ip_address(value).packed


@_cached
def _question(subject: m.Subject, group: int) -> tuple[int, bytes]:
    """The multipart type and the body of a request."""
    if subject == "trial_rules":  # by their match, since the switch may keep no cookies
        request = parser.OFPFlowStatsRequest(PROTOCOL, match=parser.OFPMatch(eth_dst=m.TRIAL_MAC))
    elif subject in m.COOKIES_ASKED:
        cookie, mask = m.COOKIES_ASKED[subject]
        request = parser.OFPFlowStatsRequest(PROTOCOL, cookie=cookie, cookie_mask=mask)
    elif subject == "buckets":
        request = parser.OFPGroupStatsRequest(PROTOCOL, group_id=group)
    else:
        request = _QUESTIONS[subject](PROTOCOL)
    request.serialize()
    return request.msg_type, bytes(request.buf[of.OFP_HEADER_SIZE :])
