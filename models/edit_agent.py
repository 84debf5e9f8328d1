"""The edit agent's actor and critic: a discrete actor-critic over the edits within one state.

The actor gives a share to each edit on offer, and the critic a value. An episode is the edits that
build one cycle's action, and each edit's reward is the fall in Eq. 1's cost.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from models.edits import edit_scores, weight_shapes


@dataclass(frozen=True)
class EditSettings:
    features: int
    discount: float = 0.9  # of later edits
    target_rate: float = 0.03
    softness: float = 0.03  # the worth of entropy, which keeps the actor's gradient alive


class Offer(NamedTuple):
    """A batch of states. The first edit is to stop, and rows past `used` repeat it."""

    rows: Tensor  # [batch, edits, features]
    used: Tensor  # [batch]


class Experience(NamedTuple):
    state: Offer
    edit: Tensor
    reward: Tensor
    after: Offer


class EditActorCritic(nn.Module):
    def __init__(self, settings: EditSettings, seed: int = 0) -> None:
        super().__init__()
        self.settings, self._generator = settings, torch.Generator().manual_seed(seed)
        self.actor, self.critic = self._fresh_weights(), self._fresh_weights()

    def _fresh_weights(self) -> nn.ParameterDict:
        weights = nn.ParameterDict()
        for name, shape in weight_shapes(self.settings.features).items():
            spread = shape[0] ** -0.5 * (1 if len(shape) > 1 else 0.1)
            weights[name] = nn.Parameter(spread * torch.randn(shape, generator=self._generator))
        return weights

    @torch.inference_mode()
    def scores(self, rows: np.ndarray) -> np.ndarray:
        """The actor's score for each of [edits, features]."""
        offered = torch.from_numpy(rows).to(self.actor["first"].device)
        return edit_scores(torch, dict(self.actor), offered).cpu().numpy()

    def log_shares(self, offer: Offer) -> Tensor:
        scores = edit_scores(torch, dict(self.actor), offer.rows)
        unused = torch.arange(scores.shape[1], device=scores.device) >= offer.used[:, None]
        return scores.masked_fill(unused, -1e4).log_softmax(1)

    def values(self, offer: Offer) -> Tensor:
        """Q for each edit. Stopping earns nothing more."""
        return nn.functional.pad(edit_scores(torch, dict(self.critic), offer.rows)[:, 1:], (1, 0))

    def loss(self, batch: Experience, target: EditActorCritic) -> Tensor:
        """The critic's squared error, less the value of the actor's shares."""
        with torch.no_grad():
            later = (target.log_shares(batch.after).exp() * target.values(batch.after)).sum(1)
            expected = (batch.reward + self.settings.discount * later) * (batch.edit > 0)
        values, log_shares = self.values(batch.state), self.log_shares(batch.state)
        error = values.gather(1, batch.edit[:, None])[:, 0] - expected
        worth = log_shares.exp() * (values.detach() - self.settings.softness * log_shares)
        return error.square().mean() - worth.sum(1).mean()
