"""From a score for each pair of racks to circuits that the network can light."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.planning.graph import circuit_table

Topology = tuple[Circuit, ...]


def decode(network: Network, scores: np.ndarray, keep: Iterable[Circuit] = ()) -> Topology:
    """Greedily, best score first, until no pair fits. A score of -inf forbids a circuit.

    `scores[a, b]` is read for a < b. With [racks, racks] scores, a pair gets a second circuit only
    from ports that no new pair can use. With [layers, racks, racks], layer k scores a pair's
    (k + 1)-th new circuit, and there are none beyond. The pinned circuits and `keep` come first.
    """
    draft = Draft(network, keep)
    open_racks = np.flatnonzero(draft.free)
    a, b = (open_racks[side] for side in rack_pairs(len(open_racks)))
    flat = scores[..., a, b].ravel()
    order = np.argsort(-flat)[: np.count_nonzero(flat > -np.inf)] % max(len(a), 1)
    while len(draft.take(a[order], b[order])) and scores.ndim == 2:
        order = order[(draft.free[a[order]] > 0) & (draft.free[b[order]] > 0)]
    return draft.circuits()


class Rules(NamedTuple):
    """The free ports and the room under each conflict limit, as arrays for compiled code.

    Pair `p = a * racks + b` counts against the limits `member[first[p]:first[p + 1]]`.
    """

    ports: np.ndarray  # [optical switches, 2 sides, racks]; without sides, all on the first
    far_side: np.ndarray  # [optical switches] the side that a circuit's `b` is on
    by_speed: np.ndarray
    first: np.ndarray
    member: np.ndarray
    room: np.ndarray  # [limits]


class Draft:
    """A topology being built, which refuses any circuit that the network cannot light."""

    def __init__(self, network: Network, keep: Iterable[Circuit] = ()) -> None:
        """Starts from the pinned circuits and `keep`, which must be feasible together."""
        rules = rules_of(network)
        self._kept = [*keep]
        if network.pinned:
            self._kept += (Counter(network.pinned) - Counter(self._kept)).elements()
        self.rules = rules._replace(ports=rules.ports.copy(), room=rules.room.copy())
        _spend(self.rules, circuit_table(self._kept))
        self._made = np.empty((self.rules.ports.clip(0).sum() // 2, 3), np.int64)
        self._count = 0

    @property
    def free(self) -> np.ndarray:
        """Free ports of each rack."""
        return self.rules.ports.sum(axis=(0, 1))

    def open_pairs(self) -> np.ndarray:
        """[racks, racks]: whether one more circuit between the two would be legal."""
        ports, far_side, _, first, member, room = self.rules
        racks = ports.shape[2]
        legal = np.zeros((racks, racks), bool)
        for sides, far in zip(ports > 0, far_side, strict=True):
            legal[sides[0]] |= sides[far]
            if far:
                legal[sides[far]] |= sides[0]
        np.fill_diagonal(legal, False)
        a, b = np.divmod(first.searchsorted(np.flatnonzero(room[member] <= 0), "right") - 1, racks)
        legal[a, b] = legal[b, a] = False
        return legal

    def take(
        self, a: np.ndarray, b: np.ndarray, most: int | None = None, once_a_rack: bool = False
    ) -> np.ndarray:
        """Lights each pair that still fits, in turn, on the fastest switch. Returns which did."""
        made = self._made[self._count :][:most]
        a, b = np.ascontiguousarray(a, np.int64), np.ascontiguousarray(b, np.int64)
        taken = _take(self.rules, a, b, once_a_rack, made)
        self._count += len(taken)
        return taken

    def circuits(self) -> Topology:
        made = map(Circuit._make, self._made[: self._count].tolist())
        return tuple(sorted([*self._kept, *made]))


def feasible_part(network: Network, circuits: Iterable[Circuit]) -> Topology:
    """The pinned circuits, and as many of these as still fit beside them."""
    wanted = movable(network, circuits)
    kept = [*network.pinned, *wanted]
    if network.violation(kept):
        kept, rules = list(network.pinned), Draft(network).rules
        for circuit in wanted:
            a, b, ocs = circuit
            if a == b or max(a, b) >= network.racks or ocs >= len(network.optics):
                continue
            limits = rules.member[slice(*_uses(rules, a, b))]
            ports = rules.ports[ocs, 0, a], rules.ports[ocs, rules.far_side[ocs], b]
            if min(ports) > 0 and (rules.room[limits] > 0).all():
                kept.append(circuit)
                _spend(rules, circuit_table([circuit]))
    return tuple(sorted(kept))


def movable(network: Network, circuits: Iterable[Circuit]) -> list[Circuit]:
    """Those that are not pinned."""
    if not network.pinned:
        return list(circuits)
    return list((Counter(circuits) - Counter(network.pinned)).elements())


def count_moves(before: Iterable[Circuit], after: Iterable[Circuit]) -> int:
    """How many circuits have to be made."""
    return (Counter(after) - Counter(before)).total()


def common(before: Iterable[Circuit], after: Iterable[Circuit]) -> Topology:
    """The circuits that stay."""
    return tuple(sorted((Counter(before) & Counter(after)).elements()))


@lru_cache(maxsize=8)
def rack_pairs(racks: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(racks, 1)


@lru_cache(maxsize=4)
def rules_of(network: Network) -> Rules:
    racks, limits = network.racks, network.limits
    ports = np.zeros((len(network.optics), 2, racks), np.int64)
    for sides, optics in zip(ports, network.optics, strict=True):
        sides[0], sides[1] = optics.ports, 0 if optics.b_ports is None else optics.b_ports
    uses = sorted((a * racks + b, nth) for nth, (pairs, _) in enumerate(limits) for a, b in pairs)
    pair, member = np.array(uses, np.int64).reshape(-1, 2).T.copy()
    return Rules(
        ports,
        far_side=np.array([optics.b_ports is not None for optics in network.optics], np.int64),
        by_speed=np.argsort([-optics.gbps for optics in network.optics], kind="stable"),
        first=pair.searchsorted(np.arange(racks * racks + 1 if limits else 0)),
        member=member,
        room=np.array([limit for _, limit in limits], np.int64),
    )


@compiled(inline="always")
def _uses(rules: Rules, a: int, b: int) -> tuple[int, int]:
    pair = min(a, b) * rules.ports.shape[2] + max(a, b)
    return (rules.first[pair], rules.first[pair + 1]) if len(rules.room) else (0, 0)


@compiled()
def _spend(rules: Rules, circuits: np.ndarray) -> None:
    for row in range(len(circuits)):
        a, b, ocs = circuits[row, 0], circuits[row, 1], circuits[row, 2]
        rules.ports[ocs, 0, a] -= 1
        rules.ports[ocs, rules.far_side[ocs], b] -= 1
        begin, end = _uses(rules, a, b)
        for use in range(begin, end):
            rules.room[rules.member[use]] -= 1


@compiled()
def _take(
    rules: Rules, first: np.ndarray, second: np.ndarray, once_a_rack: bool, made: np.ndarray
) -> np.ndarray:
    ports, by_speed, far_side = rules.ports, rules.by_speed, rules.far_side
    taken, done, count = np.empty(len(made), np.int64), np.zeros(ports.shape[2], np.int64), 0
    for nth in range(len(first)):
        if count == len(made):
            break
        low, high = min(first[nth], second[nth]), max(first[nth], second[nth])
        allowed = low != high and not (once_a_rack and done[low] + done[high] > 0)
        begin, end = _uses(rules, low, high)
        for use in range(begin, end):
            allowed &= rules.room[rules.member[use]] > 0
        for choice in range(2 * len(by_speed) if allowed else 0):
            ocs = by_speed[choice // 2]
            a, b = (high, low) if choice % 2 else (low, high)
            if ports[ocs, 0, a] > 0 and ports[ocs, far_side[ocs], b] > 0:
                made[count, 0], made[count, 1], made[count, 2] = a, b, ocs
                _spend(rules, made[count : count + 1])
                taken[count], done[a], done[b] = nth, 1, 1
                count += 1
                break
    return taken[:count]
