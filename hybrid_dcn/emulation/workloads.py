"""Runs a workload's jobs over a network, and records what arrives when."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.emulation.traffic import PROBES_PER_S, Pair, Traffic
from hybrid_dcn.traffic.jobs import Job, Message, Phase, messages_of

SAMPLE_S = 0.25
STALL_S = 60.0
MOST_PROBED = 8  # pairs at the full rate; more would load the slow links and the machine


class Hosts(Protocol):
    def send(self, message: Message) -> Future[float]: ...
    def delivered_bytes(self) -> int: ...
    def stop_transfers(self) -> None: ...


@dataclass
class Run:
    phases_s: list[float] = field(default_factory=list)
    delivered: list[tuple[float, int]] = field(default_factory=list)  # (seconds, bytes so far)
    probe_sent: int = 0
    probe_lost: int = 0
    probe_on_circuits: int = 0


def run_phases(
    hosts: Hosts,
    phases: Iterable[Phase],
    seconds: float = math.inf,
    on_progress: Callable[[Run], None] = lambda run: None,
) -> Run:
    """A phase that is still running after `seconds` is cut short, and is not listed."""
    run, started, already = Run(delivered=[(0.0, 0)]), time.monotonic(), hosts.delivered_bytes()
    stopping, moved = threading.Event(), started

    def run_job(job: Job) -> None:
        for step in job:
            if stopping.wait(step if isinstance(step, float) else 0):
                return
            sends = [] if isinstance(step, float) else list(map(hosts.send, step))
            while futures.wait(sends, SAMPLE_S).not_done:
                if stopping.is_set():
                    return
            for sent in sends:
                sent.result()

    def sample() -> None:
        nonlocal moved
        delivered, now = hosts.delivered_bytes() - already, time.monotonic()
        moved = now if delivered > run.delivered[-1][1] else moved
        if now > moved + STALL_S:
            raise RunError(f"no byte has arrived for {STALL_S:.0f} s; is the controller there?")
        run.delivered.append((now - started, delivered))
        on_progress(run)

    for phase in phases:
        began, pool = time.monotonic(), ThreadPoolExecutor(len(phase))
        jobs = [pool.submit(run_job, job) for job in phase]
        pool.shutdown(wait=False)
        try:
            while futures.wait(jobs, SAMPLE_S).not_done and time.monotonic() < started + seconds:
                sample()
        finally:
            if not all(job.done() for job in jobs):
                stopping.set()
        if stopping.is_set():
            hosts.stop_transfers()
            break
        run.phases_s.append(time.monotonic() - began)
        for job in jobs:
            job.result()
    sample()
    return run


def run_with_probes(
    traffic: Traffic,
    phases: Iterable[Phase],
    seconds: float = math.inf,
    on_progress: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Probes follow each phase's pairs and the last one's, whose circuits are about to move."""
    before: list[Pair] = []

    def probed(phase: Phase) -> Phase:
        nonlocal before
        pairs = pairs_of(phase, traffic.racks)
        both, before = {(min(pair), max(pair)) for pair in (*pairs, *before)}, pairs
        traffic.probe(both, PROBES_PER_S * min(MOST_PROBED / len(both), 1))
        return phase

    run = run_phases(traffic, map(probed, phases), seconds, on_progress)
    run.probe_sent, lost = traffic.end_probes()
    run.probe_lost, run.probe_on_circuits = lost.total(), traffic.probes_on_circuits()
    return run


def pairs_of(phase: Phase, racks: Sequence[str]) -> list[Pair]:
    return [(racks[a], racks[b]) for a, b in sorted({m[:2] for m in messages_of(phase)})]
