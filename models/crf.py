"""The CRF (xWeaver, section 5.2): a log-linear distribution over whole topologies.

Conf(S, n) gives a topology that breaks it a potential of zero. So the distribution is only ever
taken over feasible topologies, and callers pass no others.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

NEIGHBOUR_FEATURES = 5
PATH_KINDS = 3  # a circuit; a fixed hop and then a circuit; two circuits with a fixed hop between
PRIOR = 1e-3  # a weak Gaussian prior keeps the weights finite when the labels are separable


class Potentials(NamedTuple):
    """The FPNN's output, which the CRF observes."""

    links: Tensor  # [batch, a, b], symmetric: how much the circuit a-b is wanted
    loads: Tensor  # [batch, a, b, PATH_KINDS, loads]: what a path from a to b adds to a's loads


class Crf(nn.Module):
    """Weighs the FPNN's potentials, pairs of neighbouring circuits, and the user's own features.

    The paper's Observation 3 is that circuits matter as parts of paths. So besides the FPNN's logit
    for each circuit, the last feature is a smooth maximum over the racks of the loads that the
    FPNN gives to the paths which the topology opens.

    Each of `own`, [features, racks, racks], counts twice: as a value for each circuit, and as a
    relation between racks that makes two circuits neighbours.
    """

    def __init__(self, near: Tensor, own: Tensor) -> None:
        super().__init__()
        self.near, self.own = nn.Buffer(near.clone()), nn.Buffer(own.clone())
        self.weights = nn.Parameter(
            torch.tensor([0.1, *[0.0] * (NEIGHBOUR_FEATURES + 2 * len(own)), 4])
        )

    def features(self, potentials: Potentials, topologies: Tensor) -> Tensor:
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
        links, loads = potentials
        prior = torch.cat([torch.stack(neighbours, -1), *own], -1).expand(len(links), -1, -1)
        wanted = torch.einsum("nab,nkab->nk", links, topologies)
        paths = torch.stack([topologies, self.near @ topologies, onward @ topologies], -1)
        busiest = torch.einsum("nabpw,nkabp->nkaw", loads, paths).flatten(2).logsumexp(-1)
        return torch.cat([wanted[..., None], prior, -busiest[..., None]], -1) / 2

    def forward(self, potentials: Potentials, topologies: Tensor) -> Tensor:
        """The log-probability of each topology, among those given."""
        return (self.features(potentials, topologies) @ self.weights).log_softmax(-1)

    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Maximum likelihood, which is a convex problem. Each row of `labels` sums to 1."""
        optimiser = torch.optim.LBFGS([self.weights], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            likelihood = (labels * (features @ self.weights).log_softmax(-1)).sum(-1).mean()
            value = PRIOR * self.weights[1:-1].square().sum() - likelihood
            value.backward()
            return value

        optimiser.step(loss)
