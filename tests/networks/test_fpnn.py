from dataclasses import replace

import numpy as np
import pytest
from helpers.learning import bytes_left_over, hot_pairs, ring, same_tensors, share_found

from hybrid_dcn.base.checkpoint import save_checkpoint
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Circuit, CircuitLimit
from hybrid_dcn.experiments.topology.lab import fat_tree
from hybrid_dcn.planning.decode import Draft
from hybrid_dcn.planning.proposal import load_proposer, proposer_of
from hybrid_dcn.planning.proposal.paper import layout_of, listed
from hybrid_dcn.planning.search import Beam
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training import pipeline
from hybrid_dcn.training.fitting import seeded
from hybrid_dcn.training.labelling import search_table
from hybrid_dcn.training.pipeline import TrainingStages
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Run
from hybrid_dcn.training.scoring import Exact
from models.scnn import Scnn

NETWORK = ring()
DEMANDS, PAIRS = hot_pairs(6, 200)


def trained(steps, seed=0, network=NETWORK, demands=DEMANDS, **recipe):
    recipe = Recipe("ecmp", fpnn="paper", samples=100, steps=steps, **recipe)
    return TrainingStages(network, demands, recipe).train(Run(seed))


@pytest.fixture(scope="module")
def model():
    return trained(40).fpnn


def test_the_same_seed_gives_the_same_weights():
    first, again, other = (
        trained(3, seed, demands=DEMANDS[:20]).fpnn.tensors for seed in (1, 1, 2)
    )
    assert same_tensors(first, again)
    assert not same_tensors(first, other)


def test_hot_pairs_are_learned(model):
    assert share_found(proposer_of(model), NETWORK) > 0.9


def test_save_and_load(model, tmp_path):
    save_checkpoint(tmp_path / "fpnn.safetensors", model)
    loaded, original = load_proposer(tmp_path, "ecmp"), proposer_of(model)
    demands = np.random.default_rng(0).random((20, 6, 6))
    assert [loaded(NETWORK, d) for d in demands] == [original(NETWORK, d) for d in demands]


def test_it_starts_from_the_scnns_traffic_tower(monkeypatch):
    monkeypatch.setattr(pipeline, "train_mapping", lambda *_: None)
    result = trained(5, demands=DEMANDS[:20])
    tower = {k: v for k, v in result.scnn.tensors.items() if k.startswith("traffic.")}
    assert tower
    assert same_tensors(tower, {name: result.fpnn.tensors[f"fpnn.{name}"] for name in tower})


def test_algorithm_1_labels_a_fabric_whose_topologies_cannot_be_listed():
    network, recipe = ring(14), Recipe("ecmp", steps=40, beam=(4, 20, 12))
    stages = TrainingStages(network, hot_pairs(14, 40)[0], recipe)
    with seeded(0):
        untrained = Scnn(layout_of(network))
    model = stages.train_paper(untrained, bytes_left_over, Run())
    assert share_found(proposer_of(model), network, count=10) >= 0.8


def test_conflicts_and_pins_overrule_the_network(model):
    forbidden = replace(NETWORK, limits=(CircuitLimit(frozenset(PAIRS[0]), 0),))
    pinned = replace(NETWORK, pinned=(Circuit(*min(PAIRS[1] - PAIRS[0])),))
    for network in (forbidden, pinned):
        circuits = proposer_of(model)(network, DEMANDS[0])
        assert not Draft(network, circuits).open_pairs().any()
        assert network.violation(circuits) is None


def test_after_a_failure_the_shipped_model_stands_in(model):
    failed = replace(NETWORK, fixed=NETWORK.fixed.copy())
    failed.fixed[0, 1] = failed.fixed[1, 0] = 0
    ours, shipped = proposer_of(model), load_proposer(None, "ecmp")
    demands = np.random.default_rng(0).random((10, 6, 6))
    assert [ours(failed, d) for d in demands] == [shipped(failed, d) for d in demands]


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (ring(8), "trained for racks = 6, but used with racks = 8"),
        (ring(ports=2), "trained with 100 Gbit/s of optical ports at r0, but this fabric has 200"),
    ],
)
def test_another_fabric_is_refused(model, network, cause):
    with pytest.raises(InputError, match=cause):
        proposer_of(model)(network, np.ones((network.racks,) * 2))


def test_the_papers_pipeline_learns_with_no_exact_label():
    """The exact score reaches the FPNN only through the SCNN's samples."""
    recipe = Recipe("ecmp", "bottleneck", "paper", "search", "scnn", samples=40_000, steps=300)
    figures = TrainingStages(fat_tree(), generate("random", 8, 1000), recipe).train(Run()).figures
    assert figures["SCNN within 5%"] > 0.8
    assert figures["gap"] < 0.05
    assert figures["over Edmonds"] > 1.2


def test_algorithm_1_as_printed_stays_in_its_first_local_optimum():
    topologies, rng = listed(ring(8)), np.random.default_rng(0)
    scores = Exact("ecmp").table(ring(8, gbps=10), rng.random((200, 8, 8)), topologies)
    ours, printed = (
        (scores[range(200), search_table(topologies, scores, beam, 0)] == scores.min(1)).mean()
        for beam in (Beam(16, 10, 40), Beam(16, 10, 40, as_printed=True))
    )
    assert 0.1 < printed < ours - 0.15
