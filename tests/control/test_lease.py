"""Two controllers, on different machines, that the same switches connect to."""

import pytest

from hybrid_dcn.control.lease import LEASE_S
from hybrid_dcn.forwarding.messages import COOKIE_TAG_LEASE

FIRST, LAST = COOKIE_TAG_LEASE, COOKIE_TAG_LEASE | (1 << 48) - 1


def run_beside(plant, rival, seconds):
    for _ in range(seconds):
        for switch in plant.network.switches.values():
            switch.leases[rival] = plant.now
        plant.run(1)


@pytest.mark.parametrize("rival", [FIRST, LAST])
def test_a_second_controller_touches_nothing_until_the_first_has_gone(make_plant, rival):
    plant = make_plant(settle=False)
    run_beside(plant, rival, 30)
    plant.run(LEASE_S - 2)
    assert plant.controller.lease.taken == set(plant.fabric.nodes)
    assert not any(switch.flows or switch.groups for switch in plant.network.switches.values())
    assert plant.moves == 0
    assert not plant.settle().controller.lease.taken


def test_the_lease_never_goes_stale(plant):
    for _ in range(3 * LEASE_S):
        plant.run(1)
        [renewed] = plant.network.switches["s0"].leases.values()
        assert plant.now - renewed < LEASE_S / 2


def test_a_restart_does_not_wait_for_its_own_lease(plant):
    plant.start().run(3)
    assert plant.controller.forwarder.ready


@pytest.mark.parametrize("rival, stays", [(FIRST, False), (LAST, True)])
def test_of_two_in_charge_one_gives_way(plant, rival, stays):
    plant.lossless = True
    run_beside(plant, rival, 5)
    moves = plant.moves
    plant.set_intent(forbidden=plant.controller.topology.circuits)
    run_beside(plant, rival, 10)
    assert (plant.moves > moves) == stays
