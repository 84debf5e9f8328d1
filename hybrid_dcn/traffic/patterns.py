"""Generated traffic. A matrix is bytes from rack to rack, with a zero diagonal."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from hybrid_dcn.base.errors import InputError

Rng = np.random.Generator
Pattern = Callable[[Rng, int], np.ndarray]
MEAN_BYTES = 1e9  # of an ordinary pair, in the patterns that have no sizes of their own
# The paper gives no size. With this one, X = 3 reaches the 15 GB a pair that its testbed allows.
HOT_FLOW_BYTES = 9e9
DAY_S = 86_400

# Flow sizes in bytes at these quantiles, rounded from the published distributions: web search from
# Alizadeh et al. (2010), data mining from Greenberg et al. (2009), the rest from Roy et al. (2015).
QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99, 1)
FLOW_BYTES = {
    "web-search": (1e3, 7e3, 25e3, 73e3, 1.5e6, 5e6, 10e6, 23e6, 30e6),
    "data-mining": (100, 180, 390, 1.1e3, 6.6e3, 400e3, 68e6, 550e6, 1e9),
    "hadoop": (50, 320, 460, 660, 42e3, 120e3, 830e3, 3.4e6, 10e6),
    "cache": (50, 290, 460, 28e3, 1.6e6, 2.5e6, 2.8e6, 3.1e6, 3.8e6),
}


def random(rng: Rng, racks: int) -> np.ndarray:
    return rng.uniform(0, 2 * MEAN_BYTES, (racks, racks)) * (1 - np.eye(racks))


def hot_spots(rng: Rng, racks: int, times: float = 3, percent: float = 25) -> np.ndarray:
    """`percent` of the pairs send `times` as much."""
    return random(rng, racks) * np.where(rng.uniform(0, 100, (racks, racks)) < percent, times, 1)


def paper_hot_spots(rng: Rng, racks: int, times: float = 3, percent: float = 25) -> np.ndarray:
    """The xWeaver paper's (X, Y): `times` the mean demand, and a hot flow on `percent` of pairs."""
    hot = (rng.uniform(0, 100, (racks, racks)) < percent) * (1 - np.eye(racks))
    return times * random(rng, racks) + HOT_FLOW_BYTES * hot


def skewed(rng: Rng, racks: int, sigma: float = 1.5) -> np.ndarray:
    """Log-normal pairs, as heavy-tailed as measured rack-to-rack traffic."""
    sizes = rng.lognormal(-(sigma**2) / 2, sigma, (racks, racks))
    return sizes * MEAN_BYTES * (1 - np.eye(racks))


def flow_bytes(rng: Rng, workload: str, shape: int | tuple[int, ...]) -> np.ndarray:
    return np.exp(np.interp(rng.random(shape), QUANTILES, np.log(FLOW_BYTES[workload])))


def application(workload: str, rng: Rng, racks: int, flows: float = 8) -> np.ndarray:
    """`flows` flows between each two racks, sized as in that workload."""
    sizes = (flow_bytes(rng, workload, (racks, racks)) for _ in range(max(1, round(flows))))
    return sum(sizes, np.zeros((racks, racks))) * (1 - np.eye(racks))


def all_reduce(rng: Rng, racks: int, job_racks: float = 8) -> np.ndarray:
    """Jobs on scattered racks, each passing its gradients round a ring."""
    return _jobs(rng, racks, job_racks, lambda size: np.roll(np.eye(size), 1, axis=1) * size)


def all_to_all(rng: Rng, racks: int, job_racks: float = 8) -> np.ndarray:
    return _jobs(rng, racks, job_racks, lambda size: np.ones((size, size)))


def experts(rng: Rng, racks: int, job_racks: float = 8) -> np.ndarray:
    """Mixture-of-experts all-to-all: tokens go to experts of uneven popularity, and come back."""

    def dispatch_and_combine(size: int) -> np.ndarray:
        tokens = rng.dirichlet(100 * rng.dirichlet(np.full(size, 2.0)) + 0.1, size) * size / 2
        return tokens + tokens.T

    return _jobs(rng, racks, job_racks, dispatch_and_combine)


def training(rng: Rng, racks: int, job_racks: float = 8) -> np.ndarray:
    """All-reduce jobs and expert jobs, placed apart from each other, over a light background."""
    jobs = all_reduce(rng, racks, job_racks) + experts(rng, racks, job_racks) / 2
    return jobs + random(rng, racks) / 50


def _jobs(rng: Rng, racks: int, job_racks: float, shape: Callable[[int], np.ndarray]) -> np.ndarray:
    demand = np.zeros((racks, racks))
    for job in np.array_split(rng.permutation(racks), max(1, racks // max(2, round(job_racks)))):
        demand[np.ix_(job, job)] = shape(len(job)) * rng.uniform(0.5, 1.5) * MEAN_BYTES
    return demand * (1 - np.eye(racks))


PATTERNS: dict[str, Callable[..., np.ndarray]] = {
    "random": random,
    "hot-spots": hot_spots,
    "paper-hot-spots": paper_hot_spots,
    "skewed": skewed,
    **{workload: partial(application, workload) for workload in FLOW_BYTES},
    "all-reduce": all_reduce,
    "all-to-all": all_to_all,
    "experts": experts,
    "training": training,
}


def pattern(name: str) -> Pattern:
    """By name, with any settings after a colon, as in `hot-spots:20,5`."""
    kind, _, text = name.partition(":")
    if kind not in PATTERNS:
        raise InputError(f"there is no pattern {kind!r}; use one of {', '.join(PATTERNS)}")
    try:
        settings = [float(part) for part in text.split(",") if text]
        if not all(0 <= value <= 10_000 for value in settings):
            raise ValueError
        PATTERNS[kind](np.random.default_rng(0), 2, *settings)
    except (ValueError, TypeError):
        raise InputError(f"the pattern {kind} does not take the settings {text!r}") from None
    return lambda rng, racks: PATTERNS[kind](rng, racks, *settings)


def generate(
    name: str,
    racks: int,
    steps: int = 1,
    seed: int = 0,
    hold: int = 1,
    noise: float = 0.0,
    drift: float = 0.0,
    period_s: float = 60.0,
) -> np.ndarray:
    """[steps, racks, racks]: a new draw every `hold` steps, times log-normal `noise`.

    With `drift`, each rack's activity swings by that share over a day, peaking at its own hour.
    """
    rng, draw = np.random.default_rng(seed), pattern(name)
    series = np.empty((steps, racks, racks))
    for step in range(0, steps, hold):
        series[step : step + hold] = draw(rng, racks)
    peak = rng.random(racks)
    for step, matrix in enumerate(series if noise or drift else ()):
        activity = 1 + drift * np.cos(2 * np.pi * (step * period_s / DAY_S - peak))
        matrix *= np.outer(activity, activity) * rng.lognormal(-(noise**2) / 2, noise, matrix.shape)
    return series
