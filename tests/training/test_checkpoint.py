import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from hybrid_dcn.base import checkpoint
from hybrid_dcn.base.checkpoint import Checkpoint, load_checkpoint, save_checkpoint, tensors_of
from hybrid_dcn.base.errors import InputError


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model" / "toy.safetensors"
    tensors = tensors_of(torch.nn.Linear(3, 2))
    save_checkpoint(path, Checkpoint("toy", tensors, {"width": 3}, {"shape": (3, 2)}, {"loss": 1}))
    return path, tensors


def test_everything_comes_back(saved):
    path, tensors = saved
    loaded = load_checkpoint(path, "toy")
    assert (loaded.settings, loaded.notes) == ({"width": 3}, {"loss": 1})
    module = loaded.load_into(torch.nn.Linear(3, 2))
    assert np.array_equal(module.weight.detach(), tensors["weight"])
    assert list(path.parent.iterdir()) == [path]


def test_a_use_that_does_not_fit_names_both_values(saved):
    loaded = load_checkpoint(saved[0], "toy")
    loaded.require_fit(shape=(3, 2), colour="red")
    with pytest.raises(InputError, match=r"toy.safetensors: .*\[3, 2\].*\[4, 2\]"):
        loaded.require_fit(shape=(4, 2))
    with pytest.raises(InputError, match="not a usable toy"):
        loaded.load_into(torch.nn.Linear(4, 2))


def test_another_kind_or_a_later_format_is_refused(saved, monkeypatch):
    with pytest.raises(InputError, match="kind toy, not lstm"):
        load_checkpoint(saved[0], "lstm")
    with monkeypatch.context() as later:
        later.setattr(checkpoint, "FORMAT_VERSION", 99)
        save_checkpoint(saved[0], Checkpoint("toy", {}))
    with pytest.raises(InputError, match="format 99, but this xWeaver reads up to format 1"):
        load_checkpoint(saved[0], "toy")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "no such model file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "damaged"),
        (lambda path: save_file({"w": np.ones(1)}, path), "not an xWeaver checkpoint"),
        (
            lambda path: save_checkpoint(path, Checkpoint("toy", {"w": np.array([np.nan])})),
            "finite",
        ),
    ],
)
def test_a_spoiled_file_names_the_cause(saved, spoil, cause):
    spoil(saved[0])
    with pytest.raises(InputError, match=cause):
        load_checkpoint(saved[0], "toy")
