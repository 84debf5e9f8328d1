"""Chooses circuits for the large flows, by local search on how slow they would be once placed."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable

import numpy as np

from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.planning.decode import Topology, count_moves, movable
from hybrid_dcn.planning.flows.placing import Placer

WORK = 4_000_000  # flows times links, over all trials: about 30 ms, whatever the fabric's size
MOST_TRIALS = 200
MOVE_COST = 0.08  # moving every circuit must gain this share more than moving none


def best_circuits(placer: Placer, lit: Topology, starts: Iterable[Topology]) -> Topology:
    """From the best of `starts`, joins the racks of slow flows for as long as that helps."""
    network, flows, rng = placer.network, placer.flows, random.Random(0)

    def cost(circuits: Topology) -> float:
        return placer.slowness(circuits)[0] * (
            1 + MOVE_COST * count_moves(lit, circuits) / max(len(lit), 1)
        )

    best = min(starts, key=cost)
    links = int(np.count_nonzero(network.fixed)) + 2 * len(best)
    for _ in range(min(WORK // max(len(flows.src) * links, 1), MOST_TRIALS)):
        urgency = flows.weight * placer.slowness(best)[1] ** 2
        (flow,) = rng.choices(range(len(urgency)), urgency.tolist())
        trial = _joined(network, best, int(flows.src[flow]), int(flows.dst[flow]), rng)
        if trial and cost(trial) <= cost(best) and not network.violation(trial):
            best = trial
    return best


def _joined(network: Network, circuits: Topology, a: int, b: int, rng: random.Random) -> Topology:
    """A circuit of `a` and one of `b` exchange their far ends. Empty if none can."""
    free = movable(network, circuits)
    of_a = [circuit for circuit in free if a in circuit[:2] and b not in circuit[:2]]
    if not of_a:
        return ()
    first = rng.choice(of_a)
    sided, side = network.optics[first.ocs].b_ports is not None, first.index(a)
    of_b = [c for c in free if c.ocs == first.ocs and b in c[:2] and a not in c[:2]]
    of_b = [c for c in of_b if not sided or c[1 - side] == b]
    if not of_b:
        return ()
    second = rng.choice(of_b)
    left_a, left_b = first[1 - side], second[1 - second.index(b)]
    ends = [(a, b), (left_b, left_a)] if side == 0 else [(b, a), (left_a, left_b)]
    made: list[Circuit] = [network.circuit(x, y, first.ocs) for x, y in ends if x != y]
    return tuple(sorted([*(Counter(circuits) - Counter([first, second])).elements(), *made]))
