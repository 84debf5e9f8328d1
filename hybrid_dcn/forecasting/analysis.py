"""KD-NO's analysis of the history before training (section IV-B).

It finds the major contributors, checks that they repeat themselves, and groups those that move
together. Histories are [period, series], with NaN for a missing sample.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

MINOR_SHARE = 0.25  # of the mean load among series of the same kind
GROUP_CORRELATION = 0.6  # the paper groups two data nodes at 0.646
MAX_LEARNERS = 1024


class Analysis(NamedTuple):
    """One entry for each series."""

    major: NDArray[np.bool_]
    predictable: NDArray[np.bool_]
    learner: NDArray[np.bool_]  # the LSTM trains on these: major, predictable, and not too many
    group: NDArray[np.int64]  # 0 for a series in no group


def analyse(history: NDArray, kinds: Sequence[object], groups: int) -> Analysis:
    """`kinds` tells which series share a unit, and so can be weighed against each other."""
    share = relative_load(history, kinds)
    major, predictable = share >= MINOR_SHARE, repeats_itself(history)
    ranked = np.argsort(-share, kind="stable")
    chosen = ranked[(major & predictable)[ranked]][:MAX_LEARNERS]
    learner, group = np.zeros_like(major), np.zeros(len(major), np.int64)
    learner[chosen] = True
    group[chosen] = correlated_groups(history[:, chosen], groups)
    return Analysis(major, predictable, learner, group)


def relative_load(history: NDArray, kinds: Sequence[object]) -> NDArray[np.float64]:
    """Each series' mean size over the mean of its kind."""
    load = _mean(np.abs(history))
    _, kind = np.unique(np.asarray(kinds), return_inverse=True)
    usual = (np.bincount(kind, load) / np.bincount(kind))[kind]
    return np.divide(load, usual, out=np.zeros_like(load), where=usual > 0)


def autocorrelation(history: NDArray, lags: int) -> NDArray[np.float64]:
    """[lag, series] for the lags 0 to `lags`."""
    size = len(history) + lags + 1
    power = np.abs(np.fft.rfft(_standardised(history), size, axis=0)) ** 2
    return np.fft.irfft(power, size, axis=0)[: lags + 1]


def noise_band(samples: NDArray | int, lags: int = 1) -> NDArray[np.float64]:
    """Pure noise keeps its autocorrelation under this at all of `lags` lags, 95 times in 100."""
    return ndtri(1 - 0.025 / lags) / np.sqrt(np.maximum(samples, 1))


def repeats_itself(history: NDArray) -> NDArray[np.bool_]:
    lags = max(1, len(history) // 2)
    strongest = np.abs(autocorrelation(history, lags)[1:]).max(axis=0)
    return strongest > noise_band(np.isfinite(history).sum(axis=0), lags)


def cross_correlation(history: NDArray) -> NDArray[np.float64]:
    standard = _standardised(history)
    return standard.T @ standard


def correlated_groups(history: NDArray, groups: int) -> NDArray[np.int64]:
    """Numbers from 1 to below `groups`. Each group is a series with all those close to it."""
    close = cross_correlation(history) >= GROUP_CORRELATION
    group = np.zeros(len(close), np.int64)
    for number in range(1, groups):
        sizes = close.sum(axis=1)
        if sizes.max(initial=0) < 2:
            break
        members = close[sizes.argmax()].copy()
        group[members] = number
        close[members] = close[:, members] = False
    return group


def _mean(history: NDArray) -> NDArray[np.float64]:
    return np.nansum(history, 0, np.float64) / np.maximum(np.isfinite(history).sum(axis=0), 1)


def _standardised(history: NDArray) -> NDArray[np.float64]:
    """Each series less its mean, scaled to length 1. A gap adds nothing to any correlation."""
    centred = np.nan_to_num(history - _mean(history))
    length = np.linalg.norm(centred, axis=0)
    return centred / np.where(length > 0, length, 1)
