"""The BGP data plane on modelled routers, which check every step for loops and black holes."""

import random
from dataclasses import replace

import numpy as np
import pytest
from helpers.frr import bgp_lab
from helpers.model_routers import ModelRouters

from hybrid_dcn.dataplane.bgp.messages import NextHop
from hybrid_dcn.dataplane.bgp.splits import OWN_PATHS, Abilities, OwnPaths, fit
from hybrid_dcn.domain.intent import Intent
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.requests import Drain, Install, Probe
from hybrid_dcn.domain.wiring import circuits_of, ports_of, rewire, wire
from hybrid_dcn.planning.ecmp import ecmp_plan
from topologies import Port

FABRIC = bgp_lab(6, optical={"ports": 2, "gbps": 100})
RING = [Circuit(*sorted((n, (n + 1) % 6))) for n in range(6)]
R1 = "10.0.1.0/24"


def random_plan(circuits, rng):
    """For each destination the racks are ranked at random, and send only to lower ones."""
    plan = ecmp_plan(Network.of(FABRIC), circuits)
    weights, optical = plan.weights.copy(), (plan.tail < 6) & (plan.head < 6)
    for rack in range(6):
        rank = np.array(rng.sample(range(1, 9), 8))
        rank[rack] = 0
        onward = optical & (rank[plan.head] < rank[plan.tail])
        weights[optical, rack] = 0
        weights[onward, rack] = [rng.choice([0, 5, 40, 2000]) for _ in range(onward.sum())]
    return replace(plan, routing="weighted", weights=weights)


def change(routers, circuits, plan=None, drain_plan=None):
    """The steps of the staged change."""
    plane, lit = routers.plane, frozenset(wire(*ends) for ends in routers.far.items())
    wanted = rewire(FABRIC, lit, circuits, ())
    kept = lit & wanted
    assert routers.run(plane.install(Install(drain_plan, kept)))
    assert routers.run(plane.drain(Drain(ports_of(lit - kept), lit - kept)))
    routers.patch(wanted)
    assert routers.run(plane.probe(Probe(wanted, 0.01, 5))).wires == wanted
    plan = plan or ecmp_plan(Network.of(FABRIC), circuits)
    assert routers.run(plane.install(Install(plan, wanted)))
    return wanted


@pytest.mark.parametrize("seed", range(3))
def test_no_step_of_any_change_loops_or_drops(seed):
    rng, routers = random.Random(seed), ModelRouters(FABRIC, seed, without_add_path=["r2"])
    for _ in range(10):
        order = rng.sample(range(6), 6)
        circuits = sorted(
            Circuit(*sorted(p)) for p in zip(order, np.roll(order, 1).tolist(), strict=True)
        )
        wires = change(routers, circuits, random_plan(circuits, rng))
        routers.run(routers.plane.install(Install(random_plan(circuits, rng), wires)))
        assert circuits_of(FABRIC, routers.plane.carrying) == tuple(circuits)
        assert sum(map(len, routers.paths.values())) > 5
        assert not any(switch.problem for switch in routers.plane.state().switches.values())
        if rng.random() < 0.3:
            routers.restart()
    assert {p for update in routers.sent for p, _ in update.announce} <= set(routers.homes)


def test_observe_announces_nothing_and_needs_no_session():
    routers = ModelRouters(FABRIC)
    routers.plane.set_intent(Intent(mode="observe"))
    change(routers, RING)
    assert not any(update.announce for update in routers.sent)
    routers.restart(absent=FABRIC.racks)
    routers.wait(11)
    assert not routers.plane.ready
    routers.plane.set_intent(Intent(mode="observe"))
    assert routers.plane.ready and not routers.plane.down


def test_a_restart_leaves_the_routes_alone_until_it_has_a_plan():
    routers = ModelRouters(FABRIC)
    change(routers, RING)
    before = {name: dict(paths) for name, paths in routers.paths.items()}
    routers.restart()
    routers.wait(30)
    assert routers.plane.inherited and routers.paths == before


def test_a_cut_circuit_is_reported_and_its_routes_are_withdrawn():
    routers = ModelRouters(FABRIC)
    wires = change(routers, RING)
    cut = min(wires)
    routers.patch(wires - {cut})
    routers.wait(3)
    assert sorted(routers.dark) == list(cut) and routers.plane.carrying == wires - {cut}
    assert not any(routers.plane.routers[port.switch].uses({port}) for port in cut)


