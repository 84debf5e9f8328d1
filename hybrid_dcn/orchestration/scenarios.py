"""Made-up clusters, for the agent to explore in and for benchmarks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np

from hybrid_dcn.domain.network import GBIT_PER_BYTE, Network
from hybrid_dcn.orchestration.problem import Problem
from hybrid_dcn.planning.decode import decode
from topologies import make_fabric

PERIOD_S = 60.0
VM_SIZE = np.array([8.0, 2.0, 40.0])

Draw = Callable[[np.random.Generator], Problem]


@cache
def star(racks: int, ports: int = 1, optical_gbps: float = 10) -> Network:
    """Racks on 1 Gbit/s links to one spine, as in the paper's testbed."""
    fixed = {"kind": "leaf-spine", "spines": 1, "gbps": 1}
    optical = {"ports": ports, "gbps": optical_gbps}
    return Network.of(make_fabric({"racks": racks, "fixed": fixed, "optical": optical}))


def small_problem(rng: np.random.Generator, network: Network | None = None) -> Problem:
    """Of any shape and load, but small enough that one edit's effect stands out."""
    network = network or star(
        int(rng.choice([3, 4, 4, 4, 4, 5, 6, 8])),
        int(rng.choice([1, 1, 1, 2])),
        float(rng.choice([2, 4, 10, 10, 10])),
    )
    racks = min(network.racks, 8)
    servers = racks * int(rng.choice([1, 2, 2, 3] if racks < 6 else [1, 2]))
    vms = int(np.clip(servers * rng.choice([1.2, 1.5, 2, 3, 4]), 6, 24))
    problem = draw_problem(rng, network, servers, vms, rng.choice(network.racks, racks, False))
    if rng.random() < 0.15:
        pinned, cap = rng.random(vms) < 0.2, int(rng.integers(1, 8))
        problem = replace(problem, fixed=pinned, max_moves=cap)
    return problem


def crowded_problem(rng: np.random.Generator, network: Network | None = None) -> Problem:
    """With many VMs behind each port, as in a large cluster."""
    network = network or star(int(rng.choice([4, 8, 12])), int(rng.choice([1, 1, 2])))
    racks = rng.choice(network.racks, min(network.racks, 12), replace=False)
    servers = len(racks) * int(rng.integers(2, 7))
    return draw_problem(rng, network, servers, servers * int(rng.integers(2, 7)), racks)


def draw_problem(
    rng: np.random.Generator,
    network: Network,
    servers: int,
    vms: int,
    racks: np.ndarray | None = None,
) -> Problem:
    """Clusters of VMs that exchange among themselves, placed with no regard to load or traffic."""
    racks = np.arange(network.racks) if racks is None else racks
    filled = -(-vms // servers)
    slots = filled + int(rng.integers(1, 3))
    load = _loads(rng, vms)
    src, dst = _vm_pairs(rng, vms)
    port_bytes = network.fixed[racks].sum(1).mean() * PERIOD_S / GBIT_PER_BYTE
    share = rng.uniform(0.5, 2.5) * len(racks) / max(len(src), 1)
    sizes = rng.uniform(0.1, 1.9, len(src)) if rng.random() < 0.6 else rng.exponential(1, len(src))
    limit = np.maximum(np.ceil(load.sum(0) / servers * rng.uniform(1.0, 2.0, 2)), 1)
    return Problem(
        network=network,
        circuits=decode(network, rng.random((network.racks,) * 2)) if rng.random() < 0.9 else (),
        port_s=PERIOD_S,
        servers=tuple(f"h{n}" for n in range(servers)),
        rack=racks[np.arange(servers) * len(racks) // servers],
        capacity=np.tile(slots * VM_SIZE, (servers, 1)),
        limit=np.tile(limit * [1, rng.choice([1, 10, 10])], (servers, 1)),
        closed=np.zeros(servers, bool),
        maintenance=np.zeros(servers, bool),
        vms=tuple(f"v{n}" for n in range(vms)),
        home=rng.permutation(np.arange(servers).repeat(rng.integers(filled, slots + 1)))[:vms],
        need=np.tile(VM_SIZE, (vms, 1)),
        load=load,
        fixed=np.zeros(vms, bool),
        src=src,
        dst=dst,
        bytes=sizes * share * port_bytes,
    )


def _loads(rng: np.random.Generator, vms: int) -> np.ndarray:
    """In the paper's three levels, or now and then on a continuous scale."""
    busy = rng.random((vms, 2)) < rng.uniform(0.3, 0.8)
    levels = rng.integers(1, 3, (vms, 2)) if rng.random() < 0.8 else rng.uniform(0, 2, (vms, 2))
    return (busy * levels).astype(float)


def _vm_pairs(rng: np.random.Generator, vms: int) -> tuple[np.ndarray, np.ndarray]:
    workers, quiet = int(rng.choice([2, 2, 2, 3, 4])), int(rng.integers(2))
    starts = range(0, vms - workers + 1, workers + quiet)
    pairs = np.array([pair for n in starts for pair in permutations(range(n, n + workers), 2)])
    kept = pairs[rng.random(len(pairs)) < (1 if workers == 2 else 0.7)]
    return kept[:, 0], kept[:, 1]


def varied(rng: np.random.Generator, problem: Problem) -> Problem:
    """The same cluster on a somewhat different day."""
    order = rng.permutation(len(problem.vms)) if rng.random() < 0.5 else slice(None)
    noise = rng.lognormal(0, 0.3, len(problem.bytes))
    return replace(problem, load=problem.load[order], bytes=problem.bytes * noise)


def mixture(known: Sequence[Problem], network: Network | None = None) -> Draw:
    """Half the draws vary a known state, if there are any. The rest keep the agent general."""

    def draw(rng: np.random.Generator) -> Problem:
        if known and rng.random() < 0.5:
            return varied(rng, known[int(rng.integers(len(known)))])
        return (crowded_problem if rng.random() < 0.25 else small_problem)(rng, network)

    return draw


def one_size(known: Sequence[Problem], network: Network) -> Draw:
    """The known states if there are any; otherwise three VMs and two servers for each rack."""

    def draw(rng: np.random.Generator) -> Problem:
        if known:
            return varied(rng, known[int(rng.integers(len(known)))])
        return draw_problem(rng, network, 2 * network.racks, 3 * network.racks)

    return draw
