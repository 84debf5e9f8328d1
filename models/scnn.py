"""The SCNN (xWeaver, section 4.1): the score of a traffic matrix on a topology."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn

from models.convolution import WIDTH, Convolution, Layout, Tower, busiest, relative


def perceptron(*widths: int) -> nn.Sequential:
    """Fully connected layers, with an activation between each two."""
    parts = [part for pair in pairwise(widths) for part in (nn.ReLU(), nn.Linear(*pair))]
    return nn.Sequential(*parts[1:])


class ScoringNetwork(nn.Module):
    """Gives the log of the score. A subclass `judge`s inputs and outputs that have no units."""

    def __init__(self) -> None:
        super().__init__()
        self.scales = nn.Buffer(torch.tensor([0.0, 1.0, 0.0, 0.0, 1.0]))

    def calibrate(self, demand: Tensor, log_score: Tensor) -> None:
        """Fit the score to the volume alone, so that the network learns only what is left."""
        volume = busiest(demand).log()
        centre, spread = volume.mean(), volume.std(correction=0) + 1e-3
        volume = (volume - centre) / spread
        mean, slope = log_score.mean(), (volume * (log_score - log_score.mean())).mean()
        left = (log_score - slope * volume).std(correction=0) + 1e-3
        self.scales.copy_(torch.stack([centre, spread, mean, slope, left]))

    def forward(self, demand: Tensor, topology: Tensor) -> Tensor:
        """[matrices, racks, racks] of bytes and [matrices or 1, choices, racks, racks] of circuits.

        Returns [matrices, choices].
        """
        centre, spread, mean, slope, left = self.scales
        volume = (busiest(demand).log()[:, None] - centre) / spread
        return mean + slope * volume + left * self.judge(relative(demand), volume, topology).float()

    def judge(self, traffic: Tensor, volume: Tensor, topology: Tensor) -> Tensor:
        raise NotImplementedError


class Scnn(ScoringNetwork):
    """Separate towers for traffic and topology, joined pair by pair, then three full layers.

    A matrix passes its tower once, for any number of topologies.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.traffic, self.topology = Tower(), Tower()
        self.gate = nn.Linear(WIDTH, WIDTH)
        self.join = Convolution()
        self.head = perceptron(2 * WIDTH + 1, 2 * WIDTH, WIDTH, 1)

    def judge(self, traffic: Tensor, volume: Tensor, topology: Tensor) -> Tensor:
        demand = self.traffic(traffic, self.layout)[:, None]
        circuits = self.topology(topology.flatten(0, 1), self.layout).unflatten(
            0, topology.shape[:2]
        )
        # The topology decides which pairs' traffic meets on a link, hence a product.
        maps = demand * (1 + self.gate(circuits)) + circuits
        pairs = self.join(maps.flatten(0, 1), self.layout.near).flatten(1, 2)
        pooled = torch.cat([pairs.mean(1), pairs.max(1).values], -1).unflatten(0, maps.shape[:2])
        return self.head(torch.cat([pooled, volume.expand(maps.shape[:2])[..., None]], -1))[..., 0]
