"""Stored orders are for one site's equipment, whatever its file is called."""

import json
import sqlite3
from pathlib import Path

import pytest
from helpers.plant import STRANGERS, FillableStore, Plant

from hybrid_dcn.domain.emulated import Emulation
from hybrid_dcn.domain.intent import Intent
from topologies import make_fabric

A = ("r0", "r1"), ("r2", "r3")


def renamed(spec, **names):
    text = json.dumps(spec)
    for old, new in names.items():
        text = text.replace(f'"{old}"', '"\0"').replace(f'"{old}:', f'"{new}:').replace("\0", new)
    return json.loads(text)


def rehearsed(make_plant):
    plant = make_plant(mode="observe")
    plant.set_intent(mode="auto", drained=("s0",))
    return plant.settle()


def move_to(plant, spec):
    """Other equipment, and the same state folder."""
    plant.kill()
    plant.store.close()
    return Plant(make_fabric(spec), plant.store.folder)


@pytest.mark.parametrize("other", ["racks", "optics"])
def test_another_site_of_the_same_name_starts_in_its_own_mode_and_frozen(make_plant, other):
    spec = (plant := rehearsed(make_plant)).fabric.to_spec()
    if other == "optics":
        spec["ocs"]["main"]["url"] = "polatis-tl1://admin@192.0.2.10:3082"
    for rack in spec["racks"].values() if other == "racks" else ():
        rack["dpid"] += 1000
    site = move_to(plant, spec).start().settle().start().settle()
    intent = site.snapshot().intent
    assert (site.moves, intent.mode, intent.frozen) == (0, "observe", True)
    assert intent.drained == (("s0",) if other == "optics" else ())
    assert f"the stored orders were given for other {other}" in site.problems()[0]
    site.set_intent(frozen=False)
    assert site.start().settle().problems() == []


def test_orders_given_to_an_emulation_do_not_move_the_real_optics(make_plant):
    def emulate(plant):
        for switch in plant.network.switches.values():
            switch.description = Emulation(1.0, "key", (1,)).describe()

    plant = make_plant(mode="observe", prepare=emulate)
    plant.set_intent(mode="auto")
    site = move_to(plant.settle(), plant.fabric.to_spec()).start().settle()
    assert (site.moves, site.snapshot().mode) == (0, "observe")
    assert "given for an emulation" in site.problems()[0]


@pytest.mark.parametrize("fate", ["removed", "emptied", "garbled"])
def test_a_controller_that_has_lost_its_state_starts_frozen(plant, fate):
    plant.set_intent(frozen=True, drained=("s0",))
    plant.settle().kill()
    plant.store.close()
    file, moves = plant.store.folder / "state.sqlite", plant.moves
    file.write_bytes(b"x" * 5000 if fate == "garbled" else b"")
    if fate == "removed":
        file.unlink()
    plant.store, plant.planner.restless, plant.lossless = FillableStore(file.parent), True, True
    plant.start().kill()
    plant.start().run(10)
    assert (plant.moves, plant.snapshot().intent.frozen) == (moves, True)
    why = "could not be read" if fate == "garbled" else "the switches hold earlier rules"
    assert why in plant.problems()[0]


def test_state_of_the_first_release_keeps_its_mode_orders_and_changes(plant):
    plant.kill()
    plant.store.close()
    (file := plant.store.folder / "state.sqlite").unlink()
    with sqlite3.connect(file) as database:
        database.executescript((Path(__file__).parent / "state-format-1.sql").read_text())
    plant.store = FillableStore(file.parent)
    now = plant.start().settle().snapshot()
    assert now.intent == Intent(mode="approve", pinned=(("r0", "r1"),))
    assert [change.reason for _, change in plant.store.changes(9)] == ["hot"]
    assert plant.problems() == []


def test_editing_the_files_mode_overrules_an_older_order_for_good(make_plant):
    spec = (plant := rehearsed(make_plant)).fabric.to_spec()
    for mode in ("approve", "observe"):
        plant.refit(spec | {"mode": mode})
        assert plant.settle().snapshot().intent == Intent(mode=mode, drained=("s0",))


def test_orders_follow_a_switch_that_is_renamed(plant):
    plant.set_intent(drained=("s0", "r1:5"), forbidden=(("r0", "r2"),))
    spec = renamed(plant.settle().fabric.to_spec(), s0="left", r0="top", r1="next")
    site = move_to(plant, spec).start().settle()
    assert site.snapshot().intent == Intent(
        mode="auto", drained=("left", "next:5"), forbidden=(("top", "r2"),)
    )
    assert not any(port.switch == "left" for port in site.network.trace("top", "r3").sent)


@pytest.mark.parametrize("what", ["port", "rack"])
def test_a_circuit_goes_when_its_port_leaves_the_file(plant, what):
    plant.set_intent(pinned=A)
    spec = plant.settle().fabric.to_spec()
    plant.set_intent(frozen=True)
    del spec["ocs"]["main"]["ports"]["r0:5"]
    if what == "rack":
        del spec["racks"]["r0"]
        spec["links"] = [link for link in spec["links"] if not link["a"].startswith("r0")]
    plant.refit(spec)
    plant.run(10)
    table = plant.drivers["main"].table
    assert len(table) == 5
    assert "has left the fabric file" in str(plant.problems())
    plant.start().run(2)
    plant.set_intent(frozen=False, pinned=A[1:])
    plant.run(10)
    assert {patch.src for patch in table} == {"3", "4", STRANGERS.src}
    assert plant.problems() == []
