"""The SCNN (xWeaver, section 4.1): the score of a traffic matrix on a topology."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Shape:
    """The size of a network that is tied to one fabric."""

    racks: int
    width: int = 128
    channels: int = 16


def relative(demand: Tensor) -> Tensor:
    """Each pair's demand as a share of the mean pair's, centred on zero."""
    return demand / demand.mean((-2, -1), keepdim=True).clamp(min=1e-9) - 1


def perceptron(*widths: int) -> nn.Sequential:
    """Fully connected layers, each after an activation."""
    layers = (nn.Linear(*pair) for pair in zip(widths, widths[1:], strict=False))
    return nn.Sequential(*(part for layer in layers for part in (nn.SiLU(), layer)))


class Tower(nn.Module):
    """Two convolutions over a rack-by-rack matrix: the paper's T-SCNN or P-SCNN.

    Link loads are linear in the demand, so the matrix also passes the convolutions by.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.convolve = nn.Sequential(
            nn.ZeroPad2d((0, -shape.racks % 4) * 2),
            nn.Conv2d(1, shape.channels, 2, stride=2),
            nn.ReLU(),
            nn.Conv2d(shape.channels, 2 * shape.channels, 2, stride=2),
        )
        maps = 2 * shape.channels * math.ceil(shape.racks / 4) ** 2
        self.project = nn.Linear(shape.racks**2 + maps, shape.width)

    def forward(self, matrix: Tensor) -> Tensor:
        """[..., racks, racks] to [..., width]."""
        image = matrix.reshape(-1, 1, *matrix.shape[-2:])
        maps = torch.cat([image.flatten(1), self.convolve(image).flatten(1)], 1)
        return self.project(maps).reshape(*matrix.shape[:-2], -1)


class Scnn(nn.Module):
    """Separate towers for traffic and topology, joined by three fully connected layers."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.traffic = self.make_tower(shape)
        self.topology = self.make_tower(shape)
        self.volume = nn.Linear(1, shape.width)
        self.gate = nn.Linear(shape.width, shape.width)
        self.head = perceptron(shape.width, shape.width, shape.width // 2, 1)

    @staticmethod
    def make_tower(shape: Shape) -> nn.Module:
        return Tower(shape)

    def forward(self, traffic: Tensor, volume: Tensor, topology: Tensor) -> Tensor:
        """A standardised score, from `relative` demand, its standardised total and the circuits.

        Leading axes broadcast, so a matrix passes its tower once for any number of topologies.
        """
        demand = self.traffic(traffic) + self.volume(volume[..., None])
        circuits = self.topology(topology)
        # The topology decides which pairs' traffic meets on a link, hence a product.
        return self.head(demand * (1 + self.gate(circuits)) + circuits)[..., 0]
