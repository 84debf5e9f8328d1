"""Running the forecaster along a recorded table, as if its rows were arriving."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from hybrid_dcn.forecasting.choice import Forecast
from hybrid_dcn.forecasting.forecaster import Forecaster
from models.lstm import Lstm

ROWS_PER_UPDATE = 16
ROWS_PER_STUDY = 512


def backtest(
    table: NDArray, start: int, day_periods: int, lstm: Lstm | None = None, *, learn: bool = True
) -> Forecast:
    """What was forecast just before each row from `start` on, and after the last row.

    So `median[i, :, 0]` forecasts row `start + i`. The rows before `start` are the offline phase.
    """
    rows, series = table.shape
    forecaster = Forecaster(series, day_periods, lstm)
    kinds = range(series)  # columns may differ in unit, so none is minor beside another
    if learn and start:
        forecaster.study(table[:start], kinds)
        forecaster.train(table[:start])
    # The blank first row yields the forecast for row 0. Those at the end fill the last block,
    # so that not even the rounding of a forecast depends on how many rows follow it.
    padded = np.pad(
        table.astype(np.float32), ((1, ROWS_PER_UPDATE), (0, 0)), constant_values=np.nan
    )
    for at in range(0, start, ROWS_PER_STUDY):
        forecaster.observe(padded[at : min(start, at + ROWS_PER_STUDY)])
    blocks = []
    for at in range(start, rows + 1, ROWS_PER_UPDATE):
        if learn and at > start:
            if (at - start) % ROWS_PER_STUDY == 0:
                forecaster.study(padded[:at], kinds)
            forecaster.learn()
        blocks.append(forecaster.observe(padded[at : at + ROWS_PER_UPDATE]))
    return Forecast(
        *(np.concatenate(part)[: rows + 1 - start] for part in zip(*blocks, strict=True))
    )
