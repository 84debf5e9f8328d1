"""Confidence intervals for a replay's figures, by a block bootstrap.

Neighbouring periods are alike, and a change is paid for over several, so periods are resampled in
blocks: the stretches of a sampled trace, or equal parts of a whole one. Both sums of a ratio use
the same draws, so whatever the traffic does to two planners alike cancels out.
"""

from __future__ import annotations

import math

import numpy as np

RESAMPLES = 2000
LEAST_BLOCKS = 5  # with fewer, the resamples are too alike to show the spread


def ratio_interval(
    periods: np.ndarray, above: np.ndarray, below: np.ndarray, confidence: float = 0.95
) -> tuple[float, float] | None:
    """For `above.sum() / below.sum()`, where both have a value for each of the sorted `periods`."""
    longest = math.ceil(math.sqrt(len(periods)))
    stretches = np.split(np.arange(len(periods)), np.flatnonzero(np.diff(periods) > longest) + 1)
    starts = np.concatenate([stretch[::longest] for stretch in stretches])
    if len(starts) < LEAST_BLOCKS:
        return None
    draws = np.random.default_rng(0).integers(len(starts), size=(RESAMPLES, len(starts)))
    tops, bottoms = (np.add.reduceat(each, starts)[draws].sum(axis=1) for each in (above, below))
    low, high = np.quantile(tops / bottoms, [(1 - confidence) / 2, (1 + confidence) / 2]).tolist()
    return low, high
