"""The LSTM or a simple forecast, for each series and horizon: whichever has been doing better."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hybrid_dcn.forecasting.candidates import (
    HORIZON,
    NAMES,
    SIMPLE,
    CandidateForecasts,
    Floats,
    kernel,
)

METHODS = np.array([*NAMES[:SIMPLE], "lstm"])
LSTM = SIMPLE
TRACKED = ("used", "lstm", "simple", "last")  # the forecasts whose running errors are kept

MIN_HISTORY = 12  # samples before the LSTM may be used; with fewer its running error is noise
TOLERANCE = 1.05  # a smaller gap between two running errors is mostly chance

RECORD = np.dtype(
    [
        ("samples", "i8"),
        ("signed", "?"),  # a series that has never been negative is not forecast so
        ("pending", "f4", (HORIZON, HORIZON, len(TRACKED))),  # by the period forecast
        ("pending_upper", "f4", (HORIZON, HORIZON)),
        ("errors", "f4", (HORIZON, len(TRACKED))),
        ("widening", "f4", HORIZON),  # of the simple forecast's upper quantile, as a logarithm
    ],
    align=True,
)


class Forecast(NamedTuple):
    """Each array is [period, series, horizon], with NaN until a series' first sample."""

    median: Floats
    upper: Floats
    method: NDArray[np.int8]  # an index into METHODS


def choose(
    records: NDArray, cheap: CandidateForecasts, median: Floats, upper: Floats, quantile: float
) -> Forecast:
    """Overwrites the LSTM's `median` and `upper` wherever a simple forecast is to be used."""
    forecast = Forecast(median, upper, np.zeros(median.shape, np.int8))
    _choose(records, cheap, forecast, quantile)
    return forecast


@kernel
def _choose(
    records: NDArray, cheap: CandidateForecasts, forecast: Forecast, quantile: float
) -> None:
    for period in range(len(cheap.values)):
        for series in range(len(records)):
            record, at = records[series], (period, series)
            if not np.isnan(cheap.values[at]):
                _score(record, cheap.values[at], int(cheap.age[at]), quantile)
            if record.samples:
                for ahead in range(HORIZON):
                    _pick(record, cheap, forecast, at, ahead)
            else:
                forecast.median[at] = forecast.upper[at] = np.nan


@kernel
def _score(record: np.record, value: float, age: int, quantile: float) -> None:
    now = age % HORIZON
    for ahead in range(min(HORIZON, age - 1)):
        rate = max(1 / max(1, record.samples - ahead), 0.005)
        for which in range(len(TRACKED)):
            error = abs(value - record.pending[now, ahead, which])
            record.errors[ahead, which] += rate * (error - record.errors[ahead, which])
        step = 0.2 * ((value > record.pending_upper[now, ahead]) - (1 - quantile))
        record.widening[ahead] = min(max(record.widening[ahead] + step, -3), 2)
    record.samples += 1
    record.signed |= value < 0


@kernel
def _pick(
    record: np.record,
    cheap: CandidateForecasts,
    forecast: Forecast,
    at: tuple[int, int],
    ahead: int,
) -> None:
    candidates, errors = cheap.forecasts[at][ahead], cheap.errors[at][ahead]
    lasting, best = cheap.lasting_errors[at], 0
    for other in range(1, SIMPLE):
        if errors[other] + lasting[other] < errors[best] + lasting[best]:
            best = other
    simple = candidates[best]
    simple_upper = simple + 1.7 * np.exp(record.widening[ahead]) * errors[best]
    lstm = forecast.median[at][ahead]
    if lstm < 0 and not record.signed:
        lstm = 0.0
    ahead_of_simple = record.errors[ahead, 1] < TOLERANCE * record.errors[ahead, 2]
    if record.samples >= MIN_HISTORY and ahead_of_simple and np.isfinite(lstm):
        used, upper, method = lstm, max(lstm, forecast.upper[at][ahead]), LSTM
    else:
        used, upper, method = simple, simple_upper, best
    forecast.median[at][ahead], forecast.upper[at][ahead] = used, upper
    forecast.method[at][ahead] = method
    due = (int(cheap.age[at]) + 1 + ahead) % HORIZON
    record.pending_upper[due, ahead] = simple_upper
    pending = record.pending[due, ahead]
    pending[0], pending[1], pending[2], pending[3] = used, lstm, simple, candidates[0]
