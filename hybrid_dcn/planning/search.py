"""Searching topologies under any score: the paper's Algorithm 1, and brute force."""

from __future__ import annotations

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, islice
from typing import TypeVar

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.planning.decode import Draft, Topology, movable
from hybrid_dcn.planning.matching import mesh

Scorer = Callable[[Sequence[Topology]], np.ndarray]  # lower is better
Candidate = TypeVar("Candidate")  # a topology, or its place in a list
MAX_TOPOLOGIES = 150_000
MAX_ENUMERATED_RACKS = 12
IDLE = -1  # the far end of a port with no circuit


@dataclass(frozen=True)
class Beam:
    """Algorithm 1's (B, W, D), and its chance of restarting from the best topology so far.

    As printed, the algorithm puts only improvements in the beam. Every restart is then on the
    path to the same local optimum, so by default the beam holds the best of all that were tried.
    """

    size: int = 8
    width: int = 10
    depth: int = 20
    epsilon: float = 0.5
    as_printed: bool = False


def algorithm_1(
    network: Network,
    score: Scorer,
    start: Topology | None = None,
    beam: Beam = Beam(),
    seed: int = 0,
    idle_ports: bool = False,
    deadline: float = math.inf,
) -> Topology:
    """Edge exchanges from `start` (default: a mesh). No topology is scored twice."""
    rng, scores = random.Random(seed), dict[Topology, float]()

    def scored(topologies: list[Topology]) -> list[Topology]:
        if new := [topology for topology in dict.fromkeys(topologies) if topology not in scores]:
            scores.update(zip(new, score(new).tolist(), strict=True))
        return topologies

    def neighbours(topology: Topology) -> list[Topology]:
        return scored(list(islice(exchanges(network, topology, rng, idle_ports), beam.width)))

    (first,) = scored([mesh(network) if start is None else tuple(sorted(start))])
    return beam_search(first, neighbours, scores.__getitem__, beam, rng, deadline)


def beam_search(
    current: Candidate,
    neighbours: Callable[[Candidate], list[Candidate]],
    score: Callable[[Candidate], float],
    beam: Beam,
    rng: random.Random,
    deadline: float = math.inf,
) -> Candidate:
    """Algorithm 1's loop. `neighbours` draws `beam.width` of them at random."""
    best = [current]
    for _ in range(beam.depth):
        if time.perf_counter() > deadline:
            break
        tried = neighbours(current)
        if beam.as_printed:
            tried = list(accumulate([current, *tried], partial(min, key=score)))
        best = sorted(dict.fromkeys(best + tried), key=score)[: beam.size]
        leader = min([current, *tried], key=score)
        if leader == current:
            leader = best[0] if rng.random() < beam.epsilon else rng.choice(best)
        current = leader
    return best[0]


def exchanges(
    network: Network, topology: Topology, rng: random.Random, idle_ports: bool = False
) -> Iterator[Topology]:
    """Random neighbours: a-b and c-d become a-d and c-b. A free port counts as a loose circuit.

    With `idle_ports`, a neighbour may also have a circuit less. Ends after 50 misses in a row.
    """
    ends = loose_ends(network, topology)
    misses = 0
    while ends and misses < 50:
        first, second = rng.randrange(len(ends)), rng.randrange(len(ends))
        (a, b, ocs), (c, d, other_ocs) = ends[first], ends[second]
        if network.optics[ocs].b_ports is None and rng.random() < 0.5:
            c, d = d, c
        added = [(a, d), (c, b)] if first != second else []
        if idle_ports and rng.random() < 0.15:
            added = added[:1]
        misses += 1
        if ocs == other_ocs and (added or idle_ports):
            dropped = [ends[nth] for nth in {first, second}]
            neighbour = rewired(network, topology, dropped, [(u, v, ocs) for u, v in added])
            if neighbour is not None and neighbour != topology:
                misses = 0
                yield neighbour


