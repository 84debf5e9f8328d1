"""Two controllers, on different machines, that the same switches connect to."""

import pytest

from hybrid_dcn.dataplane.openflow.lease import LEASE_S, orders_rules
from hybrid_dcn.dataplane.openflow.messages import COOKIE_TAG_LEASE
from hybrid_dcn.domain.intent import Intent

FIRST, LAST = COOKIE_TAG_LEASE, COOKIE_TAG_LEASE | (1 << 46) - 1
R0_R1 = "r0", "r1"


def run_beside(plant, rival, seconds, **orders):
    cookies = rival, *(rule.cookie for rule in orders_rules(Intent(**orders)))
    for _ in range(seconds):
        for switch in plant.network.switches.values():
            switch.leases |= dict.fromkeys(cookies, plant.now)
        plant.run(1)


@pytest.mark.parametrize("rival", [FIRST, LAST])
def test_a_second_controller_touches_nothing_until_the_first_has_gone(make_plant, rival):
    plant = make_plant(settle=False)
    run_beside(plant, rival, 30)
    plant.run(LEASE_S - 2)
    assert plant.controller.dataplane.lease.taken == set(plant.fabric.nodes)
    assert not any(switch.flows or switch.groups for switch in plant.network.switches.values())
    assert plant.moves == 0
    assert not plant.settle().controller.dataplane.lease.taken


@pytest.mark.parametrize(
    "orders", [{"frozen": True}, {"mode": "observe"}, {"drained": ["r0"]}, {"pinned": [R0_R1]}]
)
def test_an_heir_that_lacks_orders_moves_nothing_until_it_is_unfrozen(make_plant, orders):
    plant = make_plant(settle=False)
    run_beside(plant, FIRST, 5, **orders)
    plant.planner.restless = True
    plant.settle().start().settle()
    assert plant.moves == 0
    [(_, who, _)] = plant.store.intents(limit=9)
    assert "taking over" in who
    plant.set_intent(frozen=False)
    assert plant.run(10, until=lambda: plant.moves)


def test_an_heir_with_the_same_orders_carries_on(make_plant):
    plant = make_plant(settle=False)
    plant.set_intent(pinned=(R0_R1,), drained=("r2", "r3"))
    run_beside(plant, FIRST, 5, pinned=[R0_R1], drained=["r3", "r2"])
    assert R0_R1 in plant.settle().controller.topology.circuits


def test_orders_that_were_withdrawn_do_not_freeze_the_heir(make_plant):
    plant = make_plant(settle=False)
    run_beside(plant, FIRST, 5, frozen=True)
    run_beside(plant, FIRST, 3)
    assert plant.settle().moves


def test_an_order_reaches_the_switches_at_once(plant):
    plant.set_intent(frozen=True)
    plant.run(0.1)
    [rule] = orders_rules(Intent(frozen=True))
    assert all(rule.cookie in switch.leases for switch in plant.network.switches.values())


def test_the_lease_never_goes_stale(plant):
    for _ in range(3 * LEASE_S):
        plant.run(1)
        [renewed] = plant.network.switches["s0"].leases.values()
        assert plant.now - renewed < LEASE_S / 2


def test_a_restart_does_not_wait_for_its_own_lease(plant):
    plant.start().run(3)
    assert plant.controller.dataplane.ready


@pytest.mark.parametrize("rival, stays", [(FIRST, False), (LAST, True)])
def test_of_two_in_charge_one_gives_way(plant, rival, stays):
    plant.lossless = True
    run_beside(plant, rival, 5)
    moves = plant.moves
    plant.set_intent(forbidden=plant.controller.topology.circuits)
    run_beside(plant, rival, 10)
    assert (plant.moves > moves) == stays
