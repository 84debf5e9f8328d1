"""How the shipped weights are made: from generated series alone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from hybrid_dcn.forecasting.candidates import Candidates
from hybrid_dcn.forecasting.features import describe
from hybrid_dcn.forecasting.synthetic import mixed_series
from hybrid_dcn.forecasting.training import BATCH, FITS, STRETCH, backpropagate, stretch_losses
from models.lstm import Lstm, LstmSettings

STRETCHES = 8  # in each generated series
PEAK_RATE = 6e-3
DAY_PERIODS = (12, 24, 48, 96, 144, 144, 200, 288, 1440)


def pretrain(rounds: int, seed: int, progress: Callable[[], object] = lambda: None) -> Lstm:
    """Each round learns from a fresh batch of generated series."""
    torch.manual_seed(seed)
    rng, lstm = np.random.default_rng(seed), Lstm(LstmSettings(**FITS))
    optimiser = torch.optim.AdamW(lstm.parameters())
    steps, ungrouped = rounds * STRETCHES, torch.zeros(BATCH, dtype=torch.long)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, PEAK_RATE, steps, pct_start=0.1)
    for _ in range(rounds):
        day = int(rng.choice(DAY_PERIODS))
        cheap = Candidates(BATCH, day).advance(mixed_series(rng, STRETCHES * STRETCH, BATCH, day))
        for loss in stretch_losses(lstm, describe(cheap), ungrouped):
            if backpropagate(lstm, loss):
                optimiser.step()
            schedule.step()
        progress()
    return lstm
