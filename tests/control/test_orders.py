"""An order means what it says, and ends on record."""

import numpy as np
import pytest
from helpers.chaos import darken

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.runtime import operations
from hybrid_dcn.runtime.problems import drains, unlit_pins
from topologies import Control, Port

A, B, C = (("r0", "r1"), ("r2", "r3")), (("r0", "r2"), ("r1", "r3")), (("r0", "r3"), ("r1", "r2"))
FULL = 15e9


@pytest.fixture(scope="module")
def policy():
    return Policy(Control())


def go_to(plant, *pairings):
    for pairs in pairings:
        plant.set_intent(pinned=pairs)
        plant.settle()


def last_change(plant):
    return plant.store.changes(1)[0][1]


def order(plant, number):
    return plant.store.orders(1, before=number + 1)[0][1]


def advised(plant, pairs):
    plant.offered = dict.fromkeys(pairs, FULL)
    loop = plant.controller.loop
    assert plant.run(20, until=lambda: loop.advice and loop.advice.circuits == pairs)
    return loop.advice


@pytest.mark.parametrize("fields", [{"frozen": True}, {"mode": "observe"}, {"forbidden": B[:1]}])
def test_an_order_that_comes_during_the_drain_stops_the_change(make_plant, fields):
    plant = make_plant(control={"drain_s": 0.3})
    go_to(plant, A)
    plant.lossless, moves, before = True, plant.moves, last_change(plant).id
    plant.set_intent(pinned=B)
    plant.run(5, until=lambda: last_change(plant).id > before)
    plant.set_intent(**fields)
    plant.run(5, until=lambda: last_change(plant).state != "started")
    assert (plant.moves, last_change(plant).state) == (moves, "interrupted")
    assert B[0] not in plant.settle().controller.topology.circuits


def test_a_freeze_stops_the_optics_between_two_commands(plant):
    go_to(plant, A)
    driver, loop = plant.drivers["main"], plant.controller.loop
    driver.steps = lambda remove, add: [(remove, []), ([], add)]

    def change(remove, add, usual=driver.change):
        assert not loop.intent.frozen
        usual(remove, add)
        loop.intent = loop.intent.model_copy(update={"frozen": True})

    driver.change = change
    plant.set_intent(pinned=B)
    plant.run(5)
    assert (last_change(plant).state, last_change(plant).detail) == (
        "interrupted",
        "the optics were frozen",
    )
    assert not plant.controller.loop.optics.faulty
    plant.check(plant.fabric.racks, delivery=True)


def test_a_rollback_outlives_the_failure_of_the_running_change(plant):
    go_to(plant, A, B)
    seen, driver = last_change(plant).id, plant.drivers["main"]
    plant.set_intent(pinned=C)
    written = []
    driver.change = lambda *patches: written.append(patches)  # too late to be halted
    assert plant.run(5, until=lambda: written)
    accepted = operations.roll_back(plant.runtime, seen, "ops")
    assert plant.run(5, until=lambda: last_change(plant).state == "failed")
    assert last_change(plant).id == seen + 1
    del driver.change
    assert plant.settle().controller.topology.circuits == A
    assert order(plant, accepted.id).state == "done"


def test_a_rollback_undoes_the_change_that_is_named(plant):
    go_to(plant, A, B)
    seen = last_change(plant).id
    go_to(plant, C)
    operations.roll_back(plant.runtime, seen, "ops")
    assert plant.settle().controller.topology.circuits == A
    assert last_change(plant).reason == f"rolling back change {seen}, and 1 after it"
    with pytest.raises(InputError, match="no such change"):
        operations.roll_back(plant.runtime, 99, "ops")


def test_each_order_ends_as_done_failed_or_refused(plant):
    go_to(plant, A, B)
    plant.drivers["main"].lying = True
    operations.roll_back(plant.runtime, None, "ops")
    with pytest.raises(InputError, match="is still being carried out"):
        operations.roll_back(plant.runtime, None, "ops")
    plant.run(10)
    plant.fill_disk()
    with pytest.raises(RunError, match="not in force"):
        plant.set_intent(frozen=True)
    plant.fill_disk(False)
    plant.run(10)
    ended = [(o.what[:19], o.state) for _, o in reversed(plant.store.orders(4))]
    assert ended == [
        ("pin r0 - r2, r1 - r", "done"),
        ("rolling back change", "failed"),
        ("rolling back change", "refused"),
        ("a test", "failed"),
    ]
    assert not plant.controller.loop.intent.frozen


