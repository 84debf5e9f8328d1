"""The size-free FPNN: one small network for any fabric, with its fixed links and its failures."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from models.links import Shortlist, link_logits, weight_shapes


class SizeFreeFpnn(nn.Module):
    """`link_logits` as a torch module, for training and for the controller."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        for name, value in weights.items():
            given = name == "own_links"  # the user's features, which are data
            setattr(self, name, nn.Parameter(torch.tensor(value), requires_grad=not given))

    def forward(self, shortlist: Shortlist) -> Tensor:
        return link_logits(torch, dict(self.named_parameters()), shortlist)

    @torch.inference_mode()
    def logits(self, shortlist: Shortlist) -> np.ndarray:
        """From NumPy arrays and back, on whichever device the weights are."""
        device = next(self.parameters()).device
        racks, partners, *features = (torch.as_tensor(part, device=device) for part in shortlist)
        given = Shortlist(racks.long(), partners.long(), *(part.float() for part in features))
        return self.forward(given).cpu().numpy()


def fresh_weights(rack_features: int, link_features: int, seed: int) -> dict[str, np.ndarray]:
    """Weights that want every circuit alike."""
    rng = np.random.default_rng(seed)
    weights = {
        name: rng.normal(0, shape[0] ** -0.5, shape) if len(shape) == 2 else np.zeros(shape)
        for name, shape in weight_shapes(rack_features, link_features).items()
    }
    return {name: value.astype(np.float32) for name, value in weights.items()}
