import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers.learning import contrary_weights, hot_pairs, ring, same_tensors, share_found
from hypothesis import given
from hypothesis import strategies as st

from hybrid_dcn.base.checkpoint import Checkpoint, save_checkpoint
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Circuit, CircuitLimit, Optics
from hybrid_dcn.experiments.topology.lab import fat_tree
from hybrid_dcn.planning.decode import Draft
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.planning.matching import edmonds, greedy, mesh
from hybrid_dcn.planning.proposal import load_proposer
from hybrid_dcn.planning.proposal.folder import SIZE_FREE, load_fpnn, shipped_file
from hybrid_dcn.planning.proposal.rounds import propose
from hybrid_dcn.planning.proposal.scene import Scene
from hybrid_dcn.planning.score import link_loads
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training import shipped
from hybrid_dcn.training.curriculum import SIZES, random_problem
from hybrid_dcn.training.fitting import Schedule
from hybrid_dcn.training.policy_gradient import TrainingTask, improve, likelihood_gradient
from hybrid_dcn.training.run import Run, best_device
from hybrid_dcn.training.scoring import Exact
from models.links import Shortlist
from models.size_free import SizeFreeFpnn

routings = pytest.mark.parametrize("routing", ["weighted", "ecmp"])


@pytest.fixture(scope="module")
def toy():
    demands, _ = hot_pairs(8, 60)
    task = TrainingTask.on(ring(8), demands[:50], demands[50:], "ecmp", Exact("ecmp"))
    start = contrary_weights()
    return start, improve(start, task, Schedule(30, 2, 0.02, checks=2), Run())


def test_the_same_seed_gives_the_same_weights(monkeypatch):
    monkeypatch.setattr(shipped, "HELD_OUT", 5)
    learn = partial(shipped.learn_from_nothing, "ecmp", Schedule(12, 2, 0.05, checks=4))
    first, again, other = (learn(Run(seed)).tensors for seed in (1, 1, 2))
    assert first["direct"].any()
    assert same_tensors(first, again)
    assert not same_tensors(first, other)


def test_hot_pairs_are_learned_on_one_size_and_found_on_another(toy):
    before, after = (share_found(partial(propose, each, "ecmp"), ring(20)) for each in toy)
    assert before < 0.1
    assert after > 0.9


def test_save_and_load(toy, tmp_path):
    saved = Checkpoint(SIZE_FREE, toy[1], fits={"routing": "ecmp"})
    save_checkpoint(tmp_path / "fpnn.safetensors", saved)
    problem = ring(16, ports=3), generate("random", 16)[0]
    assert load_proposer(tmp_path, "ecmp")(*problem) == propose(toy[1], "ecmp", *problem)


def first_round():
    weights, rounds = load_fpnn(None, "weighted").tensors, []
    problem = ring(20, ports=2), generate("random", 20)[0]
    propose(weights, "weighted", *problem, np.random.default_rng(0), rounds.append)
    return weights, rounds[0]


def test_torch_and_numpy_agree():
    weights, chosen = first_round()
    logits = SizeFreeFpnn(weights)(Shortlist(*map(torch.from_numpy, chosen.shortlist)))
    assert np.allclose(logits.detach().numpy()[chosen.counts], chosen.logits, atol=1e-3)


def test_the_likelihood_gradient_matches_autograd():
    _, chosen = first_round()
    logits = torch.tensor(chosen.logits, dtype=torch.float64, requires_grad=True)
    used, total = [], 0
    for pick in chosen.taken:
        on_offer = ~(np.isin(chosen.a, used) | np.isin(chosen.b, used))
        total += logits[pick] - logits[on_offer].logsumexp(0)
        used += [chosen.a[pick], chosen.b[pick]]
    total.backward()
    assert np.allclose(likelihood_gradient(chosen)[chosen.counts], logits.grad)


@routings
def test_renumbering_the_racks_renumbers_the_circuits(routing):
    network, demand = ring(30, ports=3), generate("skewed", 30)[0]
    order = np.random.default_rng(0).permutation(30)
    renumbered = replace(network, fixed=network.fixed[np.ix_(order, order)])
    circuits = load_proposer(None, routing)(renumbered, demand[np.ix_(order, order)])
    pairs = sorted(tuple(sorted(order[[a, b]])) for a, b, _ in circuits)
    assert pairs == [circuit[:2] for circuit in load_proposer(None, routing)(network, demand)]


@routings
def test_it_joins_the_islands_that_failures_leave(routing):
    network = ring(12)
    split = replace(network, fixed=network.fixed.copy())
    split.fixed[[0, 11, 5, 6], [11, 0, 6, 5]] = 0
    for demand in generate("random", 12, 10):
        circuits = load_proposer(None, routing)(split, demand)
        assert any(a < 6 <= b for a, b, _ in circuits)