def test_a_lost_routers_circuits_stay_until_its_routes_have_lapsed():
    routers = ModelRouters(FABRIC)
    wires, plane = change(routers, RING), routers.plane
    routers.disconnect("r0")
    assert routers.run(plane.install(Install(None, frozenset())))
    own = frozenset(ends for ends in wires if ends[0].switch == "r0")
    assert routers.run(plane.drain(Drain(ports_of(wires - own), wires - own)))
    assert not routers.run(plane.drain(Drain(ports_of(own), own)))
    routers.wait(70)
    assert routers.run(plane.drain(Drain(ports_of(own), own)))


def test_a_router_that_keeps_a_withdrawn_route_is_named_and_not_drained():
    routers = ModelRouters(FABRIC)
    wires, plane = change(routers, RING), routers.plane
    routers.frozen.add("r0")
    routers.run(plane.install(Install(None, frozenset())))
    assert not routers.run(plane.drain(Drain(ports_of(wires), wires)))
    assert R1 in plane.state().switches["r0"].problem
    routers.frozen.clear()
    routers.connect("r0")
    routers.wait(2)
    assert routers.run(plane.drain(Drain(ports_of(wires), wires)))


def test_a_rack_whose_fixed_links_are_down_carries_no_transit_and_holds_up_no_other():
    routers = ModelRouters(FABRIC)
    wires, plane = change(routers, RING), routers.plane
    assert Port("r0", 5) in routers.next_hops("r0", "10.0.2.0/24")  # by way of r1
    routers.cut_off.add("r1")
    routers.run(plane.install(Install(None, frozenset())))
    assert plane.stuck == {"r1"}
    routers.run(plane.install(Install(ecmp_plan(Network.of(FABRIC), RING), wires)))
    assert routers.next_hops("r3", "10.0.4.0/24") and not routers.next_hops("r0", "10.0.2.0/24")
    routers.cut_off.clear()
    routers.patch(wires)
    routers.wait(3)
    assert not plane.stuck and routers.next_hops("r0", "10.0.2.0/24")


def test_no_traffic_is_sent_through_a_router_that_has_no_way_on():
    routers = ModelRouters(FABRIC)
    wires, plan = change(routers, RING), ecmp_plan(Network.of(FABRIC), RING)
    plan.weights[(plan.tail == 1) & (plan.head < 6)] = 0  # r1 keeps to its own paths
    routers.run(routers.plane.install(Install(plan, wires)))
    assert Port("r0", 5) in routers.next_hops("r0", "10.0.2.0/24")
    routers.cut_off.add("r1")
    routers.patch(wires)
    routers.wait(3)
    assert not routers.next_hops("r0", "10.0.2.0/24") and not routers.plane.stuck


def test_a_router_that_filters_our_routes_is_named():
    routers = ModelRouters(FABRIC)
    routers.refusing.add("r0")
    wires = change(routers, RING)
    assert "did not choose" in routers.plane.state().switches["r0"].problem
    assert routers.plane.trace("r0", "r1", wires, None).switches == ("r0", "s0", "r1")
    assert routers.plane.trace("r1", "r0", wires, None).switches == ("r1", "r0")


def test_a_miswired_circuit_is_not_proved():
    routers, ends = ModelRouters(FABRIC), wire(Port("r0", 5), Port("r1", 5))
    routers.patch([wire(Port("r0", 5), Port("r1", 6))])
    proof = routers.run(routers.plane.probe(Probe(frozenset([ends]), 0.01, 2)))
    assert not proof.wires and proof.strays == {Port("r0", 5): Port("r1", 6)}


@pytest.mark.parametrize(
    "able, own, loopback, expected",
    [
        (Abilities(64, True, False), 20, b"lo", {5: 18, 6: 6, OWN_PATHS: 76}),  # 18:6:1:1 on FRR 8
        (Abilities(64, True, True), 20, b"lo", {5: 180, 6: 56, OWN_PATHS: 10}),
        (Abilities(64, True, False), 20, None, {5: 180, 6: 56}),
        (Abilities(64, True, False), 300, None, {}),
        (Abilities(64, False, False), 20, b"lo", {5: 0}),
        (Abilities(64, False, False), 300, b"lo", {5: 0, OWN_PATHS: 0}),
        (Abilities(1, True, False), 20, b"lo", {5: 0}),
        (Abilities(1, True, False), 200, b"lo", {}),
    ],
)
def test_a_router_gets_what_it_can_take(able, own, loopback, expected):
    route = fit([NextHop(6, b"b", 56), NextHop(5, b"a", 180)], OwnPaths(own, 2, loopback), able)
    assert {hop.path_id: hop.weight for hop in route} == expected