def loose_ends(network: Network, topology: Topology) -> list[Circuit]:
    """The circuits that may move, and for each free port one whose other end is IDLE."""
    ends = movable(network, topology)
    ports = Draft(network, topology).rules.ports
    for ocs, side, rack in np.argwhere(ports > 0).tolist():
        loose = Circuit(IDLE, rack, ocs) if side else Circuit(rack, IDLE, ocs)
        ends += [loose] * ports[ocs, side, rack]
    return ends


def rewired(
    network: Network,
    topology: Topology,
    dropped: Sequence[Circuit],
    added: Sequence[tuple[int, int, int]],
) -> Topology | None:
    """The topology with the dropped circuits' ports joined anew, or None if that is not allowed."""
    if any(a == b != IDLE for a, b, _ in added):
        return None
    circuits = [*topology, *(network.circuit(*ends) for ends in added if IDLE not in ends)]
    for circuit in dropped:
        if IDLE not in circuit:
            circuits.remove(circuit)
    return None if network.limits and network.violation(circuits) else tuple(sorted(circuits))


def brute_force(network: Network, score: Scorer, idle_ports: bool = True) -> Topology:
    topologies = all_topologies(network, idle_ports)
    return topologies[int(np.argmin(score(topologies)))]


def all_topologies(network: Network, idle_ports: bool = True) -> tuple[Topology, ...]:
    """Every feasible topology; without `idle_ports`, those to which no circuit can be added."""
    found = few_topologies(network, idle_ports, MAX_TOPOLOGIES)
    if found is None:
        cause = f"this fabric has over {MAX_TOPOLOGIES:,} topologies, too many to try them all"
        raise InputError(f"{cause}; use the planner xweaver")
    return found


@lru_cache(maxsize=8)
def few_topologies(network: Network, idle_ports: bool, most: int) -> tuple[Topology, ...] | None:
    """As `all_topologies`, but None when there are over `most`, those with idle ports counted."""
    draft = Draft(network)
    if np.count_nonzero(draft.free) > MAX_ENUMERATED_RACKS:
        return None
    found = list(islice(_Enumeration(network, draft).walk(), most + 1))
    if len(found) > most:
        return None
    return tuple(topology for topology, full in found if idle_ports or full)


class _Enumeration:
    """Depth first over the possible circuits. Each needs some of the ports and conflict limits."""

    def __init__(self, network: Network, draft: Draft) -> None:
        self._lit = list(network.pinned)
        ports = {
            tuple(at): draft.rules.ports[tuple(at)]
            for at in np.argwhere(draft.rules.ports > 0).tolist()
        }
        self._room: dict[object, int] = {at: int(count) for at, count in ports.items()}
        pinned = Counter((min(a, b), max(a, b)) for a, b, _ in network.pinned)
        for nth, (pairs, limit) in enumerate(network.limits):
            self._room[nth] = limit - sum(pinned[pair] for pair in pairs)
        self._options = []
        for ocs, side, a in ports:
            far = int(network.optics[ocs].b_ports is not None)
            for b in range(0 if far else a, network.racks):
                if side == 0 and a != b and (ocs, far, b) in ports:
                    pair = min(a, b), max(a, b)
                    limits = [n for n, limit in enumerate(network.limits) if pair in limit.pairs]
                    self._options.append(
                        (Circuit(a, b, ocs), [(ocs, 0, a), (ocs, far, b), *limits])
                    )

    def walk(
        self, fitting: Sequence[int] | None = None, least: int = 0
    ) -> Iterator[tuple[Topology, bool]]:
        room, options = self._room.__getitem__, self._options
        among = range(len(options)) if fitting is None else fitting
        fitting = [nth for nth in among if all(map(room, options[nth][1]))]
        yield tuple(sorted(self._lit)), not fitting
        for nth in fitting:
            if nth >= least:
                self._light(nth, 1)
                yield from self.walk(fitting, nth)
                self._light(nth, -1)

    def _light(self, option: int, count: int) -> None:
        circuit, needs = self._options[option]
        for need in needs:
            self._room[need] -= count
        if count > 0:
            self._lit.append(circuit)
        else:
            self._lit.pop()
