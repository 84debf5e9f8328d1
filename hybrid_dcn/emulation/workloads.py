"""Workloads: phases of transfers between racks, each starting when the one before has ended."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from dataclasses import dataclass, field

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.traffic import ANSWER_TIMEOUT_S, Pair, Traffic

SAMPLE_S = 0.25
STALL_S = 60.0
DRAWS = 100

Phase = dict[Pair, float]  # bytes from rack to rack


def hot_spots(layout: Layout, seed: int = 0, fixed_s: float = 12.0) -> Iterator[Phase]:
    """Racks pair up anew in every phase. A transfer would take `fixed_s` on the fixed links."""
    rng, racks = random.Random(seed), list(layout.fabric.racks)
    last: set[frozenset[str]] = set()
    while True:
        for _ in range(DRAWS):
            rng.shuffle(racks)
            pairs = list(zip(racks[::2], racks[1::2], strict=False))
            if last.isdisjoint(map(frozenset, pairs)):
                break
        last = set(map(frozenset, pairs))
        yield {(a, b): layout.fixed_mbps(a) * 1e6 / 8 * fixed_s for a, b in sorted(pairs)}


def steady(layout: Layout, seed: int = 0) -> Iterator[Phase]:
    """The same pairs throughout."""
    phase = next(hot_spots(layout, seed, fixed_s=86_400))
    while True:
        yield phase


WORKLOADS: dict[str, Callable[[Layout, int], Iterator[Phase]]] = {
    "hot-spots": hot_spots,
    "steady": steady,
}


@dataclass
class Run:
    phases_s: list[float] = field(default_factory=list)
    delivered: list[tuple[float, int]] = field(default_factory=list)  # (seconds, bytes so far)
    probe_sent: int = 0
    probe_lost: int = 0
    probe_on_circuits: int = 0


def run_phases(
    traffic: Traffic,
    phases: Iterable[Phase],
    seconds: float = math.inf,
    on_progress: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Probes follow each phase's pairs and the last one's, whose circuits are about to move."""
    run, started, before = Run(delivered=[(0.0, 0)]), time.monotonic(), list[Pair]()
    already = traffic.counts("bytes").total()
    for phase in phases:
        traffic.probe([*phase, *before])
        began = moved = time.monotonic()
        transfers = traffic.start(phase).values()
        while futures.wait(transfers, SAMPLE_S).not_done and time.monotonic() < started + seconds:
            delivered, now = traffic.counts("bytes").total() - already, time.monotonic()
            moved = now if delivered > run.delivered[-1][1] else moved
            if now > moved + STALL_S:
                raise RunError(f"no byte has arrived for {STALL_S:.0f} s; is the controller there?")
            run.delivered.append((now - started, delivered))
            on_progress(run)
        whole, took_s = all(transfer.done() for transfer in transfers), time.monotonic() - began
        traffic.stop_transfers()
        for transfer in transfers:
            transfer.result(ANSWER_TIMEOUT_S)
        if not whole:
            break
        run.phases_s.append(took_s)
        before = list(phase)
    run.delivered.append((time.monotonic() - started, traffic.counts("bytes").total() - already))
    run.probe_sent, lost = traffic.end_probes()
    run.probe_lost, run.probe_on_circuits = lost.total(), traffic.probes_on_circuits()
    on_progress(run)
    return run
