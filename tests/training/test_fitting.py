import numpy as np
import pytest
import torch
from helpers.learning import same_tensors

from hybrid_dcn.base.checkpoint import tensors_of
from hybrid_dcn.training import fitting
from hybrid_dcn.training.fitting import Schedule, fit, seeded
from hybrid_dcn.training.run import Run
from hybrid_dcn.training.workers import spread

TRUTH = torch.tensor([[1.0, -2.0, 0.5]])


def fit_a_line(run, steps_allowed=200, judge=lambda error: error):
    with seeded(0):
        model = torch.nn.Linear(3, 1, bias=False)
    allowed = iter(range(steps_allowed))

    def loss(rng, size):
        next(allowed)
        x = torch.tensor(rng.normal(size=(size, 3)) * [1, 3, 0.5], dtype=torch.float32)
        return (model(x) - x @ TRUTH.T).square().mean()

    def validate():
        return {"error": judge((model.weight - TRUTH).norm().item())}

    curve = fit("line", model, loss, validate, Schedule(200, 16, 0.1), run)
    return tensors_of(model), curve


def test_a_line_is_fitted():
    _, curve = fit_a_line(Run())
    assert curve[-1]["error"] < curve[0]["error"] / 20


def test_training_resumes_at_the_step_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "SAVE_EVERY_S", 0)
    with pytest.raises(StopIteration):
        fit_a_line(Run(scratch=tmp_path), steps_allowed=170)
    resumed, whole = fit_a_line(Run(scratch=tmp_path), steps_allowed=30), fit_a_line(Run())
    assert same_tensors(resumed[0], whole[0])
    assert resumed[1] == whole[1]


def test_the_first_weights_stay_if_training_only_harms():
    weights, curve = fit_a_line(Run(), judge=lambda error: -error)
    assert np.linalg.norm(weights["weight"] - TRUTH.numpy()) == pytest.approx(-curve[0]["error"])


def test_finished_jobs_are_not_run_again(tmp_path):
    def job(value):
        return lambda: {"value": np.array([1 // value])}

    with pytest.raises(ZeroDivisionError):
        spread("jobs", [job(1), job(0)], Run(scratch=tmp_path))
    assert spread("jobs", [job(0), job(-1)], Run(scratch=tmp_path))["value"].tolist() == [1, -1]


def test_each_step_follows_the_gradients_of_all_the_ranks(monkeypatch):
    monkeypatch.setattr(torch.distributed, "all_reduce", torch.Tensor.zero_)  # they cancel out
    _, curve = fit_a_line(Run(ranks=2))
    assert curve[-1]["error"] == curve[0]["error"]
