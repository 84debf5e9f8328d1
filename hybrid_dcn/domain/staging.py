"""Dividing a change of circuits into steps that the fabric can afford.

During a step, only the circuits that it leaves alone carry traffic. A step is safe when:

- racks that were connected before it stay connected over those circuits and the fixed links, and
- it takes out at most `Network.drained_share` of the fabric's capacity.

Where it can, a step also keeps to that share (or one circuit) at each rack, and counts the ports
that earlier steps left idle as already out. Steps are built greedily: the new circuits that
displace the fewest come first. Each depends only on what is lit and on the goal, so a controller
that takes one step and asks again gets the rest of the same sequence.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from hybrid_dcn.domain.network import Circuit, Network

Topology = tuple[Circuit, ...]
NO_SAFE_WAY = "no steps to them keep every rack connected, within `max_drained_share`"


def steps(network: Network, lit: Sequence[Circuit], goal: Sequence[Circuit]) -> list[Topology]:
    """The topologies to pass through, ending with `goal`. Empty if no safe way is found."""
    here, goal, found = tuple(sorted(lit)), tuple(sorted(goal)), []
    while not is_one_step(network, here, goal):
        ways = ((True, True), (False, True), (False, False))
        tried = (_Step(network, here, goal, *way).build() for way in ways)
        if (step := next((step for step in tried if step != here), None)) is None:
            return []
        found.append(here := step)
    return found if found and here == goal else [*found, goal]


def is_one_step(network: Network, lit: Sequence[Circuit], goal: Sequence[Circuit]) -> bool:
    if network.drained_share is None:
        return True
    step = _Step(network, lit, goal, counts_idle=True, by_rack=True)
    return all(step.take_out(circuit) for circuit in (Counter(lit) - Counter(goal)).elements())


def fitting_beside(
    network: Network, lit: Iterable[Circuit], candidates: Iterable[Circuit]
) -> list[Circuit]:
    """The candidates, first come first served, that the ports and conflicts allow beside `lit`."""
    room, fitting = _room(network, lit), []
    if min(room.values(), default=0) < 0:
        return []
    for circuit in candidates:
        needs = _needs(network, circuit)
        if all(room[need] > 0 for need in needs):
            room.subtract(needs)
            fitting.append(circuit)
    return fitting


def _room(network: Network, lit: Iterable[Circuit]) -> Counter[Hashable]:
    """Free ports by (switch, side, rack), and the room under each conflict limit."""
    room = Counter[Hashable](dict(enumerate(limit for _, limit in network.limits)))
    for ocs, optics in enumerate(network.optics):
        for side, ports in enumerate((optics.ports, optics.b_ports)):
            for rack, count in enumerate(() if ports is None else ports.tolist()):
                room[ocs, side, rack] = count
    room.subtract(need for circuit in lit for need in _needs(network, circuit))
    return room


def _needs(network: Network, circuit: Circuit) -> tuple[Hashable, ...]:
    """The keys of `_room` from which this circuit takes one."""
    a, b, ocs = circuit
    far_side, pair = int(network.optics[ocs].b_ports is not None), (min(a, b), max(a, b))
    limits = (nth for nth, limit in enumerate(network.limits) if pair in limit.pairs)
    return (ocs, 0, a), (ocs, far_side, b), *limits


class _Step:
    def __init__(
        self,
        network: Network,
        lit: Sequence[Circuit],
        goal: Sequence[Circuit],
        counts_idle: bool,
        by_rack: bool,
    ) -> None:
        self._network, self._kept = network, Counter(lit)
        self._arriving = sorted((Counter(goal) - self._kept).elements())
        self._leaving = self._kept - Counter(goal)
        share, before = network.drained_share or 1.0, network.capacity(lit)
        now, after = before.sum() / 2, network.capacity(goal).sum() / 2
        self._gbps_left = share * max(now, after) * (1 + 1e-9) - counts_idle * max(after - now, 0)
        fastest = max((optics.gbps for optics in network.optics), default=0)
        own = np.maximum(before.sum(axis=1) * (share if by_rack else 1), fastest)
        self._rack_gbps_left: list[float] = (own * (1 + 1e-9)).tolist()
        self._links = (network.fixed > 0).astype(np.int32)
        for a, b, _ in lit:
            self._links[a, b] = self._links[b, a] = self._links[a, b] + 1

    def build(self) -> Topology:
        network, holders = self._network, defaultdict(list)
        room = _room(network, self._kept.elements())
        for circuit in self._leaving:
            for need in _needs(network, circuit):
                holders[need].append(circuit)

        def lacking(circuit: Circuit) -> list[Hashable]:
            return [need for need in _needs(network, circuit) if room[need] <= 0]

        def book(circuit: Circuit, count: int) -> None:
            for need in _needs(network, circuit):
                room[need] -= count

        def make_room(circuit: Circuit) -> bool:
            removed: list[Circuit] = []
            while needs := lacking(circuit):
                out = next((other for other in holders[needs[0]] if self.take_out(other)), None)
                if out is None:
                    for other in removed:
                        self._adjust(other, 1)
                        book(other, 1)
                    return False
                removed.append(out)
                book(out, -1)
            return True

        made, waiting = [], self._arriving.copy()
        while waiting:
            waiting.sort(key=lambda circuit: -len(lacking(circuit)))
            # Taking one out makes its neighbours cheaper, so the order is renewed as it goes.
            for _ in range(len(waiting) // 4 + 1):
                if make_room(circuit := waiting.pop()):
                    made.append(circuit)
                    book(circuit, 1)
        if len(made) == len(self._arriving):
            for circuit in sorted(self._leaving.elements()):
                self.take_out(circuit)
        return tuple(sorted([*self._kept.elements(), *made]))

    def take_out(self, circuit: Circuit) -> bool:
        """Takes a leaving circuit out, if the step stays safe."""
        a, b, ocs = circuit
        left = min(self._gbps_left, self._rack_gbps_left[a], self._rack_gbps_left[b])
        if self._leaving[circuit] <= 0 or self._network.optics[ocs].gbps > left:
            return False
        self._adjust(circuit, -1)
        if self._links[a, b] or self._reaches(a, b):
            return True
        self._adjust(circuit, 1)
        return False

    def _adjust(self, circuit: Circuit, count: int) -> None:
        a, b, ocs = circuit
        gbps = count * self._network.optics[ocs].gbps
        self._kept[circuit] += count
        self._leaving[circuit] += count
        self._links[a, b] = self._links[b, a] = self._links[a, b] + count
        self._gbps_left += gbps
        self._rack_gbps_left[a] += gbps
        self._rack_gbps_left[b] += gbps

    def _reaches(self, a: int, b: int) -> bool:
        reached = frontier = np.arange(len(self._links)) == a
        while frontier.any() and not reached[b]:
            frontier = self._links[frontier].any(axis=0) & ~reached
            reached = reached | frontier
        return bool(reached[b])
