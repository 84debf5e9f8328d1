"""Faults that other controllers have hit, at the level of messages."""

from ipaddress import IPv4Address, IPv6Address

import numpy as np
import pytest
from helpers.chaos import darken
from hypothesis import given
from hypothesis import strategies as st

from hybrid_dcn.dataplane.openflow import hosts, packets
from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.messages import HangUp, Send
from hybrid_dcn.dataplane.openflow.packets import Frame
from hybrid_dcn.dataplane.openflow.plane import PACKET_INS_PER_S
from hybrid_dcn.domain.decision import Decision
from hybrid_dcn.simulation.switch import number
from topologies import Port

MAC = "02:00:00:00:00:99"


def arp(sender, target, operation=1):
    addresses = bytes.fromhex(MAC.replace(":", "")) + IPv4Address(sender).packed
    body = bytes.fromhex(f"000108000604000{operation}") + addresses + bytes(6)
    return Frame(packets.BROADCAST, MAC, packets.ARP, body + IPv4Address(target).packed).pack()


def hear(plant, rack, port, frame):
    """The packet-outs that the frame causes, as (dpid, message)."""
    plant.controller.handle(m.PacketIn(plant.fabric.racks[rack].dpid, port, frame), plant.now)
    sends = [command for command in plant.controller.take_commands() if isinstance(command, Send)]
    names = plant.controller.dataplane.switches.names
    for send in sends:
        for message in send.messages:
            plant.network.apply(names[send.dpid], message, plant.now)
    return [(s.dpid, out) for s in sends for out in s.messages if isinstance(out, m.PacketOut)]


def known(plant):
    return plant.controller.dataplane.forwarder.hosts.known


def test_arp_is_answered_on_its_own_port_and_never_flooded(plant):
    [(dpid, out)] = hear(plant, "r0", 2, arp("10.0.0.9", "10.0.2.7"))
    assert (dpid, out.actions) == (1, (m.Action("output", 2),))
    reply = Frame.parse(out.frame)
    assert (reply.destination, reply.source) == (MAC, FABRIC_MAC)
    assert packets.read_neighbour(reply) == (IPv4Address("10.0.2.7"), None)


@pytest.mark.parametrize(
    "sender, target", [("0.0.0.0", "10.0.0.9"), ("10.0.0.9", "10.0.0.9"), ("10.0.0.9", "192.0.2.1")]
)
def test_address_checks_and_foreign_addresses_get_no_answer(plant, sender, target):
    assert hear(plant, "r0", 2, arp(sender, target)) == []


def test_hosts_are_learned_on_host_ports_only(plant):
    before = dict(known(plant))
    for port in (3, 5, 77):
        assert hear(plant, "r0", port, arp("10.0.0.9", "10.0.2.7")) == []
    hear(plant, "r0", 2, arp("192.0.2.9", "10.0.2.7"))
    assert known(plant) == before


@pytest.mark.parametrize("kind", [0x88CC, packets.PROBE, packets.ARP, packets.IPV4, packets.IPV6])
@pytest.mark.parametrize("port", [1, 3, 5])
def test_no_probe_lldp_or_broadcast_is_forwarded(plant, kind, port):
    to = packets.NEAREST_BRIDGE if kind in (0x88CC, packets.PROBE) else packets.BROADCAST
    headers = {"in_port": port, "eth_type": kind, "eth_dst": number(to)}
    headers["ipv4_dst"] = number("10.0.1.255")
    outputs = {output.port for output in plant.network.switches["r0"].forward(headers)}
    punted = (port, kind) in ((1, packets.ARP), (3, packets.PROBE), (5, packets.PROBE))
    assert outputs == ({m.CONTROLLER} if punted else set())


def test_a_host_cannot_use_a_label_to_pass_uncounted(plant):
    label = plant.controller.dataplane.forwarder.labels["r1"]
    headers = {"in_port": 1, "eth_type": 0x1234, "eth_dst": number(label.planned_mac)}
    assert plant.network.switches["r0"].forward(headers) == []


def test_a_forged_probe_proves_nothing(make_plant):
    plant = make_plant(settle=False, prepare=lambda p: darken(p, set(p.fabric.circuit_ports)))
    plant.run(60, until=lambda: plant.moves)
    for _ in range(100):
        plant.run(0.1)
        for rack in plant.fabric.racks:
            for port in (1, 5):
                hear(plant, rack, port, Frame(FABRIC_MAC, MAC, packets.PROBE, bytes(16)).pack())
    assert not plant.controller.loop.optics.proved


def test_a_host_that_moves_is_followed_at_once(plant):
    host = plant.network.hosts["r1"]
    moved = Frame(packets.BROADCAST, host.mac, packets.RARP, bytes(28)).pack()
    hear(plant, "r3", 1, moved)
    plant.network.hosts["r3"] = host._replace(rack="r3")
    assert known(plant)[host.address].rack == "r3"
    for source in ("r0", "r2"):
        assert plant.network.trace(source, "r3").delivered == pytest.approx(1)
    plant.start().run(5)
    assert known(plant)[host.address].rack == "r3", "a restart reads hosts back from the rules"


