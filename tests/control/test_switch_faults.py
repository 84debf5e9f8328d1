"""Faults that other controllers have hit, at the level of messages."""

import pytest
from helpers.chaos import darken
from hypothesis import given
from hypothesis import strategies as st

from hybrid_dcn.dataplane.openflow import messages as m
from hybrid_dcn.dataplane.openflow import packets
from hybrid_dcn.dataplane.openflow.labels import FABRIC_MAC
from hybrid_dcn.dataplane.openflow.messages import HangUp, Send
from hybrid_dcn.dataplane.openflow.packets import Frame
from hybrid_dcn.domain.decision import Decision
from topologies import Port

MAC = "02:00:00:00:00:99"


def hear(plant, rack, port, frame):
    """The packet-outs that the frame causes, as (dpid, message)."""
    plant.controller.handle(m.PacketIn(plant.fabric.racks[rack].dpid, port, frame), plant.now)
    sends = [command for command in plant.controller.take_commands() if isinstance(command, Send)]
    names = plant.controller.dataplane.switches.names
    for send in sends:
        for message in send.messages:
            plant.network.apply(names[send.dpid], message, plant.now)
    return [(s.dpid, out) for s in sends for out in s.messages if isinstance(out, m.PacketOut)]


def test_a_forged_probe_proves_nothing(make_plant):
    plant = make_plant(settle=False, prepare=lambda p: darken(p, set(p.fabric.circuit_ports)))
    plant.run(60, until=lambda: plant.moves)
    for _ in range(100):
        plant.run(0.1)
        for rack in plant.fabric.racks:
            for port in (1, 5):
                hear(plant, rack, port, Frame(FABRIC_MAC, MAC, packets.PROBE, bytes(16)).pack())
    assert not plant.controller.loop.optics.proved


def test_bad_frames_are_counted_and_dropped(plant):
    kinds = st.sampled_from([b"\x08\x06", b"\x08\0", b"\x86\xdd", b"\x81\0", b"\x88\xb5"])

    @given(kinds, st.binary(max_size=90), st.sampled_from([1, 3, 5]))
    def survives(kind, rest, port):
        hear(plant, "r0", port, bytes(12) + kind + rest)

    survives()
    hear(plant, "r0", 1, b"\1\2")
    assert plant.controller.counts["bad_frames"] > 1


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
    plant.run(5)  # after longer, its session would be ended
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
    assert [{a.switch, b.switch} & {"r1"} for a, b in plant.lit_wires()] == [set()]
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
