"""Choosing circuits where each rack has dozens or hundreds of them, as Jupiter's blocks do.

Exchanging two circuits at a time is hopeless there, and which switch a circuit takes hardly
matters. So the search works on the capacity between each two racks, in a *pooled* network that has
one optical switch for each rate. A target for those capacities is scaled to the racks' ports
(Sinkhorn's method) and rounded to whole circuits. The targets run from an even mesh, which leaves
most room for two-hop paths, to giving every pair its own demand directly. `PlanProblem` routes
each, and only the winner is assigned to the real switches.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from hybrid_dcn.domain.assignment import assign, only_rate
from hybrid_dcn.domain.network import GBIT_PER_BYTE, Circuit, Network, Optics
from hybrid_dcn.planning.decode import Draft, Topology, decode, movable, rack_pairs
from hybrid_dcn.planning.graph import circuit_table
from hybrid_dcn.planning.score import optical_gbps, port_bound_s

DENSE_PORTS = 24  # from this many on the median rack, capacities plan better than single circuits
SCALING_ROUNDS = 60  # of Sinkhorn's method; fewer leave the racks' totals further from their ports


@lru_cache(maxsize=4)
def is_dense(network: Network) -> bool:
    free = Draft(network).free
    return bool(free.any() and np.median(free[free > 0]) >= DENSE_PORTS)


@lru_cache(maxsize=4)
def pooled(network: Network) -> Network:
    """With the switches of each rate merged into one that has no sides, fastest first."""
    rates, total = _rates(network), Draft(replace(network, pinned=())).rules.ports.sum(axis=1)
    optics = tuple(
        Optics(gbps, total[[each.gbps == gbps for each in network.optics]].sum(axis=0))
        for gbps in rates
    )
    return replace(network, optics=optics, pinned=to_pooled(network, network.pinned))


def to_pooled(network: Network, circuits: Iterable[Circuit]) -> Topology:
    rates = _rates(network)
    pool = [rates.index(optics.gbps) for optics in network.optics]
    return tuple(sorted(Circuit(min(a, b), max(a, b), pool[ocs]) for a, b, ocs in circuits))


def from_pooled(network: Network, circuits: Topology, lit: Topology = ()) -> Topology:
    """On the real switches. Ports whose circuits do not fit there go to any that do."""
    found, complete = list(network.pinned), True
    new = movable(pooled(network), circuits)
    for pool, gbps in enumerate(_rates(network)):
        pairs = [(a, b) for a, b, own in new if own == pool]
        assigned, left_out = assign(only_rate(network, gbps), pairs, lit)
        found, complete = found + assigned, complete and not left_out
    if complete:
        return tuple(sorted(found))
    return decode(network, -network.capacity(found)[: network.racks, : network.racks], found)


@lru_cache(maxsize=4)
def uniform(network: Network) -> Topology:
    """Pooled circuits, as nearly equal between all pairs as the ports allow."""
    return lit_for(network, np.ones((network.racks, network.racks)))


def direct_first(network: Network, demand: np.ndarray) -> np.ndarray:
    """[racks, racks] Gbit/s: what each pair needs at the port bound, and then even shares."""
    need = np.maximum(demand, demand.T) * GBIT_PER_BYTE / (port_bound_s(network, demand) or 1)
    total = optical_gbps(network) + wired(network, ()).sum(axis=1)
    room = np.minimum(total / np.maximum(need.sum(axis=1), 1e-30), 1)
    need *= np.minimum.outer(room, room)
    return need + scaled_to(_possible(network), np.maximum(total - need.sum(axis=1), 0))


def lit_for(network: Network, gbps: np.ndarray) -> Topology:
    """Pooled circuits whose capacities, with the fixed links', follow `gbps` on every port."""
    pool, racks, possible = pooled(network), network.racks, _possible(network)
    circuits = pool.pinned
    total = optical_gbps(network) + wired(network, ()).sum(axis=1)
    gbps = scaled_to(gbps * (possible | (wired(pool, circuits) > 0)), total)
    a, b = (side[possible[rack_pairs(racks)]] for side in rack_pairs(racks))
    for optics in pool.optics:
        draft = Draft(only_rate(replace(pool, pinned=circuits), optics.gbps))
        missing = np.maximum(gbps - wired(pool, circuits), 1e-3 * gbps.mean())
        exact = scaled_to(missing * possible, draft.free)[a, b]
        whole = np.floor(exact + 1e-6).astype(int)
        draft.take(a.repeat(whole), b.repeat(whole))
        # Equal remainders are taken in a random order, or the first racks would get them all.
        order = np.argsort(whole - exact + 1e-4 * np.random.default_rng(0).random(len(a)))
        while len(draft.take(a[order], b[order])):
            order = order[(draft.free[a[order]] > 0) & (draft.free[b[order]] > 0)]
        circuits = _without_idle_ports(network, draft, circuits, gbps)
    return circuits


def scaled_to(weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """`x[a] * weights[a, b] * x[b]`, with rows that sum to `totals` or, failing that, to less."""
    matrix = weights * (1 - np.eye(len(weights)))
    for _ in range(SCALING_ROUNDS):
        factor = np.sqrt(totals / np.maximum(matrix.sum(axis=1), 1e-30))
        matrix = matrix * factor[:, None] * factor
    over = np.minimum(totals / np.maximum(matrix.sum(axis=1), 1e-30), 1)
    return np.asarray(matrix * np.minimum.outer(over, over))


def _without_idle_ports(
    network: Network, draft: Draft, kept: Topology, gbps: np.ndarray
) -> Topology:
    """Rounding can leave a rack with free ports. It is put in the middle of spare circuits."""
    pool, circuits = pooled(network), draft.circuits()
    if draft.free.max() < 2:
        return circuits
    count, spare = Counter(circuits), wired(pool, circuits) - gbps
    made = sorted((count - Counter(kept)).elements(), key=lambda each: -spare[each.a, each.b])
    for rack in np.flatnonzero(draft.free >= 2).tolist():
        allowed, wanted = _possible(network)[rack], draft.free[rack] // 2
        for old in dict.fromkeys(each for each in made if allowed[each.a] and allowed[each.b]):
            new = Counter(pool.circuit(rack, end, old.ocs) for end in old[:2])
            trial = count - Counter([old]) + new
            if not (pool.limits and pool.violation(list(trial.elements()))):
                count, wanted = trial, wanted - 1
                made.remove(old)
            if not wanted:
                break
    return tuple(sorted(count.elements()))


def _rates(network: Network) -> list[float]:
    return sorted({optics.gbps for optics in network.optics}, reverse=True)


@lru_cache(maxsize=4)
def _possible(network: Network) -> np.ndarray:
    return Draft(network).open_pairs()


def wired(network: Network, circuits: Iterable[Circuit]) -> np.ndarray:
    """[racks, racks] Gbit/s straight between racks."""
    gbps, (a, b, ocs) = np.zeros((network.racks,) * 2), circuit_table(circuits).T
    np.add.at(gbps, (a, b), np.array([optics.gbps for optics in network.optics])[ocs])
    return np.asarray(gbps + gbps.T + network.fixed[: network.racks, : network.racks])
