"""From the candidate forecasts to the LSTM's inputs and targets, all free of units."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_dcn.forecasting.candidates import COUNT, HORIZON, REFERENCE, TINY, CandidateForecasts

INPUTS = 4 * COUNT + 5


class Features(NamedTuple):
    """Every tensor starts with the axes [period, series]."""

    inputs: Tensor
    offsets: Tensor  # (forecast - centre) / unit
    regrets: Tensor  # log of a running error over the reference's
    values: Tensor
    centre: Tensor
    unit: Tensor
    usual_error: Tensor

    def restore(self, offsets: Tensor) -> Tensor:
        """Converts [period, series, horizon] back to the series' own units."""
        return self.centre[..., None] + self.unit[..., None] * offsets

    def part(self, periods: slice, series: Tensor | slice = slice(None)) -> Features:
        return Features(*(tensor[periods, series] for tensor in self))


def describe(cheap: CandidateForecasts) -> Features:
    values, age, scale, forecasts, errors, lasting = map(torch.from_numpy, cheap)
    centre, usual_error = forecasts[..., 0, 0].clone(), lasting[..., REFERENCE].clone()
    floor = 1e-5 * centre.abs() + TINY
    unit = 0.85 * scale + 0.15 * usual_error + floor
    offsets = (forecasts - centre[..., None, None]).div_(unit[..., None, None]).clamp_(-1e3, 1e3)
    negligible = (0.02 * usual_error + floor)[..., None]
    errors, lasting = errors + negligible[..., None], lasting + negligible
    regrets = (errors / errors[..., REFERENCE, None]).log_()
    lasting_regrets = (lasting / lasting[..., REFERENCE, None]).log_()
    context = [
        values.isnan().float(),
        4 / (age + 4),
        (unit / (usual_error + floor)).log(),
        _squash(centre / unit) / 3,
        (errors[..., -1, REFERENCE] / errors[..., 0, REFERENCE]).log(),
    ]
    views = [_squash(offsets[..., 0, :]), 3 * regrets[..., 0, :], 2 * regrets[..., -1, :]]
    inputs = torch.cat([*views, 3 * lasting_regrets, torch.stack(context, -1)], -1)
    regrets = regrets.lerp_(lasting_regrets[..., None, :], 0.3)
    return Features(inputs, offsets, regrets, values, centre, unit, usual_error + floor)


def targets(features: Features) -> tuple[Tensor, Tensor]:
    """What followed each period, and its weight in the loss: 0 where it is not known."""
    beyond = torch.full((HORIZON, features.values.shape[1]), np.nan)
    later = torch.cat([features.values[1:], beyond]).unfold(0, HORIZON, 1)
    wanted = (later - features.centre[..., None]) / features.unit[..., None]
    # Errors count in the series' own units, over one figure for the whole series: a stormy hour
    # then weighs as much as it does in the mean absolute error.
    weight = features.unit / (features.usual_error.mean(0) + 0.2 * features.unit.mean(0))
    nearness = 1 / (1 + 3 * torch.arange(HORIZON))
    known = wanted.isfinite() & (features.unit > 2 * TINY)[..., None]
    return wanted.nan_to_num(0).clamp(-1e4, 1e4), known * weight[..., None] * nearness


def _squash(ratio: Tensor) -> Tensor:
    return ratio.sign() * ratio.abs().log1p()
