"""Entry splits and the long history, in the controller."""

from itertools import combinations, permutations

import numpy as np
from helpers.plant import Plant

from hybrid_dcn.domain.decision import Situation
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.flows.policy import FlowPolicy
from hybrid_dcn.runtime.planning_worker import PlanningWorker
from topologies import make_fabric

PAIRS = combinations(range(5), 2)
LINKS = [{"a": f"r{a}:{b + 9}", "b": f"r{b}:{a + 9}", "gbps": 10} for a, b in PAIRS]
PODS = make_fabric({"racks": 5, "links": LINKS, "control": {"flows": "many", "planner": "static"}})


def test_the_switches_carry_out_the_policys_entry_splits_and_lose_nothing(tmp_path):
    plant = Plant(PODS, tmp_path, planner=FlowPolicy(PODS.control)).start().settle()
    plant.lossless = True
    for _ in range(4):
        plant.offered = {
            pair: (8e8 if "r0" in pair else 1e8) * plant.rng.lognormvariate(0, 0.4)
            for pair in permutations(PODS.racks, 2)
        }
        plant.run(1)
    plan = plant.settle().controller.loop.plan
    assert plan.entry is not None and not np.array_equal(plan.entry, plan.weights)
    assert plant.controller.dataplane.forwarder.paths._entry.any()


def test_the_worker_saves_its_history_when_it_stops(tmp_path):
    history = np.random.default_rng(0).random((3, 5, 5))
    worker = PlanningWorker(PODS, tmp_path)
    worker.decide(Situation(Network.of(PODS), history, 1, 0, None, (), periods=3))
    worker.close()
    with np.load(tmp_path / "traffic-history.npz") as stored:
        assert np.allclose(stored["matrices"], history)
