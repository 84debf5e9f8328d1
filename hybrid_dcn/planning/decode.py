"""From a score for each pair of racks to circuits that the network can light."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numba import njit

from hybrid_dcn.planning.graph import circuit_table
from hybrid_dcn.planning.network import Circuit, Network

Topology = tuple[Circuit, ...]


def decode(network: Network, scores: np.ndarray, keep: Iterable[Circuit] = ()) -> Topology:
    """Greedily, best score first, until no pair fits. A score of -inf forbids a circuit.

    `scores[a, b]` is read for a < b. With [racks, racks] scores, a pair gets a second circuit only
    from ports that no new pair can use. With [layers, racks, racks], layer k scores a pair's
    (k + 1)-th new circuit, and there are none beyond. The pinned circuits and `keep` come first.
    """
    kept = list((Counter(keep) | Counter(network.pinned)).elements())
    free = free_ports(network, kept)
    open_racks = np.flatnonzero(free.sum(axis=(0, 1)))
    a, b = (open_racks[side] for side in _pairs(len(open_racks)))
    flat = scores[..., a, b].ravel()
    order = np.argsort(-flat)[: np.count_nonzero(flat > -np.inf)] % max(len(a), 1)
    return light_pairs(network, a[order], b[order], kept, again=scores.ndim == 2)


def light_pairs(
    network: Network, a: np.ndarray, b: np.ndarray, kept: Iterable[Circuit], again: bool = False
) -> Topology:
    """`kept`, and a circuit for each pair in turn that still fits, on the fastest switch."""
    kept = list(kept)
    free = free_ports(network, kept)
    first, member, room = _conflicts(network)
    room = room - _conflict_counts(network, kept)
    by_speed = np.argsort([-optics.gbps for optics in network.optics], kind="stable")
    sided = np.array([optics.b_ports is not None for optics in network.optics], bool)
    made = np.empty((free.sum() // 2, 3), np.int64)
    pairs = np.stack((np.minimum(a, b), np.maximum(a, b)), axis=1).astype(np.int64)
    count = _take(pairs, again, free, by_speed, sided, first, member, room, made)
    return tuple(sorted(kept + [Circuit(*row) for row in made[:count].tolist()]))


def free_ports(network: Network, circuits: Iterable[Circuit]) -> np.ndarray:
    """[optical switches, 2 sides, racks]. A switch without sides has all its ports on the first."""
    free = np.zeros((len(network.optics), 2, network.racks), np.int64)
    sided = np.zeros(len(free), np.int64)
    for nth, optics in enumerate(network.optics):
        free[nth, 0] = optics.ports
        if optics.b_ports is not None:
            free[nth, 1], sided[nth] = optics.b_ports, 1
    a, b, ocs = circuit_table(circuits).T
    np.subtract.at(free, (ocs, 0, a), 1)
    np.subtract.at(free, (ocs, sided[ocs], b), 1)
    return np.maximum(free, 0)


def feasible_part(network: Network, circuits: Iterable[Circuit]) -> Topology:
    """The pinned circuits, and as many of these as still fit beside them."""
    wanted = Counter(circuits) - Counter(network.pinned)
    whole = [*network.pinned, *wanted.elements()]
    if network.objection(whole) is None:
        return tuple(sorted(whole))
    kept = list(network.pinned)
    for circuit in wanted.elements():
        if network.objection([*kept, circuit]) is None:
            kept.append(circuit)
    return tuple(sorted(kept))


def joining(network: Network, a: int, b: int, ocs: int) -> Circuit:
    """The circuit from `a` to `b`, with its ends in the order that `Circuit` asks for."""
    return (
        Circuit(b, a, ocs) if a > b and network.optics[ocs].b_ports is None else Circuit(a, b, ocs)
    )


@lru_cache(maxsize=8)
def _pairs(racks: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(racks, 1)


@lru_cache(maxsize=4)
def _conflicts(network: Network) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pair `p = a * racks + b` counts against the limits `member[first[p]:first[p + 1]]`."""
    racks, limits = network.racks, network.limits
    uses = sorted((a * racks + b, nth) for nth, (pairs, _) in enumerate(limits) for a, b in pairs)
    pair, member = np.array(uses, np.int64).reshape(-1, 2).T.copy()
    first = pair.searchsorted(np.arange(racks * racks + 1 if limits else 0))
    return first, member, np.array([limit for _, limit in limits], np.int64)


def _conflict_counts(network: Network, circuits: list[Circuit]) -> np.ndarray:
    first, member, room = _conflicts(network)
    counts = np.zeros_like(room)
    for a, b, _ in circuits if network.limits else ():
        pair = min(a, b) * network.racks + max(a, b)
        counts[member[first[pair] : first[pair + 1]]] += 1
    return counts


@njit(cache=True)
def _take(
    pairs: np.ndarray,
    again: bool,
    free: np.ndarray,
    by_speed: np.ndarray,
    sided: np.ndarray,
    first: np.ndarray,
    member: np.ndarray,
    room: np.ndarray,
    made: np.ndarray,
) -> int:
    count, before = 0, -1
    while count > before and (again or before < 0):
        before = count
        for nth in range(len(pairs)):
            if count == len(made):
                return count
            low, high = pairs[nth, 0], pairs[nth, 1]
            pair, allowed = low * free.shape[2] + high, low != high
            begin, end = (first[pair], first[pair + 1]) if len(room) else (0, 0)
            for use in range(begin, end):
                allowed &= room[member[use]] > 0
            for choice in range(2 * len(by_speed) if allowed else 0):
                ocs = by_speed[choice // 2]
                a, b = (high, low) if choice % 2 else (low, high)
                side = int(sided[ocs])
                if free[ocs, 0, a] > 0 and free[ocs, side, b] > 0:
                    free[ocs, 0, a] -= 1
                    free[ocs, side, b] -= 1
                    for use in range(begin, end):
                        room[member[use]] -= 1
                    made[count, 0], made[count, 1], made[count, 2] = a, b, ocs
                    count += 1
                    break
    return count
