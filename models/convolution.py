"""Convolutions over the grid of rack pairs, with the fabric's wiring as the neighbourhood.

The paper numbers the racks so that a pod's pairs fall under one image kernel. Taking neighbours
from the wiring instead shares the weights over every symmetry of the fabric, in any numbering.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

WIDTH = 32
EVEN = 1.7  # about a pair's share under uniformly random traffic; see `relative`


class Layout(nn.Module):
    """The fixed network that a model is tied to."""

    def __init__(self, nearest: Tensor, gbps: Tensor, ports: Tensor) -> None:
        """Takes which racks are each rack's nearest, and each rack's fixed rate and ports."""
        super().__init__()
        racks, itself = len(nearest), torch.eye(len(nearest))
        self.near = nn.Buffer(nearest / nearest.sum(1, keepdim=True).clamp(min=1))
        sizes = [(each / each.mean() - 1)[:, None].expand(racks, racks) for each in (gbps, ports)]
        self.marks = nn.Buffer(torch.stack([itself, nearest, *sizes], -1))

    @classmethod
    def blank(cls, racks: int) -> Layout:
        """To load a saved one into."""
        return cls(torch.eye(racks), torch.ones(racks), torch.ones(racks))


class Convolution(nn.Module):
    """A residual layer over each pair, its reverse, its neighbours and the maxima at its ends."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs = nn.Linear(3 * WIDTH, WIDTH)
        self.ends = nn.Linear(3 * WIDTH, 2 * WIDTH, bias=False)
        self.mix = nn.Linear(WIDTH, WIDTH)

    def forward(self, maps: Tensor, near: Tensor) -> Tensor:
        """[batch, racks, racks, WIDTH], in and out."""
        racks = maps.max(2).values
        everywhere = racks.max(1, keepdim=True).values.expand_as(racks)
        source, target = self.ends(torch.cat([racks, near @ racks, everywhere], -1)).chunk(2, -1)
        beside = torch.einsum("ac,ncdw,bd->nabw", near, maps, near)
        pairs = self.pairs(torch.cat([maps, maps.transpose(1, 2), beside], -1))
        return maps + self.mix((pairs + source[:, :, None] + target[:, None]).relu())


class Tower(nn.Module):
    """Two convolutions over a rack-by-rack matrix: the paper's T-SCNN or P-SCNN."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(2 * (9 + 4), WIDTH)
        self.second = Convolution()

    def forward(self, matrix: Tensor, layout: Layout) -> Tensor:
        """[batch, racks, racks] to [batch, racks, racks, WIDTH]."""
        near = layout.near
        kernels = torch.stack([layout.marks[..., 0], near, torch.full_like(near, 2 / len(near))])
        with torch.autocast("cpu", enabled=False):  # small differences of sums matter
            sums = torch.einsum("iac,ncd,jbd->nabij", kernels, matrix, kernels).flatten(3)
        maps = torch.cat([sums, layout.marks.expand(len(matrix), -1, -1, -1)], -1)
        return self.second(self.first(torch.cat([maps, maps.transpose(1, 2)], -1)), near)


def busiest(demand: Tensor) -> Tensor:
    """The most that any rack sends or receives."""
    return torch.maximum(demand.sum(-1), demand.sum(-2)).amax(-1).clamp(min=1e-9)


def relative(demand: Tensor) -> Tensor:
    """The demand with no unit: the busiest rack sets the scale, and even traffic is about zero."""
    racks = demand.shape[-1]
    shares = demand * (2 * racks / busiest(demand))[..., None, None]
    return shares - EVEN * (1 - torch.eye(racks, device=demand.device))
