"""What the size-free FPNN sees: the demand, the working links, and the circuits chosen so far.

Demand is counted in circuits: 1 is what a circuit carries while the busiest rack is at line rate.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.graph import fixed_graph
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
    tie_share: np.ndarray  # what ECMP gives a circuit of the traffic that it brings no nearer


class Scene(NamedTuple):
    wires: _Wires
    sent: np.ndarray  # [racks, racks] float32
    received: np.ndarray  # its transpose
    totals: np.ndarray  # [2, racks] sent and received
    by_load: np.ndarray  # the racks, idlest first
    distance: np.ndarray  # with the circuits so far
    lit: np.ndarray  # [racks, racks] how many of them join each two
    on_fixed: np.ndarray  # [2, racks] about what ECMP then sends and receives on the fixed links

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
        totals, distance = totals / bound, wires.distance.copy()
        return cls(wires, sent, sent.T.copy(), totals, by_load, distance, lit, totals.copy())

    def light(self, a: np.ndarray, b: np.ndarray) -> None:
        _light(self, np.ascontiguousarray(a), np.ascontiguousarray(b))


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
    tie_share = 1 / (1 + np.count_nonzero(network.fixed[: network.racks], axis=1))
    return _Wires(ports, fixed / circuit_gbps, rate / circuit_gbps, distance, tie_share)


@compiled()
def _light(scene: Scene, first: np.ndarray, second: np.ndarray) -> None:
    distance, lit, on_fixed = scene.distance, scene.lit, scene.on_fixed
    for nth in range(len(first)):
        a, b = first[nth], second[nth]
        out_a, in_a, out_b, in_b, _ = shift_of(scene, a, b)
        on_fixed[0, a], on_fixed[1, a] = on_fixed[0, a] + out_a, on_fixed[1, a] + in_a
        on_fixed[0, b], on_fixed[1, b] = on_fixed[0, b] + out_b, on_fixed[1, b] + in_b
        lit[a, b] = lit[b, a] = min(lit[a, b] + 1, 255)
        from_a, from_b = distance[a].copy(), distance[b].copy()
        for rack in range(len(distance)):
            near, onward = (from_a, from_b) if from_a[rack] < from_b[rack] else (from_b, from_a)
            across, row = np.uint8(near[rack] + 1), distance[rack]
            if across < onward[rack]:
                for other in range(len(row)):
                    row[other] = min(row[other], np.uint8(across + onward[other]))


@compiled(fastmath=True, inline="always")
def shift_of(scene: Scene, a: int, b: int) -> tuple[float, float, float, float, float]:
    """What a circuit adds to `on_fixed` (out of and into a, then b), and the most that it draws."""
    sent, received, distance, lit = scene.sent, scene.received, scene.distance, scene.lit
    fixed_distance, tie_share = scene.wires.distance, scene.wires.tie_share
    tie_a, tie_b = np.float32(tie_share[a]), np.float32(tie_share[b])
    out_a = in_a = out_b = in_b = forward = backward = np.float32(0)
    for other in range(len(sent)):
        lead = np.int32(distance[a, other]) - np.int32(distance[b, other])
        via_b = np.float32(lead > 1) + np.float32(lead == 1) * tie_a
        via_a = np.float32(lead < -1) + np.float32(lead == -1) * tie_b
        plain_a = unhelped(distance[a, other], fixed_distance[a, other], lit[a, other])
        plain_b = unhelped(distance[b, other], fixed_distance[b, other], lit[b, other])
        from_a, to_a = sent[a, other] * via_b, received[a, other] * via_b
        from_b, to_b = sent[b, other] * via_a, received[b, other] * via_a
        past_a, past_b = np.float32(other != a), np.float32(other != b)
        out_a += plain_a * (from_b * past_a - from_a)
        in_a += plain_a * (to_b * past_a - to_a)
        out_b += plain_b * (from_a * past_b - from_b)
        in_b += plain_b * (to_a * past_b - to_b)
        forward += from_a + to_b * past_a
        backward += from_b + to_a * past_b
    drawn = max(max(forward, backward), max(sent[a, b], received[a, b]))
    return float(out_a), float(in_a), float(out_b), float(in_b), float(drawn)


@compiled(inline="always")
def unhelped(distance: int, fixed_distance: int, circuits: int) -> np.float32:
    """1 if the traffic between two racks gains nothing from the circuits so far, and else 0."""
    return np.float32((distance == fixed_distance) & (circuits == 0))


@compiled()
def thin_of(scene: Scene) -> np.ndarray:
    """Each rack's fixed rate, but never zero."""
    return scene.wires.fixed + 0.01 * scene.wires.rate
