"""The latest forecasts, as the orchestrator and the REST API take them. Needs NumPy alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from hybrid_dcn.domain.vm_series import UNITS, Metric, SeriesKey
from topologies.telemetry import Levels


class RunningErrors(BaseModel):
    """Mean absolute errors, over roughly the last 200 samples, for each period ahead."""

    used: list[float] = Field(description="Of the forecasts that were published.")
    lstm: list[float]
    simple: list[float] = Field(description="Of the best simple forecast at each time.")
    last: list[float] = Field(description="Of repeating the last value.")


class SeriesForecast(BaseModel):
    metric: Metric
    vm: str
    peer: str | None = Field(description="The VM that the traffic goes to.")
    unit: str
    latest: float | None = Field(description="The last period's sample; null when it is missing.")
    median: list[float]
    upper: list[float] = Field(description="Exceeded about one time in ten.")
    level: list[int] = Field(description="The median's level.")
    upper_level: list[int]
    method: list[str] = Field(description="lstm, last, average, median or yesterday.")
    errors: RunningErrors | None = Field(description="Null for a series that was screened out.")
    major: bool
    predictable: bool
    group: int | None


class ForecastPage(BaseModel):
    start_s: float | None = Field(description="When the first period forecast begins (Unix time).")
    period_s: float
    total: int = Field(description="How many series match, on all pages.")
    series: list[SeriesForecast]


class Selection(BaseModel):
    metric: Metric | None = None
    vm: str | None = Field(None, description="Also matches traffic to this VM.")

    def matches(self, key: SeriesKey) -> bool:
        return self.metric in (None, key.metric) and self.vm in (None, key.vm, key.peer)


class ForecastQuery(Selection):
    offset: int = Field(0, ge=0)
    limit: int = Field(200, ge=1, le=1000)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Every array has one row for each key, and forecasts have one column for each period ahead."""

    start_s: float
    period_s: float
    levels: Levels
    keys: list[SeriesKey]
    latest: NDArray[np.float32]  # NaN where the last period's sample is missing
    median: NDArray[np.float32]
    upper: NDArray[np.float32]
    method: NDArray[np.str_]
    errors: NDArray[np.float32]  # [series, ahead, RunningErrors' fields]; NaN if screened out
    major: NDArray[np.bool_]
    predictable: NDArray[np.bool_]
    group: NDArray[np.int64]

    def quantise(self, forecasts: NDArray) -> NDArray[np.int64]:
        """The levels of `median`, `upper`, or any array with a row for each key."""
        metrics = np.array([key.metric for key in self.keys])
        levels = np.zeros(forecasts.shape, np.int64)
        for metric in UNITS:
            rows = metrics == metric
            levels[rows] = np.digitize(forecasts[rows], getattr(self.levels, metric))
        return levels

    def page(self, query: ForecastQuery) -> ForecastPage:
        rows = [row for row, key in enumerate(self.keys) if query.matches(key)]
        rows.sort(key=self.keys.__getitem__)
        levels = self.quantise(self.median), self.quantise(self.upper)
        shown = [self._describe(row, *levels) for row in rows[query.offset :][: query.limit]]
        return ForecastPage(
            start_s=self.start_s, period_s=self.period_s, total=len(rows), series=shown
        )

    def _describe(self, row: int, level: NDArray, upper_level: NDArray) -> SeriesForecast:
        key, errors = self.keys[row], self.errors[row]
        by_name = dict(zip(RunningErrors.model_fields, errors.T.tolist(), strict=True))
        return SeriesForecast(
            metric=key.metric,
            vm=key.vm,
            peer=key.peer or None,
            unit=UNITS[key.metric],
            latest=None if np.isnan(self.latest[row]) else self.latest[row],
            median=self.median[row].tolist(),
            upper=self.upper[row].tolist(),
            level=level[row].tolist(),
            upper_level=upper_level[row].tolist(),
            method=self.method[row].tolist(),
            errors=None if np.isnan(errors).any() else RunningErrors(**by_name),
            major=bool(self.major[row]),
            predictable=bool(self.predictable[row]),
            group=int(self.group[row]) or None,
        )
