"""The paper's FPNN (section 5.1): from one fabric's traffic to how much each circuit is wanted."""

from __future__ import annotations

from torch import Tensor, nn

from models.convolution import WIDTH, Convolution, Layout, Tower, relative
from models.crf import PATH_KINDS, Potentials

LAYERS = 1
LOADS = 8  # estimates at each rack
LOAD_SCALE = 10  # close topologies differ by 1% in load, which has to become a clear preference


class Fpnn(nn.Module):
    """The SCNN's traffic tower, then layers of its own. Load `traffic` from a trained SCNN."""

    def __init__(self, layout: Layout, layers: int = LAYERS) -> None:
        super().__init__()
        self.layout = layout
        self.traffic = Tower()
        self.layers = nn.ModuleList(Convolution() for _ in range(layers))
        self.links = nn.Linear(WIDTH, 1)
        self.loads = nn.Linear(WIDTH, PATH_KINDS * LOADS)
        self.loads.weight.data *= 0.2

    def forward(self, demand: Tensor) -> Potentials:
        """Takes [batch, racks, racks] of bytes."""
        maps = self.traffic(relative(demand), self.layout)
        for layer in self.layers:
            maps = layer(maps, self.layout.near)
        logits = self.links(maps)[..., 0].float()
        loads = LOAD_SCALE * self.loads(maps).float().unflatten(-1, (PATH_KINDS, LOADS))
        return Potentials(logits + logits.mT, loads)
