"""What a model folder holds, and which fabric it fits."""

from __future__ import annotations

import zlib
from pathlib import Path

import numpy as np

import models
from hybrid_dcn.base.checkpoint import Checkpoint, load_checkpoint
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.proposal.features import LINK_FEATURES, RACK_FEATURES
from hybrid_dcn.planning.score import optical_gbps
from models.links import weight_shapes
from topologies.fabric import Routing

FPNN_FILE = "fpnn.safetensors"
PAPER, SIZE_FREE = "paper-fpnn", "size-free-fpnn"


def shipped_file(routing: Routing) -> Path:
    return Path(models.__file__).with_name(f"fpnn-{routing}.safetensors")


def load_fpnn(model: Path | None, routing: Routing) -> Checkpoint:
    """From a folder that `xweaver train` wrote, or the file in it; with None, the shipped one."""
    path = shipped_file(routing) if model is None else Path(model)
    if path.is_dir():
        if not (path / FPNN_FILE).exists():
            cause = f"holds no {FPNN_FILE}; if `xweaver train` was stopped, run it again"
            raise InputError(f"{path}: {cause}")
        path /= FPNN_FILE
    checkpoint = load_checkpoint(path, SIZE_FREE, PAPER)
    checkpoint.require_fit(routing=routing)
    if checkpoint.kind == SIZE_FREE:
        checkpoint.require_shapes(weight_shapes(RACK_FEATURES, LINK_FEATURES[routing]))
    return checkpoint


def identity(network: Network) -> dict[str, object]:
    """What tells one fabric from another, and what no failure changes."""
    names = zlib.crc32("\n".join(network.names).encode())
    return {
        "racks": network.racks,
        "switches": len(network.names),
        "switch names": f"{network.names[0]} ... {network.names[-1]} (checksum {names:08x})",
    }


def rates(network: Network) -> dict[str, float]:
    """The Gbit/s of every fixed link and of every rack's optical ports, by where it is."""
    names, links = network.names, np.argwhere(np.triu(network.fixed))
    fixed = {f"from {names[a]} to {names[b]}": float(network.fixed[a, b]) for a, b in links}
    optical = enumerate(optical_gbps(network).tolist())
    return fixed | {f"of optical ports at {names[rack]}": gbps for rack, gbps in optical}
