from dataclasses import replace

import numpy as np
import pytest
from helpers.networks import check_plan, fat_tree, hot, leaf_spine, ring

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Circuit, CircuitLimit, Network
from hybrid_dcn.planning.decode import decode
from hybrid_dcn.planning.ecmp import ecmp_bottlenecks_s, ecmp_plan
from hybrid_dcn.planning.matching import edmonds, greedy, mesh
from hybrid_dcn.planning.objectives import OBJECTIVES
from hybrid_dcn.planning.peers import one_hop_plan
from hybrid_dcn.planning.planners import Planner, refine
from hybrid_dcn.planning.score import bottleneck_s, link_loads, port_bound_s
from hybrid_dcn.planning.search import algorithm_1, all_topologies
from hybrid_dcn.traffic.patterns import generate

TREE = Network.of(fat_tree())


def seconds(name, network, demand, **options):
    return bottleneck_s(Planner(name, **options).plan(network, demand).plan, demand)


def test_one_hot_pair_uses_its_circuit_and_the_spine_at_line_rate():
    network, demand = Network.of(leaf_spine(5)), hot(5, (1, 3), size=125e9 / 8)
    plan = Planner().plan(network, demand).plan
    assert Circuit(1, 3) in plan.circuits
    assert bottleneck_s(plan, demand) == pytest.approx(1, rel=0.01)


def test_ecmp_splits_evenly_over_the_shortest_paths():
    demand = hot(8, (0, 7), size=10e9 / 8)
    assert bottleneck_s(ecmp_plan(TREE), demand) == pytest.approx(0.5)
    assert bottleneck_s(ecmp_plan(TREE, [Circuit(0, 7)]), demand) == pytest.approx(1)


def test_one_hop_routing_keeps_other_traffic_off_a_circuit():
    network, demand = Network.of(ring(8)), hot(8, (0, 4), (0, 5))
    plan = one_hop_plan(network, (Circuit(0, 4),))
    assert check_plan(network, plan, demand).sum() == 4e9


def test_edmonds_finds_the_matching_that_greedy_misses():
    network, demand = (
        Network.of(leaf_spine(4)),
        hot(4, (0, 1), (2, 3), size=2) + hot(4, (1, 2), size=3),
    )
    assert edmonds(network, demand) == (Circuit(0, 1), Circuit(2, 3))
    assert Circuit(1, 2) in greedy(network, demand)


def test_a_mesh_joins_distinct_racks_that_no_fixed_link_does():
    network = Network.of(ring(12))
    circuits = mesh(network)
    assert len(set(circuits)) == 12
    assert not any(network.fixed[a, b] for a, b, _ in circuits)


def test_layers_of_scores_give_parallel_circuits_and_minus_infinity_none():
    scores = np.full((2, 4, 4), -np.inf)
    scores[:, 0, 1] = 1
    assert decode(Network.of(leaf_spine(4, ports=3)), scores) == (Circuit(0, 1),) * 2


def test_the_topologies_are_counted_as_in_the_paper():
    assert len(all_topologies(TREE, idle_ports=False)) == 105
    assert len(all_topologies(TREE)) == 764
    barred = replace(TREE, limits=(CircuitLimit(frozenset({(0, 1)}), 0),))
    assert len(all_topologies(barred)) == 764 - 76
    with pytest.raises(InputError, match="too many"):
        all_topologies(Network.of(leaf_spine(64)))


def test_under_ecmp_xweaver_and_optimal_match_the_best_of_all_topologies():
    for demand in generate("random", 8, 10):
        best = ecmp_bottlenecks_s(TREE, demand, all_topologies(TREE)).min()
        assert seconds("xweaver", TREE, demand, routing="ecmp") == pytest.approx(best)
        assert seconds("optimal", TREE, demand, routing="ecmp") == pytest.approx(best)


def test_algorithm_1_climbs_whatever_score_it_is_given():
    wanted = {Circuit(0, 5), Circuit(1, 2), Circuit(3, 7), Circuit(4, 6)}
    found = algorithm_1(TREE, lambda tried: np.array([len(wanted - set(t)) for t in tried]))
    assert set(found) == wanted


@pytest.mark.parametrize(
    ("fabric", "pattern"),
    [
        (fat_tree(), "hot-spots"),
        (ring(11), "skewed"),
        (leaf_spine(16, ports=3), "training"),
        (leaf_spine(12, ports=2, switches={"s0": {"managed": False}}, spines=2), "experts"),
    ],
)
def test_routing_is_near_the_lp_and_the_joint_plan_is_no_worse_than_either_lp_peer(fabric, pattern):
    network, demand = Network.of(fabric), generate(pattern, len(fabric.racks))[0]
    lp = {name: seconds(f"{name}-lp", network, demand) for name in ("edmonds", "mesh")}
    for name, least in lp.items():
        assert seconds(name, network, demand) == pytest.approx(least, rel=0.03)
    assert seconds("xweaver", network, demand) < 1.02 * min(lp.values())


@pytest.mark.parametrize("fabric", [leaf_spine(48, ports=4, spines=2), fat_tree(8)])
def test_32_buckets_are_nearly_as_good_as_256(fabric):
    network, demand = Network.of(fabric), generate("hot-spots:20,5", len(fabric.racks))[0]
    coarse = replace(network, slots=np.full_like(network.slots, 32))
    assert seconds("xweaver", coarse, demand) < 1.1 * seconds("xweaver", network, demand)


def test_the_same_input_gives_the_same_plan_at_any_scale():
    network, demand = Network.of(leaf_spine(24, ports=2)), generate("skewed", 24)[0]
    first, second = (Planner().plan(network, demand * scale).plan for scale in (1, 2**20))
    assert first.circuits == second.circuits
    assert np.array_equal(first.weights, second.weights)


def test_a_start_that_meets_the_bound_is_kept():
    network, start = Network.of(leaf_spine(6)), (Circuit(0, 1), Circuit(2, 5), Circuit(3, 4))
    assert Planner().plan(network, hot(6, (0, 1)), start).plan.circuits == start


def test_a_search_mends_a_bad_start_and_no_budget_still_gives_a_plan():
    network, demand = Network.of(leaf_spine(6)), hot(6, (0, 3), (1, 4))
    start = (Circuit(0, 1), Circuit(3, 4))
    assert bottleneck_s(refine(network, demand, start), demand) < 1.02 * port_bound_s(
        network, demand
    )
    hurried = refine(network, demand, start, budget_s=0)
    check_plan(network, hurried, demand)
    assert hurried.circuits == start


def test_a_circuit_bridges_racks_that_a_failure_has_cut_apart():
    fabric = leaf_spine(6)
    network = Network.of(fabric, dead=[fabric.links[0].a])
    demand = hot(6, (1, 2), (3, 4)) + hot(6, (5, 0), size=10)
    plan = Planner().plan(network, demand).plan
    assert link_loads(plan, demand)[plan.head == 0].sum() == pytest.approx(10)


@pytest.mark.parametrize("routing", ["weighted", "ecmp"])
@pytest.mark.parametrize("objective", ["mean-fct", "p90-fct:max-min", "small-large"])
def test_planning_for_an_objective_never_loses_to_matching_on_it(objective, routing):
    demand = generate("skewed", 8)[0]
    ours, theirs = (
        Planner(n, routing, objective).plan(TREE, demand).plan for n in ("xweaver", "edmonds")
    )
    assert OBJECTIVES[objective](TREE, ours, demand) <= OBJECTIVES[objective](TREE, theirs, demand)
