"""From a placed path's hops to the ports that it leaves by."""

from __future__ import annotations

from collections import Counter

import numpy as np

from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.placement import PARALLEL, Hops


class PathFinder:
    """For one state of the links: `peers` has the far end of each trunk."""

    def __init__(self, trunks: Trunks, peers: np.ndarray) -> None:
        self._trunk: dict[tuple[int, int], int] = {}
        seen = Counter[tuple[int, int]]()
        order = np.argsort(-trunks.gbps, kind="stable")
        for trunk, node, peer in np.c_[order, trunks.node[order], peers[order]].tolist():
            if peer != NOWHERE:
                self._trunk[node, peer * PARALLEL + seen[node, peer]] = trunk
                seen[node, peer] += 1
        self.hop = {trunk: hop for (_, hop), trunk in self._trunk.items()}

    def trunks(self, src: int, hops: Hops) -> tuple[int, ...]:
        """Empty if one of its links is gone."""
        tails = (src, *(hop // PARALLEL for hop in hops))
        found = tuple([self._trunk.get(step, NOWHERE) for step in zip(tails, hops, strict=False)])
        return () if NOWHERE in found else found
