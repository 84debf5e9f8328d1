"""The real loop and policy beside the model of whole flows."""

from itertools import islice

import numpy as np
import pytest

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.demand import FlowList
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.flows.policy import FlowPolicy
from hybrid_dcn.runtime.flow_replay import complete_under, replay_flows, replay_jobs, split_matrices
from hybrid_dcn.traffic.jobs import Message, phases_of
from topologies import make_fabric

PEER = {"planner": "edmonds", "routing": "ecmp"}
GBIT = 1e9 / 8


def lab(racks=8, ports=2, gbps=40, dark_s=0.3, **control):
    fixed = {"kind": "leaf-spine", "spines": 2, "gbps": 10}
    optical = {"ports": ports, "gbps": gbps, "dark_s": dark_s}
    return make_fabric({"racks": racks, "fixed": fixed, "optical": optical, "control": control})


def run(fabric, phases):
    return replay_jobs(fabric, phases, FlowPolicy(fabric.control).decide)


def paced(pairs_at, gbps, seconds, piece_s=0.1):
    """Each pair is offered so much, in pieces, whatever the network makes of it."""
    starts = np.arange(0, seconds, piece_s)
    rows = [(a, b, gbps * GBIT * piece_s, at) for at in starts for a, b in pairs_at(at)]
    return FlowList(*map(np.array, zip(*rows, strict=True)))


def test_flows_share_a_link_fairly_and_the_last_takes_it_over():
    fabric = make_fabric({"racks": 2, "links": [{"a": "r0:9", "b": "r1:9", "gbps": 1}]})
    flows = FlowList(*map(np.array, ([0, 0, 1], [1, 1, 0], [GBIT, 3 * GBIT, GBIT], [0, 0.5, 7])))
    ends = complete_under(fabric, ecmp_plan(Network.of(fabric)), flows)
    assert ends == pytest.approx([1.5, 4, 8])


def test_many_flows_split_like_a_fluid_and_one_does_not():
    fabric, matrix = lab(), np.zeros((1, 8, 8))
    matrix[0, 0, 1] = 20 * GBIT
    plan = ecmp_plan(Network.of(fabric))
    one, many = (complete_under(fabric, plan, split_matrices(matrix, n)).max() for n in (1, 1000))
    assert (one, many) == pytest.approx((2, 1), rel=0.08)
    with pytest.raises(InputError, match="too many"):
        split_matrices(matrix, 10**9)


@pytest.mark.parametrize(
    ("name", "lead"), [("copy", 0.99), ("shuffle", 1.1), ("training", 0.95), ("experts", 1.4)]
)
def test_applications_end_sooner_than_under_matching_with_ecmp(name, lead):
    phases = list(islice(phases_of(name, lab(), seed=3), 2))
    ours, peers = (run(lab(**control), phases).end_s.max() for control in ({}, PEER))
    assert peers / ours > lead


def test_equal_streams_fill_a_fixed_link_beside_their_circuit():
    fabric = lab(ports=1, gbps=100)
    ended = run(fabric, [[[[Message(0, 1, 500 * GBIT)] * 4]]]).end_s.max()
    assert ended < 2000 / 100


@pytest.mark.parametrize(("gbit", "steps", "compute_s"), [(2, 5, 0.3), (8, 4, 1.0), (30, 1, 0.5)])
def test_an_all_reduce_that_the_ports_cannot_serve_moves_little(gbit, steps, compute_s):
    ring = [Message(a, (a + 1) % 8, gbit * GBIT, a) for a in range(8)]
    job = [[[compute_s, *[ring] * steps] * max(60 // gbit, 12 // steps)]]
    ours, mesh = (run(lab(ports=1, gbps=100, planner=p), job) for p in ("xweaver", "mesh"))
    assert ours.changes <= 3
    assert ours.end_s.max() < 1.02 * mesh.end_s.max()


def test_a_flow_that_congests_nothing_moves_nothing():
    fabric = lab(ports=1, gbps=100)
    flows = paced(lambda at: [(0, 1 + int(at / 5) % 7)], gbps=1.5, seconds=40)
    assert replay_flows(fabric, flows, FlowPolicy(fabric.control).decide).changes == 0


@pytest.mark.parametrize("ports", [1, 2])
def test_phases_that_alternate_faster_than_the_optics_pay_move_little(ports):
    pairings = [(0, 1), (2, 3), (4, 5), (6, 7)], [(0, 2), (1, 3), (4, 6), (5, 7)]
    phases = [[[[Message(a, b, 30 * GBIT) for a, b in pairings[n % 2]]]] for n in range(12)]
    ours, mesh = (
        run(lab(ports=ports, gbps=100, dark_s=2, planner=p), phases) for p in ("xweaver", "mesh")
    )
    assert ours.changes <= 3
    assert ours.end_s.max() < 1.02 * mesh.end_s.max()


def test_weighted_splits_are_used_only_once_the_flows_are_seen_to_be_many():
    def weighted_plans(flows):
        fabric, plans = lab(racks=4), []
        policy = FlowPolicy(fabric.control)

        def decide(situation):
            plans.append((decision := policy.decide(situation)).plan)
            return decision

        replay_jobs(fabric, [[[[Message(0, 1, 600 * GBIT / flows)] * flows]]], decide)
        return sum(plan.weights.max() > 1 for plan in plans if plan)

    assert weighted_plans(6) == 0
    assert weighted_plans(200) > 0
