import numpy as np
import pytest
import torch
from helpers.learning import bytes_left_over, ring, same_tensors

from hybrid_dcn.base.checkpoint import Checkpoint, load_checkpoint, save_checkpoint, tensors_of
from hybrid_dcn.planning.proposal.paper import adjacency, layout_of
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.fitting import Schedule, seeded
from hybrid_dcn.training.run import Run
from hybrid_dcn.training.samples import simulate
from hybrid_dcn.training.supervised import train_scorer
from models.baselines import Fnn, Gnn, Sfnn
from models.convolution import Layout
from models.scnn import Scnn

NETWORK = ring(4)
every_kind = pytest.mark.parametrize("kind", [Scnn, Sfnn, Fnn, Gnn])


@pytest.fixture(scope="module")
def samples():
    demands = generate("random", 4, 1100).astype(np.float32)
    scored = simulate("simulating", NETWORK, demands, bytes_left_over, 11_000, Run())
    return scored.rows(slice(1000)), scored.rows(slice(1000, None))


def trained(kind, samples, steps, seed=0):
    with seeded(seed):
        model = kind(layout_of(NETWORK))
    return model, train_scorer(model, *samples, Schedule(steps, 40, 0.01, checks=2), Run(seed))


@every_kind
def test_the_same_seed_gives_the_same_weights(kind, samples):
    first, again, other = (tensors_of(trained(kind, samples, 4, seed)[0]) for seed in (1, 1, 2))
    assert same_tensors(first, again)
    assert not same_tensors(first, other)


@every_kind
def test_a_toy_score_is_learned(kind, samples):
    _, curve = trained(kind, samples, 120)
    assert curve[-1]["loss"] < curve[0]["loss"] / 4


@every_kind
def test_save_and_load(kind, samples, tmp_path):
    model, _ = trained(kind, samples, 4)
    save_checkpoint(tmp_path / "model", Checkpoint("scnn", tensors_of(model)))
    loaded = load_checkpoint(tmp_path / "model", "scnn").load_into(kind(Layout.blank(4)))
    inputs = torch.tensor(samples[1].demands), adjacency(samples[1].topologies, 4)
    assert torch.equal(loaded(*inputs), model(*inputs))


def test_turning_the_ring_changes_no_score(samples):
    model, _ = trained(Scnn, samples, 4)
    inputs = torch.tensor(samples[1].demands), adjacency(samples[1].topologies, 4)
    turned = (each.roll((1, 1), (-2, -1)) for each in inputs)
    assert torch.allclose(model(*turned), model(*inputs), atol=1e-4)
