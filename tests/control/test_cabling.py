"""Cables and fibres that do not lead where the controller was told."""

from itertools import permutations

import pytest

from hybrid_dcn.forwarding.messages import PacketOut
from ocs_drivers import Patch
from topologies import Port

UPLINK, SPINE_END = Port("r0", 3), Port("s0", 1)


def problems(plant):
    return {str(link.a): why for link, why in plant.controller.forwarder.links.problems().items()}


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


@pytest.mark.parametrize("seed", range(5))
def test_fibres_moved_while_the_controller_is_away_lose_nothing(plant, seed):
    plant.rng.seed(seed)
    plant.set_intent(pinned=(("r0", "r1"), ("r2", "r3")))
    plant.settle().kill()
    plant.lossless = True
    for a, b in (("1", "3"), ("2", "4"), ("1", "4"), ("2", "3")):
        plant.drivers["main"].patch(add=[Patch(a, b), Patch(b, a)])
        plant.run(1)
    plant.start().settle()
