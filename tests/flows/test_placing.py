from itertools import pairwise

import numpy as np
from helpers.networks import random_network
from hypothesis import given
from hypothesis import strategies as st

from hybrid_dcn.control.announced import Backlog, with_announced
from hybrid_dcn.domain.demand import FlowState, LargeFlows
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.placement import PARALLEL, Placement
from hybrid_dcn.planning.flows.placing import Placer
from hybrid_dcn.planning.flows.routes import safe_plan
from hybrid_dcn.planning.flows.search import best_circuits
from hybrid_dcn.planning.matching import mesh
from hybrid_dcn.planning.score import link_loads
from topologies import make_fabric

FIXED = {"kind": "leaf-spine", "spines": 2, "gbps": 10}
LAB = Network.of(make_fabric({"racks": 4, "fixed": FIXED, "optical": {"ports": 2, "gbps": 40}}))
RING = Circuit(0, 1), Circuit(0, 3), Circuit(1, 2), Circuit(2, 3)


def flows_of(pairs):
    src, dst = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
    ones = LargeFlows(*(np.ones(len(src), column.dtype) for column in LargeFlows.none()))
    return ones._replace(src=src, dst=dst, bucket=np.arange(len(src)), lasting=src < 0)


def placer_for(network, flows, other_load=None):
    other = np.zeros(network.fixed.shape) if other_load is None else other_load
    return Placer(network, FlowState(flows, False, True, True, (network.fixed > 0) * 1, other))


def paths(placement):
    rows = placement.rows().items()
    return [(src, *(hop // PARALLEL for hop in hops)) for (src, _), own in rows for _, hops in own]


def test_all_to_all_on_a_ring_puts_two_flows_on_every_circuit():
    flows = flows_of([(a, b) for a in range(4) for b in range(4) if a != b])
    placed = placer_for(LAB, flows).placement(RING, Placement.none())
    links = [link for path in paths(placed) for link in pairwise(path)]
    assert {links.count(link) for link in links} == {2}
    assert paths(placer_for(LAB, flows).placement(RING, placed)) == paths(placed)


def test_a_flow_leaves_a_link_that_other_traffic_was_measured_on():
    flows, other = flows_of([(0, 2)]), np.zeros(LAB.fixed.shape)
    placed = placer_for(LAB, flows).placement(RING, Placement.none())
    other[0, paths(placed)[0][1]] = 0.6
    moved = placer_for(LAB, flows, other).placement(RING, placed)
    assert {*paths(placed), *paths(moved)} == {(0, 1, 2), (0, 3, 2)}


def test_new_flows_start_on_fast_paths_and_small_ones_avoid_the_placed():
    placed = placer_for(LAB, flows_of([(0, 2)])).placement(RING[:1], Placement.none())
    plan = safe_plan(LAB, RING[:1], (LAB.fixed > 0) * 1, placed)

    def first_hops(src, dst):
        return plan.head[(plan.tail == src) & (plan.weights[:, dst] > 0)].tolist()

    assert paths(placed) == [(0, 4, 2)]
    assert (first_hops(0, 1), first_hops(0, 3), first_hops(1, 3)) == ([1], [5], [4, 5])


@given(st.integers(0, 1000))
def test_circuits_paths_and_splits_are_valid_on_any_network(seed):
    network = random_network(seed)
    rng = np.random.default_rng(seed)
    pairs = [rng.choice(network.racks, 2, replace=False) for _ in range(12)]
    flows = flows_of(sorted(map(tuple, pairs)))
    placer, start = placer_for(network, flows._replace(lasting=flows.src >= 0)), mesh(network)
    circuits = best_circuits(placer, start, [start])
    assert network.violation(circuits) is None
    placed, capacity = placer.placement(circuits, Placement.none()), network.capacity(circuits)
    for path, dst in zip(paths(placed), placed.dst, strict=True):
        assert path[-1] == dst
        assert len(set(path)) == len(path)
        assert all(capacity[link] for link in pairwise(path))
        assert network.managed[list(path[:-2])].all()
    plan = safe_plan(network, circuits, (network.fixed > 0) * 1, placed)
    assert not plan.has_loop()
    demand = np.zeros((network.racks, network.racks))
    demand[placed.src, placed.dst] = 1
    assert link_loads(plan, demand)[plan.head < network.racks].sum() >= demand.sum() - 1e-6


def test_announced_flows_weigh_what_they_have_left():
    backlog, sent, said = Backlog(1.0), np.zeros((4, 4)), np.zeros((4, 4))
    said[0, 1], said[2, 3] = 9, 3

    def weights(now):
        left = backlog.left(now, {"job": (said, 10.0)}, sent, rate=100)
        return with_announced(LargeFlows.none(), left).weight.tolist()

    assert weights(0) == [1.5, 0.5]
    sent[0, 1] = 80
    assert weights(5) == [0.5, 1.5]
    assert weights(11) == []
