"""While one switch cannot be programmed, the rest of the fabric is still looked after."""

import pytest
from helpers import promises
from helpers.chaos import darken

from hybrid_dcn.dataplane.openflow.messages import SelectGroup
from hybrid_dcn.runtime.problems import drains
from topologies import Port

CIRCUITS = ("r0", "r1"), ("r2", "r3")
THREE_SPINES = {"kind": "leaf-spine", "spines": 3, "gbps": 10}


def disconnect(plant, name):
    plant.unreachable.add(name)
    plant.disconnect(name)


def deafen(plant, name):
    plant.deaf.add(name)


def reboot_with_no_room(plant, name):
    plant.disconnect(name)
    plant.network.switches[name].wipe()
    plant.network.switches[name].most_rules = 3
    plant.connect(name)


@pytest.fixture(params=[disconnect, deafen, reboot_with_no_room])
def troubled(make_plant, request):
    plant = make_plant(fixed=THREE_SPINES)
    plant.set_intent(pinned=CIRCUITS)
    request.param(plant.settle(), "s2")
    plant.run(12)
    return plant


def used(plant):
    return {port for port, _ in promises.senders(plant)}


def test_a_silent_circuit_and_a_dead_link_are_routed_round(troubled):
    troubled.silent = {Port("r0", 6), Port("r2", 3)}
    troubled.relight()
    troubled.run(20)
    troubled.check(troubled.fabric.racks, delivery=True)
    for _ in range(40):
        troubled.run(0.5)
        assert all(name in str(troubled.problems()) for name in ("s2", "r0:6", "r2:3"))


def test_drains_pins_and_modes_go_on(troubled):
    troubled.lossless, other = True, (("r0", "r2"), ("r1", "r3"))
    troubled.set_intent(drained=("s0",), pinned=other)
    troubled.run(10)
    assert not {port for port in used(troubled) if port.switch == "s0"}
    assert troubled.run(5, until=lambda: drains(troubled.snapshot()) == {"s0": []})
    assert troubled.controller.topology.circuits == other
    troubled.set_intent(mode="observe")
    troubled.run(2)
    assert used(troubled).isdisjoint(troubled.fabric.circuit_ports)


def test_an_unreachable_racks_circuit_stays_while_the_others_move(make_plant):
    plant = make_plant(racks=6)
    plant.set_intent(pinned=(*CIRCUITS, ("r4", "r5")))
    plant.settle().lossless = True
    disconnect(plant, "r0")
    plant.set_intent(pinned=(("r2", "r4"), ("r3", "r5")), drained=("r1:5",))
    plant.run(10)
    lit = {(a.switch, b.switch) for a, b in plant.lit_wires()}
    assert lit == {("r0", "r1"), ("r2", "r4"), ("r3", "r5")}
    assert "r0 cannot be programmed" in drains(plant.snapshot())["r1:5"][0]


def test_an_unreachable_spine_is_used_again_when_no_other_way_is_left(plant):
    disconnect(plant, "s0")
    plant.run(5)
    assert not {port for port in used(plant) if port.switch == "s0"}
    darken(plant, {Port("r0", 4), Port("s1", 1)})
    plant.run(2)
    plant.check(plant.fabric.racks, delivery=True)


def test_a_drained_link_is_a_better_last_resort_than_a_dead_one(plant):
    plant.set_intent(drained=("s0",))
    plant.silent = {Port("r0", 4)}
    plant.relight()
    plant.run(15)
    plant.check(plant.fabric.racks, delivery=True)


def test_a_drain_empties_no_group_that_open_vswitch_may_have_cached(plant):
    def groups():
        each = ((n, g) for n, s in plant.network.switches.items() for g in s.groups.values())
        return {(n, g.id): g for n, g in each if isinstance(g, SelectGroup) and g.ports}

    plant.set_intent(pinned=CIRCUITS)
    plant.settle().lossless = True
    before, usual, plant.spoil = groups(), plant.spoil, lambda _: None
    plant.set_intent(drained=("s0", "r0:5"))
    plant.run(2)
    assert groups().keys() >= before.keys()
    assert any(group.relabel for group in groups().values())
    plant.spoil = usual
    plant.set_intent(drained=())
    plant.start().run(10)
    assert not any(group.relabel for (name, _), group in groups().items() if name == "r0")


def test_a_drain_needs_no_planner(plant):
    plant.spoil, plant.lossless = lambda _: None, True
    plant.set_intent(drained=("s0",))
    plant.run(2)
    assert not {port for port in used(plant) if port.switch == "s0"}
    assert plant.problems() == ["the planner gives no answer"]
