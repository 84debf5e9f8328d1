"""The scoring networks that the paper sets beside the SCNN (section 6); each is a bit smaller."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from models.convolution import Layout
from models.scnn import ScoringNetwork, perceptron

WIDTH = 72


def _side_by_side(traffic: Tensor, volume: Tensor, topology: Tensor) -> Tensor:
    """[matrices, features], [matrices, 1] and [groups, choices, features], concatenated."""
    own = torch.cat([traffic, volume], -1)[:, None].expand(-1, topology.shape[1], -1)
    return torch.cat([own, _for_each(len(own), topology)], -1)


def _for_each(matrices: int, topology: Tensor) -> Tensor:
    return topology.repeat_interleave(matrices // len(topology), 0)


class Fnn(ScoringNetwork):
    """Five fully connected layers over both matrices at once."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layers = perceptron(2 * layout.near.numel() + 1, *[WIDTH] * 4, 1)

    def judge(self, traffic: Tensor, volume: Tensor, topology: Tensor) -> Tensor:
        return self.layers(_side_by_side(traffic.flatten(1), volume, topology.flatten(2)))[..., 0]


class Sfnn(ScoringNetwork):
    """Separate towers, but fully connected ones."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        pairs = layout.near.numel()
        self.traffic, self.topology = (perceptron(pairs, WIDTH, WIDTH // 2) for _ in range(2))
        self.head = perceptron(WIDTH + 1, WIDTH, WIDTH, 1)

    def judge(self, traffic: Tensor, volume: Tensor, topology: Tensor) -> Tensor:
        towers = self.traffic(traffic.flatten(1)), volume, self.topology(topology.flatten(2))
        return self.head(_side_by_side(*towers))[..., 0]


class Gnn(ScoringNetwork):
    """Graph convolutions over the racks (Kipf and Welling), whose features are their demands."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, racks = layout, len(layout.near)
        self.first, self.second = nn.Linear(3 * racks, WIDTH), nn.Linear(WIDTH, WIDTH // 3)
        self.head = perceptron(racks * (WIDTH // 3) + 1, WIDTH, WIDTH, 1)

    def judge(self, traffic: Tensor, volume: Tensor, topology: Tensor) -> Tensor:
        itself = self.layout.marks[..., 0]
        links = topology + self.layout.near + itself
        scale = links.sum(-1, keepdim=True).rsqrt()
        spread = _for_each(len(traffic), scale * links * scale.mT)
        racks = torch.cat([traffic, traffic.mT, itself.expand_as(traffic)], -1)[:, None]
        racks = (spread @ self.second((spread @ self.first(racks)).relu())).relu()
        return self.head(_side_by_side(volume[:, :0], volume, racks.flatten(2)))[..., 0]
