"""Training off the CPU. torch's lazy device stands in for a GPU: it computes real values, and
refuses both `.numpy()` and a CPU tensor among its own."""

import pytest
import torch
from helpers.learning import hot_pairs, ring, same_tensors
from torch._lazy import ts_backend

from hybrid_dcn.training.pipeline import TrainingStages
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Run, on_this_machine
from hybrid_dcn.training.soap import Soap


@pytest.fixture(scope="module", autouse=True)
def lazy_device():
    ts_backend.init()


def sliced(tensor, count, _):
    size = tensor.shape[-1] // count
    return [tensor[..., nth * size : (nth + 1) * size] for nth in range(count)]


def pipeline(fpnn, steps=1):
    return TrainingStages(
        ring(4), hot_pairs(4, 10)[0], Recipe("ecmp", fpnn=fpnn, samples=10, steps=steps)
    )


def test_the_papers_networks_follow_the_device(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "chunk", sliced)  # the lazy one falls back to the CPU
    # Both optimisers are slow on it. SOAP runs in the next test.
    monkeypatch.setattr(torch.optim.LBFGS, "step", lambda _, loss: loss())
    monkeypatch.setattr(Soap, "step", lambda *_: None)
    assert pipeline("paper").train(Run(device="lazy")).figures["gap"] >= 0


def test_the_size_free_network_follows_the_device_and_resumes_on_it(tmp_path):
    stages, run = pipeline("size-free", steps=2), Run(scratch=tmp_path, device="lazy")
    assert same_tensors(stages.train(run).fpnn.tensors, stages.train(run).fpnn.tensors)


def test_ranks_share_the_gpus_that_there_are(monkeypatch):
    chosen = []
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    with on_this_machine(Run()) as run:
        assert [run.device] == chosen == ["cuda:1"]
