"""The plain forecasts that ours is measured against, and the measures."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

RATES = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02)
WINDOWS = (2, 3, 6, 12, 24, 48, 96)


def mean_error(forecasts: NDArray, actual: NDArray) -> float:
    """The mean absolute error over the cells that have both; NaN if none has."""
    errors = np.abs(forecasts - actual)
    known = np.isfinite(errors)
    return float(errors[known].mean(dtype=np.float64)) if known.any() else np.nan


def accuracy(forecasts: NDArray, actual: NDArray) -> float:
    """One less the summed absolute error over the summed load."""
    load = mean_error(0 * forecasts, actual)
    return 1 - mean_error(forecasts, actual) / load if load else np.nan


def best_of(forecasts: Iterable[tuple[str, NDArray]], actual: NDArray) -> tuple[str, NDArray]:
    """The baseline with the least error. It is chosen in hindsight, which favours it."""
    return min(forecasts, key=lambda named: mean_error(named[1], actual))


def baselines(table: NDArray, start: int, day_periods: int) -> dict[str, NDArray]:
    """One-step forecasts of the rows from `start`. Yesterday is left out unless all have one."""
    frame, actual = pd.DataFrame(table), table[start:]

    def before(smoothed: pd.DataFrame, rows: int = 1) -> NDArray:
        return smoothed.ffill().shift(rows).to_numpy()[start:]

    def averages() -> Iterable[tuple[str, NDArray]]:
        for rate in RATES:
            yield f"exponential, {rate}", before(frame.ewm(alpha=rate).mean())
        for rows in WINDOWS:
            yield f"{rows} rows", before(frame.rolling(rows, min_periods=1).mean())

    medians = ((f"{n} rows", before(frame.rolling(n, min_periods=1).median())) for n in WINDOWS)
    found = {"last value": before(frame)}
    for kind, choices in ("average", averages()), ("median", medians):
        setting, forecasts = best_of(choices, actual)
        found[f"best moving {kind} ({setting})"] = forecasts
    if start >= day_periods:
        found["same time yesterday"] = before(frame, day_periods)
    return found
