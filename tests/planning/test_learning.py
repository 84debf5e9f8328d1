"""Entry splits, and routes learned from a long history."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from helpers.networks import check_plan, problems
from hypothesis import given, settings

from hybrid_dcn.domain.decision import Situation
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.entry import with_entry
from hybrid_dcn.planning.export import plan_json
from hybrid_dcn.planning.history import History
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.problem import HEDGED, deliverable
from hybrid_dcn.planning.routing import route
from hybrid_dcn.planning.score import bottleneck_s, bottlenecks_s, link_loads, port_bound_s
from hybrid_dcn.planning.simulator import flows_of, max_min_s
from topologies import Control, make_fabric

LINKS = [
    {"a": f"r{a}:{b + 9}", "b": f"r{b}:{a + 9}", "gbps": 100} for a, b in combinations(range(6), 2)
]
PODS = Network.of(make_fabric({"racks": 6, "links": LINKS}))


def traffic(periods, hub=0, seed=0):
    """One busy pod, and pairs that differ in how much they vary."""
    sizes, noise = np.where(np.arange(6) == hub, 4.0, 1.0), np.linspace(0.05, 0.6, 36).reshape(6, 6)
    spread = np.exp(noise * np.random.default_rng(seed).standard_normal((periods, 6, 6)))
    return np.outer(sizes, sizes) * (1 - np.eye(6)) * spread * 1e9


def slowdown(plan, matrices):
    return np.mean(bottlenecks_s(plan, matrices) / port_bound_s(PODS, matrices))


def plans(policy, matrices, first=0):
    """The plan in force after each matrix from `first` on."""
    plan, found = None, []
    for seen in range(first + 1, len(matrices) + 1):
        situation = Situation(PODS, matrices[:seen][-32:], 1, 0, plan, (), periods=seen)
        found.append(plan := policy.decide(situation).plan or plan)
    return found


def taught(matrices, history=None):
    policy = Policy(Control(planner="static"), history=history)
    for seen in range(32, len(matrices) + 1, 32):
        situation = Situation(PODS, matrices[seen - 32 : seen], 1, 0, None, (), periods=seen)
        policy._history.follow(situation)
    return policy


@settings(max_examples=40)
@given(problems())
def test_a_plan_with_entry_splits_is_complete_and_never_sends_a_packet_back(problem):
    network, demand = problem
    network, demand = replace(network, no_entry=(0,)), deliverable(network, demand)
    plan = with_entry(network, Planner("mesh").plan(network, demand).plan, demand[None], 64)
    assert np.allclose(link_loads(plan, demand), check_plan(network, plan, demand))
    assert plan.entry is None or not plan.entry[plan.tail == 0].any()


def test_entry_splits_beat_one_table_on_unseen_traffic_and_the_simulator_follows_them():
    seen, unseen = traffic(512), traffic(512, seed=1)
    one_table = with_entry(
        replace(PODS, no_entry=tuple(range(6))), route(PODS, (), seen[:32], HEDGED), seen, 400
    )
    both = with_entry(PODS, one_table, seen, 400)
    assert one_table.entry is None and "entry" not in plan_json(PODS, one_table)
    assert slowdown(both, unseen) < slowdown(one_table, unseen) - 0.01
    assert sum(plan_json(PODS, both)["entry"]["r1"]["r0"].values()) == 256
    finish_s = max_min_s(both, flows_of(unseen[0])).max()
    assert finish_s == pytest.approx(bottleneck_s(both, unseen[0]), rel=0.2)


def test_a_long_history_beats_the_last_32_periods_and_its_routes_hold_still():
    matrices, unseen = traffic(1040), traffic(1000, seed=1)
    learned = plans(taught(matrices[:1024]), matrices, first=1024)
    recent = Policy(Control()).decide(Situation(PODS, matrices[-32:], 1, 0, None, ())).plan
    assert slowdown(learned[-1], unseen) < slowdown(recent, unseen) - 0.02
    assert len(set(map(id, learned))) == 1


def test_a_shift_is_followed_within_two_periods_and_the_old_routes_return_with_their_traffic():
    matrices = np.concatenate([traffic(513), traffic(4, hub=3), traffic(10, seed=2)])
    learned, _, after_two, *_, back = plans(taught(matrices[:512]), matrices, first=512)
    shifted = traffic(200, hub=3, seed=1)
    fresh = Policy(Control()).decide(Situation(PODS, shifted[:32], 1, 0, None, ())).plan
    assert slowdown(after_two, shifted) < 1.1 * slowdown(fresh, shifted)
    assert slowdown(after_two, shifted) < 0.85 * slowdown(learned, shifted)
    assert back is learned


def test_what_was_learned_outlives_a_restart_and_a_damaged_file_does_no_harm(tmp_path):
    file, unseen = tmp_path / "history.npz", traffic(500, seed=1)
    before = plans(taught(traffic(512), History(file)), traffic(512), first=511)[0]
    blind = Situation(PODS, np.zeros((0, 6, 6)), 1, 0, None, (), periods=0)
    after = Policy(Control(planner="static"), history=History(file)).decide(blind).plan
    assert slowdown(after, unseen) == pytest.approx(slowdown(before, unseen), rel=0.005)
    file.write_bytes(file.read_bytes()[:1000])
    afresh = Policy(Control(planner="static"), history=History(file)).decide(blind).plan
    assert slowdown(afresh, unseen) > 1.05 * slowdown(after, unseen)
