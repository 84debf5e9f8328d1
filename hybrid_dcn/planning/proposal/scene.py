"""What the size-free FPNN sees: the demand, the working links, and the circuits chosen so far.

Demand is counted in circuits: 1 is what a circuit carries while the busiest rack is at line rate.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from hybrid_dcn.planning.graph import fixed_graph
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.score import optical_gbps
from topologies.fabric import Routing

FARTHEST = 100
TRICKLE = 1e-3  # of the mean demand, added to every pair so that idle racks are still meshed


class _Wires(NamedTuple):
    """Rates are in circuits."""

    ports: np.ndarray
    fixed: np.ndarray
    rate: np.ndarray
    distance: np.ndarray  # [racks, racks] uint8


class Scene(NamedTuple):
    wires: _Wires
    sent: np.ndarray  # [racks, racks] float32
    received: np.ndarray  # its transpose
    totals: np.ndarray  # [2, racks] sent and received
    by_load: np.ndarray  # the racks, idlest first
    distance: np.ndarray  # with the circuits so far
    lit: np.ndarray  # [racks, racks] how many of them join each two

    @classmethod
    def of(cls, network: Network, demand: np.ndarray, routing: Routing) -> Scene:
        wires = _wires(network, routing)
        sent = np.array(demand, np.float32, order="C")
        np.fill_diagonal(sent, 0)
        sent /= sent.mean(dtype=float) or 1
        sent += TRICKLE
        np.fill_diagonal(sent, 0)
        totals = np.stack([sent.sum(axis=1, dtype=float), sent.sum(axis=0, dtype=float)])
        bound = (totals / wires.rate).max()
        sent *= np.float32(1 / bound)
        by_load = np.argsort(totals.sum(axis=0), kind="stable")
        lit = np.zeros_like(wires.distance)
        return cls(wires, sent, sent.T.copy(), totals / bound, by_load, wires.distance.copy(), lit)

    def light(self, a: np.ndarray, b: np.ndarray) -> None:
        _light(self.distance, self.lit, np.ascontiguousarray(a), np.ascontiguousarray(b))


@lru_cache(maxsize=8)
def _wires(network: Network, routing: Routing) -> _Wires:
    optical = optical_gbps(network)
    ports = np.zeros(network.racks)
    for optics in network.optics:
        ports += optics.ports + (0 if optics.b_ports is None else optics.b_ports)
    circuit_gbps = optical.sum() / ports.sum()
    fixed = network.fixed[: network.racks].sum(axis=1)
    # ECMP counts hops alone. Weighted routing spares thin fixed links, as if they were longer.
    thinness = optical.sum() / max(fixed.sum(), optical.sum() / 100)
    stretch = max(thinness, 1) ** 0.4 if routing == "weighted" else 1
    hops = fixed_graph(network).fixed_hops[:, : network.racks]
    distance = np.minimum(np.ceil(hops * stretch - 0.3), FARTHEST).astype(np.uint8)
    rate = np.where(fixed + optical > 0, fixed + optical, fixed.max() + optical.max())
    return _Wires(ports, fixed / circuit_gbps, rate / circuit_gbps, distance)


@njit(cache=True)
def _light(distance: np.ndarray, lit: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for nth in range(len(first)):
        a, b = first[nth], second[nth]
        lit[a, b] = lit[b, a] = min(lit[a, b] + 1, 255)
        from_a, from_b = distance[a].copy(), distance[b].copy()
        for rack in range(len(distance)):
            near, onward = (from_a, from_b) if from_a[rack] < from_b[rack] else (from_b, from_a)
            across, row = np.uint8(near[rack] + 1), distance[rack]
            if across < onward[rack]:
                for other in range(len(row)):
                    row[other] = min(row[other], np.uint8(across + onward[other]))
