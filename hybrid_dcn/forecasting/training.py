"""Training the LSTM: once on generated series, offline on a site's history, and online."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hybrid_dcn.forecasting.candidates import COUNT, HORIZON, Candidates
from hybrid_dcn.forecasting.features import INPUTS, Features, describe, targets
from hybrid_dcn.forecasting.synthetic import mixed_series
from hybrid_dcn.training.checkpoint import Checkpoint, load_checkpoint, save_checkpoint, tensors_of
from models.lstm import Lstm, LstmSettings, State

SHIPPED = Path(inspect.getfile(Lstm)).with_name("lstm.safetensors")
FITS = {"inputs": INPUTS, "candidates": COUNT, "horizon": HORIZON}

STRETCH = 64  # periods that one gradient step looks back through
BATCH = 64
OFFLINE_RATE = 1.5e-3
OFFLINE_PASSES = 8
OFFLINE_STEPS = 120
ONLINE_RATE = 5e-4
HELD_OUT = 0.05


def load_lstm(path: Path | None = None) -> Lstm:
    saved = load_checkpoint(path or SHIPPED, "lstm")
    saved.require_fit(**FITS)
    return saved.load_into(Lstm(LstmSettings(**saved.settings)))


def save_lstm(lstm: Lstm, path: Path, **notes: object) -> None:
    save_checkpoint(path, Checkpoint("lstm", tensors_of(lstm), asdict(lstm.settings), FITS, notes))


def pretrain(rounds: int, seed: int, progress: Callable[[], object] = lambda: None) -> Lstm:
    """Each round learns from a fresh batch of generated series."""
    torch.manual_seed(seed)
    rng, periods = np.random.default_rng(seed), 8 * STRETCH
    lstm = Lstm(LstmSettings(INPUTS, COUNT, HORIZON))
    optimiser = torch.optim.AdamW(lstm.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, rounds * 8, pct_start=0.1)
    ungrouped = torch.zeros(BATCH, dtype=torch.long)
    for _ in range(rounds):
        day = int(rng.choice([12, 24, 48, 96, 144, 144, 200, 288, 1440]))
        outlook = Candidates(BATCH, day).advance(mixed_series(rng, periods, BATCH, day))
        for loss in _losses(lstm, describe(outlook), ungrouped):
            _descend(optimiser, loss)
            schedule.step()
        progress()
    return lstm


def train_offline(lstm: Lstm, features: Features, groups: Tensor) -> Lstm:
    """Trains a copy on the first 95% of the periods, and returns it if the rest prefer it."""
    periods, series = features.values.shape
    split = periods - max(2, round(HELD_OUT * periods))
    student, seeded = copy.deepcopy(lstm), torch.Generator().manual_seed(0)
    optimiser = _optimiser(student)
    batches = [
        batch
        for _ in range(OFFLINE_PASSES)
        for batch in torch.randperm(series, generator=seeded).tensor_split(-(-series // BATCH))
    ][: max(1, OFFLINE_STEPS * STRETCH // split)]
    for done, batch in enumerate(batches):
        _set_rate(optimiser, OFFLINE_RATE * (1 - done / len(batches)), len(batch))
        for loss in _losses(student, features.part(slice(split), batch), groups[batch]):
            _descend(optimiser, loss)
    with torch.no_grad():
        return min(lstm, student, key=lambda m: _errors(m, features, groups)[0][split:].sum())


class OnlineTrainer:
    """One small step for each look at the newest periods."""

    def __init__(self, lstm: Lstm) -> None:
        self._lstm, self._optimiser = lstm, _optimiser(lstm)

    def learn(self, features: Features, groups: Tensor, state: State) -> None:
        _set_rate(self._optimiser, ONLINE_RATE, len(groups))
        _descend(self._optimiser, _errors(self._lstm, features, groups, state)[0].mean())


def _errors(
    lstm: Lstm, features: Features, groups: Tensor, state: State | None = None
) -> tuple[Tensor, State]:
    wanted, weight = targets(features)
    median, upper, after = lstm(features.inputs, features.offsets, features.regrets, groups, state)
    return lstm.loss(median, upper, wanted) * weight, after


def _losses(lstm: Lstm, features: Features, groups: Tensor) -> Iterator[Tensor]:
    """Truncated backpropagation: a loss for each stretch, with the state carried across."""
    state = None
    for start in range(0, len(features.values), STRETCH):
        stretch = features.part(slice(start, start + STRETCH))
        errors, (hidden, cell) = _errors(lstm, stretch, groups, state)
        state = hidden.detach(), cell.detach()
        yield errors.mean()


def _optimiser(lstm: Lstm) -> torch.optim.Optimizer:
    return torch.optim.Adam(lstm.parameters(), eps=1e-5)


def _set_rate(optimiser: torch.optim.Optimizer, rate: float, series: int) -> None:
    """A few series give a noisy gradient, which must not undo what many have taught."""
    optimiser.param_groups[0]["lr"] = rate * min(1, series / BATCH) ** 0.5


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    size = torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 0.2)
    if size.isfinite():
        optimiser.step()
