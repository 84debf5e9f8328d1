"""What format 1 wrote must open, and mean the same, in every release. Never rewrite these files."""

import shutil
from pathlib import Path

import numpy as np
from helpers.learning import ring, share_found

from hybrid_dcn.planning.proposal import load_proposer
from hybrid_dcn.planning.proposal.folder import load_fpnn
from hybrid_dcn.planning.proposal.rounds import propose
from hybrid_dcn.training.adaptation import Adapter
from topologies import Control

STORED = Path(__file__).with_name("format-1")


def test_a_paper_fpnn_still_finds_the_hot_pairs_that_it_learned():
    assert share_found(load_proposer(STORED / "paper", "ecmp"), ring()) > 0.9


def test_an_adapted_model_is_still_in_force_and_its_features_mean_the_same(tmp_path):
    network, rounds = ring(8, ports=2), []
    folder = shutil.copytree(STORED / "adaptation", tmp_path / "adaptation")
    adapter = Adapter(folder, network, Control(routing="ecmp"))
    assert [event["what"] for event in adapter.status()["events"]] == ["promoted"]
    model = load_fpnn(adapter.model, "ecmp")
    propose(model.tensors, "ecmp", network, np.array(model.notes["demand"]), record=rounds.append)
    assert np.allclose(rounds[1].logits, model.notes["second round's logits"], atol=0.01)
