"""Between xWeaver's plain messages and the framework's OpenFlow 1.3 classes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from hybrid_dcn.forwarding import messages as m
from hybrid_dcn.forwarding.labels import is_our_group
from hybrid_dcn.forwarding.packets import VLAN
from ryu_apps.framework import module, parser
from ryu_apps.framework import ofproto as of

_PROTOCOL = module("ofproto.ofproto_protocol").ProtocolDesc(of.OFP_VERSION)
_GROUP_TYPES = {"select": of.OFPGT_SELECT, "failover": of.OFPGT_FF}
_ALL_ONES = 2**64 - 1


def encode(message: m.Message) -> bytes:
    match message:
        case m.Rule():
            return _rule(message)
        case m.PutGroup(group, exists):
            command = of.OFPGC_MODIFY if exists else of.OFPGC_ADD
            weight = int(group.kind == "select")
            buckets = _Encoded(b"".join([_bucket(bucket, weight) for bucket in group.buckets]))
            kind = _GROUP_TYPES[group.kind]
            return _pack(parser.OFPGroupMod(_PROTOCOL, command, kind, group.id, [buckets]))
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


def decode(reply: Any) -> list[Any]:
    """The items of one part of a multipart reply."""
    body = reply.body
    match reply.type:
        case of.OFPMP_FLOW:
            return [_rule_stats(flow) for flow in body]
        case of.OFPMP_GROUP_DESC:
            return [_group(group) for group in body if is_our_group(group.group_id)]
        case of.OFPMP_PORT_DESC:
            return [port_state(port) for port in body if port.port_no <= of.OFPP_MAX]
        case of.OFPMP_PORT_STATS:
            return [m.PortCounters(port.port_no, port.tx_bytes) for port in body]
        case of.OFPMP_DESC:
            return [body.dp_desc.decode(errors="replace")]
        case of.OFPMP_GROUP_FEATURES:
            select, failover = (body.types >> kind & 1 for kind in _GROUP_TYPES.values())
            chains = failover and body.capabilities & of.OFPGFC_CHAINING
            return [m.GroupFeatures(bool(select), bool(chains), body.max_groups[of.OFPGT_SELECT])]
    return []


def port_state(port: Any, deleted: bool = False) -> m.PortState:
    down = deleted or port.state & of.OFPPS_LINK_DOWN or port.config & of.OFPPC_PORT_DOWN
    return m.PortState(port.port_no, not down)


def error_text(error: Any) -> str:
    if error.type == of.OFPET_EXPERIMENTER:
        return "a vendor's own error"
    return str(of.ofp_error_code_to_str(error.type, error.code))


class _Encoded:
    """Buckets that are already bytes: the framework takes 3 ms to encode a group of 256."""

    def __init__(self, data: bytes) -> None:
        self.data, self.len = data, len(data)

    def serialize(self, buffer: bytearray, _offset: int) -> None:
        buffer += self.data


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
    fields = {"priority": rule.priority, "match": parser.OFPMatch(**dict(rule.match))}
    return _pack(
        parser.OFPFlowMod(_PROTOCOL, rule.cookie, 0, rule.table, **fields, instructions=steps)
    )


@lru_cache(maxsize=1 << 15)
def _bucket(bucket: m.Bucket, weight: int) -> bytes:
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


def _rule_stats(flow: Any) -> m.RuleStats:
    age_s = flow.duration_sec + flow.duration_nsec / 1e9
    actions = (action for step in flow.instructions for action in getattr(step, "actions", ()))
    read = dict(flow.match.items()), tuple(_read_actions(actions))
    return m.RuleStats(flow.cookie, flow.byte_count, age_s, *read)


def _group(group: Any) -> m.Group:
    buckets = tuple(
        m.Bucket(tuple(_read_actions(bucket.actions)), bucket.watch_port, bucket.watch_group)
        for bucket in group.buckets
    )
    return m.Group(group.group_id, "failover" if group.type == of.OFPGT_FF else "select", buckets)


def _read_actions(actions: Any) -> Iterator[m.Action]:
    for action in actions:
        if action.cls_action_type == of.OFPAT_OUTPUT:
            yield m.Action("output", action.port)
        elif action.cls_action_type == of.OFPAT_GROUP:
            yield m.Action("group", action.group_id)
        elif action.cls_action_type == of.OFPAT_SET_FIELD:
            yield m.Action(action.key, action.value)
