import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import arrays

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.traffic.estimation import held_back, natural_demand
from topologies import make_fabric


def test_only_the_large_pairs_on_a_full_link_are_held_back():
    plan = ecmp_plan(Network.of(make_fabric({"racks": 7, "fixed": {"kind": "ring", "gbps": 1}})))
    rates = np.zeros((7, 7))
    rates[0, 3], rates[1, 2], rates[0, 2], rates[4, 5], rates[3, 0] = 50, 40, 2, 90, 30
    held = held_back(plan, rates, (plan.tail == 1) & (plan.head == 2))
    assert np.argwhere(held).tolist() == [[0, 3], [1, 2]]


def test_held_pairs_share_their_racks_fairly():
    held = np.array([[0, 1, 1, 1], [1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, 0]], bool)
    demand = natural_demand(held * 0.01, held, np.ones(4))
    expected = [[0, 2, 2, 2], [3, 0, 3, 0], [3, 0, 0, 3], [0, 4, 0, 0]]
    np.testing.assert_allclose(demand * 6, expected)


@given(arrays(bool, (6, 6)))
def test_every_held_pair_ends_at_a_full_rack_and_none_is_over(held):
    rates, limit = np.full((6, 6), 0.001), np.arange(1.0, 7)
    demand = natural_demand(rates, held, limit)
    sending, receiving = demand.sum(axis=1) / limit, demand.sum(axis=0) / limit
    assert max(*sending, *receiving) < 1 + 1e-9
    assert (np.maximum.outer(sending, receiving)[held] > 1 - 1e-9).all()
    assert (demand[~held] == 0.001).all()


def test_the_controller_sees_past_a_full_link(make_plant):
    plant = make_plant(mode="observe")
    plant.offered = {("r0", "r1"): 1e12, ("r2", "r3"): 1e8}
    plant.run(5)
    latest = plant.controller.estimator.latest
    assert latest.rates[0, 1] < 2.6e9
    assert plant.controller.estimator.estimated[0, 1] == 15e9
    assert plant.controller.estimator.estimated[2, 3] == latest.rates[2, 3]
