"""The loop's decisions, with the real policy, on simulated switches in virtual time."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.chaos import darken, reboot_optics, shift_traffic

from hybrid_dcn.control import pacing
from hybrid_dcn.control.advice import Proposal
from hybrid_dcn.dataplane.openflow.messages import PutGroup
from hybrid_dcn.planning.policy import Policy
from ocs_drivers import Patch
from topologies import Control, Port

FULL = 15e9  # bytes a second: all of a rack's ports
PAIRINGS = (("r0", "r1"), ("r2", "r3")), (("r0", "r2"), ("r1", "r3")), (("r0", "r3"), ("r1", "r2"))


@pytest.fixture(scope="module")
def policy():
    return Policy(Control())


def lit(plant):
    return tuple(sorted((a.switch, b.switch) for a, b in plant.lit_wires()))


def unlit_pairing(plant):
    return next(pairs for pairs in PAIRINGS if pairs != lit(plant))


def send(plant, pairs, rate=FULL):
    plant.offered = dict.fromkeys(pairs, rate)


def last_change(plant):
    return plant.store.changes(1)[0][1]


def test_circuits_follow_the_counters_and_then_stay(make_plant, policy):
    plant = make_plant(policy)
    plant.lossless = True
    for _ in range(3):
        send(plant, pairs := unlit_pairing(plant))
        plant.run(4)
        assert plant.controller.topology.circuits == lit(plant) == pairs
    moves = plant.moves
    for _ in range(40):
        plant.offered = {pair: FULL * plant.rng.uniform(0.3, 1) for pair in pairs}
        plant.run(1)
    assert plant.moves == moves
    change = last_change(plant)
    assert (change.state, change.who, change.after) == ("done", "xweaver", pairs)
    assert change.expected_gain > 1.5
    assert change.measured_gain is not None


def test_a_trickle_moves_nothing(make_plant, policy):
    plant = make_plant(policy)
    moves = plant.moves
    send(plant, unlit_pairing(plant), rate=1e6)
    plant.run(20)
    assert plant.moves == moves


def test_observe_advises_and_touches_nothing(make_plant, policy):
    plant = make_plant(policy, mode="observe")
    plant.set_intent(pinned=(("r0", "r3"),))
    send(plant, PAIRINGS[2])
    plant.run(10)
    assert plant.moves == 0
    assert plant.controller.loop.advice.circuits == PAIRINGS[2]


def test_approve_waits_for_the_operator(make_plant, policy):
    plant = make_plant(policy, mode="approve")
    send(plant, PAIRINGS[1])
    plant.run(10)
    loop = plant.controller.loop
    assert plant.moves == 0
    loop.order = replace(loop.advice, who="the operator")
    plant.run(10)
    assert lit(plant) == PAIRINGS[1]
    assert last_change(plant).who == "the operator"
    assert loop.advice is None


def test_freeze_pin_forbid_and_drain(make_plant, policy):
    plant = make_plant(policy)
    plant.lossless, before, wanted = True, lit(plant), unlit_pairing(plant)
    plant.set_intent(frozen=True)
    send(plant, wanted)
    plant.run(8)
    assert lit(plant) == before

    plant.set_intent(frozen=False, pinned=before[:1])
    plant.run(8)
    assert before[0] in lit(plant)

    plant.set_intent(pinned=(), forbidden=wanted[:1])
    plant.run(8)
    assert wanted[0] not in lit(plant)

    plant.set_intent(forbidden=(), drained=("r0:5", "s0:2"))
    plant.run(8)
    racks = plant.fabric.racks
    used = {port for a in racks for b in racks if a != b for port in plant.network.trace(a, b).sent}
    assert used.isdisjoint([Port("r0", 5), Port("s0", 2), Port("r1", 3)])

    plant.start().run(8)
    assert plant.controller.loop.intent.drained == ("r0:5", "s0:2")


def test_the_caps_on_moves_hold(make_plant):
    plant = make_plant(racks=8, control={"max_moves_at_once": 1, "max_moves_per_hour": 10})
    for _ in range(20):
        shift_traffic(plant)
        plant.run(5)
    plant.start().run(10)
    shift_traffic(plant)
    plant.run(5)
    changes = [change for _, change in plant.store.changes(100)]
    assert [pacing.moves(c.before, c.after) for c in changes] == [1] * 10
    plant.skew_s += 3600
    shift_traffic(plant)
    plant.run(5)
    assert last_change(plant).id > 10


def test_the_dark_time_is_learned(make_plant):
    plant = make_plant()
    driver = plant.drivers["main"]
    driver.ocs = driver.ocs.model_copy(update={"dark_s": 6})
    assert plant.controller.loop.optics.change_s < 0.6
    for _ in range(5):
        plant.controller.loop.order = Proposal(unlit_pairing(plant), "a test")
        plant.settle()
    loop = plant.controller.loop
    assert loop.situation(loop.open_network()).change_s == pytest.approx(6, abs=0.4)


def test_a_link_that_flaps_as_it_locks_is_not_used_until_it_holds(make_plant):
    ports = {Port(f"r{n}", 5) for n in range(4)}
    plant = make_plant(settle=False)
    for _ in range(2):
        plant.run(60, until=lambda moves=plant.moves: plant.moves > moves and plant.lit_wires())
        for nth in range(4):
            plant.after(0.8 * (nth + 1), lambda up=nth % 2: darken(plant, ports, undo=up))
        plant.run(3.3)
        assert not plant.controller.dataplane.forwarder.carrying
        plant.settle()
        assert last_change(plant).state == "done"
        plant.controller.loop.order = Proposal(unlit_pairing(plant), "a test")


def test_a_failing_port_rests_longer_each_time(plant):
    darken(plant, {Port("r0", 5)})
    plant.run(900)
    failures = [change for _, change in plant.store.changes(1000) if change.state == "failed"]
    assert Port("r0", 5) in plant.controller.loop.optics.set_aside
    assert len(failures) < 10
    plant.check(plant.fabric.racks, delivery=True)
    darken(plant, {Port("r0", 5)}, undo=True)
    plant.settle()


def test_a_cut_circuit_needs_no_controller(plant):
    plant.kill()
    plant.lossless = True
    for ends in plant.lit_wires():
        darken(plant, set(ends))
    assert not plant.lit_wires()


def test_a_port_patched_to_a_stranger_is_planned_without(plant):
    theirs = [Patch("1", "903"), Patch("903", "1")]
    plant.drivers["main"].patch(add=theirs)
    for _ in range(5):
        shift_traffic(plant)
        plant.run(5)
    assert plant.controller.loop.optics.report.blocked == {Port("r0", 5)}
    assert set(theirs) <= set(plant.drivers["main"].table)
    assert len(plant.controller.topology.circuits) == 1


def looping(decision):
    return replace(decision, plan=replace(decision.plan, weights=decision.plan.weights + 1))


def greedy(decision):
    return replace(decision, plan=replace(decision.plan, circuits=decision.plan.circuits * 2))


@pytest.mark.parametrize("spoil", [looping, greedy, lambda d: replace(d, gain=np.nan)])
def test_a_bad_answer_is_refused(plant, spoil, caplog):
    plant.lossless, plan, moves = True, plant.controller.loop.plan, plant.moves
    plant.spoil = lambda decision: spoil(decision) if decision.plan else decision
    shift_traffic(plant)
    plant.run(5)
    assert plant.controller.loop.plan is plan
    assert plant.moves == moves
    assert "refused" in caplog.text


def test_a_circuit_that_comes_back_while_answers_are_refused_is_used_again(plant):
    driver, circuits = plant.drivers["main"], plant.controller.topology.circuits
    patches = list(driver.table)
    plant.spoil = lambda decision: replace(decision, gain=np.nan)
    reboot_optics(plant)
    plant.run(2)
    driver.patch(add=patches)
    plant.run(10)
    plant.spoil = None
    assert plant.settle(60).controller.topology.circuits == circuits


def test_nothing_moves_that_cannot_be_logged(plant):
    moves = plant.moves
    plant.set_intent(pinned=unlit_pairing(plant))
    plant.fill_disk()
    plant.run(10)
    assert plant.moves == moves
    plant.fill_disk(False)
    plant.run(70)
    assert lit(plant) == plant.controller.loop.intent.pinned


def test_expected_traffic_gets_its_circuits_before_it_starts(make_plant, policy):
    plant = make_plant(policy)
    demand, pairs = np.zeros((4, 4)), unlit_pairing(plant)
    for a, b in pairs:
        demand[plant.fabric.index[a], plant.fabric.index[b]] = FULL
    plant.controller.loop.expect("a job", demand, seconds=60)
    plant.run(5)
    assert lit(plant) == pairs


def test_a_link_gets_time_to_empty_before_it_reverses(make_plant):
    """A packet still on it would be sent back out of the port that it came in by, and dropped."""
    plant, last_used, reversals = make_plant(), {}, []
    network, apply = plant.network, plant.network.apply
    racks = {label.planned_group for label in plant.controller.dataplane.forwarder.labels.values()}

    def watch(name, message, now):
        if isinstance(message, PutGroup) and message.group.id in racks:
            rack = message.group.id
            old, new = network.switches[name].groups[rack].ports, message.group.ports
            last_used.update({(Port(name, number), rack): now for number in old})
            for port in {Port(name, n) for n in new if n not in old} - {Port(name, 5)}:
                reversals.append(now - last_used.get((network.paths[port], rack), -np.inf))
        apply(name, message, now)

    network.apply = watch
    for _ in range(20):
        shift_traffic(plant)
        plant.run(5)
    assert plant.fabric.control.drain_s <= min(reversals) < 0.2


def test_a_restart_finishes_the_change_that_was_approved(make_plant):
    plant = make_plant(mode="approve")
    plant.controller.loop.order = Proposal(PAIRINGS[1], "a test", who="the operator")
    plant.run(5, until=lambda: plant.store.changes(1))
    plant.start().settle()
    assert lit(plant) == PAIRINGS[1]
    assert [change.state for _, change in plant.store.changes(5)] == ["done", "interrupted"]
