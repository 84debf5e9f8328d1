"""The size-free proposal: circuits are chosen in rounds, each knowing the rounds before it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Draft, Topology
from hybrid_dcn.planning.graph import circuit_table
from hybrid_dcn.planning.proposal.features import shortlist_of
from hybrid_dcn.planning.proposal.scene import Scene
from models.links import Shortlist, link_logits
from topologies.fabric import Routing

Weights = Mapping[str, np.ndarray]
SHARE_A_ROUND = 0.3  # of the circuits that are still to be chosen


class Round(NamedTuple):
    """What was on offer and what was lit. The links are the shortlist's entries that count."""

    shortlist: Shortlist
    counts: np.ndarray
    a: np.ndarray  # [links]
    b: np.ndarray
    logits: np.ndarray
    stop: float  # the logit of ending the round early
    most: int
    taken: np.ndarray  # the links that were lit, in order


def propose(
    weights: Weights,
    routing: Routing,
    network: Network,
    demand: np.ndarray,
    explore: np.random.Generator | None = None,
    record: Callable[[Round], None] | None = None,
    forward: Callable[[Shortlist], np.ndarray] | None = None,
) -> Topology:
    """The likeliest circuits; with `explore`, a draw from the model's distribution.

    The network runs under NumPy, unless `forward` runs it.
    """
    forward = forward or partial(link_logits, np, weights)
    wiring = Draft(network)
    if not (legal := wiring.open_pairs()).any():
        return wiring.circuits()
    scene = Scene.of(network, demand, routing)
    scene.light(*circuit_table(network.pinned).T[:2])
    # Under ECMP a circuit may draw more than it can carry, so a port may be better left idle.
    stop = 0.0 if routing == "ecmp" else -math.inf
    while legal.any():
        free = wiring.free
        shortlist, counts = shortlist_of(scene, legal, free, routing)
        logits = forward(shortlist)[counts]
        a, b = shortlist.racks[counts.nonzero()[1]], shortlist.racks[shortlist.partners[counts]]
        wanted, least = logits, stop
        if explore:
            wanted, least = explore.gumbel(logits), stop + explore.gumbel()
        order = np.argsort(-wanted)[: np.count_nonzero(wanted >= least)]
        most = math.ceil(SHARE_A_ROUND * free[shortlist.racks].sum() / 2)
        taken = order[wiring.take(a[order], b[order], most, once_a_rack=True)]
        if record:
            record(Round(shortlist, counts, a, b, logits, stop, most, taken))
        if not len(taken):
            break
        scene.light(a[taken], b[taken])
        legal = wiring.open_pairs()
    return wiring.circuits()
