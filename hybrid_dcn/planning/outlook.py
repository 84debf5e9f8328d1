"""The matrices that the next period might bring, judged from the last ones.

Traffic is taken to hold a pattern for a while, with noise round it, and then to shift to another.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hybrid_dcn.planning.network import GBIT_PER_BYTE, Network
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.planning.task import deliverable

LULL = 0.1  # a period with under this share of the recent load says nothing about the pattern
PATTERN = 0.5  # matrices that correlate less than this have no pattern in common
FAINT_PATTERN, CLEAR_PATTERN = 0.1, 0.8
BLIND_NOISE, LEAST_NOISE = 0.5, 0.1
RARE = 0.15  # a scenario or two cannot stand for all surprises, so rarer ones get none
LEAST_SURPRISE = 0.05
RECENT = 8  # periods that the noise is measured over
DECAYS = (0.9, 0.7, 0.4)  # each period's weight in the pattern, relative to the next one's
BACKGROUND = 0.01  # of the bytes, spread over every pair, so that idle pairs get good paths too


@dataclass(frozen=True, eq=False)
class Outlook:
    """Every matrix here has a port bound of one second, so that each counts the same."""

    network: Network
    past: np.ndarray  # the history
    alike: np.ndarray  # those of its matrices that share the last one's pattern, oldest first
    noise: float  # the standard deviation of a pair's log round that pattern
    surprise: float  # the chance that the next matrix has another pattern

    @classmethod
    def of(cls, network: Network, history: np.ndarray) -> Outlook:
        history = deliverable(network, history)
        bound_s = port_bound_s(network, history)
        recent_s = [np.median(bound_s[max(nth - 4, 0) : nth + 1]) for nth in range(len(history))]
        past = _levelled(network, history[bound_s > LULL * np.array(recent_s)])
        if len(past) < 2:
            return cls(network, past, past, BLIND_NOISE, 0.5 if len(past) else 1.0)
        likeness = _correlations(past)
        steps = np.diagonal(likeness, 1)
        usual = float(np.quantile(steps, 0.6, method="lower" if len(steps) > 2 else "higher"))
        if usual < PATTERN and steps[-2:].min() < CLEAR_PATTERN:
            recent = likeness[-2 * RECENT :, -2 * RECENT :]
            faint = len(past) > RECENT and np.quantile(recent, 0.25) > FAINT_PATTERN
            noise = _noise(past, np.arange(len(steps)))
            return cls(network, past, past, noise, 0.2 if faint else 1.0)
        usual = usual if usual >= PATTERN else steps[-1]
        alike = past[likeness[-1] >= max(0.95 - 2 * (1 - usual), usual / 2)]
        held = steps > usual / 2
        return cls(network, past, alike, _noise(past, np.flatnonzero(held)), _surprise(held))

    @cached_property
    def exposure(self) -> float:
        """The square of the Gbit that a surging pair brings, times each pair's chance of it."""
        if not len(self.past):
            return 0.0
        heaviest = self.past[-RECENT:].max(axis=2) * GBIT_PER_BYTE
        return (
            max(self.surprise, LEAST_SURPRISE) * float(np.mean(heaviest**2)) / self.network.racks**2
        )

    @cached_property
    def _decay(self) -> float:
        """The one that would have forecast best: long under noise, and short under drift."""
        means, errors = np.stack([self.alike[0]] * len(DECAYS)), np.zeros(len(DECAYS))
        for count, matrix in enumerate(self.alike[1:], 2):
            errors += np.abs(means - matrix).sum(axis=(1, 2))
            means += (matrix - means) * np.maximum(1 - np.array(DECAYS), 1 / count)[:, None, None]
        return DECAYS[int(errors.argmin())]

    def scenarios(self, count: int, seed: int) -> np.ndarray:
        """Noisy copies of the pattern and, for the surprises, old matrices moved to other racks."""
        rng, racks = np.random.default_rng(seed), self.network.racks
        if not len(self.past):
            return _levelled(self.network, rng.lognormal(0, self.noise, (count, racks, racks)))
        weights = self._decay ** np.arange(len(self.alike))[::-1]
        doubt = np.sqrt(1 + (weights**2).sum() / weights.sum() ** 2)  # the mean is noisy too
        spread = rng.normal(0, max(self.noise * doubt, LEAST_NOISE), (-(-count // 2), racks, racks))
        spread = np.stack((spread, -spread), axis=1).reshape(-1, racks, racks)[:count]
        drawn = np.average(self.alike, axis=0, weights=weights) * np.exp(spread)
        surprises = round(count * self.surprise) if self.surprise > RARE else 0
        for nth in range(1, surprises + 1):
            order = rng.permutation(racks)
            drawn[-nth] = self.past[-nth % len(self.past)][np.ix_(order, order)]
        return _levelled(self.network, drawn + BACKGROUND * drawn.mean((1, 2), keepdims=True))


def _levelled(network: Network, matrices: np.ndarray) -> np.ndarray:
    matrices = deliverable(network, matrices)
    bound_s = port_bound_s(network, matrices)[:, None, None]
    return matrices / np.where(bound_s > 0, bound_s, 1)


def _correlations(matrices: np.ndarray) -> np.ndarray:
    """Of the square roots, so that a few large pairs do not decide. Even matrices are all alike."""
    racks = matrices.shape[1]
    values = np.sqrt(matrices[:, ~np.eye(racks, dtype=bool)], dtype=np.float32)
    level = values.mean(axis=1, keepdims=True)
    values = np.concatenate((values - level, 0.02 * racks * level), axis=1)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    return values @ values.T


def _noise(past: np.ndarray, steps: np.ndarray) -> float:
    """From the share of the bytes that changes pairs in these steps, as if it were log-normal."""
    earlier, later = (past[steps[-RECENT:] + ahead] for ahead in (0, 1))
    earlier, later = (each / each.sum(axis=(1, 2), keepdims=True) for each in (earlier, later))
    return float(np.median(np.abs(later - earlier).sum(axis=(1, 2)) / 2) * np.sqrt(np.pi))


def _surprise(held: np.ndarray) -> float:
    """How often a pattern has failed to hold after a step like the last: one that held, or not."""
    after = held[1:][held[:-1] == held[-1]]
    prior = 0.05 + 0.6 * (1 - held.mean())
    return float((np.count_nonzero(~after) + 2 * prior) / (len(after) + 2))
