"""The cheap forecasts that the LSTM blends, kept up to date one sample at a time.

Each series has one record of type `MEMORY`. When a sample arrives, the forecasts that were pending
for it are scored, each method updates its state, and each gives `HORIZON` new forecasts. A missing
sample repeats the last one and scores nothing. Every kernel reads only that record and the newest
sample, so no forecast can depend on the future.

The methods are exponential averages, moving medians, the same time on earlier days, Holt's damped
trend, an autoregression fitted by a Kalman filter, Holt-Winters for many cycle lengths at once, and
the sample one best lag ago.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_dcn.base.compiling import compiled

Floats = NDArray[np.float32]

HORIZON = 6
SMOOTHING = (1.0, 0.6, 0.3, 0.1, 0.03)  # 1.0 is the last value
MEDIAN_WINDOWS = (3, 9, 27, 81)
NAMES = (
    *("last", *["average"] * 4, *["median"] * 4, "yesterday"),
    *("daily", "daily", "trend", "regression", "cycle", "cycle", "cycle", "lagged", "lagged"),
)
COUNT = len(NAMES)
FIRST_MEDIAN = len(SMOOTHING)
YESTERDAY, DAILY, TREND, REGRESSION, CYCLE, LAGGED = (
    NAMES.index(name) for name in ("yesterday", "daily", "trend", "regression", "cycle", "lagged")
)
SIMPLE = YESTERDAY + 1  # the candidates before this one are the simple forecasts
REFERENCE = 2  # the average whose error sets a series' scale

CYCLES = np.array([*range(2, 49), 60, 72, 96, 120, 144])
CYCLE_STARTS = np.cumsum(CYCLES) - CYCLES
LONGEST_LAG = 160  # a longer one finds rarer scheduled jobs, and costs time on every sample
ORDER = 16  # of the autoregression; its cost is the square of this
RECENT = 3 * LONGEST_LAG
SORTED_STARTS = np.cumsum(MEDIAN_WINDOWS) - MEDIAN_WINDOWS
TINY = 1e-20

MEMORY = np.dtype(
    [
        ("age", "i8"),  # periods since the first sample
        ("scale", "f8"),  # the recent size of a forecast's error
        ("recent", "f4", RECENT),  # newest first
        ("sorted", "f4", sum(MEDIAN_WINDOWS)),
        ("averages", "f8", len(SMOOTHING)),
        ("trend", "f8", 2),  # level, slope
        ("day_offset", "f8"),
        ("coefficients", "f4", ORDER),
        ("covariance", "f4", (ORDER, ORDER)),
        ("profiles", "f4", CYCLES.sum()),
        ("cycle_levels", "f4", len(CYCLES)),
        ("cycle_errors", "f4", len(CYCLES)),
        ("lag_errors", "f4", LONGEST_LAG),
        ("pending", "f4", (HORIZON, HORIZON, COUNT)),  # by the period forecast, modulo HORIZON
        ("errors", "f4", (HORIZON + 1, COUNT)),  # the extra row: one period ahead, over days
    ],
    align=True,
)

kernel = compiled(error_model="numpy", fastmath={"reassoc", "contract", "arcp"})


class CandidateForecasts(NamedTuple):
    """What was known after each period. Every array starts with the axes [period, series]."""

    values: Floats  # the sample, NaN where it was missing
    age: Floats  # 0 until the first sample
    scale: Floats
    forecasts: Floats  # [..., HORIZON, COUNT]
    errors: Floats  # [..., HORIZON, COUNT]: recent mean absolute errors
    lasting_errors: Floats  # [..., COUNT]: one period ahead, with a memory of days


class Candidates:
    """The state of every method, for a number of series."""

    def __init__(self, series: int, day_periods: int) -> None:
        self.memory = np.zeros(series, MEMORY)
        # For each time of day: yesterday's sample, and the average of all days' samples.
        self.days = np.zeros((series, max(day_periods, HORIZON), 2), np.float32)

    def advance(self, values: NDArray) -> CandidateForecasts:
        """Takes samples as [period, series], with NaN for a missing one."""
        values = np.array(values, np.float32, order="C")
        age, scale = np.zeros((2, *values.shape), np.float32)
        forecasts = np.zeros((*values.shape, HORIZON, COUNT), np.float32)
        errors = np.zeros((*values.shape, HORIZON + 1, COUNT), np.float32)
        _advance(self.memory, self.days, values, age, scale, forecasts, errors)
        return CandidateForecasts(
            values, age, scale, forecasts, errors[:, :, :-1], errors[:, :, -1]
        )


@kernel
def _advance(
    memories: NDArray,
    days: Floats,
    values: Floats,
    age: Floats,
    scale: Floats,
    forecasts: Floats,
    errors: Floats,
) -> None:
    scratch = np.zeros((2, ORDER), np.float32)
    for series in range(values.shape[1]):
        memory = memories[series]
        for period in range(len(values)):
            value, out = values[period, series], forecasts[period, series]
            if memory.age == 0 and np.isnan(value):
                continue
            if memory.age == 0:
                _begin(memory, days[series], value)
            elif np.isnan(value):
                value = memory.recent[0]
            else:
                _score(memory, value)
                _learn_regression(memory, value, scratch[0], scratch[1])
            _learn_cycles(memory, value)
            _learn_lags(memory, value)
            _medians(memory, value, out)
            _remember(memory, value)
            _averages(memory, value, out)
            _days(memory, days[series], value, out)
            _regression(memory, scratch[0], out)
            _cycles(memory, out)
            _lagged(memory, out)
            _keep_pending(memory, out, errors[period, series])
            memory.age += 1
            age[period, series], scale[period, series] = memory.age, memory.scale


@kernel
def _begin(memory: np.record, day: Floats, value: float) -> None:
    memory.recent[:] = value
    memory.averages[:] = value
    memory.cycle_levels[:] = value
    memory.pending[:] = value
    memory.trend[0] = value
    day[:] = value
    for lag in range(ORDER):
        memory.covariance[lag, lag] = 0.01 + 0.15 / (1 + lag) ** 2


@kernel
def _score(memory: np.record, value: float) -> None:
    pending, errors = memory.pending[memory.age % HORIZON], memory.errors
    for row in range(HORIZON + 1):
        rate = np.float32(max(1 / memory.age, 0.02 if row < HORIZON else 0.001))
        for candidate in range(COUNT):
            error = abs(value - pending[row % HORIZON, candidate])
            errors[row, candidate] += rate * (error - errors[row, candidate])
    miss = abs(value - pending[0, REFERENCE])
    memory.scale += max(1 / memory.age, 0.07) * (miss - memory.scale)
    memory.scale = max(memory.scale, 1e-5 * abs(value), TINY)


@kernel
def _keep_pending(memory: np.record, out: Floats, errors: Floats) -> None:
    for ahead in range(HORIZON):
        due = (memory.age + 1 + ahead) % HORIZON
        for candidate in range(COUNT):
            memory.pending[due, ahead, candidate] = out[ahead, candidate]
    for row in range(HORIZON + 1):
        for candidate in range(COUNT):
            errors[row, candidate] = memory.errors[row, candidate]


@kernel
def _remember(memory: np.record, value: float) -> None:
    recent = memory.recent
    for lag in range(RECENT - 1, 0, -1):
        recent[lag] = recent[lag - 1]
    recent[0] = value


@kernel
def _averages(memory: np.record, value: float, out: Floats) -> None:
    for index, rate in enumerate(SMOOTHING):
        memory.averages[index] += max(rate, 1 / (memory.age + 1)) * (value - memory.averages[index])
        out[:, index] = memory.averages[index]
    level, slope = memory.trend[0], memory.trend[1]
    miss = value - level - slope
    level, slope = level + slope + 0.4 * miss, 0.95 * slope + 0.05 * miss
    memory.trend[0], memory.trend[1] = level, slope
    for ahead in range(HORIZON):
        level += slope * 0.9**ahead
        out[ahead, TREND] = level


@kernel
def _medians(memory: np.record, value: float, out: Floats) -> None:
    """Keeps each window sorted: the new sample takes the oldest one's place, and slides."""
    for index, width in enumerate(MEDIAN_WINDOWS):
        size = min(width, memory.age + 1)
        window = memory.sorted[SORTED_STARTS[index] : SORTED_STARTS[index] + size]
        at = size - 1
        while memory.age >= width and at > 0 and window[at] != memory.recent[width - 1]:
            at -= 1
        while at > 0 and window[at - 1] > value:
            window[at] = window[at - 1]
            at -= 1
        while at < size - 1 and window[at + 1] < value:
            window[at] = window[at + 1]
            at += 1
        window[at] = value
        out[:, FIRST_MEDIAN + index] = (window[size // 2] + window[(size - 1) // 2]) / 2


@kernel
def _days(memory: np.record, day: Floats, value: float, out: Floats) -> None:
    whole_days, now = divmod(memory.age, len(day))
    if whole_days:
        memory.day_offset += 0.3 * (value - day[now, 1] - memory.day_offset)
    day[now, 0] = value
    day[now, 1] += max(1 / (whole_days + 1), 0.1) * (value - day[now, 1])
    for ahead in range(HORIZON):
        then = memory.age + 1 + ahead
        if then < len(day):
            out[ahead, YESTERDAY : DAILY + 2] = memory.averages[REFERENCE]
        else:
            out[ahead, YESTERDAY] = day[then % len(day), 0]
            out[ahead, DAILY] = day[then % len(day), 1]
            out[ahead, DAILY + 1] = day[then % len(day), 1] + memory.day_offset


@kernel
def _learn_regression(memory: np.record, value: float, lags: Floats, gain: Floats) -> None:
    """A Kalman step on an autoregression's coefficients, which trusts outliers less."""
    centre, covariance = memory.averages[REFERENCE], memory.covariance
    miss = (value - centre) / memory.scale
    for lag in range(ORDER):
        lags[lag] = (memory.recent[lag] - centre) / memory.scale
        miss -= memory.coefficients[lag] * lags[lag]
    variance = max(1.0, 1.5 * abs(miss))
    for row in range(ORDER):
        total = np.float32(0)
        for lag in range(ORDER):
            total += covariance[row, lag] * lags[lag]
        gain[row] = total
        variance += total * lags[row]
    inverse = np.float32(1 / max(variance, 1.0))
    for row in range(ORDER):
        memory.coefficients[row] += gain[row] * miss * inverse
        for lag in range(ORDER):
            covariance[row, lag] -= gain[row] * gain[lag] * inverse
        if covariance[row, row] < 0.01:
            covariance[row, row] += 5e-6


@kernel
def _regression(memory: np.record, path: Floats, out: Floats) -> None:
    centre = memory.averages[REFERENCE]
    for ahead in range(HORIZON):
        total = 0.0
        for lag in range(ORDER):
            past = path[ahead - 1 - lag] if lag < ahead else memory.recent[lag - ahead] - centre
            total += memory.coefficients[lag] * past
        path[ahead] = min(max(total, -20 * memory.scale), 20 * memory.scale)
        out[ahead, REGRESSION] = centre + path[ahead]


@kernel
def _learn_cycles(memory: np.record, value: float) -> None:
    """Holt-Winters for every cycle length at once, so that nobody need give the length."""
    rate, limit = max(1 / (memory.age + 1), 0.01), 2.5 * memory.scale
    for index, length in enumerate(CYCLES):
        turns, phase = divmod(memory.age, length)
        slot = CYCLE_STARTS[index] + phase
        miss = value - memory.cycle_levels[index] - memory.profiles[slot]
        memory.cycle_errors[index] += rate * (abs(miss) - memory.cycle_errors[index])
        memory.cycle_levels[index] += 0.25 * miss
        memory.profiles[slot] += max(1 / (turns + 2), 0.08) * min(max(miss, -limit), limit)


@kernel
def _cycles(memory: np.record, out: Floats) -> None:
    """The best cycle's profile on three levels: its own, the newest, and a robust one."""
    best = np.argmin(memory.cycle_errors)
    length, profile = CYCLES[best], memory.profiles[CYCLE_STARTS[best] :]
    newest = memory.recent[0] - profile[memory.age % length]
    robust = out[0, FIRST_MEDIAN + 2] - profile[:length].mean()
    for ahead in range(HORIZON):
        swing = profile[(memory.age + 1 + ahead) % length]
        out[ahead, CYCLE] = memory.cycle_levels[best] + swing
        out[ahead, CYCLE + 1] = newest + swing
        out[ahead, CYCLE + 2] = robust + swing


@kernel
def _learn_lags(memory: np.record, value: float) -> None:
    rate, errors, recent = np.float32(0.015), memory.lag_errors, memory.recent
    for lag in range(LONGEST_LAG):
        errors[lag] += rate * (abs(value - recent[lag]) - errors[lag])


@kernel
def _lagged(memory: np.record, out: Floats) -> None:
    """The sample one best lag ago, and the median of three such: for scheduled jobs."""
    lag = 2 + np.argmin(memory.lag_errors[1 : max(2, min(memory.age, LONGEST_LAG))])
    for ahead in range(HORIZON):
        back = (-1 - ahead) % lag
        one, two = memory.recent[back], memory.recent[back + lag]
        three = memory.recent[back + 2 * lag]
        out[ahead, LAGGED] = one
        out[ahead, LAGGED + 1] = max(min(one, two), min(max(one, two), three))
