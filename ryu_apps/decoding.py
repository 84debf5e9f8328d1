"""Converts the framework's OpenFlow messages into those of `dataplane.openflow.messages`."""

from __future__ import annotations

import struct
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow.labels import is_our_group
from ryu_apps.framework import ofproto as of
from ryu_apps.framework import parser
from ryu_apps.framework_types import Datapath, Error, GroupFeatures, MultipartReply, Port

# Length, table, seconds, nanoseconds, priority, cookie, packets and bytes.
_FLOW = struct.Struct("!HBxIIH10xQQQ")
_GROUP = struct.Struct(of.OFP_GROUP_DESC_STATS_PACK_STR)
_BARE_ACTIONS = {
    of.OFPAT_PUSH_VLAN: "push_vlan",
    of.OFPAT_POP_VLAN: "pop_vlan",
    of.OFPAT_DEC_NW_TTL: "dec_ttl",
}
_traffic = attrgetter("tx_packets", "rx_bytes", "rx_packets")
_faults = attrgetter("rx_dropped", "tx_dropped", "rx_errors", "tx_errors")


def read_long_replies_quickly() -> None:
    """Installs a quick parser for replies to our requests; the framework's can take seconds.

    Other apps that listen for these replies see them empty.
    """
    usual = parser._MSG_PARSERS[of.OFPT_MULTIPART_REPLY]
    quick = {
        of.OFPMP_FLOW: (parser.OFPFlowStatsReply, _rules),
        of.OFPMP_GROUP: (parser.OFPGroupStatsReply, _bucket_counters),
        of.OFPMP_GROUP_DESC: (parser.OFPGroupDescStatsReply, _groups),
    }
    # The framework raises on one of these that has no body.
    single = {
        of.OFPMP_DESC: (parser.OFPDescStatsReply, bytes),
        of.OFPMP_GROUP_FEATURES: (parser.OFPGroupFeaturesStatsReply, bytes),
    }

    def parse(
        datapath: Datapath, version: int, kind: int, length: int, xid: int, data: bytes
    ) -> object:
        subject, flags = struct.unpack_from("!HH", data, of.OFP_HEADER_SIZE)
        ours = quick | single if length == of.OFP_MULTIPART_REPLY_SIZE else quick
        if xid not in m.OUR_XIDS or subject not in ours:
            return usual(datapath, version, kind, length, xid, data)
        make, read = ours[subject]
        reply = make(datapath, body=[], flags=flags)
        reply.set_headers(version, kind, length, xid)
        reply.type = subject
        reply.items = list(read(bytes(data[of.OFP_MULTIPART_REPLY_SIZE :])))
        return reply

    # os-ken has a thread for each switch. If all parsed at once, a REST read would wait for them.
    turn = threading.Lock()

    def parse_in_turn(*message: Any) -> object:
        with turn:
            return parse(*message)

    parser._MSG_PARSERS[of.OFPT_MULTIPART_REPLY] = parse_in_turn


def items_of(reply: MultipartReply) -> list[object]:
    """The items in one part of a multipart reply."""
    body = reply.body
    match reply.type:
        case of.OFPMP_PORT_DESC:
            return [port_state(port) for port in body if port.port_no <= of.OFPP_MAX]
        case of.OFPMP_PORT_STATS:
            return [m.PortCounters(p.port_no, p.tx_bytes, _faults(p), *_traffic(p)) for p in body]
        case of.OFPMP_DESC if body:
            texts = body.dp_desc, body.mfr_desc, body.hw_desc, body.sw_desc
            return [text.decode(errors="replace") for text in texts]
        case of.OFPMP_METER_FEATURES:
            return [each.max_meter * bool(each.capabilities & of.OFPMF_PKTPS) for each in body]
        case of.OFPMP_GROUP_FEATURES:  # one that names no type has said nothing
            return [_group_features(body)] if body and body.types else []
    return list(reply.items)


def _group_features(body: GroupFeatures) -> m.GroupFeatures:
    select, failover = (bool(body.types >> kind & 1) for kind in (of.OFPGT_SELECT, of.OFPGT_FF))
    failover &= bool(body.capabilities & of.OFPGFC_CHAINING)
    watches = bool(body.capabilities & of.OFPGFC_SELECT_LIVENESS)
    return m.GroupFeatures(select, failover, body.max_groups[of.OFPGT_SELECT], watches)


