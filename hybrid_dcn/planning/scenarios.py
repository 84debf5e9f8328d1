"""The matrices that the next period might bring, judged from the last ones.

Traffic is modelled as holding a pattern for a while, with noise round it, and then shifting to
another. From the last 32 matrices, `Scenarios.of` estimates three things:

- the *pattern*: a weighted mean of the matrices that correlate well with the last one;
- the *noise*: the share of the bytes that changes pairs from one period to the next;
- the chance of a *surprise*: how often the pattern has failed to hold for one more period.

A scenario is the pattern times log-normal noise or, with the chance of a surprise, an old matrix
with its racks shuffled. Where `steady.py` has found a long window of like matrices, the scenarios
are real matrices from that window instead.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np

from hybrid_dcn.domain.network import GBIT_PER_BYTE, Network
from hybrid_dcn.planning.problem import deliverable
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.planning.simd import VECTOR_SIZE
from hybrid_dcn.planning.steady import Window

LULL = 0.1  # a period with under this share of the recent load says nothing about the pattern
PATTERN = 0.5  # matrices that correlate less than this have no pattern in common
FAINT_PATTERN = 0.1  # correlation that, if it lasts, shows a pattern under heavy noise
CLEAR_PATTERN = 0.8  # correlation at which two steps are enough to trust a new pattern
BLIND_NOISE, LEAST_NOISE = 0.5, 0.1  # before any is measured, and the least that is hedged for
RARE = 0.15  # a scenario or two cannot stand for all surprises, so rarer ones get none
LEAST_SURPRISE = 0.05  # more hedges even steady traffic, and serves its pattern worse
RECENT = 8  # periods that the noise is measured over
DECAYS = (0.9, 0.7, 0.4)  # each period's weight in the pattern, relative to the next one's
JUDGED_PAIRS = 4096  # enough to choose among those
BACKGROUND = 0.01  # of the bytes, spread over every pair, so that idle pairs get good paths too
JUDGING_SEED = 1  # its scenarios share no real matrix with those of any other seed
EXACT_NOISE = 0.02  # below this, a phase is planned for as one matrix
COPY_CELLS = 140_000  # scenarios times racks squared; large fabrics hedge over fewer


@dataclass(frozen=True, eq=False)
class Scenarios:
    """Every matrix here has a port bound of one second, so that each counts the same."""

    network: Network
    past: np.ndarray  # the history
    alike: np.ndarray  # those of its matrices that share the last one's pattern, oldest first
    noise: float  # the standard deviation of a pair's log round that pattern
    surprise: float  # the chance that the next matrix has another pattern
    window: Window | None = None

    @classmethod
    def of(cls, network: Network, history: np.ndarray) -> Scenarios:
        history = deliverable(network, history.astype(np.float32))
        bound_s = port_bound_s(network, history).tolist()
        recent_s = [median(bound_s[max(nth - 4, 0) : nth + 1]) for nth in range(len(history))]
        history /= np.array([seconds or 1 for seconds in bound_s], np.float32)[:, None, None]
        past = history[np.array(bound_s) > LULL * np.array(recent_s)]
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
    def _forecast(self) -> tuple[np.ndarray, float]:
        """The pattern, and the noise round it, to which the pattern's own uncertainty adds.

        Its decay is the one that would have forecast best: long under noise, and short under drift.
        """
        age = np.arange(len(self.alike))
        before = age[:, None] - age
        weights = np.where(before >= 0, np.reshape(DECAYS, (-1, 1, 1)) ** before.clip(0), 0)
        weights = (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)
        pairs = self.alike.reshape(len(age), -1)
        some = pairs[:, :: -(-pairs.shape[1] // JUDGED_PAIRS)]
        best = weights[np.abs(weights[:, :-1] @ some - some[1:]).sum(axis=(1, 2)).argmin(), -1]
        doubt = math.sqrt(1 + best @ best)
        return (best @ pairs).reshape(self.alike[0].shape), max(self.noise * doubt, LEAST_NOISE)

    def scenarios(self, count: int, seed: int, rare_surprises: bool = False) -> np.ndarray:
        """Noisy copies of the pattern and, for the surprises, old matrices moved to other racks.

        Where surprises are rare there are none, unless `rare_surprises`.
        """
        rng, racks = np.random.default_rng(seed), self.network.racks
        if self.window:
            real = self.window.judging if seed == JUDGING_SEED else self.window.fitting
            drawn = real[np.resize(rng.permutation(len(real)), count)]
            return _levelled(self.network, drawn + BACKGROUND * drawn.mean())
        if not len(self.past):
            return _levelled(self.network, rng.lognormal(0, self.noise, (count, racks, racks)))
        pattern, noise = self._forecast
        spread = np.exp(noise * rng.standard_normal((-(-count // 2), racks, racks), np.float32))
        drawn = pattern * np.stack((spread, 1 / spread), axis=1).reshape(-1, racks, racks)[:count]
        chance = max(self.surprise, LEAST_SURPRISE)
        surprises = round(count * chance) if rare_surprises or chance > RARE else 0
        for nth in range(1, surprises + 1):
            order = rng.permutation(racks)
            drawn[-nth] = self.past[-nth % len(self.past)][np.ix_(order, order)]
        return _levelled(self.network, drawn + BACKGROUND * drawn.mean((1, 2), keepdims=True))


def scenario_count(racks: int, most: int) -> int:
    """The router is quickest on a multiple of its vector size."""
    count = max(min(COPY_CELLS // racks**2, most), 3)
    return count // VECTOR_SIZE * VECTOR_SIZE or count


def noisy_copies(samples: np.ndarray) -> np.ndarray:
    """Matrices, in bytes, that vary round the mean of these as much as these do."""
    mean = samples.mean(axis=0, dtype=float)
    noise = _noise(samples, np.arange(len(samples) - 1)) if len(samples) > 1 else 0.0
    if noise < EXACT_NOISE:
        return mean[None]
    noise *= math.sqrt(1 + 1 / len(samples))
    shape = scenario_count(len(mean), VECTOR_SIZE), *mean.shape
    drawn = mean * np.random.default_rng(0).lognormal(-(noise**2) / 2, noise, shape)
    return np.asarray(drawn + BACKGROUND * mean.mean())


def _levelled(network: Network, matrices: np.ndarray) -> np.ndarray:
    """Each scaled to a port bound of one second."""
    matrices = deliverable(network, matrices)
    bound_s = port_bound_s(network, matrices)[:, None, None]
    return matrices / np.where(bound_s > 0, bound_s, 1)


def _correlations(matrices: np.ndarray) -> np.ndarray:
    """Of the square roots, so that a few large pairs do not decide. Even matrices are all alike."""
    racks = matrices.shape[1]
    values = np.sqrt(matrices).reshape(len(matrices), -1)
    level = values.sum(axis=1, keepdims=True) / (racks * (racks - 1))
    values -= level
    values[:, :: racks + 1] = 0.02 * math.sqrt(racks) * level  # in place of the diagonal
    products = values @ values.T
    return products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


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
