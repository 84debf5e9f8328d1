"""KD-NO's figures 2 and 3 and tables I and II: what a Hadoop cluster reports, and its forecasts."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.experiments.frame import Experiment, Panel, Place, Point, Trial, claims
from hybrid_dcn.forecasting.analysis import autocorrelation, cross_correlation, noise_band
from hybrid_dcn.forecasting.baselines import accuracy
from hybrid_dcn.forecasting.forecaster import Forecaster, warm_up
from hybrid_dcn.forecasting.jobs import (
    DAY_PERIODS,
    DAY_S,
    KEYS,
    REPORT_S,
    VMS,
    Jobs,
    aggregate,
    cluster_reports,
)

NAME_NODE, ONE, TWO = VMS
SHUFFLE = SeriesKey("traffic", ONE, TWO)
HOUR_DAYS = 3600 // DAY_S
TITLES = {"cpu": "CPU", "io": "I/O", "traffic": "Traffic"}
OTHER_JOBS = {"5% unscheduled": Jobs(unscheduled=0.05), "all unscheduled": Jobs(unscheduled=1)}
NOTE = (
    "The cluster is simulated, with 72 jobs that recur each 12-minute day. The paper gives neither "
    "its job mix nor its measure; accuracy here is 1 - sum |error| / sum load."
)


def telemetry(trial: Trial) -> Iterator[Point]:
    """Curves are those of one cluster: the mean of several would have no day in it."""
    for key, reports in zip(KEYS, cluster_reports(HOUR_DAYS, 0, Jobs()).T, strict=True):
        if key.metric != "traffic" or key in (SHUFFLE, ("traffic", NAME_NODE, ONE)):
            name, scale = str(key).partition(" ")[2], 1 if key.metric == "cpu" else 1e-6
            for nth, value in enumerate(reports):
                yield Point(key.metric, name, nth * REPORT_S / 60, value * scale)
    together = cross_correlation(cluster_reports(HOUR_DAYS, trial.seed, Jobs()))
    for metric in "cpu", "io":
        one, two = (KEYS.index(SeriesKey(metric, vm)) for vm in (ONE, TWO))
        yield Point("together", "data nodes", TITLES[metric], together[one, two])


def repetition(trial: Trial) -> Iterator[Point]:
    reports = cluster_reports(HOUR_DAYS, trial.seed, Jobs())
    correlations = autocorrelation(reports, len(reports) // 2)
    for key in SeriesKey("cpu", ONE), SeriesKey("io", ONE), SHUFFLE:
        at_a_day = correlations[DAY_S // REPORT_S, KEYS.index(key)]
        yield Point("day", ONE, TITLES[key.metric], at_a_day / float(noise_band(len(reports))))
        for lag, value in enumerate(correlations[:, KEYS.index(key)]):
            minutes = lag * REPORT_S / 60
            yield Point(key.metric, ONE, minutes, value)
            yield Point(key.metric, "95% bound of noise", minutes, float(noise_band(len(reports))))


def prediction(keys: Mapping[SeriesKey, tuple[float, float]], trial: Trial) -> Iterator[Point]:
    """Offline: train on 95% of the history and test on the rest. Online: learn each period."""
    known, later = DAY_PERIODS * trial.size(20, 8), DAY_PERIODS * trial.size(5, 1)
    split, columns = round(0.95 * known), {str(key): KEYS.index(key) for key in keys}
    for workload, jobs in ({"online": Jobs()} | trial.size(OTHER_JOBS, {})).items():
        table = aggregate(cluster_reports((known + later) // DAY_PERIODS, trial.seed, jobs))
        forecasts, train_s, update_s = _forecasts(table, split, known)
        for name, column in columns.items():
            ours, actual = forecasts[:, column], table[:, column]
            yield Point("accuracy", name, workload, 100 * accuracy(ours[known:], actual[known:]))
            if workload == "online":
                offline = accuracy(ours[split:known], actual[split:known])
                yesterday = accuracy(actual[known - DAY_PERIODS : -DAY_PERIODS], actual[known:])
                yield Point("accuracy", name, "offline", 100 * offline)
                yield Point("accuracy", name, "same time yesterday", 100 * yesterday)
        if workload == "online":
            yield Point("time", "all 12 series", "offline training", train_s)
            yield Point("time", "all 12 series", "online update", update_s)


def _forecasts(table: np.ndarray, split: int, online: int) -> tuple[np.ndarray, float, float]:
    """Each row's forecast from `split` on, and the CPU seconds of training and of one update."""
    forecaster, forecasts = Forecaster(len(KEYS), DAY_PERIODS), np.full(table.shape, np.nan)
    warm_up()
    began = time.process_time()
    forecaster.study(table[:split], [key.metric for key in KEYS])
    forecaster.train(table[:split])
    trained = time.process_time()
    forecasts[1 : online + 1] = forecaster.observe(table[:online]).median[:, :, 0]
    watched = time.process_time()
    for row in range(online + 1, len(table)):
        forecasts[row] = forecaster.observe(table[row - 1 : row]).median[0, :, 0]
        forecaster.learn()
    return forecasts, trained - began, (time.process_time() - watched) / (len(table) - online - 1)


def _table(
    name: str,
    title: str,
    source: str,
    keys: Mapping[SeriesKey, tuple[float, float]],
    times_s: tuple[float, float],
) -> Experiment:
    """`keys` has the paper's offline and online accuracy; `times_s` its times for one series."""
    paper: dict[Place, float | str] = {
        ("accuracy", str(key), phase): f">{value}"
        for key, values in keys.items()
        for phase, value in zip(("offline", "online"), values, strict=True)
    }
    for phase, limit_s in zip(("offline training", "online update"), times_s, strict=True):
        paper["time", "all 12 series", phase] = f"<{limit_s}"
    panels = {"accuracy": Panel("table", "Accuracy, %"), "time": Panel("table", "CPU time, s")}
    note = f"{NOTE} The paper's values are taken as bounds."
    return Experiment(name, title, partial(prediction, keys), panels, claims(source, paper), note)


EXPERIMENTS = (
    Experiment(
        "kdno-fig2",
        "Telemetry of a Hadoop cluster of three VMs",
        telemetry,
        {
            metric: Panel("lines", title, "minutes", "%" if metric == "cpu" else "MB/s")
            for metric, title in TITLES.items()
        }
        | {"together": Panel("table", "Cross-correlation")},
        claims(
            "§IV-B",
            {("together", "data nodes", "CPU"): 0.646, ("together", "data nodes", "I/O"): 0.9912},
        ),
        NOTE,
    ),
    Experiment(
        "kdno-fig3",
        "Autocorrelation of data node 1's loads, and of its traffic to data node 2",
        repetition,
        {key: Panel("lines", title, "lag, minutes", "correlation") for key, title in TITLES.items()}
        | {"day": Panel("table", "At a lag of one day, over the bound of noise")},
        claims("§IV-B, C", {("day", ONE, title): ">1" for title in TITLES.values()}),
        NOTE,
    ),
    _table(
        "kdno-table1",
        "Forecasts of CPU and I/O",
        "table I",
        {
            SeriesKey("cpu", ONE): (90.7, 87.2),
            SeriesKey("cpu", TWO): (85.7, 82.3),
            SeriesKey("io", ONE): (91.0, 89.4),
            SeriesKey("io", TWO): (86.5, 84.1),
        },
        (23.75, 1.15),
    ),
    _table(
        "kdno-table2", "Forecasts of traffic", "table II", {SHUFFLE: (91.6, 89.8)}, (29.15, 1.13)
    ),
)
