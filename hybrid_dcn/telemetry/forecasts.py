"""Forecasts every stored series. This is KD-NO's "VM workload and traffic predictor".

At the start, or after a long gap, the forecaster is rebuilt from the stored history (`_offline`).
After that it takes each new period and learns from it (`_online`). Only the heaviest series are
*tracked* by the forecaster; the rest are forecast to stay as they are.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.forecasting.analysis import MINOR_SHARE, relative_load
from hybrid_dcn.forecasting.choice import METHODS, Forecast
from hybrid_dcn.forecasting.forecaster import (
    MAX_TRAINING_PERIODS,
    MIN_TRAINING_PERIODS,
    Forecaster,
)
from hybrid_dcn.telemetry.snapshot import Snapshot
from hybrid_dcn.telemetry.store import Period, SampleStore, as_row
from topologies.telemetry import Telemetry

ANALYSIS_PERIODS = 30  # between screenings: fewer notice a new heavy series sooner, and cost CPU
TRAINING_GAP = 288  # the fewest periods between two trainings, however short a day is
MAX_BEHIND_PERIODS = 100  # after a longer gap, starting over from the store is quicker
GONE_PERIODS = 120  # a series that has been missing this long is no longer forecast


class VmForecasts:
    """All of its state can be rebuilt from the store, so a restart loses nothing."""

    def __init__(self, settings: Telemetry, store: SampleStore) -> None:
        self._settings, self._store = settings, store
        self._keys: dict[int, SeriesKey] = {}
        self._period: int | None = None  # the newest one taken in
        self._reset()

    def catch_up(self, now_s: float) -> Snapshot | None:
        """Takes in the periods stored since the last call. None when there were none."""
        newest_s = self._store.newest_s(now_s, self._settings.period_s)
        if newest_s is None:
            return None
        newest = round(newest_s / self._settings.period_s)
        if newest == self._period:
            return None
        # Until this call succeeds, the next one starts over.
        previous, self._period = self._period, None
        if previous is not None and 0 < newest - previous <= MAX_BEHIND_PERIODS:
            forecast = self._online(previous, newest)
        else:
            forecast = self._offline(newest)
        self._period = newest
        return self._snapshot(newest, forecast)

    def _reset(self) -> None:
        self._forecaster = Forecaster(0, self._settings.day_periods)
        self._ids = np.zeros(0, np.uint32)  # the series that the forecaster has, ascending
        self._analysed = self._trained = 0  # when, as period numbers

    def _offline(self, newest: int) -> Forecast:
        self._reset()
        history = self._analyse(newest)
        for at in range(0, len(history), 64):
            forecast = self._forecaster.observe(history[at : at + 64])
        return forecast

    def _online(self, previous: int, newest: int) -> Forecast:
        if newest - self._analysed >= ANALYSIS_PERIODS:
            self._analyse(newest)
        room = self._settings.max_forecast_series - len(self._ids)
        newcomers = np.setdiff1d(self._present(newest, newest - previous), self._ids)
        self._track(np.union1d(self._ids, newcomers[:room]))
        forecast = self._forecaster.observe(self._table(self._ids, newest, newest - previous))
        self._forecaster.learn()
        return forecast

    def _analyse(self, newest: int) -> NDArray:
        """Screens, groups and, once a day, trains. Returns the history that it read."""
        self._track(self._screen(newest))
        day = self._settings.day_periods
        most = max(day + day // 4, MAX_TRAINING_PERIODS)
        filled = (row for row, period in self._stored(newest, most) if len(period.ids))
        history = self._table(self._ids, newest, most - next(filled, most - 1))
        self._forecaster.study(history, self._metrics(self._ids))
        self._analysed = newest
        if len(history) >= MIN_TRAINING_PERIODS and newest - self._trained >= max(
            day, TRAINING_GAP
        ):
            self._forecaster.train(history)
            self._trained = newest
        return history

    def _screen(self, newest: int) -> NDArray:
        """The heaviest series that fit. Those already tracked get a bonus, to limit churn."""
        ids = self._present(newest, GONE_PERIODS)
        share = relative_load(self._table(ids, newest, GONE_PERIODS), self._metrics(ids))
        share += np.isin(ids, self._ids) * (share + MINOR_SHARE) / 2
        return np.sort(ids[np.argsort(-share, kind="stable")[: self._settings.max_forecast_series]])

    def _track(self, ids: NDArray) -> None:
        if not np.array_equal(ids, self._ids):
            known = np.isin(ids, self._ids)
            self._forecaster.rearrange(np.where(known, np.searchsorted(self._ids, ids), -1))
            self._ids = ids

    def _present(self, newest: int, periods: int) -> NDArray:
        found = [period.ids for _, period in self._stored(newest, periods)]
        ids = np.unique(np.concatenate([np.zeros(0, np.uint32), *found]))
        if not self._keys.keys() >= set(ids.tolist()):
            tracked = {number: self._keys[number] for number in self._ids.tolist()}
            self._keys = tracked | self._store.series()
        return ids[np.isin(ids, list(self._keys))]  # the collector may just have trimmed some

    def _table(self, ids: NDArray, newest: int, periods: int) -> NDArray[np.float32]:
        table = np.full((periods, len(ids)), np.nan, np.float32)
        for row, period in self._stored(newest, periods):
            table[row] = as_row(period, ids)
        return table

    def _stored(self, newest: int, periods: int) -> Iterator[tuple[int, Period]]:
        """Those stored under another `period_s` setting are left out."""
        period_s, first = self._settings.period_s, newest - periods + 1
        for period in self._store.periods((first - 0.5) * period_s, (newest + 0.25) * period_s):
            if period.period_s == period_s:
                yield round(period.start_s / period_s) - first, period

    def _metrics(self, ids: NDArray) -> list[str]:
        return [self._keys[number].metric for number in ids.tolist()]

    def _snapshot(self, newest: int, forecast: Forecast) -> Snapshot:
        """A series that was screened out is forecast to stay as it is."""
        begun = self._forecaster.samples > 0
        ids = np.union1d(self._ids[begun], self._present(newest, 1))
        tracked, latest = np.isin(ids, self._ids), self._table(ids, newest, 1)[0]
        keys = [self._keys[number] for number in ids.tolist()]
        ceiling = np.array([100 if key.metric == "cpu" else np.inf for key in keys], np.float32)

        def with_untracked(values: NDArray, others: NDArray | float) -> NDArray:
            whole = np.full((len(ids), *values.shape[1:]), others, values.dtype)
            whole[tracked] = values[begun]
            return whole

        analysis = self._forecaster.analysis
        return Snapshot(
            start_s=(newest + 1) * self._settings.period_s,
            period_s=self._settings.period_s,
            levels=self._settings.levels,
            keys=keys,
            latest=latest,
            median=np.minimum(
                with_untracked(forecast.median[-1], latest[:, None]), ceiling[:, None]
            ),
            upper=np.minimum(with_untracked(forecast.upper[-1], latest[:, None]), ceiling[:, None]),
            method=METHODS[with_untracked(forecast.method[-1], 0)],
            errors=with_untracked(self._forecaster.errors, np.nan),
            major=with_untracked(analysis.major, False),
            predictable=with_untracked(analysis.predictable, False),
            group=with_untracked(analysis.group, 0),
        )
