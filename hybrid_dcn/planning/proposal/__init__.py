"""The FPNN's proposal: circuits straight from the network and its CRF, with no exact score."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.proposal import rounds
from hybrid_dcn.planning.proposal.folder import identity, load_fpnn
from hybrid_dcn.training.checkpoint import Checkpoint
from topologies.fabric import Routing

Proposer = Callable[[Network, np.ndarray], Topology]


def load_proposer(model: Path | None, routing: Routing = "weighted") -> Proposer:
    """A function from a network and its demand in bytes to feasible circuits."""
    return proposer_of(load_fpnn(model, routing))


def proposer_of(checkpoint: Checkpoint) -> Proposer:
    @lru_cache(maxsize=4)
    def check(network: Network) -> None:
        checkpoint.require_fit(**identity(network))

    def propose(network: Network, demand: np.ndarray) -> Topology:
        check(network)
        return rounds.propose(checkpoint.tensors, checkpoint.fits["routing"], network, demand)

    return propose
