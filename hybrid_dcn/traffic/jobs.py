"""Ordinary applications, as the messages that they send and wait for.

A workload is a series of phases, each starting when the last has ended. A phase is some jobs side
by side, and a job is steps in a row: seconds of computing, or messages that are sent at once and
must all arrive. Sizes are given by the time that they take on a circuit, so any fabric will do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, pairwise, permutations
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import GBIT_PER_BYTE
from topologies import Fabric

DRAWS = 100
JOB_RACKS = 4


class Message(NamedTuple):
    src: int
    dst: int
    bytes: float
    connection: int | None = None  # messages with the same number reuse one connection


Step = float | Sequence[Message]
Job = Sequence[Step]
Phase = Sequence[Job]
Workload = Callable[[int, float, np.random.Generator], Iterator[Phase]]


def phases_of(name: str, fabric: Fabric, scale: float = 1.0, seed: int = 0) -> Iterator[Phase]:
    """They never end. `scale` is an emulation's rates over the fabric's."""
    gbps = max((ocs.gbps for ocs in fabric.ocs.values()), default=max(fabric.port_gbps.values()))
    return WORKLOADS[name](
        len(fabric.racks), gbps * scale / GBIT_PER_BYTE, np.random.default_rng(seed)
    )


def messages_of(phase: Phase) -> Iterator[Message]:
    return (m for job in phase for step in job if not isinstance(step, float) for m in step)


def _pairs(
    racks: int, rate: float, rng: np.random.Generator, streams: int, seconds: float
) -> Iterator[Phase]:
    """Racks pair up anew in every phase, and one of each pair sends to the other."""
    last: set[frozenset[int]] = set()
    while True:
        for _ in range(DRAWS):
            pairs = rng.permutation(racks)[: racks // 2 * 2].reshape(-1, 2).tolist()
            if last.isdisjoint(map(frozenset, pairs)):
                break
        last = set(map(frozenset, pairs))
        yield [[[Message(a, b, rate * seconds / streams) for a, b in sorted(pairs)] * streams]]


def _shuffle(racks: int, rate: float, rng: np.random.Generator) -> Iterator[Phase]:
    """Each rack fetches up to four partitions of very unequal sizes, each over one connection."""
    while True:
        dst = np.arange(racks).repeat(rng.integers(1, 5, racks))
        src, sizes = (
            (dst + rng.integers(1, racks, len(dst))) % racks,
            rng.lognormal(0, 0.8, len(dst)),
        )
        sizes *= 12 * rate / max(np.bincount(side, sizes).max() for side in (src, dst))
        yield [[list(map(Message, src.tolist(), dst.tolist(), sizes.tolist()))]]


def _collectives(
    racks: int, rate: float, rng: np.random.Generator, all_to_all: bool
) -> Iterator[Phase]:
    """Jobs of four racks compute and exchange in turns, and then others take their place."""
    connections = count()

    def job(members: list[int]) -> Job:
        ring = [*pairwise(members + members[:1])]
        pairs = (
            permutations(members, 2) if all_to_all else sorted({*ring, *((b, a) for a, b in ring)})
        )
        exchange = [Message(a, b, 0.2 * rate, next(connections)) for a, b in pairs]
        return [0.5, *[exchange] * 4] * 8

    while True:
        jobs = np.array_split(rng.permutation(racks), max(racks // JOB_RACKS, 1))
        yield [job(members.tolist()) for members in jobs]


WORKLOADS: dict[str, Workload] = {
    "copy": partial(_pairs, streams=1, seconds=6.0),
    "striped": partial(_pairs, streams=4, seconds=6.0),
    "shuffle": _shuffle,
    "training": partial(_collectives, all_to_all=False),
    "experts": partial(_collectives, all_to_all=True),
    "hot-spots": partial(_pairs, streams=8, seconds=2.4),
    "steady": partial(_pairs, streams=8, seconds=86_400.0),
}
