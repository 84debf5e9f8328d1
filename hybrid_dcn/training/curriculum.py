"""Random fabrics, failures and traffic, from which the shipped weights are learned."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from hybrid_dcn.domain.network import Network, Optics
from hybrid_dcn.traffic import patterns
from hybrid_dcn.training.policy_gradient import Problem
from topologies import make_fabric

Rng = np.random.Generator

# Racks, and how often each is drawn. Sizes that are missing here serve to test the model.
SIZES = {6: 2, 8: 4, 9: 1, 10: 3, 12: 3, 16: 5, 18: 3, 24: 5, 32: 5, 40: 3, 56: 2, 72: 1.2}
FAT_TREES = {8: 4, 18: 6, 32: 8, 72: 12}


def random_problem(rng: Rng) -> Problem:
    odds = np.array(list(SIZES.values()))
    racks = int(rng.choice(list(SIZES), p=odds / odds.sum()))
    network = _random_network(rng, racks)
    if rng.random() < 0.15:
        network = _damaged(rng, network)
    demand = _random_demand(rng, racks)
    if rng.random() < 0.3:
        other = _random_demand(rng, racks)
        demand = demand / demand.sum() + rng.uniform(0, 1) * other / other.sum()
    if rng.random() < 0.4:
        senders, receivers = rng.lognormal(0, rng.uniform(0.1, 1.2), (2, racks))
        demand = demand * np.outer(senders, senders if rng.random() < 0.5 else receivers)
    return Problem(network, demand / demand.mean() * patterns.MEAN_BYTES)


def ecmp_problem(rng: Rng) -> Problem:
    """More often even traffic: ECMP then wants near circuits on a fat-tree, far ones on a ring."""
    kind = rng.choice(["any", "fat-tree", "ring"], p=[0.6, 0.25, 0.15])
    if kind == "any":
        return random_problem(rng)
    if kind == "ring":
        network, ports = _wired(int(rng.choice([10, 16, 24])), "ring"), rng.choice([1, 2, 2, 3])
    else:
        racks = int(rng.choice(list(FAT_TREES), p=[0.2, 0.2, 0.35, 0.25]))
        network, ports = _wired(racks, "fat-tree", k=FAT_TREES[racks]), 1
    network = replace(network, optics=(Optics(10.0, np.full(network.racks, ports)),))
    if kind == "fat-tree" and rng.random() < 0.4:
        return Problem(network, _random_demand(rng, network.racks))
    demand = patterns.hot_spots(rng, network.racks, rng.uniform(1, 5), rng.uniform(5, 50))
    return Problem(network, demand)


def _random_network(rng: Rng, racks: int) -> Network:
    ports = int(rng.choice([1, 2, 3, 4, 6], p=[0.2, 0.2, 0.2, 0.33, 0.07]))
    if racks in FAT_TREES and rng.random() < 0.45:
        fixed = _wired(racks, "fat-tree", k=FAT_TREES[racks])
        ports, speed = ports if rng.random() < 0.5 else 1, rng.choice([1, 1, 1, 4, 10])
    elif racks <= 24 and rng.random() < 0.3:
        fixed, speed = _wired(racks, "ring"), rng.choice([1, 1, 2, 4])
    else:
        fixed = _wired(racks, "leaf-spine", spines=int(rng.choice([1, 2, 2, 4])))
        speed = rng.choice([1, 2.5, 4, 4, 10])
    return replace(fixed, optics=(Optics(10.0 * speed, np.full(racks, ports)),))


@lru_cache
def _wired(racks: int, kind: str, **size: int) -> Network:
    return Network.of(make_fabric({"racks": racks, "fixed": {"kind": kind, "gbps": 10, **size}}))


def _damaged(rng: Rng, network: Network) -> Network:
    """Loses a few optical ports, and a few fixed links that are not a switch's last."""
    fixed, optics = network.fixed.copy(), network.optics[0]
    for a, b in rng.permutation(np.argwhere(np.triu(fixed)))[: rng.integers(1, 4)]:
        if min(np.count_nonzero(fixed[a]), np.count_nonzero(fixed[b])) > 1:
            fixed[a, b] = fixed[b, a] = 0
    ports = optics.ports.copy()
    ports[rng.integers(network.racks, size=rng.integers(3))] -= 1
    return replace(network, fixed=fixed, optics=(replace(optics, ports=ports),))


def _random_demand(rng: Rng, racks: int) -> np.ndarray:
    job_racks = rng.integers(3, 17)
    names = [
        "random",
        "hot-spots:3,25",
        f"hot-spots:{rng.uniform(3, 30)},{rng.uniform(2, 25)}",
        f"hot-spots:{rng.uniform(10, 100)},{rng.uniform(50, 400) / racks}",
        f"skewed:{rng.uniform(0.5, 1.5)}",
        f"skewed:{rng.uniform(1.5, 3)}",
        rng.choice(list(patterns.FLOW_BYTES)),
        f"training:{job_racks}",
        f"{rng.choice(['all-reduce', 'all-to-all', 'experts'])}:{job_racks}",
    ]
    kind = rng.integers(len(names) + 2)
    if kind < len(names):
        return patterns.pattern(names[kind])(rng, racks)
    return _local(rng, racks) if kind == len(names) else _shuffles(rng, racks)


def _local(rng: Rng, racks: int) -> np.ndarray:
    """Racks that talk to their neighbours in a space of few dimensions, as simulations do."""
    places = rng.random((racks, rng.integers(1, 4)))
    rank = np.linalg.norm(places[:, None] - places, axis=-1).argsort().argsort()
    demand = np.exp(-rank / rng.uniform(1, 6)) * patterns.skewed(rng, racks, 0.5)
    return demand + demand.T


def _shuffles(rng: Rng, racks: int) -> np.ndarray:
    """A few jobs, in each of which some racks send to some others."""
    demand = patterns.random(rng, racks) / patterns.MEAN_BYTES / 1000
    for _ in range(rng.integers(1, 8)):
        mappers, reducers = rng.random((2, racks)) < rng.uniform(0.05, 1, (2, 1))
        demand += np.outer(mappers, reducers * rng.lognormal(0, 0.5, racks)) * rng.lognormal()
    return demand * (1 - np.eye(racks))
