import numpy as np
import pytest
from helpers.networks import fat_tree, hot, leaf_spine

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.objectives import OBJECTIVES
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.score import bottleneck_s
from hybrid_dcn.planning.simulator import Flows, aimd_s, flows_of, max_min_s
from hybrid_dcn.traffic.patterns import generate

STAR = ecmp_plan(Network.of(leaf_spine(5, gbps=8)))  # each link carries 1 GB a second


def flows(*rows):
    src, dst, gigabytes = np.array(rows).T
    return Flows(src, dst, gigabytes * 1e9)


def test_max_min_gives_what_one_flow_cannot_use_to_the_other():
    # Three flows share the link into rack 0, which leaves two thirds of rack 1's for the fourth.
    finish_s = max_min_s(STAR, flows((1, 0, 1), (2, 0, 1), (3, 0, 1), (1, 4, 1)))
    assert finish_s == pytest.approx([3, 3, 3, 1.5])


def test_max_min_speeds_a_flow_up_when_its_rival_ends():
    assert max_min_s(STAR, flows((1, 0, 1), (2, 0, 3))) == pytest.approx([2, 4])


def test_aimd_shares_a_link_fairly_and_nearly_fills_it():
    short_s, long_s = aimd_s(STAR, flows((1, 0, 1), (2, 0, 3)), rtt_s=1e-3)
    assert 2 < short_s < 2.4
    assert 4 < long_s < 4.8


def test_a_short_flow_pays_for_slow_start():
    (finish_s,) = aimd_s(STAR, flows((1, 0, 0.001)), rtt_s=1e-3)
    assert 6e-3 < finish_s < 7e-3  # 1, 2, 4 ... of the 80 segments that the link holds


def test_subflows_follow_the_weights():
    network, demand = Network.of(leaf_spine(4, gbps=50)), hot(4, (0, 1))
    plan = Planner().plan(network, demand).plan
    assert max_min_s(plan, flows_of(demand)) == pytest.approx([8 / 150], rel=0.01)


def test_the_objectives_are_ordered_as_their_definitions_demand():
    network, demand = Network.of(fat_tree()), generate("skewed", 8)[0]
    plan = ecmp_plan(network)
    names = "median-fct", "p90-fct", "p99-fct", "completion"
    values = [OBJECTIVES[name](network, plan, demand) for name in names]
    assert values == sorted(values)
    assert 1 < values[-1] / bottleneck_s(plan, demand) < 1.5
    assert OBJECTIVES["mean-fct"](network, plan, 0 * demand) == 0
