"""The matrices that the next period might bring, judged from the last ones.

Traffic is taken to hold a pattern for a while, with noise round it, and then to shift to another.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.planning.task import deliverable

Q = dict(decay=0.85, real=0.4, infl=1.0, sur=1.0, least=0.1, floor=0.01, near=2.0, lastw=0.0)
LULL = 0.1  # a period with under this share of the recent load says nothing about the pattern
PATTERN = 0.3  # matrices that correlate less than this have no pattern in common
FAINT_PATTERN = 0.1
BLIND_NOISE = 0.5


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
        bound_s = port_bound_s(network, history)
        busy = bound_s > LULL * np.median(bound_s[-5:]) if len(history) else []
        past = history[busy] / bound_s[busy][:, None, None]
        if not len(past):
            return cls(network, past, past, BLIND_NOISE, 1.0)
        likeness = _correlations(past)
        steps = np.diagonal(likeness, 1)
        usual = float(np.quantile(steps, 0.6)) if len(steps) else 1.0
        if usual < PATTERN:
            faint = len(past) >= 8 and np.median(likeness[-8:, -8:]) > FAINT_PATTERN
            if faint or not len(steps) or steps[-1] < 0.8:
                return cls(network, past, past, _noise(past), 0.2 if faint else 1.0)
            usual = steps[-1]
        alike = past[likeness[-1] >= max(1 - Q["near"] * (1 - usual) - 0.05, PATTERN)]
        held = steps > usual / 2
        pairs = np.flatnonzero(held)[-8:]
        noise = _noise(past[pairs], past[pairs + 1]) if len(pairs) else BLIND_NOISE
        return cls(network, past, alike, noise, _surprise(held))

    def scenarios(self, count: int, seed: int) -> np.ndarray:
        """Recent matrices, noisy copies of their mean, and old ones moved to other racks."""
        rng, racks = np.random.default_rng(seed), self.network.racks
        uniform = (1 - np.eye(racks)) / racks**2
        if not len(self.past):
            return _levelled(
                self.network, uniform * rng.lognormal(0, BLIND_NOISE, (count, racks, racks))
            )
        strange = int(count * min(Q["sur"] * self.surprise, 1) + 0.5)
        seen = self.alike[::-1][: int((count - strange) * Q["real"])]
        weights = Q["decay"] ** np.arange(len(self.alike))[::-1]
        mean = np.average(self.alike, axis=0, weights=weights)
        doubt = np.sqrt(1 + (weights**2).sum() / weights.sum() ** 2)
        sigma = max(self.noise * doubt * Q["infl"], Q["least"])
        spread = rng.standard_normal(((count - strange - len(seen) + 1) // 2, racks, racks))
        copies = mean * np.exp(sigma * np.concatenate((spread, -spread)))
        moved = []
        for nth in range(strange):
            order = rng.permutation(racks)
            moved.append(self.past[-1 - nth % len(self.past)][np.ix_(order, order)])
        drawn = np.array([*copies[: count - strange - len(seen)], *seen, *moved])
        drawn += Q["floor"] * drawn.sum(axis=(1, 2), keepdims=True) * uniform
        return _levelled(self.network, drawn)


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


def _noise(earlier: np.ndarray, later: np.ndarray | None = None) -> float:
    """From how much the pairs' shares change between periods, weighted by their size."""
    if later is None:
        earlier, later = earlier[-9:][:-1], earlier[-9:][1:]
    if not len(later):
        return BLIND_NOISE
    earlier, later = (each / each.sum(axis=(1, 2), keepdims=True) for each in (earlier, later))
    change = np.abs(later - earlier).sum(axis=(1, 2)) / 2
    return float(np.median(change)) * np.sqrt(np.pi)


def _surprise(held: np.ndarray) -> float:
    """How often a pattern has failed to hold after a step like the last: one that held, or not."""
    if not len(held):
        return 0.5
    after = held[1:][held[:-1] == held[-1]]
    prior = 0.05 if held[-1] else 0.1
    return float((np.count_nonzero(~after) + 2 * prior) / (len(after) + 2))
