"""Generated series of the kinds that servers produce: all that the shipped weights have seen."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter

Series = NDArray[np.floating]

# Schedulers favour round numbers of periods.
COMMON_CYCLES = (2, 3, 4, 5, 6, 10, 12, 15, 20, 24, 30, 36, 48, 60, 72)


def mixed_series(rng: Generator, periods: int, series: int, day_periods: int) -> Series:
    """[period, series], each a random mix of rhythm, drift, noise, bursts and gaps."""
    return np.stack([_one(rng, periods, day_periods) for _ in range(series)], axis=1)


def _one(rng: Generator, periods: int, day_periods: int) -> Series:
    load = _noise(rng, periods)
    parts = [
        (0.6, _drift(rng, periods), 0.2, 3),
        (0.5, _daily(rng, periods, day_periods), 0.5, 30),
        (0.1, np.resize(_noise(rng, day_periods), periods), 1, 15),  # a daily timetable
        (0.12, np.resize(_bursts(rng, day_periods), periods), 3, 100),  # nightly jobs
        (0.45, _cycle(rng, periods), 0.2, 5),
        (0.15, _cycle(rng, periods), 0.2, 30),
        (0.5, _bursts(rng, periods), 2, 40),
        (0.25, _bursts(rng, periods), 2, 15),
        (0.3, _regimes(rng, periods), 1, 30),
    ]
    for chance, part, least, most in parts:
        if rng.random() < chance:
            load += _spread(rng, least, most) * part
    return _as_measured(rng, load)


def _spread(rng: Generator, least: float, most: float) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def _persist(shocks: Series, memory: float) -> Series:
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks)


def _noise(rng: Generator, periods: int) -> Series:
    shocks = rng.standard_t(_spread(rng, 2.5, 30), periods)
    if rng.random() < 0.35:
        skew = rng.uniform(0.2, 1.3)
        shocks = np.expm1(skew * rng.normal(size=periods)) / skew
    if rng.random() < 0.5:
        shocks *= np.exp(rng.uniform(0.1, 0.7) * _drift(rng, periods))
    if rng.random() < 0.3:
        shocks = lfilter([1, rng.uniform(-0.4, 0.8)], [1], shocks)
    return _persist(shocks, rng.uniform(-0.2, 0.85) if rng.random() < 0.6 else 0.0)


def _drift(rng: Generator, periods: int) -> Series:
    drift = _persist(rng.standard_t(5, periods), 1 - _spread(rng, 0.005, 0.2))
    return _persist(drift, rng.uniform(0, 0.9)) / 2 if rng.random() < 0.3 else drift


def _daily(rng: Generator, periods: int, day_periods: int) -> Series:
    length = day_periods if rng.random() < 0.6 else _spread(rng, 60, 600)
    angle = 2 * np.pi * np.arange(periods) / length
    fade = rng.uniform(1, 3)
    waves = [np.sin(k * angle + rng.uniform(0, 7)) * rng.random() / k**fade for k in range(1, 6)]
    return np.sum(waves, axis=0)


def _cycle(rng: Generator, periods: int) -> Series:
    length = int(rng.choice(COMMON_CYCLES) if rng.random() < 0.7 else rng.integers(2, 100))
    kind = rng.random()
    if kind < 0.25:  # a job that runs on its own clock, and so slips against ours
        pace = (1 + rng.uniform(0, 0.15) * _drift(rng, periods)) / _spread(rng, 2.2, 30)
        wave = np.sin(2 * np.pi * np.cumsum(pace))
        return wave if rng.random() < 0.5 else 2.0 * (wave > rng.uniform(-0.5, 0.9))
    if kind < 0.6:
        shape = 4.0 * ((np.arange(length) + rng.integers(length)) % length <= rng.poisson(0.5))
    else:
        shape = _persist(rng.normal(size=length), rng.uniform(0, 0.8))
    strength = np.exp(rng.uniform(0, 0.4) * _drift(rng, periods) + 0.1 * rng.normal(size=periods))
    return np.resize(shape, periods) * strength


def _bursts(rng: Generator, periods: int) -> Series:
    starts = (rng.random(periods) < _spread(rng, 0.003, 0.15)) * rng.lognormal(-0.3, 0.6, periods)
    tail = np.ones(rng.geometric(0.6))
    decay = rng.uniform(0, 0.85) if rng.random() < 0.4 else 0.0
    return lfilter(tail, [1, -decay], starts) * (1 if rng.random() < 0.8 else -1)


def _regimes(rng: Generator, periods: int) -> Series:
    if rng.random() < 0.4:
        steps = (rng.random(periods) < _spread(rng, 0.003, 0.05)) * rng.normal(size=periods)
        return np.cumsum(steps) / 2
    stays = rng.geometric([1 / _spread(rng, 4, 150), 1 / _spread(rng, 2, 60)], (periods, 2))
    spell = np.searchsorted(np.cumsum(stays), np.arange(periods))
    height = np.exp(rng.uniform(0, 0.5) * rng.normal(size=2 * periods))[spell]
    busy = spell % 2 * height * (1 + rng.uniform(0, 0.35) * _noise(rng, periods))
    edge = rng.uniform(0, 0.5)  # a spell starts part of the way through a period
    return lfilter([1 - edge, edge], [1], busy)


def _as_measured(rng: Generator, load: Series) -> Series:
    """Real loads have a floor and a ceiling, are noisier when high, and are rounded or lost."""
    if rng.random() < 0.3:
        load = np.exp(np.clip(load / load.std() * rng.uniform(0.1, 0.8), -6, 6))
    elif rng.random() < 0.2:
        load = np.maximum(load - np.quantile(load, rng.uniform(0, 0.9)), 0)
    else:
        load = np.maximum(load - np.quantile(load, 0.01) + _spread(rng, 0.3, 100), 0)
    if rng.random() < 0.08:
        load = np.minimum(load, np.quantile(load, rng.uniform(0.6, 0.98)))
    if rng.random() < 0.25:
        load = np.round(load / (np.abs(np.diff(load)).mean() * _spread(rng, 0.1, 2) + 1e-9))
    if rng.random() < 0.1:
        lost = lfilter(np.ones(rng.integers(1, 8)), [1], rng.random(len(load)) < 0.015)
        load[lost > 0] = np.nan
        load[: rng.geometric(0.1) - 1] = np.nan
    return load
