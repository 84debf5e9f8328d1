"""The paper's FPNN (section 5.1): from one fabric's traffic to how much each circuit is wanted."""

from __future__ import annotations

from torch import Tensor, nn

from models.convolution import WIDTH, Convolution, Layout, Tower, relative

LAYERS = 3


class Fpnn(nn.Module):
    """The SCNN's traffic tower, then layers of its own. Load `traffic` from a trained SCNN."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.traffic = Tower()
        self.layers = nn.ModuleList(Convolution() for _ in range(LAYERS))
        self.links = nn.Linear(WIDTH, 1)

    def forward(self, demand: Tensor) -> Tensor:
        """[batch, racks, racks] of bytes to symmetric logits of the same shape."""
        maps = self.traffic(relative(demand), self.layout)
        for layer in self.layers:
            maps = layer(maps, self.layout.near)
        logits = self.links(maps)[..., 0].float()
        return logits + logits.mT