def port_state(port: Port, deleted: bool = False) -> m.PortState:
    shut = port.config & (of.OFPPC_PORT_DOWN | of.OFPPC_NO_RECV | of.OFPPC_NO_FWD)
    down = port.state & (of.OFPPS_LINK_DOWN | of.OFPPS_BLOCKED)
    return m.PortState(port.port_no, not (deleted or shut or down))


def error_text(error: Error) -> str:
    if error.type == of.OFPET_EXPERIMENTER:
        return "a vendor's own error"
    return str(of.ofp_error_code_to_str(error.type, error.code))


def _records(data: bytes) -> Iterator[bytes]:
    """Splits flows, groups or buckets, each of which begins with its length."""
    start = 0
    while start < len(data):
        length = data[start] << 8 | data[start + 1]
        if not length:
            raise ValueError("a record of no length")
        yield data[start : start + length]
        start += length


def _rules(data: bytes) -> Iterator[m.RuleStats]:
    for record in _records(data):
        _, table, seconds, nanoseconds, priority, cookie, packets, sent = _FLOW.unpack_from(record)
        age_s, counts = seconds + nanoseconds / 1e9, (packets, table, priority)
        if cookie & m.COOKIE_DELIVERS or not cookie:  # with no cookie, only these identify it
            flow = parser.OFPFlowStats.parser(record, 0)
            steps = (
                action for step in flow.instructions for action in getattr(step, "actions", ())
            )
            match, actions = dict(flow.match.items()), _actions(steps)
            yield m.RuleStats(cookie, sent, age_s, match, actions, *counts)
        else:
            yield m.RuleStats(cookie, sent, age_s, {}, (), *counts)


def _bucket_counters(data: bytes) -> Iterator[m.BucketCounters]:
    for record in _records(data):
        counts = np.frombuffer(record, ">u8", offset=of.OFP_GROUP_STATS_SIZE)
        yield m.BucketCounters(counts.reshape(-1, 2).astype(np.uint64))


def _groups(data: bytes) -> Iterator[m.Group]:
    for record in _records(data):
        _, kind, group_id = _GROUP.unpack_from(record)
        if not is_our_group(group_id):
            continue
        buckets = tuple(map(_bucket, _records(record[_GROUP.size :])))
        if kind == of.OFPGT_FF:
            yield m.FailoverGroup(group_id, buckets)
        else:
            yield _select_group(group_id, buckets)


def _select_group(group_id: int, buckets: tuple[m.Bucket, ...]) -> m.SelectGroup:
    if not buckets:
        return m.SelectGroup(group_id, ())
    ports = tuple([bucket.actions[-1].value for bucket in buckets])
    sets = {port: dict(b.actions) for port, b in dict(zip(ports, buckets, strict=True)).items()}
    stamps = sorted((port, done["eth_src"]) for port, done in sets.items() if "eth_src" in done)
    watches = buckets[0].watch_port != m.ANY
    return m.SelectGroup(group_id, ports, sets[ports[0]].get("eth_dst"), tuple(stamps), watches)


@lru_cache(maxsize=1 << 15)
def _bucket(record: bytes) -> m.Bucket:
    bucket = parser.OFPBucket.parser(record, 0)
    return m.Bucket(_actions(bucket.actions), bucket.watch_port, bucket.watch_group)


def _actions(actions: Iterable[Any]) -> tuple[m.Action, ...]:
    read = []
    for action in actions:
        if action.cls_action_type == of.OFPAT_OUTPUT:
            read.append(m.Action("output", action.port))
        elif action.cls_action_type == of.OFPAT_GROUP:
            read.append(m.Action("group", action.group_id))
        elif action.cls_action_type == of.OFPAT_SET_FIELD:
            read.append(m.Action(action.key, action.value))
        elif action.cls_action_type in _BARE_ACTIONS:
            read.append(m.Action(_BARE_ACTIONS[action.cls_action_type]))
    return tuple(read)
