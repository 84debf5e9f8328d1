"""Trunks: every port that can lead to another switch, as arrays that routes are indexed by."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from topologies import Fabric, Port

NOWHERE = -1


class Trunks:
    """Sorted by switch. A plan merges parallel links into one arc; trunks keep them apart."""

    def __init__(self, fabric: Fabric) -> None:
        gbps = fabric.port_gbps
        self.fabric = fabric
        self.racks, self.nodes = len(fabric.racks), len(fabric.nodes)
        self.ports = sorted(gbps, key=lambda port: (fabric.index[port.switch], port.number))
        self.shape = len(self.ports), self.racks  # of routes
        self.index = {port: trunk for trunk, port in enumerate(self.ports)}
        self.node = np.array([fabric.index[port.switch] for port in self.ports])
        self.gbps = np.array([gbps[port] for port in self.ports])
        self.optical = np.array([port in fabric.circuit_ports for port in self.ports])
        self.first = np.searchsorted(self.node, np.arange(self.nodes + 1))
        self.managed = np.array([switch.managed for switch in fabric.nodes.values()])

    def of(self, node: int) -> slice:
        return slice(self.first[node], self.first[node + 1])

    def peers(
        self, wires: Iterable[tuple[Port, Port]] = (), down: Collection[Port] = ()
    ) -> np.ndarray:
        """The switch at the far end of each trunk, or NOWHERE."""
        peers = np.full(len(self.ports), NOWHERE)
        for a, b in (*((link.a, link.b) for link in self.fabric.links), *wires):
            if a not in down and b not in down:
                peers[self.index[a]] = self.fabric.index[b.switch]
                peers[self.index[b]] = self.fabric.index[a.switch]
        return peers

    def usable(self, peers: np.ndarray) -> np.ndarray:
        """[trunks, racks]. An Ethernet switch can only hand a packet to the rack that it is for."""
        lit = peers != NOWHERE
        usable = np.repeat(lit[:, None], self.racks, axis=1)
        for core in np.flatnonzero(~self.managed).tolist():
            own = self.of(core)
            usable[own] = peers[own, None] == np.arange(self.racks)
            usable[peers == core] = usable[own].any(axis=0)
        at_rack = np.flatnonzero(self.node < self.racks)
        usable[at_rack, self.node[at_rack]] = False
        return usable

    def reduce(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """[trunks, ...] to [nodes, ...]. A fabric is connected, so every switch has a trunk."""
        return np.asarray(operation.reduceat(values, self.first[:-1], axis=0))