def test_an_accepted_order_outlives_a_restart_and_a_freeze_ends_it(plant):
    go_to(plant, A, B)
    accepted = operations.roll_back(plant.runtime, None, "ops")
    assert plant.start().settle().controller.topology.circuits == A
    assert order(plant, accepted.id).state == "done"
    accepted = operations.roll_back(plant.runtime, None, "ops")
    plant.set_intent(frozen=True)
    assert order(plant.settle(), accepted.id).detail == "the optics were frozen"


def test_advice_that_was_replaced_is_refused_and_noise_does_not_replace_it(make_plant, policy):
    plant = make_plant(policy, mode="approve")
    plant.run(5)
    assert plant.controller.loop.advice.gain == 1, "there is no traffic to gain by"
    old, new = advised(plant, B), advised(plant, C)
    with pytest.raises(InputError, match=f"the advice now is number {new.id}"):
        operations.approve(plant.runtime, old.id, "ops")
    for _ in range(10):
        plant.offered = {pair: FULL * plant.rng.uniform(0.3, 1) for pair in C}
        plant.run(1)
    assert plant.controller.loop.advice.gain > 2
    plant.offered = {}
    plant.run(4)
    assert plant.controller.loop.advice.gain == 1
    operations.approve(plant.runtime, new.id, "ops")
    assert plant.settle().controller.topology.circuits == C


def test_a_harmful_pin_is_logged_as_a_pin_and_as_a_loss(make_plant, policy):
    plant = make_plant(policy)
    plant.offered = dict.fromkeys(B, FULL)
    plant.run(12)
    foreseen = operations.dry_run(plant.runtime, lambda _: {"pinned": C[:1]})
    plant.set_intent(pinned=C[:1])
    plant.run(1)
    change = last_change(plant)
    assert change.reason == foreseen.reason == "pin r0 - r3"
    assert change.who == "a test"
    assert np.allclose([change.expected_gain, foreseen.gain], 0.25, atol=0.1)


def test_draining_every_spine_says_what_still_crosses(plant):
    plant.lossless = True
    plant.set_intent(drained=("s0",))
    assert drains(plant.settle().snapshot()) == {"s0": []}
    plant.set_intent(drained=("s0", "s1"))
    said = drains(plant.settle().snapshot())
    assert said["s1"][0] == "r0:4 sends traffic for r1, r2, r3: no other path works"
    assert "s0 is drained, but traffic still crosses it" in plant.problems()


def test_a_drained_pin_blocks_no_other_and_keeps_its_ports(plant):
    plant.set_intent(pinned=A[:1])
    plant.set_intent(drained=("r0",))
    plant.set_intent(pinned=A)
    assert list(unlit_pins(plant.settle().snapshot())) == [(A[0], "r0:5 is drained")]
    plant.set_intent(pinned=A[:1])
    with pytest.raises(InputError, match="r1 - r2 cannot be pinned"):
        plant.set_intent(pinned=(A[0], C[1]))


def test_a_cut_fibre_and_failing_changes_stay_listed_until_they_are_mended(plant):
    darken(plant, {Port("r0", 5)})
    for _ in range(20):
        plant.run(2)
        assert "port r0:5 failed" in str(plant.problems())
    darken(plant, {Port("r0", 5)}, undo=True)
    go_to(plant, A, B)
    assert plant.problems() == []
    plant.drivers["main"].lying = True
    plant.set_intent(pinned=C)
    plant.run(10)
    plant.set_intent(pinned=B)
    plant.run(30)
    assert "changes keep failing" in str(plant.problems())
    plant.drivers["main"].lying = False
    plant.set_intent(pinned=C)
    assert plant.run(70, until=lambda: plant.controller.topology.circuits == C)
    assert plant.settle().problems() == []