def test_a_silent_host_is_looked_for_and_gets_what_waited(plant):
    packet = Frame(FABRIC_MAC, MAC, packets.IPV4, bytes(16) + IPv4Address("10.0.2.50").packed)
    [(dpid, question)] = hear(plant, "r2", 3, packet.pack())
    assert (dpid, [action.value for action in question.actions]) == (3, [1, 2])
    [(_, held)] = hear(plant, "r2", 2, arp("10.0.2.50", "0.0.0.0", operation=2))
    assert (held.frame, held.actions[-1]) == (packet.pack(), m.Action("output", 2))


def test_bad_frames_are_counted_and_dropped(plant):
    kinds = st.sampled_from([b"\x08\x06", b"\x08\0", b"\x86\xdd", b"\x81\0", b"\x88\xb5"])

    @given(kinds, st.binary(max_size=90), st.sampled_from([1, 3, 5]))
    def survives(kind, rest, port):
        hear(plant, "r0", port, bytes(12) + kind + rest)

    survives()
    hear(plant, "r0", 1, b"\1\2")
    assert plant.controller.counts["bad_frames"] > 1


def test_packet_ins_and_hosts_are_capped(plant, monkeypatch):
    monkeypatch.setattr(hosts, "MOST_HOSTS_A_RACK", 10)
    frames = (arp(f"10.0.0.{n % 200 + 2}", "10.0.1.1") for n in range(PACKET_INS_PER_S + 50))
    assert sum(len(hear(plant, "r0", 2, frame)) for frame in frames) == PACKET_INS_PER_S
    assert hear(plant, "r1", 2, arp("10.0.1.7", "10.0.0.1")), "other ports are still heard"
    assert sum(host.rack == "r0" for host in known(plant).values()) == 10


def test_neighbour_discovery_has_a_right_checksum():
    asked = Frame("33:33:ff:00:00:01", MAC, packets.IPV6, b"")
    payload = packets.answer(asked, IPv6Address("fd00::5"), IPv6Address("fd00::1")).payload
    covered = payload[8:40] + bytes([0, 0, 0, 32, 0, 0, 0, 58]) + payload[40:]
    total = int(np.frombuffer(covered, ">u2").sum())
    assert (total & 0xFFFF) + (total >> 16) == 0xFFFF


def test_an_unknown_switch_is_refused(plant):
    plant.controller.handle(m.Connected(0xBAD, 8), plant.now)
    assert HangUp(0xBAD) in plant.controller.take_commands()


def rate(plant):
    return plant.controller.dataplane.latest.rates[0, 1]


def counting_rule(plant):
    return next(f for f in plant.network.switches["r0"].flows.values() if f.rule.counts == "r1")


@pytest.mark.parametrize("value", [0, 2**63 + 5, 2**64 - 1])
def test_a_reset_or_absurd_counter_is_not_traffic(plant, value):
    plant.offered = {("r0", "r1"): 1e8}
    plant.run(5)
    assert rate(plant) == pytest.approx(1e8, rel=0.02)
    counting_rule(plant).bytes = value
    for _ in range(4):
        plant.run(1)
        assert 0 <= rate(plant) <= 1.02e8
    assert plant.controller.dataplane.latest.total_bytes[0, 1] < 1e9


def test_a_missed_poll_is_not_zero_and_is_caught_up(plant):
    plant.offered = {("r0", "r1"): 1e8}
    plant.run(5)
    plant.deaf = {"r0"}
    plant.run(9)
    assert rate(plant) == pytest.approx(1e8, rel=0.02)
    plant.deaf = set()
    plant.run(12)
    counted = plant.controller.dataplane.latest.total_bytes[0, 1]
    assert counted == pytest.approx(counting_rule(plant).bytes, abs=1.1e8)


def test_a_reply_in_parts_is_joined_by_xid(plant):
    switches = plant.controller.dataplane.switches
    asking = switches.ask(["r0"], "port_counters")
    wait = next(asking)
    xid = switches.outbox[1][-1].xid
    switches.on_reply("r0", m.Reply(1, xid, [1], more=True))
    switches.on_reply("r0", m.Reply(1, xid + 1, [9]))
    assert not wait.ready()
    switches.on_reply("r0", m.Reply(1, xid, [2]))
    with pytest.raises(StopIteration) as done:
        asking.send(True)
    assert done.value.value == {"r0": [1, 2]}


