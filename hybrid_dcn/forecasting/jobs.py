"""A simulated Hadoop cluster like the one in KD-NO's section IV-B: a name node and two data nodes.

Jobs map (CPU and reads), shuffle (traffic) and reduce (CPU and writes). A day lasts 12 minutes,
and the agents report every 5 seconds.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hybrid_dcn.domain.vm_series import SeriesKey

DAY_S, REPORT_S, PERIOD_S = 720, 5, 60
DAY_PERIODS = DAY_S // PERIOD_S
VMS = ("name-node", "data-node-1", "data-node-2")
KEYS = (
    *(SeriesKey("cpu", vm) for vm in VMS),
    *(SeriesKey("io", vm) for vm in VMS),
    *(SeriesKey("traffic", vm, peer) for vm in VMS for peer in VMS if vm != peer),
)


@dataclass(frozen=True)
class Jobs:
    """The job mix. The paper gives none of these values, so they are our own."""

    per_day: int = 72
    unscheduled: float = 0.0  # the share that come at random; the rest recur every day
    jitter_s: float = 5.0  # of a recurring job's start
    size_spread: float = 0.1  # of a job's input from one run to the next


def cluster_reports(days: int, seed: int, jobs: Jobs) -> NDArray[np.float64]:
    """[report, KEYS]: CPU in percent, I/O and traffic in bytes a second."""
    rng, seconds = np.random.default_rng(seed), days * DAY_S
    start_s, size, cpu_bound = arrivals(rng, days, jobs)
    first_share = rng.beta(30, 30, len(size))  # how the scheduler splits a job's computing

    def phase(work: NDArray, delay_s: int, length_s: int) -> NDArray:
        begun = np.bincount((start_s + delay_s).astype(int) % seconds, work, seconds)
        return np.convolve(begun, np.ones(length_s) / length_s)[:seconds]

    def noisy(load: NDArray, spread: float) -> NDArray:
        return load * rng.lognormal(0, spread, seconds)

    cpu_s, moved = size * np.where(cpu_bound, 7, 2), size * np.where(cpu_bound, 4e7, 3e8)
    cpu = [
        _served(3 + 100 * noisy(phase(work, 0, 25) + phase(0.3 * work, 35, 15), 0.3), 100)
        for work in (2 * cpu_s * first_share, 2 * cpu_s * (1 - first_share))
    ]
    disk = phase(moved / 2, 0, 25) + phase(moved / 2, 35, 15)  # blocks are on both data nodes
    shuffle, chatter = phase(moved / 2, 20, 20), 2e4 + 1e5 * phase(size, 0, 50)
    columns = [noisy(2 + 15 * phase(size, 0, 10), 0.3), *cpu, noisy(3 * chatter, 0.3)]
    columns += [_served(noisy(disk, 0.15), 1e8) for _ in range(2)]
    columns += [noisy(chatter if VMS[0] in key else shuffle, 0.15) for key in KEYS[6:]]
    return aggregate(np.stack(columns, axis=1), REPORT_S)


def aggregate(samples: NDArray, count: int = PERIOD_S // REPORT_S) -> NDArray[np.float64]:
    return samples.reshape(-1, count, samples.shape[1]).mean(axis=1)


def arrivals(rng: np.random.Generator, days: int, jobs: Jobs) -> tuple[NDArray, NDArray, NDArray]:
    """Each job's start, size, and whether it is CPU-bound. The peak is four times the valley."""
    second = np.arange(DAY_S)
    rate = 1 + 0.6 * np.sin(2 * np.pi * (second / DAY_S + rng.random()))
    recurring = round(jobs.per_day * (1 - jobs.unscheduled))
    others = rng.poisson(days * (jobs.per_day - recurring))
    start_s = rng.choice(second, recurring + others, p=rate / rate.sum())
    size, cpu_bound = rng.lognormal(-0.1, 0.5, len(start_s)), rng.random(len(start_s)) < 0.5
    job = np.concatenate([np.tile(np.arange(recurring), days), recurring + np.arange(others)])
    day = np.concatenate([np.arange(days).repeat(recurring), rng.integers(days, size=others)])
    return (
        day * DAY_S + start_s[job] + rng.normal(0, jobs.jitter_s, len(job)),
        size[job] * rng.lognormal(0, jobs.size_spread, len(job)),
        cpu_bound[job],
    )


def _served(demand: NDArray, capacity: float) -> NDArray:
    """The work done in each step. Work beyond the capacity waits for a later one."""
    excess = np.cumsum(demand - capacity)
    backlog = excess - np.minimum(np.minimum.accumulate(excess), 0)
    return demand - np.diff(backlog, prepend=0)
