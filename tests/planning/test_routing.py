from dataclasses import replace

import numpy as np
import pytest
from helpers.networks import hot, leaf_spine, ring

from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.graph import graph_of
from hybrid_dcn.planning.matching import mesh
from hybrid_dcn.planning.routing import route, scaled
from hybrid_dcn.planning.score import bottleneck_s, bottlenecks_s
from hybrid_dcn.planning.simd import VECTOR_SIZE
from hybrid_dcn.planning.splits import EXACT, Splits
from hybrid_dcn.traffic.patterns import generate


@pytest.mark.parametrize("racks", [5, VECTOR_SIZE, VECTOR_SIZE + 3])
def test_rounds_are_the_same_with_racks_in_vectors_as_with_matrices(racks):
    network = Network.of(leaf_spine(racks, 2, spines=2, switches={"s0": {"managed": False}}))
    graph, two = graph_of(network, mesh(network)), scaled(network, generate("skewed", racks, 2))
    tuning = EXACT._replace(caution=1.0)
    few, many = (Splits.cold(graph, two.repeat(n, axis=0), tuning) for n in (1, VECTOR_SIZE))
    for splits in (few, many):
        splits.improve(3)
    assert many.shares() == pytest.approx(few.shares(), abs=1e-3)
    assert many.uses()[::VECTOR_SIZE] == pytest.approx(few.uses(), abs=1e-3)
    assert many.costs() / VECTOR_SIZE == pytest.approx(few.costs(), rel=1e-2)
    assert many.bottleneck() == pytest.approx(few.uses().max(axis=1).mean(), rel=1e-3)


def test_routes_fitted_to_noisy_copies_beat_those_for_their_mean_on_other_copies():
    network = Network.of(leaf_spine(12, ports=3))
    seen, coming = np.split(generate("skewed", 12, 256, hold=256, noise=0.5), 2)
    hedged, exact = (route(network, mesh(network), each) for each in (seen, seen.mean(axis=0)))
    assert bottlenecks_s(hedged, coming).mean() < bottlenecks_s(exact, coming).mean()


@pytest.mark.parametrize("rack", [0, 9])
def test_a_loop_for_any_one_rack_is_found(rack):
    plan = ecmp_plan(Network.of(ring(11)))
    assert not plan.has_loop()
    weights = plan.weights.copy()
    weights[(plan.tail + plan.head == 9) & (abs(plan.tail - plan.head) == 1), rack] = 1
    assert replace(plan, weights=weights).has_loop()


def test_a_coarse_bucket_is_not_given_to_a_link_that_it_would_overfill():
    network = Network.of(leaf_spine(4, spines=2, gbps=10, max_buckets=8))
    demand = hot(4, (0, 1), size=120e9 / 8)
    plan = route(network, [Circuit(0, 1)], demand)
    assert bottleneck_s(plan, demand) == pytest.approx(1.2)  # with 1 of 8 on a spine, 1.5
