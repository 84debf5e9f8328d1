"""Fabrics whose racks are joined only by circuits."""

from dataclasses import replace
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from helpers.networks import check_plan, no_spines, optical_network, random_circuits, random_network
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hybrid_dcn.domain.network import Circuit, CircuitLimit, Network
from hybrid_dcn.domain.staging import fitting_beside, steps
from hybrid_dcn.planning.decode import common
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.score import bottleneck_s, port_bound_s
from hybrid_dcn.traffic.patterns import generate
from topologies import FabricError, make_fabric


def is_connected(network, circuits):
    return nx.is_connected(nx.from_numpy_array(network.capacity(circuits)))


def slowdown(name, network, demand):
    plan = Planner(name).plan(network, demand).plan
    assert network.violation(plan.circuits) is None
    return bottleneck_s(plan, demand) / port_bound_s(network, demand)


def test_the_short_form_spreads_each_racks_ports_over_the_switches():
    fabric = no_spines(4, ports=512, switches=128)
    assert fabric.needs_circuits and len(fabric.ocs) == 128
    assert all(optics.ports.tolist() == [4] * 4 for optics in Network.of(fabric).optics)


@pytest.mark.parametrize(
    ("optical", "error"),
    [
        ({"ports": 0}, "disconnected: no links or optical switches lead here from r0"),
        ({"ports": 1}, "8 parts, which 8 optical ports cannot join"),
        ({"ports": 2, "switches": 3}, "2 ports cannot reach 3 switches"),
        ({"ports": 2, "switches": 2, "url": "manual://"}, "list them under `ocs`"),
        ({"ports": 513}, "512"),
    ],
)
def test_a_fabric_that_cannot_work_is_refused(optical, error):
    with pytest.raises(FabricError, match=error):
        make_fabric({"racks": 8, "optical": {"gbps": 100, **optical}})


@pytest.mark.parametrize("name", ["xweaver", "fpnn", "edmonds", "mesh"])
@pytest.mark.parametrize("routing", ["weighted", "ecmp"])
def test_racks_that_send_nothing_to_each_other_are_still_connected(name, routing):
    network, demand = Network.of(no_spines(12, ports=3)), generate("all-reduce:4", 12)[0]
    plan = Planner(name, routing).plan(network, demand).plan
    check_plan(network, plan, demand)
    assert is_connected(network, plan.circuits)


def test_gravity_traffic_on_many_ports_is_within_one_percent_of_the_bound():
    network, sizes = (
        Network.of(no_spines(32, 128, 64)),
        np.random.default_rng(0).lognormal(0, 0.3, 32),
    )
    demand = np.outer(sizes, sizes) * (1 - np.eye(32))
    assert slowdown("xweaver", network, demand) <= min(slowdown("mesh", network, demand), 1.01)


def test_on_many_ports_capacity_goes_where_the_traffic_is():
    network, demand = Network.of(no_spines(12, 48, 12)), generate("all-to-all:4", 12)[0]
    assert slowdown("xweaver", network, demand) < slowdown("mesh", network, demand) / 1.1


def test_many_ports_honour_pins_conflicts_sides_and_two_rates():
    network = optical_network(6, 8, 2, sided=True)
    network = replace(
        network,
        optics=(replace(network.optics[0], gbps=40.0), *network.optics[1:]),
        limits=(CircuitLimit(frozenset({(0, 1)}), 0), CircuitLimit(frozenset({(2, 3), (2, 4)}), 3)),
        pinned=(Circuit(5, 2, 0),),
    )
    demand = generate("skewed", 6)[0]
    plan = Planner().plan(network, demand).plan
    check_plan(network, plan, demand)
    assert len(plan.circuits) >= 90


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(6, 16), st.integers(1, 3), st.sampled_from([0.2, 0.5]))
def test_every_step_of_a_change_stays_connected_and_within_its_share(seed, racks, switches, share):
    network = replace(optical_network(racks, switches, 4), drained_share=share)
    lit, goal = (random_circuits(network, np.random.default_rng(seed + n)) for n in (0, 1))
    assume(is_connected(network, lit) and is_connected(network, goal))
    way = steps(network, lit, goal)
    assert way[-1] == tuple(sorted(goal))
    for before, after in pairwise([lit, *way]):
        kept = common(before, after)
        assert network.violation(after) is None and is_connected(network, kept)
        assert len(before) - len(kept) <= share * max(len(before), len(goal))
    assert len(way) == 1 or steps(network, way[0], goal) == way[1:]


def test_a_ring_of_circuits_cannot_change_without_coming_apart():
    network = Network.of(no_spines(4, ports=2))
    ring, other = ((0, 1), (1, 2), (2, 3), (0, 3)), ((0, 2), (1, 2), (1, 3), (0, 3))
    assert steps(network, [Circuit(*p) for p in ring], [Circuit(*p) for p in other]) == []


@given(st.integers(0, 10_000))
def test_circuits_fit_beside_others_just_when_the_network_allows_them(seed):
    network, rng = replace(random_network(seed), pinned=()), np.random.default_rng(seed)
    lit, candidates = random_circuits(network, rng)[::2], random_circuits(network, rng)
    expected = []
    for circuit in candidates:
        if not network.violation([*lit, *expected, circuit]):
            expected.append(circuit)
    assert fitting_beside(network, lit, candidates) == expected
