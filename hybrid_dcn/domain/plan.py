"""A plan: the circuits that are lit, and the forwarding over them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hybrid_dcn.domain.network import Circuit
from hybrid_dcn.domain.placement import Placement
from topologies.fabric import Routing


@dataclass(frozen=True, eq=False)
class Plan:
    """An arc is all the links and circuits from one switch to another, sorted by (tail, head).

    `weights[arc, rack]` is the arc's share of what its tail holds for that rack. Each rack's
    weights are loop-free, and every switch that can reach the rack has some. With `weighted`
    routing, a managed switch's total divides its slots; with `ecmp` each next hop has 1.

    `entry[arc, rack]`, where given, splits the traffic that enters the fabric at the arc's tail
    in the same way, and `weights` applies from the next hop on. A rack with no entry weights for
    a destination uses `weights`. An entry hop's own `weights` never lead straight back.
    """

    circuits: tuple[Circuit, ...]  # sorted
    routing: Routing
    tail: np.ndarray  # [arcs] int32
    head: np.ndarray  # [arcs] int32
    gbps: np.ndarray  # [arcs] float64
    weights: np.ndarray  # [arcs, racks] uint16
    entry: np.ndarray | None = None  # [arcs, racks] uint16
    placement: Placement | None = None  # None in a plan for many flows

    def same_as(self, other: Plan | None) -> bool:
        """The same circuits and weights. A plan that has crossed processes is another object."""
        return (
            other is not None
            and self.circuits == other.circuits
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.first_hops(), other.first_hops())
        )

    def first_hops(self) -> np.ndarray:
        """[arcs, racks]: the weights that traffic takes at the rack where it enters."""
        if self.entry is None:
            return self.weights
        given = np.zeros((self.tail.max(initial=0) + 1, self.entry.shape[1]), bool)
        arc, rack = np.nonzero(self.entry)
        given[self.tail[arc], rack] = True
        return np.where(given[self.tail], self.entry, self.weights)

    def has_loop(self) -> bool:
        """Repeatedly removes the arcs that lead to a dead end; any that remain are in a loop."""
        used = np.packbits(self.weights > 0, axis=1)
        tails, first_arcs = np.unique(self.tail, return_index=True)
        onward = np.zeros((self.head.max(initial=0) + 1, used.shape[1]), np.uint8)
        while used.any():
            onward[tails] = np.bitwise_or.reduceat(used, first_arcs)
            left = used & onward[self.head]
            if np.array_equal(left, used):
                return True
            used = left
        return False
