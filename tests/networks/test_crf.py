import pytest
import torch
from helpers.learning import ring

from hybrid_dcn.base.checkpoint import Checkpoint, load_checkpoint, save_checkpoint, tensors_of
from hybrid_dcn.planning.ecmp import pack
from hybrid_dcn.planning.proposal.paper import adjacency, layout_of, listed
from hybrid_dcn.training.fitting import seeded
from models.crf import PATH_KINDS, Crf, Potentials

NETWORK = ring(8)
TOPOLOGIES = adjacency(pack(listed(NETWORK)), 8)[None]
SAME_ROW = (torch.arange(8)[:, None] // 4 == torch.arange(8) // 4).float()[None]


def fresh(own=SAME_ROW):
    return Crf(layout_of(NETWORK).near, own)


def observed(logits):
    return Potentials(logits, torch.zeros(*logits.shape, PATH_KINDS, 1))


def fitted(seed):
    """A CRF fitted to draws from another, and that other."""
    truth, model = fresh(), fresh()
    truth.weights.data = torch.tensor([0.5, 0, 0, -2, 0, 1.5, 1, 0, 0])
    with seeded(seed), torch.no_grad():
        logits = observed(torch.randn(3000, 8, 8))
        labels = torch.distributions.OneHotCategorical(logits=truth(logits, TOPOLOGIES)).sample()
    model.fit(model.features(logits, TOPOLOGIES), labels)
    return model, truth


def test_the_same_seed_gives_the_same_weights():
    first, again, other = (fitted(seed)[0].weights for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_maximum_likelihood_recovers_the_distribution():
    model, truth = fitted(0)
    logits = observed(torch.linspace(-1, 1, 64).reshape(1, 8, 8).sin())
    wanted = truth(logits, TOPOLOGIES)

    def divergence(crf):
        return (wanted.exp() * (wanted - crf(logits, TOPOLOGIES))).sum()

    assert model.weights[0].item() == pytest.approx(0.5, abs=0.1)
    assert divergence(model) < 0.01 < 0.2 < divergence(fresh())


def test_save_and_load(tmp_path):
    model, _ = fitted(0)
    save_checkpoint(tmp_path / "crf", Checkpoint("crf", tensors_of(model)))
    loaded = load_checkpoint(tmp_path / "crf", "crf").load_into(fresh(torch.zeros(1, 8, 8)))
    logits = observed(torch.ones(1, 8, 8))
    assert torch.equal(loaded(logits, TOPOLOGIES), model(logits, TOPOLOGIES))
