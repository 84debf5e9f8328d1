"""The paper's proposal: an FPNN trained for one fabric, then the CRF's likeliest topology."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from hybrid_dcn.base.checkpoint import Checkpoint, tensors_of
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology, decode
from hybrid_dcn.planning.ecmp import pack
from hybrid_dcn.planning.graph import FAR, fixed_graph
from hybrid_dcn.planning.score import optical_gbps
from hybrid_dcn.planning.search import Beam, algorithm_1, few_topologies
from models.convolution import Layout
from models.crf import Crf
from models.fpnn import LAYERS, Fpnn

MAX_LISTED = 10_000  # topologies, those with idle ports included: up to 10 racks with one port
CRF_SEARCH = Beam(size=4, width=24, depth=8)


class Mapping(nn.Module):
    """The paper's mapping module."""

    def __init__(self, layout: Layout, own_features: Tensor, layers: int = LAYERS) -> None:
        super().__init__()
        self.fpnn = Fpnn(layout, layers)
        self.crf = Crf(layout.near, own_features)

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Mapping:
        racks = checkpoint.fits["racks"]
        own = torch.zeros(checkpoint.settings["own features"], racks, racks)
        layers = {name.split(".")[2] for name in checkpoint.tensors if ".layers." in name}
        mapping, tensors = cls(Layout.blank(racks), own, len(layers)), dict(checkpoint.tensors)
        if "fpnn.loads.weight" not in tensors and "crf.weights" in tensors:
            # Release 0.1.0 had no feature for loads. At a weight of zero it changes no choice.
            tensors |= {f"fpnn.loads.{k}": v for k, v in tensors_of(mapping.fpnn.loads).items()}
            tensors["crf.weights"] = np.pad(tensors["crf.weights"], (0, 1))
        return replace(checkpoint, tensors=tensors).load_into(mapping)

    @torch.inference_mode()
    def propose(self, network: Network, demand: np.ndarray) -> Topology:
        """Exact where the topologies can be listed, and by edge exchanges elsewhere."""
        device = self.crf.weights.device
        matrix = torch.tensor(demand, dtype=torch.float32).fill_diagonal_(0)
        potentials = self.fpnn(matrix[None].to(device))

        def energy(topologies: Sequence[Topology] | np.ndarray) -> np.ndarray:
            matrices = adjacency(pack(topologies), network.racks)[None].to(device)
            return -(self.crf.features(potentials, matrices) @ self.crf.weights)[0].cpu().numpy()

        if topologies := listed(network):
            return topologies[energy(_packed_list(network)).argmin()]
        start = decode(network, potentials.links[0].cpu().numpy())
        return algorithm_1(network, energy, start, CRF_SEARCH)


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
