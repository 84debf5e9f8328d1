"""The paper's FPNN (section 5.1): from one fabric's traffic to the odds of each circuit."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from models.scnn import Shape, Tower, perceptron, relative

BLOCKS = 3


class Fpnn(nn.Module):
    """The SCNN's traffic tower, then fully connected layers. Load `traffic` from a trained SCNN."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.traffic = Tower(shape)
        width = shape.width
        self.blocks = nn.ModuleList(perceptron(width, width, width) for _ in range(BLOCKS))
        self.links = nn.Linear(width, shape.racks**2)

    def forward(self, demand: Tensor) -> Tensor:
        """[batch, racks, racks]: the log of the share of a rack's circuits that go to each other.

        The diagonal stands for a port left idle.
        """
        hidden = self.traffic(relative(demand))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        logits = self.links(hidden).float().reshape(demand.shape)
        return torch.log_softmax(logits + logits.mT, -1)