@routings
def test_the_shipped_model_beats_matching_on_a_size_that_it_never_saw(routing):
    assert 28 not in SIZES
    assert shipped_file(routing).stat().st_size < 1_000_000
    network, rivals = ring(28, ports=3, gbps=20), (load_proposer(None, routing), greedy, edmonds)
    demands = generate("skewed:1", 28, 15)
    scores = [Exact(routing)(network, d, [each(network, d) for each in rivals]) for d in demands]
    ours, *theirs = np.log(scores).mean(axis=0)
    assert ours < min(theirs) - 0.02


@given(st.integers(0, 2**32), st.sampled_from([0, 1, 1e15]), st.sampled_from(["weighted", "ecmp"]))
def test_every_proposal_is_feasible_and_repeatable(seed, most_bytes, routing):
    rng = np.random.default_rng(seed)
    network, demand = random_problem(rng)
    racks = network.racks
    optics = Optics(40, rng.integers(3, size=racks)), Optics(1, *rng.integers(2, size=(2, racks)))
    pairs = frozenset(
        map(tuple, np.argwhere(np.triu(rng.random((racks, racks)) < 0.5, 1)).tolist())
    )
    working = np.triu(rng.random(network.fixed.shape) < rng.choice([0, 0.6, 1]))
    network = replace(
        network,
        fixed=network.fixed * (working | working.T),
        optics=optics[: rng.integers(3)],
        limits=(CircuitLimit(pairs, int(rng.integers(4))),),
    )
    network = replace(network, pinned=mesh(network)[: rng.integers(3)])
    demand, rounds = np.rint(demand / demand.max() * most_bytes), []
    weights = load_fpnn(None, routing).tensors
    circuits = propose(weights, routing, network, demand, record=rounds.append)
    assert network.violation(circuits) is None
    assert routing == "ecmp" or not Draft(network, circuits).open_pairs().any()
    assert all(np.isfinite(each.logits).all() for each in rounds)
    assert circuits == load_proposer(None, routing)(network, demand)


def test_planning_with_it_does_not_import_torch():
    script = "from hybrid_dcn.planning.proposal import *; load_proposer(None); import sys;"
    subprocess.run([sys.executable, "-c", f"{script} sys.exit('torch' in sys.modules)"], check=True)


@pytest.mark.parametrize("pattern", ["random", "hot-spots:20,5"])
def test_under_ecmp_it_beats_no_circuits_on_a_large_fat_tree(pattern):
    network, model = fat_tree(14), load_proposer(None, "ecmp")
    demands = generate(pattern, network.racks, 12)
    scores = [Exact("ecmp")(network, demand, [(), model(network, demand)]) for demand in demands]
    none, ours = np.log(scores).mean(axis=0)
    assert ours < none - 0.015


def test_the_scene_follows_what_ecmp_leaves_on_the_fixed_links():
    network, demand = fat_tree(6), generate("skewed", 18)[0]
    scene = Scene.of(network, demand, "ecmp")
    scene.light(np.array([0, 9]), np.array([4, 10]))
    plan = ecmp_plan(network, [Circuit(0, 4), Circuit(9, 10)])
    loads = link_loads(plan, scene.sent) * (network.fixed[plan.tail, plan.head] > 0)
    wanted = [np.bincount(end, loads)[:18] for end in (plan.tail, plan.head)]
    assert scene.on_fixed == pytest.approx(np.array(wanted), rel=1e-4)


def test_weights_for_other_features_are_refused(tmp_path):
    weights = load_fpnn(None, "weighted").tensors
    save_checkpoint(tmp_path / "model", Checkpoint(SIZE_FREE, weights, fits={"routing": "ecmp"}))
    with pytest.raises(InputError, match="model: not a usable size-free-fpnn"):
        load_proposer(tmp_path / "model", "ecmp")


@pytest.mark.parametrize("routing", ["weighted", "ecmp"])
def test_the_controllers_torch_module_proposes_what_numpy_does(routing):
    network, demands = ring(24, ports=2), generate("skewed", 24, 5)
    plain, module = (load_proposer(None, routing, device) for device in (None, best_device()))
    assert [module(network, d) for d in demands] == [plain(network, d) for d in demands]


def test_a_fabric_whose_ports_are_all_pinned_leaves_the_model_as_it_is():
    network = replace(ring(4), pinned=(Circuit(0, 1), Circuit(2, 3)))
    demands, weights = generate("random", 4, 4), load_fpnn(None, "ecmp").tensors
    task = TrainingTask.on(network, demands, demands, "ecmp", Exact("ecmp"))
    assert improve(weights, task, Schedule(2, 4, 0.01), Run()) is weights
