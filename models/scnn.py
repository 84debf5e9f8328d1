"""The SCNN (xWeaver, section 4.1): the score of a traffic matrix on a topology."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn

from models.convolution import EVEN, WIDTH, Layout, Tower, busiest, relative

LOADS = 16  # estimates at each rack; there is room for one for each kind of link and direction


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
        """[matrices, racks, racks] of bytes and [groups, choices, racks, racks] of circuits.

        The matrices are divided in order into equal groups, and each is scored on its group's
        topologies. Returns [matrices, choices].
        """
        centre, spread, mean, slope, left = self.scales
        volume = (busiest(demand).log()[:, None] - centre) / spread
        return mean + slope * volume + left * self.judge(relative(demand), volume, topology).float()

    def judge(self, traffic: Tensor, volume: Tensor, topology: Tensor) -> Tensor:
        raise NotImplementedError


class Scnn(ScoringNetwork):
    """Separate towers for traffic and topology, joined rack by rack, then three full layers.

    A link's load is a sum over pairs of racks: each pair's traffic times a share that the topology
    sets. So the towers' maps are multiplied, summed at each source and destination, and passed to
    the neighbours over fixed links and circuits. The largest result stands for the busiest link.
    Each matrix and each topology passes its tower once, however many pairings are scored.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.traffic, self.topology = Tower(), Tower()
        self.detours = nn.Linear(2, WIDTH)
        self.shares = perceptron(WIDTH, WIDTH, WIDTH)
        self.loads = nn.Linear(2 * WIDTH, 4 * LOADS)
        self.head = perceptron(2 * LOADS + 2, 2 * WIDTH, WIDTH, 1)

    def judge(self, traffic: Tensor, volume: Tensor, topology: Tensor) -> Tensor:
        near, circuits = self.layout.near, topology.flatten(0, 1)
        demand = self.traffic(traffic, self.layout) + traffic[..., None] + EVEN
        detours = torch.stack([circuits @ circuits, circuits @ near @ circuits], -1)
        shares = self.shares(self.topology(circuits, self.layout) + self.detours(detours))
        maps = demand.unflatten(0, (len(topology), -1)), shares.unflatten(0, topology.shape[:2])
        sums = [torch.einsum(f"gnabw,gkabw->gnk{end}w", *maps) for end in "ab"]
        own, beside, far, far_beside = self.loads(torch.cat(sums, -1) * (2 / len(near))).chunk(
            4, -1
        )
        loads = (own + near @ beside + topology[:, None] @ (far + near @ far_beside)).flatten(0, 1)
        most = loads.amax(2)
        worst = most.amax(-1, keepdim=True)
        pooled = [most, loads.mean(2), worst, volume.expand(most.shape[:2])[..., None]]
        return (worst + self.head(torch.cat(pooled, -1)))[..., 0]
