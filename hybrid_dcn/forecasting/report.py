"""What `xweaver forecast` shows: the forecasts as CSV, their errors, and a plot."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray
from rich.table import Table

from hybrid_dcn.base.files import whole_file
from hybrid_dcn.forecasting.baselines import accuracy, baselines, mean_error
from hybrid_dcn.forecasting.choice import LSTM, Forecast
from hybrid_dcn.forecasting.table import SeriesTable

PLOTTED_SERIES = 6
PLOTTED_ROWS = 400


def write_csv(table: SeriesTable, start: int, forecasts: NDArray, out: TextIO) -> None:
    """`forecasts` begins at row `start`. Time columns are copied, as far as they go."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(table.header)
    for row, values in enumerate(forecasts, start):
        cells = [f"{value:.7g}".replace("nan", "") for value in values.tolist()]
        for at, times in sorted(table.times.items()):
            cells.insert(at, times[row] if row < len(times) else "")
        writer.writerow(cells)


def error_table(values: NDArray, start: int, day_periods: int, forecast: Forecast) -> Table:
    actual, median = values[start:], forecast.median[:-1, :, 0]
    scored = np.isfinite(actual + median)
    used, exceeded = forecast.method[:-1, :, 0] == LSTM, actual > forecast.upper[:-1, :, 0]
    count = max(1, scored.sum())
    shown = Table(
        "Forecast",
        "Mean absolute error",
        "Accuracy",
        title=f"Rows {start} to {len(values) - 1} of {values.shape[1]} series",
        caption=f"The LSTM made {used[scored].sum() / count:.0%} of the forecasts. "
        f"The upper quantile was exceeded in {exceeded.sum() / count:.0%}.",
    )
    for name, forecasts in ({"xWeaver": median} | baselines(values, start, day_periods)).items():
        error, share = mean_error(forecasts, actual), accuracy(forecasts, actual)
        shown.add_row(name, f"{error:.4g}", f"{share:.1%}")
    if start < day_periods:
        shown.add_row("same time yesterday", f"needs {day_periods} earlier rows", "")
    return shown


def plot(table: SeriesTable, start: int, forecast: Forecast, path: Path) -> None:
    """The last rows of the busiest series, and the forecast beyond them."""
    from matplotlib.figure import Figure

    rows = len(table.values)
    busiest = np.argsort(-np.nansum(np.abs(table.values), axis=0), kind="stable")[:PLOTTED_SERIES]
    median, upper = (np.concatenate([part[:-1, :, 0], part[-1].T]) for part in forecast[:2])
    first = max(0, rows - PLOTTED_ROWS, start - max(60, rows - start))
    skipped = max(0, first - start)
    forecast_rows = np.arange(start + skipped, start + len(median))
    figure = Figure(figsize=(11, 1 + 1.8 * len(busiest)), layout="constrained")
    panels = figure.subplots(len(busiest), sharex=True, squeeze=False)[:, 0]
    for axes, series in zip(panels, busiest, strict=True):
        low, high = median[skipped:, series], upper[skipped:, series]
        axes.plot(range(first, rows), table.values[first:, series], "k", lw=0.9, label="actual")
        axes.plot(forecast_rows, low, "C1", lw=1.2, label="forecast")
        axes.fill_between(forecast_rows, low, high, color="C1", alpha=0.25, lw=0, label="to 90%")
        axes.set_title(table.names[series][:80], loc="left", fontsize="medium", parse_math=False)
    panels[-1].set_xlabel("row")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    with whole_file(path) as partial:
        figure.savefig(partial, dpi=110)
