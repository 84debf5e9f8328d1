"""Forecast errors beside the peers', and what forecasts gain the circuit planner."""

import argparse
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import sem

from hybrid_dcn.domain.network import Network
from hybrid_dcn.experiments.kdno_forecasts import OTHER_JOBS, SHUFFLE
from hybrid_dcn.forecasting.backtest import backtest
from hybrid_dcn.forecasting.baselines import accuracy, baselines, best_of, mean_error
from hybrid_dcn.forecasting.candidates import Candidates
from hybrid_dcn.forecasting.choice import LSTM
from hybrid_dcn.forecasting.jobs import DAY_PERIODS, KEYS, VMS, Jobs, aggregate, cluster_reports
from hybrid_dcn.forecasting.synthetic import mixed_series
from hybrid_dcn.forecasting.table import read_series_table
from hybrid_dcn.planning.matrix_forecast import MatrixForecaster
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.runtime.replay import replay
from hybrid_dcn.traffic.patterns import generate
from topologies import make_fabric

DAY = 288
PAPERS_SERIES = [*(key for key in KEYS if not key.peer and key.vm in VMS[1:]), SHUFFLE]


def autoregression(table, start, order):
    """Least squares for each series, on its rows before `start`."""
    forecasts = np.empty_like(table[start:])
    for column, series in enumerate(table.T):
        known = np.isfinite(series)
        filled = np.nan_to_num(series[np.maximum.accumulate(known * np.arange(len(series)))])
        lags = np.pad(sliding_window_view(filled[:-1], order), ((0, 0), (1, 0)), constant_values=1)
        fitted = np.linalg.lstsq(lags[: start - order], filled[order:start])[0]
        forecasts[:, column] = lags[start - order :] @ fitted
    return forecasts


def best_candidate(table, start):
    """The LSTM's own candidates without the LSTM: each time, the one with the least error."""
    candidates, picks = Candidates(table.shape[1], DAY), []
    for block in np.array_split(table[:-1], len(table) // 64):
        outlook = candidates.advance(block)
        best = (outlook.errors[:, :, 0] + outlook.lasting_errors).argmin(-1, keepdims=True)
        picks.append(np.take_along_axis(outlook.forecasts[:, :, 0], best, -1)[..., 0])
    return np.concatenate(picks)[start - 1 :]


def compare(name, table, start):
    actual, forecast = table[start:], backtest(table, start, DAY)
    peers = baselines(table, start, DAY)
    order, fitted = best_of(((n, autoregression(table, start, n)) for n in (3, 6, 12, 24)), actual)
    peers[f"autoregression for each series (order {order})"] = fitted
    peers["best candidate so far, with no LSTM"] = best_candidate(table, start)
    unlearned = backtest(table, start, DAY, learn=False)
    peers["xWeaver's shipped weights alone"] = unlearned.median[:-1, :, 0]
    ours = mean_error(forecast.median[:-1, :, 0], actual)
    used = (forecast.method[:-1, :, 0] == LSTM).mean()
    exceeded = (actual > forecast.upper[:-1, :, 0]).mean()
    print(f"\n{name}: {table.shape[1]} series, rows {start} to {len(table) - 1}")
    print(f"  {'xWeaver':48}{ours:10.4g}  LSTM used {used:.1%}, upper exceeded {exceeded:.1%}")
    for peer, forecasts in peers.items():
        error = mean_error(forecasts, actual)
        print(f"  {peer:48}{error:10.4g}  xWeaver {ours / error - 1:+.1%}")


def job_accuracy(others, seeds=30, days=25, known_days=20):
    """The paper's tables I and II, on more seeds than `xweaver reproduce` takes."""
    start, columns = known_days * DAY_PERIODS, [KEYS.index(key) for key in PAPERS_SERIES]
    print(f"\nOnline accuracy on the paper's workload, % with 95% intervals, {seeds} seeds")
    print(f"  {'':36}" + "".join(f"{key.metric + ' ' + key.vm[-6:]:>16}" for key in PAPERS_SERIES))
    for name, jobs in ({"recurring": Jobs()} | others).items():
        scores = defaultdict(list)
        for seed in range(seeds):
            table = aggregate(cluster_reports(days, seed, jobs))
            made = {"xWeaver": backtest(table, start, DAY_PERIODS).median[:-1, :, 0]}
            made["yesterday"] = table[start - DAY_PERIODS : -DAY_PERIODS]
            for method, forecasts in made.items():
                scores[method].append(
                    [accuracy(forecasts[:, c], table[start:, c]) for c in columns]
                )
        for method, rows in scores.items():
            cells = zip(100 * np.mean(rows, 0), 196 * sem(rows), strict=True)
            print(f"  {name:26}{method:10}" + "".join(f"{m:10.1f} ± {e:.1f}" for m, e in cells))


def planner_gain(name, fabric, matrices, period_s):
    """Mean bottleneck time over the port bound, in the second half of a replay."""
    half, bounds_s = len(matrices) // 2, port_bound_s(Network.of(fabric), matrices)

    def run():
        steps = list(replay(fabric, matrices, period_s, Policy(fabric.control).decide))[half:]
        slowdown = np.mean([step.bottleneck_s for step in steps] / bounds_s[half:])
        return f"{slowdown:.3f} with {sum(step.moves for step in steps):3} moves"

    with patch.object(MatrixForecaster, "inform", lambda _, situation: situation):
        without = run()
    print(f"  {name:32} without forecasts {without}; with them {run()}")


def planner_gains(racks=12, hours=8 * 24):
    fixed, optical = {"kind": "leaf-spine", "spines": 1, "gbps": 25}, {"ports": 2, "gbps": 100}
    fabric = make_fabric({"racks": racks, "fixed": fixed, "optical": optical})
    timetable = np.resize(generate("hot-spots", racks, 24, seed=5, hold=4), (hours, racks, racks))
    series = {
        "racks peak at their own hours": generate("skewed", racks, hours, 5, hours, 0.3, 0.8, 3600),
        "six patterns recur each day": timetable
        * np.random.default_rng(5).lognormal(0, 0.3, timetable.shape),
        "patterns never recur": generate("hot-spots", racks, hours, 5, hold=20, noise=0.3),
    }
    print(f"\nThe circuit planner's slowdown, on {racks} racks with hourly periods:")
    for name, matrices in series.items():
        planner_gain(name, fabric, matrices, 3600)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", nargs=2, action="append", metavar=("CSV", "ROW"))
    parser.add_argument("--unscheduled", action="store_true", help="add jobs at random times")
    options = parser.parse_args()
    tables = options.table
    torch.set_num_threads(1)
    for path, start in tables or ():
        compare(path, read_series_table(Path(path)).values, int(start))
    if not tables:
        generated = mixed_series(np.random.default_rng(99), DAY, 300, DAY)
        compare("generated", generated / (np.nanstd(generated, axis=0) + 1e-9), 200)
        job_accuracy(OTHER_JOBS if options.unscheduled else {})
        planner_gains()


if __name__ == "__main__":
    main()
