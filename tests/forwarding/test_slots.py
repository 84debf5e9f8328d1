import random

import numpy as np
import pytest
from helpers.plant import WildPlanner
from hypothesis import given
from hypothesis import strategies as st

from hybrid_dcn.dataplane.openflow.labels import make_labels
from hybrid_dcn.dataplane.openflow.slots import empty_tables, lay_out, routes_of
from hybrid_dcn.dataplane.order import safe_rounds
from hybrid_dcn.dataplane.routes import fixed_routes, heights, planned_routes
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.score import link_loads
from topologies import Port, make_fabric

TREE = make_fabric({"racks": 8, "fixed": {"kind": "fat-tree", "k": 4, "gbps": 10}})
LANES, NETWORK = Trunks(TREE), Network.of(TREE)
PEERS, SLOTS = LANES.peers(), NETWORK.slots
seeds = st.integers(0, 10**6)


def wild_routes(seed, slots=SLOTS):
    return planned_routes(LANES, PEERS, slots, WildPlanner(random.Random(seed)).route(NETWORK, ()))


def same_hash_loads(tables, demand):
    """Every hop picks the same slot for a flow, as Open vSwitch does."""
    loads = np.zeros(len(LANES.ports))
    for source, rack in np.argwhere(demand):
        for slot in range(256):
            node = source
            while node != rack:
                trunk = tables[node][rack, slot % tables[node].shape[1]]
                loads[trunk] += demand[source, rack] / 256
                node = PEERS[trunk]
    return loads


@given(seeds, seeds)
def test_tables_hold_the_routes_and_move_the_fewest_slots(first, second):
    slots = 2 ** np.random.default_rng(first).integers(0, 9, LANES.nodes)
    old_routes, routes = wild_routes(first, slots), wild_routes(second, slots)
    old = lay_out(LANES, PEERS, old_routes, empty_tables(LANES, slots), np.ones((8, 8)))
    new = lay_out(LANES, PEERS, routes, old, None)
    assert (routes_of(LANES, old) == old_routes).all()
    assert (routes_of(LANES, new) == routes).all()
    moved = sum((a != b).sum() for a, b in zip(old, new, strict=True))
    assert moved == np.maximum(routes - old_routes, 0).sum()


@pytest.mark.parametrize("buckets", [16, 64, 256])
def test_a_second_hop_splits_as_planned(buckets):
    slots, demand, plan = np.full(LANES.nodes, buckets), np.zeros((8, 8)), ecmp_plan(NETWORK)
    demand[0, 7] = demand[3, 4] = 1
    routes = planned_routes(LANES, PEERS, slots, plan)
    tables = lay_out(LANES, PEERS, routes, empty_tables(LANES, slots), demand)
    by_arc = same_hash_loads(tables, demand)[np.lexsort((PEERS, LANES.node))]
    np.testing.assert_allclose(by_arc, link_loads(plan, demand), rtol=0.05)
    again = lay_out(LANES, PEERS, routes, tables, demand)
    assert all((a == b).all() for a, b in zip(tables, again, strict=True))


def test_a_small_change_of_weights_moves_few_flows():
    plan, demand = ecmp_plan(NETWORK), 1 - np.eye(8)
    routes = planned_routes(LANES, PEERS, SLOTS, plan)
    old = lay_out(LANES, PEERS, routes, empty_tables(LANES, SLOTS), demand)
    routes[:2, 7] += np.array([16, -16], np.int16)
    new = lay_out(LANES, PEERS, routes, old, demand)
    assert (old[0][7] != new[0][7]).sum() == 16
    assert sum((a != b).sum() for a, b in zip(old, new, strict=True)) <= 32


@given(seeds, seeds)
def test_no_mix_within_a_round_has_a_loop(first, second):
    routes, new = wild_routes(first), wild_routes(second)
    for step in safe_rounds(LANES, PEERS, routes, new, np.zeros(LANES.nodes, bool)):
        after = np.where(step.rows[LANES.node], new, routes)
        heights(LANES, PEERS, np.maximum(routes, after))
        routes = after
    assert (routes == new).all()


def test_a_link_that_reverses_is_waited_for():
    trunks = Trunks(make_fabric({"racks": 3, "fixed": {"kind": "ring", "gbps": 1}}))
    peers, no_stuck = trunks.peers(), np.zeros(3, bool)

    def to_rack_0(*hops):
        routes = np.zeros(trunks.shape, int)
        for node, peer in hops:
            routes[(trunks.node == node) & (peers == peer), 0] = 1
        return routes

    rounds = safe_rounds(
        trunks, peers, to_rack_0((2, 1), (1, 0)), to_rack_0((1, 2), (2, 0)), no_stuck
    )
    assert [(r.rows[1:, 0].tolist(), r.wait_first) for r in rounds[1:]] == [
        ([False, True], False),
        ([True, False], True),
    ]


def test_a_circuit_beside_a_link_shares_by_rate():
    optical = {"ports": 1, "gbps": 30}
    fabric = make_fabric({"racks": 2, "fixed": {"kind": "ring", "gbps": 10}, "optical": optical})
    trunks, network = Trunks(fabric), Network.of(fabric)
    plan, wire = ecmp_plan(network, [Circuit(0, 1)]), (Port("r0", 4), Port("r1", 4))
    assert planned_routes(trunks, trunks.peers([wire]), network.slots, plan)[:2, 1].tolist() == [
        64,
        192,
    ]
    assert planned_routes(trunks, trunks.peers(), network.slots, plan)[:2, 1].tolist() == [256, 0]


def test_a_last_resort_is_used_only_when_nothing_else_is_left():
    avoided = (LANES.node == 0) | (PEERS == 0)
    avoided[1] = False
    assert fixed_routes(LANES, PEERS, avoided)[:2, 7].tolist() == [0, 1]
    peers = PEERS.copy()
    peers[1] = NOWHERE
    assert fixed_routes(LANES, peers, avoided)[:2, 7].tolist() == [1, 0]


def test_labels_differ_even_when_hashes_collide():
    labels = make_labels(["plumless", "buckeroo"])  # these have the same CRC-32
    assert not set(labels["plumless"]) & set(labels["buckeroo"])
