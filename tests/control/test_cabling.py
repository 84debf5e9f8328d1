"""Cables and fibres that do not lead where the controller was told."""

from itertools import permutations

import pytest
from helpers.chaos import shift_traffic

from hybrid_dcn.base.tasks import Until
from hybrid_dcn.dataplane.openflow.messages import PacketOut, PutGroup, SelectGroup
from hybrid_dcn.dataplane.openflow.packets import Frame
from hybrid_dcn.dataplane.openflow.prober import Prober
from hybrid_dcn.domain.requests import Probe
from hybrid_dcn.simulation.switch import number
from ocs_drivers import Patch
from topologies import Port

UPLINK, SPINE_END = Port("r0", 3), Port("s0", 1)


def problems(plant):
    return {
        str(link.a): why
        for link, why in plant.controller.dataplane.forwarder.links.problems().items()
    }


def ports_in_use(plant):
    traces = (plant.network.trace(*pair) for pair in permutations(plant.fabric.racks, 2))
    return {port for trace in traces for port in trace.sent}


def swallow_probes(plant, swallowed):
    """The links stay up, as behind a faulty media converter."""
    apply = plant.network.apply

    def lossy(name, message, now):
        if not (
            isinstance(message, PacketOut) and swallowed(Port(name, message.actions[-1].value))
        ):
            apply(name, message, now)

    plant.network.apply = lossy


def test_two_swapped_cables_are_named_and_avoided_until_they_are_mended(make_plant):
    def swap(plant):
        plant.crossed = {Port("s0", 1): Port("s0", 2), Port("s0", 2): Port("s0", 1)}
        plant.relight()
        plant.check = lambda *_, **__: None  # the first routes go out before the first probes

    plant = make_plant(settle=False, prepare=swap)
    plant.run(10)
    del plant.check
    assert problems(plant) == {
        "r0:3": "is miswired: r0:3 leads to s0:2, and s0:1 leads to r1:3",
        "r1:3": "is miswired: r1:3 leads to s0:1, and s0:2 leads to r0:3",
    }
    for rack in plant.fabric.racks:
        plant.network.announce(rack)
    plant.relight()
    plant.run(1)
    plant.check(plant.fabric.racks, delivery=True)

    plant.crossed, plant.lossless = {}, True
    plant.relight()
    assert problems(plant.settle()) == {}


def test_a_link_that_is_up_but_carries_nothing_one_way_is_avoided(plant):
    swallow_probes(plant, {UPLINK}.__contains__)
    plant.run(15)
    assert problems(plant) == {"r0:3": "is up, but loses every probe"}
    assert ports_in_use(plant).isdisjoint([UPLINK, SPINE_END])


def test_switches_that_cannot_probe_at_all_keep_their_links(make_plant):
    plant = make_plant(settle=False, prepare=lambda plant: swallow_probes(plant, bool))
    plant.run(30)
    assert problems(plant) == {}


def test_a_switch_that_does_not_answer_is_no_reason_to_doubt_its_links(plant):
    plant.deaf = {"s0"}
    plant.run(90)
    assert problems(plant) == {}


@pytest.mark.parametrize("meant_for, label", [("r0", "planned_mac"), ("r2", "fixed_mac")])
def test_only_what_a_circuit_was_meant_to_bring_follows_the_plan(plant, meant_for, label):
    labels = plant.controller.dataplane.forwarder.labels
    macs = {"eth_dst": labels["r3"].planned_mac, "eth_src": labels[meant_for].stamp_mac}
    headers = {"in_port": 5} | {field: number(mac) for field, mac in macs.items()}
    switch = plant.network.switches["r0"]
    switch.apply(PutGroup(SelectGroup(labels["r3"].planned_group, (3,)), exists=True), plant.now)
    leaving = {output.headers["eth_dst"] for output in switch.forward(headers)}
    assert leaving == {number(getattr(labels["r3"], label))}


def test_fibres_moved_while_the_controller_is_away_lose_nothing(plant):
    for nth in range(12):
        plant.set_intent(frozen=False)
        shift_traffic(plant)
        plant.settle().set_intent(frozen=True)
        plant.kill()
        plant.lossless = True
        for a, b in (("12", "34"), ("13", "24"), ("14", "23"))[nth % 3]:
            plant.drivers["main"].patch(add=[Patch(a, b), Patch(b, a)])
        plant.run(1)
        plant.start().settle()


def test_a_probe_sent_before_the_light_went_out_proves_nothing(plant):
    controller, (ends, *_) = plant.controller, sorted(plant.lit_wires())
    prober = Prober(controller.clock, controller.dataplane.switches)
    wait = next(probing := prober.probe(Probe(frozenset([ends]), hold_s=0, timeout_s=1)))
    sent = [send.messages[0].frame for send in controller.take_commands()]
    prober.on_port(ends[0], up=False)
    for port, frame in zip(ends[::-1], sent, strict=True):
        prober.on_frame(port, Frame.parse(frame))
    assert wait.ready()
    assert isinstance(probing.send(True), Until), "it should go on probing"
