"""Whether traffic has left what the operator drained, judged by the routes that switches hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from hybrid_dcn.dataplane.state import Crossing
from hybrid_dcn.dataplane.trunks import NOWHERE, Trunks
from hybrid_dcn.domain.wiring import Wiring
from topologies import Fabric


def find_crossings(
    fabric: Fabric,
    trunks: Trunks,
    peers: np.ndarray,
    wires: Wiring,
    routes: np.ndarray,
    stuck: np.ndarray,
    drained: Iterable[str],
) -> Iterator[Crossing]:
    """`routes` is [trunks, racks] bool, and `peers` has the working links and these `wires`.

    A switch that is `stuck` or unmanaged is taken to use every way that it has. A drained rack's
    own hosts stay connected, so only its circuits and others' traffic through it count.
    """
    unknown = (stuck | ~trunks.managed)[trunks.node]
    used = np.where(unknown[:, None], trunks.usable(peers), routes & (peers != NOWHERE)[:, None])
    used &= _reached(trunks, peers, used)[trunks.node]
    used |= (stuck[trunks.node] & trunks.optical)[:, None]
    far = {
        a: b
        for ends in (*wires, *((k.a, k.b) for k in fabric.links))
        for a, b in (ends, ends[::-1])
    }
    by_name, racks = {str(port): port for port in trunks.ports}, list(fabric.racks)
    for name in drained:
        crossing = np.zeros_like(used)
        if (node := fabric.index.get(name)) is not None:
            crossing[peers == node] = np.arange(trunks.racks) != node
            crossing[trunks.optical & ((peers == node) | (trunks.node == node))] = True
        elif port := by_name.get(name):
            crossing[[trunks.index[port], trunks.index[far.get(port, port)]]] = True
        crossing &= used
        for trunk in np.flatnonzero(crossing.any(axis=1)):
            sender, why = trunks.ports[trunk], "no other path works"
            if stuck[trunks.node[trunk]]:
                why = f"{sender.switch} cannot be programmed"
            bound_for = tuple(racks[rack] for rack in np.flatnonzero(crossing[trunk]))
            yield Crossing(name, sender, bound_for, why)


def _reached(trunks: Trunks, peers: np.ndarray, used: np.ndarray) -> np.ndarray:
    """[nodes, racks]: where each rack's traffic can get to, starting from every rack."""
    reached = np.zeros((trunks.nodes, trunks.racks), bool)
    reached[: trunks.racks] = True
    while True:
        trunk, rack = np.nonzero(used & reached[trunks.node])
        if reached[peers[trunk], rack].all():
            return reached
        reached[peers[trunk], rack] = True
