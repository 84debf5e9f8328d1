"""The size-free FPNN: one small network for any fabric, with its fixed links and its failures."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from models.links import Shortlist, link_logits, weight_shapes


class SizeFreeFpnn(nn.Module):
    """Holds the weights of `link_logits` for training."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        for name, value in weights.items():
            given = name == "own_links"  # the user's features, which are data
            setattr(self, name, nn.Parameter(torch.tensor(value), requires_grad=not given))

    def forward(self, shortlist: Shortlist) -> Tensor:
        return link_logits(torch, dict(self.named_parameters()), shortlist)


def fresh_weights(rack_features: int, link_features: int, seed: int) -> dict[str, np.ndarray]:
    """Weights that want every circuit alike."""
    rng = np.random.default_rng(seed)
    weights = {
        name: rng.normal(0, shape[0] ** -0.5, shape) if len(shape) == 2 else np.zeros(shape)
        for name, shape in weight_shapes(rack_features, link_features).items()
    }
    return {name: value.astype(np.float32) for name, value in weights.items()}
