from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers.networks import optical_network, random_circuits, random_network
from hypothesis import given, settings
from hypothesis import strategies as st

import hybrid_dcn
from hybrid_dcn.domain import assignment
from hybrid_dcn.domain.assignment import assign, reassigned
from hybrid_dcn.domain.network import Circuit
from hybrid_dcn.planning.decode import count_moves


def shuffled_pairs(circuits, rng):
    return [tuple(sorted(circuits[nth][:2])) for nth in rng.permutation(len(circuits))]


def accepted(network, pairs, lit=()):
    circuits, left_out = assign(network, pairs, lit)
    assert not left_out
    assert network.violation([*network.pinned, *circuits]) is None
    assert Counter(tuple(sorted(circuit[:2])) for circuit in circuits) == Counter(pairs)
    return circuits


@st.composite
def switch_banks(draw):
    racks, switches = draw(st.integers(2, 20)), draw(st.integers(1, 6))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    ports = draw(st.sampled_from([1, 1, 2, 3, rng.integers(0, 3, (switches, racks))]))
    return optical_network(racks, switches, ports, sided=draw(st.booleans()))


@settings(max_examples=150)
@given(switch_banks() | st.integers(0, 2**32).map(random_network), st.integers(0, 2**32))
def test_any_topology_that_the_ports_allow_is_accepted_in_any_order(network, seed):
    rng = np.random.default_rng(seed)
    wanted, lit = (random_circuits(network, rng) for _ in range(2))
    accepted(network, shuffled_pairs(wanted, rng))
    accepted(network, shuffled_pairs(wanted, rng), lit)
    assert sorted(accepted(network, shuffled_pairs(lit, rng), lit)) == sorted(lit)


@given(st.integers(0, 2**32), st.integers(3, 15), st.booleans())
def test_with_even_ports_any_pairs_fit_with_no_search(seed, racks, sided):
    rng, network = np.random.default_rng(seed), optical_network(racks, 3, 1 + (not sided), sided)
    pairs = shuffled_pairs(random_circuits(optical_network(racks, 1, 6), rng), rng)
    circuits = assignment._by_orientation(network, assignment._free_ports(network), pairs)
    assert network.violation(circuits) is None
    assert Counter(tuple(sorted(circuit[:2])) for circuit in circuits) == Counter(pairs)


def test_a_triangle_does_not_fit_two_switches_and_its_last_pair_is_left_out():
    network, triangle = optical_network(3, 2, 1), [(0, 1), (1, 2), (0, 2)]
    lit = [Circuit(0, 2, 0), Circuit(1, 2, 1)]
    assert assign(network, triangle, lit)[1] == [(0, 2)]


def test_of_two_parallel_circuits_the_one_in_the_way_goes():
    network = optical_network(4, 2, 1)
    for ocs in (0, 1):
        lit = [Circuit(0, 1, 0), Circuit(0, 1, 1), Circuit(2, 3, ocs)]
        found = accepted(network, [(0, 1), (2, 3), (0, 2), (1, 3)], lit)
        assert count_moves(lit, found) == 2


def test_a_planners_circuits_are_moved_onto_the_switches_where_they_are_lit():
    network = optical_network(16, 4, 1)
    lit = tuple(sorted(random_circuits(network, np.random.default_rng(0))))
    assert reassigned(network, [each._replace(ocs=3 - each.ocs) for each in lit], lit) == lit
    slower = replace(network, optics=(replace(network.optics[0], gbps=10), *network.optics[1:]))
    assert reassigned(slower, [Circuit(0, 1, 1)], [Circuit(0, 1, 0)]) == (Circuit(0, 1, 1),)


@pytest.mark.parametrize("seed", range(3))
def test_route_accepts_what_plan_chose_and_both_name_the_switches(seed):
    fixed, optical = {"kind": "ring", "gbps": 10}, {"ports": 4, "switches": 4, "gbps": 100}
    fabric = hybrid_dcn.make_fabric({"racks": 16, "fixed": fixed, "optical": optical})
    demand = hybrid_dcn.generate_demand(fabric, "skewed", seed)
    planned = hybrid_dcn.plan(fabric, demand)
    routed = hybrid_dcn.route(fabric, demand, planned.circuits)
    assert sorted(routed.circuits) == sorted(planned.circuits)
    assert routed.bottleneck_s == pytest.approx(planned.bottleneck_s, rel=0.03)
    ends = [(r, s) for pair, s in zip(routed.circuits, routed.switches, strict=True) for r in pair]
    assert len(set(ends)) == len(ends) and set(routed.switches) == set(fabric.ocs)
