"""Training the LSTM: offline on a site's history, and online."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from hybrid_dcn.base.checkpoint import Checkpoint, load_checkpoint, save_checkpoint, tensors_of
from hybrid_dcn.forecasting.candidates import COUNT, HORIZON
from hybrid_dcn.forecasting.features import INPUTS, Features, targets
from models.lstm import Lstm, LstmSettings, State

SHIPPED = Path(inspect.getfile(Lstm)).with_name("lstm.safetensors")
FITS = {"inputs": INPUTS, "candidates": COUNT, "horizon": HORIZON}

STRETCH = 64  # periods that one gradient step looks back through
BATCH = 64
OFFLINE_RATE = 1.5e-3
OFFLINE_PASSES = 8
OFFLINE_STEPS = 120
PERIODS_A_STEP = 4  # a short history has little to teach, however many series it has
ONLINE_RATE = 5e-4
HELD_OUT = 0.05
WARM_UP_PERIODS = 16  # read before the held-out ones, to give the LSTM its state
LARGEST_GRADIENT = 0.2
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-5, "weight_decay": 0}
ADAM |= {"amsgrad": False, "maximize": False, "fused": True}


def load_lstm(path: Path | None = None) -> Lstm:
    saved = load_checkpoint(path or SHIPPED, "lstm")
    saved.require_fit(**FITS)
    return saved.load_into(Lstm(LstmSettings(**saved.settings)))


def save_lstm(lstm: Lstm, path: Path, **notes: object) -> None:
    save_checkpoint(path, Checkpoint("lstm", tensors_of(lstm), asdict(lstm.settings), FITS, notes))


def train_offline(lstm: Lstm, features: Features, groups: Tensor) -> Lstm:
    """Trains a copy on the first 95% of the periods, and keeps it if it is better on the rest."""
    periods, series = features.values.shape
    held_out = max(2, round(HELD_OUT * periods))
    split = periods - held_out
    student, seeded = copy.deepcopy(lstm), torch.Generator().manual_seed(0)
    trainer, steps = Trainer(student), min(OFFLINE_STEPS, split // PERIODS_A_STEP)
    batches = [
        batch
        for _ in range(OFFLINE_PASSES)
        for batch in torch.randperm(series, generator=seeded).tensor_split(-(-series // BATCH))
    ][: max(1, steps * STRETCH // split)]
    for done, batch in enumerate(batches):
        for loss in stretch_losses(student, features.part(slice(split), batch), groups[batch]):
            trainer.descend(loss, OFFLINE_RATE * (1 - done / len(batches)), len(batch))
    last = features.part(slice(max(split - WARM_UP_PERIODS, 0), None))
    with torch.no_grad():
        return min(lstm, student, key=lambda m: _errors(m, last, groups)[0][-held_out:].sum())


class Trainer:
    """Adam through its functional form, since `torch.optim.Adam` imports torch's compiler."""

    def __init__(self, lstm: Lstm) -> None:
        self._lstm, self._weights = lstm, list[Tensor](lstm.parameters())
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._steps = [torch.zeros(()) for _ in self._weights]

    def learn(self, features: Features, groups: Tensor, state: State) -> None:
        """The online phase: one small gradient step on the newest periods."""
        loss = _errors(self._lstm, features, groups, state)[0].mean()
        self.descend(loss, ONLINE_RATE, len(groups))

    def descend(self, loss: Tensor, rate: float, series: int) -> None:
        """Scales the step down for a few series, whose gradient is noisy."""
        if gradients := backpropagate(self._lstm, loss):
            moments = self._means, self._squares, list[Tensor](), self._steps
            rate *= min(1, series / BATCH) ** 0.5
            with torch.no_grad():
                adam(self._weights, gradients, *moments, lr=rate, **ADAM)


def backpropagate(lstm: Lstm, loss: Tensor) -> list[Tensor]:
    """Sets each weight's clipped gradient and returns them all; or none, if any is not finite."""
    lstm.zero_grad()
    loss.backward()
    size = torch.nn.utils.clip_grad_norm_(lstm.parameters(), LARGEST_GRADIENT)
    return [w.grad for w in lstm.parameters() if w.grad is not None and size.isfinite()]


def stretch_losses(lstm: Lstm, features: Features, groups: Tensor) -> Iterator[Tensor]:
    """Truncated backpropagation: a loss for each stretch, with the state carried across."""
    state = None
    for start in range(0, len(features.values), STRETCH):
        stretch = features.part(slice(start, start + STRETCH))
        errors, (hidden, cell) = _errors(lstm, stretch, groups, state)
        state = hidden.detach(), cell.detach()
        yield errors.mean()


def _errors(
    lstm: Lstm, features: Features, groups: Tensor, state: State | None = None
) -> tuple[Tensor, State]:
    wanted, weight = targets(features)
    median, upper, after = lstm(features.inputs, features.offsets, features.regrets, groups, state)
    return lstm.loss(median, upper, wanted) * weight, after
