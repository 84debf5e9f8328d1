from dataclasses import replace

import numpy as np
import pytest
from helpers.networks import hot, leaf_spine

from hybrid_dcn.domain.decision import Situation
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.planning.peers import best_routing, follower
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.score import bottleneck_s, bottlenecks_s
from hybrid_dcn.runtime.replay import replay
from hybrid_dcn.traffic.patterns import generate
from topologies import Control, demo_fabric

DEMO = demo_fabric()
FIRST, SECOND = [(0, 1), (2, 3), (4, 5), (6, 7)], [(0, 5), (1, 6), (2, 7), (3, 4)]


def noisy(pairs, periods, seed=0):
    demand = hot(8, *pairs) + hot(8, *pairs).T / 50  # with acknowledgements
    return demand * np.random.default_rng(seed).lognormal(0, 0.2, (periods, 8, 8))


def steps(matrices, fabric=DEMO, period_s=0.5, **control):
    return list(replay(fabric, matrices, period_s, Policy(Control(**control)).decide))


def circuits(pairs):
    return tuple(Circuit(*pair) for pair in pairs)


def test_circuits_follow_a_shift_at_once_and_then_stay_still():
    run = steps(np.concatenate([noisy(FIRST, 12), noisy(SECOND, 20)]))
    assert [nth for nth, step in enumerate(run) if step.moves] == [2, 13]
    assert run[3].plan.circuits == circuits(FIRST)
    assert run[-1].plan.circuits == circuits(SECOND)
    assert len({id(step.plan) for step in run[14:]}) <= 3


def test_the_drain_and_the_dark_time_are_charged():
    matrices = np.concatenate([noisy(FIRST, 6), noisy(SECOND, 3)])
    change = steps(matrices, period_s=1)[7]
    assert change.changing_s == pytest.approx(0.36)
    on_spines_s = matrices[7].max() * 8e-9 / 20
    expected_s = 0.36 * on_spines_s + 0.64 * bottleneck_s(change.plan, matrices[7])
    assert change.bottleneck_s == pytest.approx(expected_s, rel=0.01)


def test_stragglers_between_bursts_move_nothing():
    stragglers = [hot(8, (0, 1), size=3e8), hot(8, (3, 6), (1, 4), size=2e7), np.zeros((8, 8))]
    run = steps(np.concatenate([noisy(FIRST, 8), stragglers, noisy(FIRST, 3)]))
    assert not any(step.moves for step in run[3:])


def test_a_slow_switch_moves_only_for_a_pattern_that_has_lasted():
    network, policy = Network.of(DEMO), Policy(Control())

    def moves(age, change_s):
        history = np.concatenate([noisy(FIRST, 32 - age), noisy(SECOND, age)])
        situation = Situation(network, history, 0.5, change_s, None, circuits(FIRST))
        return policy.decide(situation).drain is not None

    assert moves(age=1, change_s=0.45)
    assert not moves(age=2, change_s=20)
    assert moves(age=30, change_s=20)


def test_with_no_history_a_mesh_is_lit_and_lit_circuits_stay():
    blind = Situation(Network.of(DEMO), np.zeros((0, 8, 8)), 1, 0.4, None, ())
    assert len(Policy(Control()).decide(blind).plan.circuits) == 4
    restarted = Policy(Control()).decide(replace(blind, lit=circuits(SECOND)))
    assert (restarted.plan.circuits, restarted.drain) == (circuits(SECOND), None)


def test_static_lights_nothing_and_mesh_changes_only_its_routes():
    fabric, matrices = leaf_spine(8, ports=3), np.concatenate([noisy(FIRST, 4), noisy(SECOND, 4)])
    assert not any(step.plan.circuits for step in steps(matrices, fabric, planner="static"))
    run = steps(matrices, fabric, planner="mesh")
    assert len({step.plan.circuits for step in run}) == 1
    assert run[-1].bottleneck_s < 0.9 * bottleneck_s(run[3].plan, matrices[-1])


def test_where_the_past_says_nothing_the_mesh_stays():
    fabric, matrices = leaf_spine(12, ports=3), generate("hot-spots:50,4", 12, 20)
    assert not any(step.moves for step in steps(matrices, fabric))


def test_a_quiet_pair_that_surges_is_not_caught_on_a_thin_link():
    history = generate("hot-spots:20,5", 16, 8, hold=8, noise=0.3)
    situation = Situation(Network.of(leaf_spine(16, ports=4)), history, 60, 0.4, None, ())
    plan = Policy(Control(planner="mesh")).decide(situation).plan
    alone_s = [bottleneck_s(plan, hot(16, (a, b))) for a in range(16) for b in range(16) if a != b]
    assert np.quantile(alone_s, 0.9) < 0.4 * 8 / 25  # under 40% of it takes the spine


def test_hedging_beats_planning_for_the_last_matrix_with_fewer_moves():
    fabric = leaf_spine(12, ports=2)
    matrices = generate("hot-spots:20,8", 12, 24, hold=24, noise=0.5)
    ours = steps(matrices, fabric, period_s=60)[4:]
    theirs = list(replay(fabric, matrices, 60, follower(best_routing)))[4:]
    assert sum(s.bottleneck_s for s in ours) * 1.15 < sum(s.bottleneck_s for s in theirs)
    assert sum(s.moves for s in ours) * 4 < sum(s.moves for s in theirs)


def test_no_plan_knows_the_matrix_that_it_is_scored_on():
    past = noisy(FIRST, 4)
    one, other = (steps(np.concatenate([past, noisy(pairs, 1)]))[-1] for pairs in (FIRST, SECOND))
    assert np.array_equal(one.plan.weights, other.plan.weights)


def test_with_time_to_think_the_routes_also_allow_for_a_shift():
    network, policy = Network.of(leaf_spine(16, ports=3)), Policy(Control(planner="mesh"))
    history = generate("training", 16, 8, seed=2, hold=8, noise=0.3)
    quick_s, thorough_s = (
        bottlenecks_s(
            policy.decide(Situation(network, history, period_s, 0.4, None, ())).plan,
            generate("training", 16, 100, seed=11),
        ).mean()
        for period_s in (1, 60)
    )
    assert thorough_s < 0.97 * quick_s


def test_routes_that_only_fit_their_own_scenarios_better_are_no_gain():
    network, policy = Network.of(leaf_spine(32, ports=3)), Policy(Control(planner="mesh"))
    history = generate("skewed:1", 32, 16, hold=16, noise=0.6)
    good = policy.decide(Situation(network, history, 60, 0.4, None, ())).plan
    assert policy.decide(Situation(network, history, 1, 0.4, good, good.circuits)).plan is None
