"""The fabric as planners see it: arrays over switches, less whatever has failed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from topologies import Fabric, Port

GBIT_PER_BYTE = 8e-9
DRAINED_SHARE = 0.25  # a larger share makes a change quicker, and slows the traffic more meanwhile


class Circuit(NamedTuple):
    """A duplex circuit between two racks, by index, through the `ocs`-th optical switch.

    On a two-sided switch `a` is on side A and `b` on side B. Otherwise `a < b`.
    """

    a: int
    b: int
    ocs: int = 0


@dataclass(frozen=True, eq=False)
class Optics:
    """One optical switch: how many working ports each rack has on it."""

    gbps: float
    ports: np.ndarray  # [racks]; on a two-sided switch, those of side A
    b_ports: np.ndarray | None = None  # [racks]; those of side B, if it has sides
    name: str = ""


class CircuitLimit(NamedTuple):
    """Conf(S, n) by rack index. Each pair has its lower rack first."""

    pairs: frozenset[tuple[int, int]]
    limit: int


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes `0..racks-1` are the racks. Failures may have cut the fixed links into islands."""

    names: tuple[str, ...]
    racks: int
    fixed: np.ndarray  # [nodes, nodes] Gbit/s; parallel links are summed
    slots: np.ndarray  # [nodes] the most that one destination's weights may total
    managed: np.ndarray  # [nodes]; the others split evenly over the fixed links' shortest paths
    optics: tuple[Optics, ...]
    limits: tuple[CircuitLimit, ...] = ()
    pinned: tuple[Circuit, ...] = ()  # every plan has these
    no_entry: tuple[int, ...] = ()  # racks whose switches have no groups for `Plan.entry`
    drained_share: float | None = None  # of the capacity, the most that a change may take at once

    @classmethod
    def of(
        cls, fabric: Fabric, dead: Collection[Port] = (), pinned: Iterable[Circuit] = ()
    ) -> Network:
        """A dead port takes its fixed link, or its place on the optical switch, with it."""
        index = fabric.index
        fixed = np.zeros((len(index), len(index)))
        for link in fabric.links:
            if link.a not in dead and link.b not in dead:
                a, b = index[link.a.switch], index[link.b.switch]
                fixed[a, b] = fixed[b, a] = fixed[a, b] + link.gbps
        limits = []
        for conflict in fabric.conflicts:
            ends = (sorted((index[a], index[b])) for a, b in conflict.pairs)
            limits.append(CircuitLimit(frozenset((a, b) for a, b in ends), conflict.limit))
        return cls(
            names=tuple(index),
            racks=len(fabric.racks),
            fixed=fixed,
            slots=np.array([switch.slots for switch in fabric.nodes.values()]),
            managed=np.array([fabric.is_steered(name) for name in fabric.nodes]),
            optics=tuple(_optics(fabric, name, dead) for name in fabric.ocs),
            limits=tuple(limits),
            pinned=tuple(pinned),
            no_entry=tuple(range(len(fabric.racks))) if fabric.dataplane == "bgp" else (),
            drained_share=_drained_share(fabric),
        )

    def circuit(self, a: int, b: int, ocs: int) -> Circuit:
        """The circuit from `a` to `b`, with its ends in the order that `Circuit` asks for."""
        if a > b and self.optics[ocs].b_ports is None:
            a, b = b, a
        return Circuit(a, b, ocs)

    def capacity(self, circuits: Iterable[Circuit]) -> np.ndarray:
        """Gbit/s between each two switches, over fixed links and these circuits together."""
        capacity = self.fixed.copy()
        for a, b, ocs in circuits:
            capacity[a, b] = capacity[b, a] = capacity[a, b] + self.optics[ocs].gbps
        return capacity

    def violation(self, circuits: Collection[Circuit]) -> str | None:
        """Why these circuits cannot be lit together, or None if they can."""
        used: Counter[tuple[int, int, bool]] = Counter()
        for a, b, ocs in circuits:
            if a == b or not (0 <= a < self.racks and 0 <= b < self.racks):
                return "a circuit must join two different racks"
            if not 0 <= ocs < len(self.optics):
                return "a circuit goes through an optical switch that the fabric lacks"
            used.update([(ocs, a, False), (ocs, b, self.optics[ocs].b_ports is not None)])
        for (ocs, rack, on_side_b), wanted in used.items():
            optics = self.optics[ocs]
            ports = optics.b_ports if on_side_b and optics.b_ports is not None else optics.ports
            if wanted > ports[rack]:
                return f"{self.names[rack]} needs {wanted} optical ports and has {ports[rack]}"
        pairs = Counter((min(a, b), max(a, b)) for a, b, _ in circuits)
        for nth, (among, limit) in enumerate(self.limits):
            if sum(pairs[pair] for pair in among) > limit:
                return f"conflicts.{nth} allows at most {limit} of these circuits"
        if Counter(self.pinned) - Counter(circuits):
            return "a pinned circuit is missing"
        return None


def _drained_share(fabric: Fabric) -> float | None:
    """By default there is no limit if the fixed links can carry the traffic meanwhile."""
    if fabric.control.max_drained_share or not fabric.needs_circuits:
        return fabric.control.max_drained_share
    smallest_exchange = 2 / max(len(fabric.circuit_ports) // 2, 2)
    return max(DRAINED_SHARE, smallest_exchange)


def _optics(fabric: Fabric, name: str, dead: Collection[Port]) -> Optics:
    ocs = fabric.ocs[name]
    ports = np.zeros((2, len(fabric.racks)), np.int64)
    for port, fibres in ocs.ports.items():
        if port in fabric.circuit_ports and port not in dead:
            ports[int(fibres.side == "b"), fabric.index[port.switch]] += 1
    sided = any(fibres.side for fibres in ocs.ports.values())
    return Optics(ocs.gbps, ports[0], ports[1] if sided else None, name)