def test_a_restart_writes_no_rule_and_leaves_other_apps_alone(plant):
    switch, theirs = plant.network.switches["r0"], m.SelectGroup(5, ())
    switch.apply(m.PutGroup(theirs, exists=False), plant.now)
    born = {cookie: flow.born for cookie, flow in switch.flows.items() if flow.rule.actions}
    plant.lossless, moves, groups = True, plant.moves, dict(switch.groups)
    plant.planner.decide = lambda _, plan=plant.controller.loop.plan: Decision(plan, None, "same")
    plant.start().settle()
    assert all(switch.groups[number] is group for number, group in groups.items())
    assert born == {c: flow.born for c, flow in switch.flows.items() if flow.rule.actions}
    assert switch.groups[5] == theirs
    assert plant.moves == moves


def test_a_reload_that_removes_a_rack_leaves_the_others_rules_alone(plant):
    spec = plant.fabric.to_spec()
    del spec["racks"]["r0"], spec["ocs"]["main"]["ports"]["r0:5"]
    spec["links"] = [link for link in spec["links"] if not link["a"].startswith("r0")]
    spec["ocs"]["main"]["ports"] = {}
    switch, gone = plant.network.switches["r2"], plant.controller.dataplane.forwarder.labels["r0"]
    born = {cookie: flow.born for cookie, flow in switch.flows.items() if flow.rule.counts == "r3"}
    plant.refit(spec)
    plant.run(10)
    assert born.items() <= {cookie: flow.born for cookie, flow in switch.flows.items()}.items()
    assert gone.planned_group not in switch.groups
    plant.check(plant.fabric.racks, delivery=True)


@pytest.mark.parametrize(
    "features", [m.GroupFeatures(False, False, 99), m.GroupFeatures(True, True, 7)]
)
def test_a_switch_with_no_select_groups_or_too_few_uses_none(make_plant, features):
    def prepare(plant):
        plant.network.switches["r1"].features = features

    assert not make_plant(prepare=prepare).network.switches["r1"].groups


def test_a_switch_whose_groups_cannot_watch_ports_is_not_asked_to(make_plant):
    def prepare(plant):
        plant.network.switches["r0"].features = m.GroupFeatures(True, True, 99, watches=False)

    groups = make_plant(prepare=prepare).network.switches["r0"].groups.values()
    assert groups
    assert all(isinstance(group, m.SelectGroup) for group in groups)


def test_a_switch_that_was_too_busy_to_list_its_features_is_asked_again(make_plant):
    plant = make_plant(settle=False)
    plant.network.switches["r0"].features = m.GroupFeatures(True, False, 99, watches=False)
    plant.deaf.add("r0")
    plant.run(5)
    plant.deaf.clear()
    assert not plant.settle(60).controller.dataplane.forwarder.problems


def test_a_full_table_is_reported_and_mended(make_plant):
    plant = make_plant(settle=False)
    plant.network.switches["r1"].most_rules = 5
    plant.run(20)
    assert "TABLE_FULL" in plant.controller.dataplane.forwarder.problems["r1"]
    assert plant.moves == 0
    plant.network.switches["r1"].most_rules = 1000
    assert plant.settle().controller.dataplane.forwarder.problems == {}


def test_a_barrier_that_comes_early_does_not_end_the_drain(plant):
    """The port's counter still runs, as if the old rules had not yet gone."""
    switch, moves = plant.network.switches["r0"], plant.moves

    def trickle():
        switch.sent_bytes[5] += 100

    for nth in range(100):
        plant.after(nth * 0.01, trickle)
    plant.set_intent(forbidden=plant.controller.topology.circuits)
    plant.run(0.99)
    assert plant.moves == moves
    plant.run(1)
    assert plant.moves > moves


def test_steered_pairs_take_the_circuit_or_the_fixed_links_and_drain_too(plant):
    (a, b), _ = plant.controller.topology.circuits
    one, other = (plant.network.hosts[rack].address for rack in (a, b))
    plant.lossless = True
    plant.controller.dataplane.steer({(one, other): True, (other, one): False})
    plant.run(2)
    assert plant.network.trace(a, b).sent == {Port(a, 5): 1}
    assert not plant.fabric.circuit_ports.keys() & plant.network.trace(b, a).sent.keys()
    plant.set_intent(forbidden=((a, b),))
    plant.settle()
    assert Port(a, 5) not in plant.network.trace(a, b).sent


def test_a_switch_with_no_failover_loses_nothing_as_it_falls_back(make_plant):
    """What came in by one of its two ways round the ring may have to go back out of it."""

    def prepare(plant):
        for switch in plant.network.switches.values():
            switch.features = m.GroupFeatures(True, False, 99)

    plant = make_plant(prepare=prepare, fixed={"kind": "ring", "gbps": 10})
    plant.lossless = True
    for rack in [*plant.fabric.racks] * 5:
        plant.set_intent(drained=(rack,))
        plant.run(2)
        plant.set_intent(drained=())
        plant.run(2)
