"""Forecast errors beside the peers', the time of an online update, and ingesting 10,000 VMs."""

import argparse
import os
import socket
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from hybrid_dcn.control.replay import replay
from hybrid_dcn.forecasting.backtest import backtest
from hybrid_dcn.forecasting.baselines import baselines, best_of, mean_error
from hybrid_dcn.forecasting.candidates import Candidates
from hybrid_dcn.forecasting.choice import LSTM
from hybrid_dcn.forecasting.forecaster import Forecaster
from hybrid_dcn.forecasting.foresight import Foresight
from hybrid_dcn.forecasting.synthetic import mixed_series
from hybrid_dcn.forecasting.table import read_series_table
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.score import port_bound_s
from hybrid_dcn.telemetry.service import TelemetryService
from hybrid_dcn.telemetry.store import FILE_NAME, SampleStore
from hybrid_dcn.traffic.patterns import generate
from topologies import demo_fabric, make_fabric
from topologies.telemetry import Telemetry

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.datagrams import collectd_datagram, collectd_values

DAY = 288
VMS, REPORT_S, ROUNDS = 10_000, 5, 8
CPU_STATES = ("user", "system", "wait", "nice", "interrupt", "softirq", "steal", "idle")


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
    peers["xWeaver's shipped weights alone"] = backtest(table, start, DAY, learn=False).median[
        :-1, :, 0
    ]
    ours = mean_error(forecast.median[:-1, :, 0], actual)
    used = (forecast.method[:-1, :, 0] == LSTM).mean()
    exceeded = (actual > forecast.upper[:-1, :, 0]).mean()
    print(f"\n{name}: {table.shape[1]} series, rows {start} to {len(table) - 1}")
    print(f"  {'xWeaver':48}{ours:10.4g}  LSTM used {used:.1%}, upper exceeded {exceeded:.1%}")
    for peer, forecasts in peers.items():
        error = mean_error(forecasts, actual)
        print(f"  {peer:48}{error:10.4g}  xWeaver {ours / error - 1:+.1%}")


def online_update(series=1000):
    table, forecaster = (
        mixed_series(np.random.default_rng(1), 110, series, DAY),
        Forecaster(series, DAY),
    )
    forecaster.study(table[:100], range(series))
    forecaster.analysis.learner[:] = True
    times_s = []
    for period, row in enumerate(table):
        began = time.process_time()
        forecaster.observe(row[None])
        if period >= 100:
            forecaster.learn()
            times_s.append(time.process_time() - began)
    print(f"\nOne online update of {series} series (forecast and gradient step), on one core:")
    print(f"  {np.median(times_s):.3f} s of CPU; the paper needs 1.2 s for one series")


def planner_gain(name, fabric, matrices, period_s):
    """Mean bottleneck time over the port bound, in the second half of a replay."""
    half, bounds_s = len(matrices) // 2, port_bound_s(Network.of(fabric), matrices)

    def run():
        steps = list(replay(fabric, matrices, period_s, Policy(fabric.control).decide))[half:]
        slowdown = np.mean([step.bottleneck_s for step in steps] / bounds_s[half:])
        return f"{slowdown:.3f} with {sum(step.moves for step in steps):3} moves"

    with patch.object(Foresight, "inform", lambda _, situation: situation):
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


def send_reports(port):
    """Each VM has two cores and a disk: 20 readings in one datagram, as collectd sends them."""
    began = time.time()
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for turn in range(ROUNDS):
            names = {f"cpu/{core}/cpu/{state}": 1 for core in "01" for state in CPU_STATES}
            names |= {f"disk/vda/disk_{kind}/": 2 for kind in ("octets", "ops", "time", "merged")}
            body = b"".join(collectd_values(name, [turn * 60] * n) for name, n in names.items())
            for vm in range(VMS):
                due_s = began + REPORT_S * (turn + vm / VMS)
                if vm % 20 == 0:
                    time.sleep(max(0, due_s - time.time()))
                sender.sendto(collectd_datagram(f"vm-{vm}", due_s, {}) + body, ("127.0.0.1", port))


def ingest(folder):
    settings = Telemetry(
        period_s=REPORT_S, lateness_s=2, collectd={"port": 0}, sflow={"port": None}
    )
    service, cores = TelemetryService(demo_fabric(), settings, folder), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # both processes inherit this
    service.start()
    service.snapshot()
    os.sched_setaffinity(0, {max(cores)})
    try:
        send_reports(service.status()["collector"]["collectd"]["port"])
        time.sleep(3)
        status = service.status()
    finally:
        service.close()
    counts, predictor = status["collector"]["collectd"]["counts"], status["predictor"]
    whole = sum(len(period.ids) == 2 * VMS for period in SampleStore(folder / FILE_NAME).periods())
    print(f"\n{VMS} VMs every {REPORT_S} s, received, stored and forecast on one core:")
    print(
        f"  {counts['received']} of {VMS * ROUNDS} datagrams, {counts.get('readings_late', 0)} late"
    )
    print(f"  {whole} periods stored with every VM; {predictor['series']} series forecast")
    print(f"  the two processes used {sum(os.times()[2:4]):.1f} s of CPU, start-up included")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", nargs=2, action="append", metavar=("CSV", "ROW"))
    tables = parser.parse_args().table
    torch.set_num_threads(1)
    for path, start in tables or ():
        compare(path, read_series_table(Path(path)).values, int(start))
    if not tables:
        generated = mixed_series(np.random.default_rng(99), DAY, 300, DAY)
        compare("generated", generated / (np.nanstd(generated, axis=0) + 1e-9), 200)
        online_update()
        planner_gains()
        with tempfile.TemporaryDirectory() as folder:
            ingest(Path(folder))


if __name__ == "__main__":
    main()
