"""Our bytes, against those that os-ken's own classes give."""

import struct
from ipaddress import ip_address

import pytest
from helpers.live import lab
from helpers.plant import Plant
from os_ken.ofproto import ofproto_v1_3 as of
from os_ken.ofproto import ofproto_v1_3_parser as parser
from os_ken.ofproto.ofproto_protocol import ProtocolDesc

from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow import table_features
from hybrid_dcn.dataplane.openflow.answers import reply_to
from hybrid_dcn.domain.host import Host
from hybrid_dcn.emulation import profile_relay
from topologies import make_fabric

PROTOCOL = ProtocolDesc(of.OFP_VERSION)


@pytest.fixture
def encode(monkeypatch):
    with monkeypatch.context() as patch:  # Ryu would patch this process with eventlet
        patch.setenv("XWEAVER_FRAMEWORK", "os-ken")
        from ryu_apps.encoding import encode
    return encode


def packed(message, xid=m.CHANGE_XID):
    message.set_xid(xid)
    message.serialize()
    return bytes(message.buf)


def actions(steps):
    special = {
        "output": lambda port: parser.OFPActionOutput(port, of.OFPCML_NO_BUFFER),
        "group": parser.OFPActionGroup,
        "push_vlan": lambda _: parser.OFPActionPushVlan(),
        "dec_ttl": lambda _: parser.OFPActionDecNwTtl(),
        "pop_vlan": lambda _: parser.OFPActionPopVlan(),
    }
    return [
        special[kind](value) if kind in special else parser.OFPActionSetField(**{kind: value})
        for kind, value in steps
    ]


def flow_mod(rule):
    steps = [parser.OFPInstructionActions(of.OFPIT_APPLY_ACTIONS, actions(rule.actions))]
    steps = steps * bool(rule.actions) + [parser.OFPInstructionGotoTable(1)] * bool(rule.goto)
    steps = [parser.OFPInstructionMeter(rule.meter)] * bool(rule.meter) + steps
    fields = {"priority": rule.priority, "idle_timeout": rule.idle_s, "instructions": steps}
    fields |= {"match": parser.OFPMatch(**dict(rule.match))}
    fields |= {"out_port": of.OFPP_ANY, "out_group": of.OFPG_ANY}
    return parser.OFPFlowMod(PROTOCOL, rule.cookie, 0, rule.table, **fields)


def group_mod(group):
    select = isinstance(group, m.SelectGroup)
    buckets = map(group.bucket, group.ports) if select else group.buckets
    buckets = [parser.OFPBucket(select, *b[1:], actions(b.actions)) for b in buckets]
    kind = of.OFPGT_SELECT if select else of.OFPGT_FF
    return parser.OFPGroupMod(PROTOCOL, of.OFPGC_ADD, kind, group.id, buckets)


def test_every_rule_and_group_of_a_rack(tmp_path, encode):
    spec = lab().to_spec()
    spec["racks"]["r0"] |= {"subnet6": "fd00::/64", "vlans": [7]}
    switch = Plant(make_fabric(spec), tmp_path).start().settle().network.switches["r0"]
    for rule in (flow.rule for flow in switch.flows.values()):
        assert encode(rule) == packed(flow_mod(rule), xid=0 if rule.optional else m.CHANGE_XID)
    for group in switch.groups.values():
        assert encode(m.PutGroup(group, exists=False)) == packed(group_mod(group))
    assert any(getattr(group, "stamps", ()) for group in switch.groups.values())


@pytest.mark.parametrize("asker, wanted", [("10.0.0.2", "10.0.0.1"), ("fd00::2", "fd00::1")])
def test_answers_and_deliveries(encode, asker, wanted):
    host = Host(ip_address(asker), "02:00:00:00:00:09", "r0", 3, vlan=7)
    rule = m.Rule(1, 5, *reply_to(host, ip_address(wanted)), optional=True)
    assert encode(rule) == packed(flow_mod(rule), xid=0)
    source = of.OFP_NO_BUFFER, of.OFPP_CONTROLLER
    out = parser.OFPPacketOut(PROTOCOL, *source, actions(rule.actions), b"a frame")
    assert encode(m.PacketOut(b"a frame", rule.actions)) == packed(out, xid=0)


def test_meters_and_expired_packets(encode):
    bands, flags = [parser.OFPMeterBandDrop(200, 400)], of.OFPMF_PKTPS | of.OFPMF_BURST
    add, change = (parser.OFPMeterMod(PROTOCOL, command, flags, 9, bands) for command in (0, 1))
    assert encode(m.PutMeter(9, 200, 400)) == packed(add, xid=0) + packed(change)
    asked = parser.OFPSetAsync(PROTOCOL, [7, 0], [7, 7], [15, 0])
    assert encode(m.ReportExpired()) == packed(asked, xid=0)


def test_deletions(encode):
    where = {"out_port": of.OFPP_ANY, "out_group": of.OFPG_ANY, "priority": 0}
    rule = parser.OFPFlowMod(PROTOCOL, 77, 2**64 - 1, of.OFPTT_ALL, of.OFPFC_DELETE, **where)
    assert encode(m.DeleteRule(77)) == packed(rule)
    assert encode(m.DeleteGroup(9)) == packed(parser.OFPGroupMod(PROTOCOL, of.OFPGC_DELETE, 0, 9))


def test_table_features_are_read_back_alike_by_the_relay(encode):
    wanted = table_features.pipelines(2)[0]
    read = profile_relay._tables(encode(wanted)[16:])
    assert read._replace(masked=set(read.masked)) == wanted._replace(masked=set(wanted.masked))


@pytest.mark.parametrize(
    "subject, body", [(of.OFPMP_DESC, b""), *((of.OFPMP_GROUP_FEATURES, bytes(n)) for n in (0, 40))]
)
def test_an_empty_reply_has_no_items(encode, monkeypatch, subject, body):
    from ryu_apps import decoding

    monkeypatch.setattr(parser, "_MSG_PARSERS", dict(parser._MSG_PARSERS))
    decoding.read_long_replies_quickly()
    header = 4, of.OFPT_MULTIPART_REPLY, 16 + len(body), m.OUR_XIDS[1]
    data = struct.pack("!BBHIHH4x", *header, subject, 0) + body
    assert decoding.items_of(parser.msg_parser(PROTOCOL, *header, data)) == []


@pytest.mark.parametrize("start", [m.OUR_XIDS[0] - 2, m.OUR_XIDS[0] + 12_345])
def test_other_apps_never_get_one_of_our_xids(encode, start):
    from ryu_apps.listener import _Datapath

    datapath = _Datapath.__new__(_Datapath)
    ProtocolDesc.__init__(datapath, of.OFP_VERSION)
    datapath.xid = start
    xids = [datapath.set_xid(parser.OFPFlowStatsRequest(datapath)) for _ in range(4)]
    assert len(set(xids)) == 4
    assert not any(xid in m.OUR_XIDS for xid in xids)
