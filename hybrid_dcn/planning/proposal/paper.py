"""The paper's proposal: an FPNN trained for one fabric, then the CRF's likeliest topology."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from hybrid_dcn.base.checkpoint import Checkpoint
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology, decode
from hybrid_dcn.planning.ecmp import pack
from hybrid_dcn.planning.graph import FAR, fixed_graph
from hybrid_dcn.planning.score import optical_gbps
from hybrid_dcn.planning.search import Beam, algorithm_1, few_topologies
from models.convolution import Layout
from models.crf import Crf
from models.fpnn import Fpnn

MAX_LISTED = 10_000  # topologies, those with idle ports included: up to 10 racks with one port
CRF_SEARCH = Beam(size=4, width=24, depth=8)


class Mapping(nn.Module):
    """The paper's mapping module."""

    def __init__(self, layout: Layout, own_features: Tensor) -> None:
        super().__init__()
        self.fpnn = Fpnn(layout)
        self.crf = Crf(layout.near, own_features)

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Mapping:
        racks = checkpoint.fits["racks"]
        own = torch.zeros(checkpoint.settings["own features"], racks, racks)
        return checkpoint.load_into(cls(Layout.blank(racks), own))

    @torch.inference_mode()
    def propose(self, network: Network, demand: np.ndarray) -> Topology:
        """Exact where the topologies can be listed, and by edge exchanges elsewhere."""
        matrix = torch.tensor(demand, dtype=torch.float32).fill_diagonal_(0)
        logits = self.fpnn(matrix[None])

        def energy(topologies: Sequence[Topology] | np.ndarray) -> np.ndarray:
            matrices = adjacency(pack(topologies), network.racks)[None]
            return -(self.crf.features(logits, matrices) @ self.crf.weights)[0].numpy()

        if topologies := listed(network):
            return topologies[energy(_packed_list(network)).argmin()]
        return algorithm_1(network, energy, decode(network, logits[0].numpy()), CRF_SEARCH)


def listed(network: Network) -> tuple[Topology, ...] | None:
    """The topologies to which no circuit can be added, if there are few."""
    return few_topologies(network, False, MAX_LISTED)


@lru_cache(maxsize=4)
def _packed_list(network: Network) -> np.ndarray:
    return pack(listed(network) or ())


def adjacency(packed: np.ndarray, racks: int) -> Tensor:
    """Packed topologies, [..., circuits, 3], as counts of circuits, [..., racks, racks]."""
    a, b, _ = torch.from_numpy(packed.astype(np.int64)).unbind(-1)
    counts = torch.zeros(*a.shape[:-1], racks * racks)
    counts.scatter_add_(-1, (a * racks + b).clamp(min=0), (a >= 0).float())
    counts = counts.unflatten(-1, (racks, racks))
    return counts + counts.mT


def layout_of(network: Network) -> Layout:
    racks = network.racks
    hops = fixed_graph(network).fixed_hops[:, :racks] + FAR * np.eye(racks)
    parts = hops == hops.min(axis=1, keepdims=True), network.fixed[:racks].sum(axis=1)
    return Layout(*(torch.tensor(x, dtype=torch.float32) for x in (*parts, optical_gbps(network))))
