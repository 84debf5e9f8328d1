"""KD-NO's workload and traffic predictor (section IV-B), for any number of series at once.

The LSTM reads how a set of cheap forecasts lie round the newest sample and how each has fared.
It answers with a blend of them and a correction. Everything that it sees is relative to the
series' own scale, so one network serves CPU, I/O and traffic in any unit.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

State = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class LstmSettings:
    inputs: int
    candidates: int
    horizon: int
    hidden: int = 64
    groups: int = 64
    upper_quantile: float = 0.9


class Lstm(nn.Module):
    def __init__(self, settings: LstmSettings) -> None:
        super().__init__()
        self.settings = settings
        hidden = settings.hidden
        self.encode = nn.Sequential(nn.Linear(settings.inputs, hidden), nn.ReLU())
        self.lstm = nn.LSTM(hidden, hidden)
        self.combine = nn.Linear(2 * hidden, hidden)
        # What sets one group of correlated series apart. Group 0 is everything ungrouped.
        self.group = nn.Embedding(settings.groups, hidden, padding_idx=0)
        nn.init.zeros_(self.group.weight)
        self.blend = nn.Linear(hidden, settings.horizon * settings.candidates)
        self.adjust = nn.Linear(hidden, settings.horizon * 4)

    def forward(
        self,
        inputs: Tensor,
        offsets: Tensor,
        regrets: Tensor,
        groups: Tensor,
        state: State | None = None,
    ) -> tuple[Tensor, Tensor, State]:
        """The median and the upper quantile as [period, series, horizon], and the new state.

        `inputs` is [period, series, input]. `offsets` (each candidate's forecast) and `regrets`
        (its running error) are [period, series, horizon, candidate]; `groups` is [series].
        """
        encoded = self.encode(inputs)
        remembered, after = self.lstm(encoded, state)
        hidden = (self.combine(torch.cat([encoded, remembered], -1)) + self.group(groups)).relu()
        adjustments = self.adjust(hidden).unflatten(-1, (self.settings.horizon, 4))
        distrust, shift, stretch, margin = adjustments.unbind(-1)
        logits = self.blend(hidden).view_as(offsets) - (4 + 4 * distrust[..., None]) * regrets
        blended = (logits.softmax(-1) * offsets).sum(-1)
        median = blended * (1 + 0.2 * stretch) + 0.2 * shift
        return median, median.detach() + margin.clamp(max=6).exp(), after

    def loss(self, median: Tensor, upper: Tensor, targets: Tensor) -> Tensor:
        """The pinball loss of both quantiles, element by element."""
        excess, quantile = targets - upper, self.settings.upper_quantile
        return (targets - median).abs() + 0.3 * excess * (quantile - (excess < 0).float())
