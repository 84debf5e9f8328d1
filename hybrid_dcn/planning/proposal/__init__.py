"""The FPNN's proposal: circuits straight from the network and its CRF, with no exact score."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from hybrid_dcn.base.checkpoint import Checkpoint
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.proposal import rounds
from hybrid_dcn.planning.proposal.folder import SIZE_FREE, identity, load_fpnn, rates
from topologies.fabric import Routing

Proposer = Callable[[Network, np.ndarray], Topology]


def load_proposer(
    model: Path | None, routing: Routing = "weighted", device: str | None = None
) -> Proposer:
    """A function from a network and its demand in bytes to feasible circuits."""
    return proposer_of(load_fpnn(model, routing), device)


def proposer_of(checkpoint: Checkpoint, device: str | None = None) -> Proposer:
    """A torch module on `device`. With none, the size-free FPNN runs under NumPy."""

    @lru_cache(maxsize=4)
    def suited_to(network: Network) -> Proposer:
        checkpoint.require_fit(**identity(network))
        routing = checkpoint.fits["routing"]
        if checkpoint.kind == SIZE_FREE and device:
            from models.size_free import SizeFreeFpnn  # imports torch

            module = SizeFreeFpnn(checkpoint.tensors).to(device)
            return partial(rounds.propose, checkpoint.tensors, routing, forward=module.logits)
        if checkpoint.kind == SIZE_FREE:
            return partial(rounds.propose, checkpoint.tensors, routing)
        if _has_failures(checkpoint, network):  # which the paper's FPNN cannot see
            return load_proposer(None, routing, device)
        from hybrid_dcn.planning.proposal.paper import Mapping  # imports torch

        return Mapping.load(checkpoint).to(device or "cpu").propose

    return lambda network, demand: suited_to(network)(network, demand)


def _has_failures(checkpoint: Checkpoint, network: Network) -> bool:
    """Failures only take capacity away, so more of it anywhere means another fabric."""
    trained, now = checkpoint.settings["rates"], rates(network)
    if place := next((place for place in now if now[place] > trained.get(place, 0)), None):
        raise InputError(
            f"{checkpoint.source}: trained with {trained.get(place, 0):g} Gbit/s {place}, but this "
            f"fabric has {now[place]:g}; train a model for it, or use the shipped one"
        )
    return now != trained
