"""`xweaver forecast` and `xweaver train-forecaster`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hybrid_dcn.base.errors import InputError

DAY_S = 86_400
FIVE_MINUTE_DAY = 288
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def forecast(
    series: Annotated[
        Path, typer.Argument(metavar="SERIES.csv", help="One series a column, one time step a row.")
    ],
    start: Annotated[
        int | None,
        typer.Option(
            "--from",
            metavar="ROW",
            min=0,
            help="Forecast each row from this one on (the first is 0), from earlier rows alone. "
            "Default: forecast the six rows after the last.",
        ),
    ] = None,
    day: Annotated[
        int | None,
        typer.Option(
            metavar="ROWS",
            min=1,
            help=f"Rows in a day. Default: by the time column, or else {FIVE_MINUTE_DAY}.",
        ),
    ] = None,
    upper: Annotated[
        bool, typer.Option("--upper", help="Print the 90% quantile, not the median.")
    ] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw to this .png, .svg or .pdf.")] = None,
    model: Annotated[
        Path | None, typer.Option(help="From train-forecaster. Default: the shipped weights.")
    ] = None,
) -> None:
    """Forecast VM load or traffic. Prints CSV, and a table of errors on standard error."""
    from hybrid_dcn.forecasting.table import read_series_table
    from topologies.telemetry import MAX_DAY_PERIODS

    if plot and not (plot.suffix.lower() in PLOT_SUFFIXES and plot.parent.is_dir()):
        raise InputError(f"{plot}: --plot needs a .png, .svg or .pdf file in an existing folder")
    if day and day > MAX_DAY_PERIODS:
        raise InputError(f"--day: a day has at most {MAX_DAY_PERIODS:,} rows")
    table = read_series_table(series)
    for note in (table.summary(), *table.notes):
        print(f"xweaver: {series}: {note}", file=sys.stderr)
    rows = len(table.values)
    if start is not None and start >= rows:
        raise InputError(f"{series}: --from {start} is past the last data row, which is {rows - 1}")

    import torch

    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.forecasting import report
    from hybrid_dcn.forecasting.backtest import backtest
    from hybrid_dcn.forecasting.training import load_lstm

    torch.set_num_threads(1)  # the batches are too small to gain from more
    first, day = (
        rows if start is None else start,
        day or _rows_in_a_day(table.step_s, MAX_DAY_PERIODS),
    )
    made = backtest(table.values, first, day, load_lstm(model))
    chosen = made.upper if upper else made.median
    report.write_csv(table, first, chosen[-1].T if start is None else chosen[:-1, :, 0], sys.stdout)
    if start is not None:
        notes.print(report.error_table(table.values, start, day, made))
    if plot:
        report.plot(table, first, made, plot)


def train_forecaster(
    out: Annotated[Path, typer.Option(help="The .safetensors file to write.")],
    rounds: Annotated[int, typer.Option(min=2, help="Batches of 64 generated series.")] = 700,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train the forecaster's LSTM on generated series, as the shipped weights were."""
    import torch
    from rich.progress import Progress

    from hybrid_dcn.cli.console import notes
    from hybrid_dcn.forecasting.pretraining import pretrain
    from hybrid_dcn.forecasting.training import save_lstm

    if out.is_dir():
        raise InputError(f"{out}: --out names a file, and this is a folder")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    with Progress(console=notes) as progress:
        task = progress.add_task("Training", total=rounds)
        lstm = pretrain(rounds, seed, lambda: progress.advance(task))
    save_lstm(lstm, out, rounds=rounds, seed=seed)


def _rows_in_a_day(step_s: float | None, most: int) -> int:
    """A time column that only counts the rows says nothing of days."""
    rows = round(DAY_S / step_s) if step_s else 0
    return rows if 1 <= rows <= most else FIVE_MINUTE_DAY


def register(app: typer.Typer) -> None:
    app.command()(forecast)
    app.command()(train_forecaster)
