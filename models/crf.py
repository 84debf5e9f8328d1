"""The CRF (xWeaver, section 5.2): a log-linear distribution over whole topologies.

Conf(S, n) gives a topology that breaks it a potential of zero. So the distribution is only ever
taken over feasible topologies, and callers pass no others.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

NEIGHBOUR_FEATURES = 5
PRIOR = 1e-3  # a weak Gaussian prior keeps the weights finite when the labels are separable


class Crf(nn.Module):
    """Weighs the FPNN's logits, pairs of neighbouring circuits, and the user's own features.

    Each of `own`, [features, racks, racks], counts twice: as a value for each circuit, and as a
    relation between racks that makes two circuits neighbours.
    """

    def __init__(self, near: Tensor, own: Tensor) -> None:
        super().__init__()
        self.near, self.own = nn.Buffer(near.clone()), nn.Buffer(own.clone())
        self.weights = nn.Parameter(torch.eye(1 + NEIGHBOUR_FEATURES + 2 * len(own))[0])

    def features(self, logits: Tensor, topologies: Tensor) -> Tensor:
        """Of [batch or 1, choices, racks, racks] topologies: [batch, choices, features]."""
        onward = topologies @ self.near
        related = topologies[:, :, None] @ self.own
        neighbours = (
            topologies.square().sum((-2, -1)),  # two circuits between the same racks
            topologies.sum(-1).square().sum(-1),  # two circuits at one rack
            (topologies * self.near).sum((-2, -1)),  # a circuit beside a short fixed path
            (onward * topologies).sum((-2, -1)),  # from one rack to two that are near each other
            (onward * onward.mT).sum((-2, -1)),  # near each other at both ends
        )
        own = (
            (topologies[:, :, None] * self.own).sum((-2, -1)),
            (related * related.mT).sum((-2, -1)),
        )
        prior = torch.cat([torch.stack(neighbours, -1), *own], -1).expand(len(logits), -1, -1)
        opinion = torch.einsum("nab,nkab->nk", logits, topologies)
        return torch.cat([opinion[..., None], prior], -1) / 2

    def forward(self, logits: Tensor, topologies: Tensor) -> Tensor:
        """The log-probability of each topology, among those given."""
        return (self.features(logits, topologies) @ self.weights).log_softmax(-1)

    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Maximum likelihood, which is a convex problem. Each row of `labels` sums to 1."""
        optimiser = torch.optim.LBFGS([self.weights], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            likelihood = (labels * (features @ self.weights).log_softmax(-1)).sum(-1).mean()
            value = PRIOR * self.weights[1:].square().sum() - likelihood
            value.backward()
            return value

        optimiser.step(loss)
